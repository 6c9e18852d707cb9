"""The hash of the rows that are certified on, and the warnings that they deserve."""

from collections.abc import Sequence

import numpy as np

from pbtune.caveats import Caveat, WarningId
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.diagnostics import add_warnings
from pbtune.data.labels import label_warnings
from pbtune.data.spelling import canonical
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


def row_warnings(rows: SourceRows, model: GivenModel | OutputColumn, observed: Observed) -> list[Caveat]:
    """The warnings that a study would give of the same rows, as far as they apply."""
    classes = observed.vocabulary.classes
    if rows.array is not None and rows.array.dtype.kind in "biuf":
        schema = Schema(kind="array", shape=rows.array.shape[1:], classes=classes)
        dataset = Dataset(inputs=rows.array, targets=observed.sample.targets, schema=schema)
        return add_warnings(dataset, trains=False).warnings
    grid, own = rows.grid, rows.grid.find([model.name]) if isinstance(model, OutputColumn) else []
    inputs = [each for each in rows.inputs if each not in own]
    if isinstance(model, GivenModel) and model.schema is not None and model.schema.columns:
        inputs = rows.positions([column.name for column in model.schema.columns])
    warnings = _table_warnings(rows, inputs, observed) if inputs else label_warnings(classes)
    if own:  # nothing says which columns the model took
        warnings = [each for each in warnings if each.id not in _ABOUT_INPUTS]
    # Leaving a patient's number out of the inputs does not make their rows independent.
    used = {*inputs, *own, *grid.find(list(filter(None, (rows.settings.target, rows.settings.group))))}
    if others := [each for each in range(len(grid.names)) if each not in used]:
        warnings += [each for each in _table_warnings(rows, others, observed) if each.id is WarningId.SHARED_IDENTIFIER]
    return warnings


def _table_warnings(rows: SourceRows, positions: Sequence[int], observed: Observed) -> list[Caveat]:
    columns, values, dated = zip(*(coded_column(rows.grid, each, rows.settings) for each in positions), strict=True)
    schema = Schema(kind="table", shape=(len(columns),), classes=observed.vocabulary.classes, columns=columns)
    dataset = Dataset(inputs=np.column_stack(values), targets=observed.sample.targets, schema=schema)
    dates = [column.name for column, is_date in zip(columns, dated, strict=True) if is_date]
    return add_warnings(dataset, dates=dates, trains=False).warnings
