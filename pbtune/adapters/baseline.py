"""Finds what the baseline of `certify` decides for each row, in the terms of the model that is compared with it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.adapters import output_checks
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.label_names import label_texts
from pbtune.adapters.model_run import ModelRun, OutputColumn, array_digest, run_model
from pbtune.adapters.options import Options
from pbtune.adapters.output_reading import Decider
from pbtune.common.spelling import canonical, counted, is_plain_number, listed
from pbtune.common.usercode import is_reference
from pbtune.data.labels import positions_of
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.cells import read_cells
from pbtune.errors import InputError


def names_a_column(baseline: Any) -> bool:
    """Tell whether a baseline is the name of a column: a text that is no file, no code and no address."""
    if not isinstance(baseline, str):
        return False
    return not (Path(baseline).expanduser().exists() or is_reference(baseline) or ":/" in baseline)


def baseline_column(rows: SourceRows, name: str, run: ModelRun) -> OutputColumn:
    """Return the baseline's column, which holds scores if a classifier's labels are numbers with fractions there."""
    [position] = rows.grid.find([name])
    if position is None:
        raise InputError(
            f"there is no file {name}, and {rows.grid.origin} has no such column. {rows.grid.suggest(name)}"
        )
    cells, classes = read_cells(rows.grid, position, rows.settings.missing), run.vocabulary.classes
    others = [text for text in cells.texts.to_pylist() if classes and positions_of([text], classes)[0] < 0]
    numbers = (float(text) for text in (canonical(each.replace(",", ".")) for each in others) if is_plain_number(text))
    return OutputColumn("scores" if any(not each.is_integer() for each in numbers) else "predictions", name)


def without_columns(rows: SourceRows, *models: object) -> SourceRows:
    """Return the rows without the columns that hold one model's outputs, so that the other does not take them."""
    names = [each.name if isinstance(each, OutputColumn) else each for each in models]
    taken = rows.grid.find([each for each in names if isinstance(each, str) and names_a_column(each)])
    return replace(rows, inputs=tuple(each for each in rows.inputs if each not in taken))


def options_for(options: Options, run: ModelRun | None = None) -> Options:
    """Return the options under which a baseline runs: on all rows, with no claim, and on a scale of its own."""
    positive = run.vocabulary.positive if run else options.settings.positive
    return replace(options, claims=(), scale=None, settings=replace(options.settings, copies="keep", positive=positive))


def with_baseline(
    run: ModelRun, rows: SourceRows, baseline: GivenModel | OutputColumn, options: Options
) -> tuple[ModelRun, ModelRun]:
    """Run the baseline. Return the model's run with the baseline's decisions in its sample, and the baseline's own.

    A row for which the baseline has no known label is refused, since to count it as wrong would flatter the model.
    """
    options, is_mapped = options_for(options, run), options.classes is not None
    if isinstance(baseline, GivenModel) and baseline.classes:
        options = replace(options, classes=None)
    own = _own_run(rows, baseline, options)
    decider = Decider(own.reading, own.vocabulary.classes)
    predictions, classes = decider.predictions(own.outputs, None).found, run.vocabulary.classes
    decisions = predictions.values
    if classes is not None:
        answers = np.array([*(own.vocabulary.classes or ()), "", ""])[decisions].tolist()
        if own.reading.kind == "labels":
            answers = label_texts(own.outputs, own.reading.stated_classes)
        if strange := [each for each in sorted(set(answers) - {""}) if positions_of([each], classes)[0] < 0]:
            raise InputError(
                f"it predicts {listed(strange)}, and the model's labels are {listed(classes, 20)}; spell them alike"
            )
        decisions = positions_of(answers, classes)
    if lacking := int(np.sum(decider.unusable(predictions) if classes is None else decisions < 0)):
        raise InputError(f"it has no prediction for {counted(lacking, 'row')}; give it one for every row")
    if classes is not None and (is_mapped or own.reading.kind != "labels"):
        _check_reading(own, decider, decisions[run.kept], run.sample.targets, classes)
    return replace(run, sample=replace(run.sample, baseline=decisions[run.kept])), own


def _own_run(rows: SourceRows, baseline: GivenModel | OutputColumn, options: Options) -> ModelRun:
    """Run the baseline with `data.categorical` and without, since that key may be meant for the model alone.

    A baseline that is fed wrongly flatters the model, so one that takes both must answer alike.
    """
    runs, errors = [], []
    for categorical in dict.fromkeys([rows.settings.categorical, ()]):
        settings = replace(rows.settings, copies="keep", categorical=categorical)
        try:
            runs.append(run_model(replace(rows, settings=settings), baseline, options))
        except InputError as error:
            errors.append(error)
    if not runs:
        raise errors[0]
    if len(runs) > 1 and array_digest(runs[0].outputs) != array_digest(runs[1].outputs):
        raise InputError(
            "it answers otherwise with data.categorical than without, and does not declare which it needs; give its "
            "predictions as a column"
        )
    return runs[0]


def _check_reading(
    own: ModelRun, decider: Decider, decisions: np.ndarray, targets: np.ndarray, classes: tuple[str, ...]
) -> None:
    """Refuse a baseline whose outputs seem to be taken for the wrong classes, which would flatter the model."""
    if own.reading.kind != "labels" and len(own_classes := decider.classes or ()) == 2:
        output_checks.refuse_scores_against_target(decider.by_class(own.outputs), own.sample.targets, own_classes)
    output_checks.refuse_shuffled_labels(decisions, targets, classes)
