"""The hash of the rows that are certified on, and what the checks find in them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.model_run import ModelRun, OutputColumn, array_digest, coded_inputs
from pbtune.checks.findings import Findings, examine
from pbtune.common.hashing import digest
from pbtune.common.spelling import canonical
from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.clues import category_clue, read_clues
from pbtune.data.tables.typed_columns import coded_column
from pbtune.errors import InputError


def data_digest(rows: SourceRows, model: GivenModel | OutputColumn, run: ModelRun) -> str:
    """Hash the rows as they were read, so that a file saved again in another dialect keeps its hash.

    A column of outputs has its own.
    """
    sample, vocabulary = run.sample, run.vocabulary
    arrays = [sample.targets, *([] if sample.groups is None else [sample.groups]), *sample.subgroups.values()]
    if isinstance(model, GivenModel):
        if model.schema is not None or rows.array is not None:
            arrays.append(model.take(rows))
        else:
            arrays += [coded_column(rows.grid, position, rows.settings)[1] for position in rows.inputs]
    names = [list(map(canonical, each)) for each in (vocabulary.classes or (), *vocabulary.subgroups.values())]
    return digest(names, list(map(array_digest, arrays)))


def examine_rows(
    rows: SourceRows,
    model: GivenModel | OutputColumn,
    run: ModelRun,
    decisions: np.ndarray,
    baseline: str | None = None,
) -> Findings:
    """Check the rows as a study would, and the model's errors too. `baseline` is the column of another's outputs."""
    grid, settings, sample, vocabulary = rows.grid, rows.settings, run.sample, run.vocabulary
    inputs, columns = coded_inputs(rows, model)
    outputs = model.name if isinstance(model, OutputColumn) else None
    # Leaving a patient's number out of the inputs does not make their rows independent.
    used = {*(each.name for each in columns), settings.target, settings.group, outputs, baseline}
    unused = set(range(len(grid.names))) - set(grid.find(list(filter(None, used))))
    clues = [*rows.clues, *read_clues(grid, sorted(unused), settings.missing)]
    for column in columns:
        if column.kind == "category":
            with suppress(InputError):  # such as a list in each cell
                clues.append(category_clue(grid, column.name, settings.missing))
    dataset = Dataset(
        inputs=inputs if len(run.kept) == len(inputs) else inputs[run.kept],
        targets=sample.targets,
        schema=Schema(
            kind="table" if columns else "array", shape=inputs.shape[1:], classes=vocabulary.classes, columns=columns
        ),
        groups=run.groups,
        subgroups={name: Annotation(vocabulary.subgroups[name], codes) for name, codes in sample.subgroups.items()},
        clues=[replace(each, values=each.values[run.kept]) for each in clues],
    )
    errors = np.abs(decisions - sample.targets) if vocabulary.classes is None else decisions != sample.targets
    return examine(dataset, settings, errors, inputs_are_known=outputs is None)
