"""The hash of the rows that are certified on, and the warnings that they deserve."""

import numpy as np

from pbtune.caveats import Caveat, WarningId
from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.diagnostics.data_warnings import add_warnings
from pbtune.data.spelling import canonical
from pbtune.data.tables.ignored import ignored_columns
from pbtune.given.given_model import GivenModel
from pbtune.given.observing import Observed, OutputColumn, array_digest
from pbtune.given.source_rows import SourceRows
from pbtune.given.table_columns import coded_column
from pbtune.hashing import digest

_ABOUT_INPUTS = (WarningId.IDENTIFIER_COLUMN, WarningId.TARGET_COPY)


def data_digest(rows: SourceRows, model: GivenModel | OutputColumn, observed: Observed) -> str:
    """Of what was read, so a file saved again in another dialect keeps it. A column of outputs has its own."""
    sample, vocabulary = observed.sample, observed.vocabulary
    arrays = [sample.targets, *([] if sample.groups is None else [sample.groups]), *sample.subgroups.values()]
    if isinstance(model, GivenModel):
        if model.schema is not None or rows.array is not None:
            arrays.append(model.take(rows))
        else:
            arrays += [coded_column(rows.grid, position, rows.settings)[1] for position in rows.inputs]
    names = [list(map(canonical, each)) for each in (vocabulary.classes or (), *vocabulary.subgroups.values())]
    return digest(names, list(map(array_digest, arrays)))


def row_warnings(
    rows: SourceRows, model: GivenModel | OutputColumn, observed: Observed, decisions: np.ndarray
) -> list[Caveat]:
    """The warnings that a study would give of the same rows, as far as they apply."""
    grid, settings, sample, vocabulary = rows.grid, rows.settings, observed.sample, observed.vocabulary
    own = grid.find([model.name]) if isinstance(model, OutputColumn) else []
    positions = [each for each in rows.inputs if each not in own]
    if rows.array is None and isinstance(model, GivenModel) and model.schema is not None and model.schema.columns:
        positions = rows.positions([column.name for column in model.schema.columns])
    coded = [coded_column(grid, each, settings) for each in positions]
    if rows.array is not None and rows.array.dtype.kind in "biuf":
        inputs, schema = rows.array, Schema(kind="array", shape=rows.array.shape[1:], classes=vocabulary.classes)
    else:
        inputs = np.column_stack([np.empty((len(rows), 0)), *(values for _, values, _ in coded)])
        columns = tuple(column for column, _, _ in coded)
        schema = Schema(kind="table", shape=(len(columns),), classes=vocabulary.classes, columns=columns)
    annotations = {name: Annotation(vocabulary.subgroups[name], codes) for name, codes in sample.subgroups.items()}
    annotations |= {settings.group: observed.groups} if settings.group and observed.groups else {}
    # Leaving a patient's number out of the inputs does not make their rows independent.
    used = {*positions, *own, *grid.find(list(filter(None, (settings.target, settings.group))))}
    warnings = add_warnings(
        Dataset(inputs=inputs, targets=sample.targets, schema=schema, annotations=annotations),
        group=settings.group,
        dates=[column.name for column, _, is_date in coded if is_date],
        ignored=ignored_columns(grid, (each for each in range(len(grid.names)) if each not in used), settings.missing),
        errors=np.abs(decisions - sample.targets) if vocabulary.classes is None else decisions != sample.targets,
    ).warnings
    # Beside a column of outputs, nothing says which columns the model took.
    return [each for each in warnings if not own or each.id not in _ABOUT_INPUTS]
