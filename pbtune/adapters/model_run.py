"""Runs a model on the rows, or reads its column, and finds all that a certificate is computed from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pbtune.adapters import label_names, output_checks
from pbtune.adapters.fixed_function import check_fixed_function
from pbtune.adapters.gap_words import refuse_known_gap_words
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import Options
from pbtune.adapters.output_reading import Decider, scale_of, with_own_labels
from pbtune.certification.claim_set import Vocabulary, positive_class
from pbtune.certification.metrics import Sample
from pbtune.certification.tasks import rarest_class
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.hashing import digest
from pbtune.common.spelling import canonical, is_plain_number, listed, quoted
from pbtune.data.annotations import Annotation, as_subgroups, refuse_doubtful_subgroups, spelling_warnings
from pbtune.data.conform import annotation_texts
from pbtune.data.dataset import Column, LabelType, Schema
from pbtune.data.given_rows import read_rows
from pbtune.data.labels import label_type_of, ordered_classes, positions_of
from pbtune.data.source_rows import SourceRows
from pbtune.data.subsets import first_of_each
from pbtune.data.tables.cells import Cells, read_cells
from pbtune.data.tables.columns import holds_texts, require_targets
from pbtune.data.tables.encoding import read_annotations
from pbtune.data.tables.frames import with_class_names
from pbtune.data.tables.typed_columns import coded_column, numbers_of, texts_of
from pbtune.errors import InputError, SettingError
from pbtune.store.given_certificate import FixedThreshold, ModelOrigin, OutputKind, OutputReading


@dataclass(frozen=True)
class OutputColumn:
    """A column that holds what a model said of each row. It reads as a `GivenModel` that knows nothing of itself."""

    kind: Literal["predictions", "scores"]
    name: str

    sha256 = weights = gives = own_labels = classes = schema = threshold = None

    @property
    def origin(self) -> ModelOrigin:
        return ModelOrigin(kind=self.kind, name=self.name, hashed="column")


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """The truth about the rows, and what the model said of them."""

    sample: Sample
    vocabulary: Vocabulary
    kept: np.ndarray  # the positions of the sample's rows in the source: all, unless copies are dropped
    groups: Annotation | None
    outputs: np.ndarray
    reading: OutputReading
    warnings: list[Caveat]
    label_type: LabelType | None


def read_rows_for(
    model: GivenModel | OutputColumn, data: Any, options: Options, study_schema: Schema | None, scratch: Path
) -> SourceRows:
    """Read the rows that a model is to be measured on. `study_schema` is that of the study which it came from."""
    return read_rows(
        data,
        options.settings,
        scratch,
        dialect_is_hint=options.dialect_is_hint,
        named=[*options.by, model.name] if isinstance(model, OutputColumn) else options.by,
        schema=model.schema or study_schema,
        for_model=isinstance(model, GivenModel),
        for_its_network=model.schema is not None,
    )


def run_model(rows: SourceRows, model: GivenModel | OutputColumn, options: Options) -> ModelRun:
    """Run a model on the rows, or read its column, and find the targets and groups that it is measured against."""
    grid, settings = rows.grid, rows.settings
    truth = _truth(rows, model, options)
    require_targets(truth)
    found = read_annotations(grid, settings.annotation_keys(options.by), settings)
    if not options.is_feeding_1:
        refuse_doubtful_subgroups({name: found[name] for name in options.by})
    inputs = None
    if isinstance(model, OutputColumn):
        outputs = _column(rows, model, truth, options)
    else:
        outputs = model.outputs(inputs := model.take(rows))
        if model.origin.kind != "study":  # whose networks were checked when they were trained
            check_fixed_function(model, inputs, outputs)
        if model.schema is None and not options.is_feeding_1:
            refuse_known_gap_words(model, rows, inputs)
    if options.regression:
        [targets] = numbers_of([truth], settings.decimal, "a regression's target must be", is_hint=rows.dialect_is_hint)
        classes, positive = None, positive_class(settings.positive, None, options.claims)
        reading = OutputReading(kind="numbers")
    else:
        classes, positive, reading = _classified(outputs, model, truth, options)
        targets = label_names.target_positions(truth, classes)
        if reading.kind != "labels" and not options.is_feeding_1:
            scores, labels = Decider(reading, classes).by_class(outputs), _own_labels(model, inputs, truth, options)
            labelled = None if labels is None else with_own_labels(outputs, labels, classes)
            if labelled is not None:
                output_checks.refuse_scores_against_labels(scores, labelled[:, -1], classes)
            if _has_unknown_direction(model, classes, options):
                output_checks.refuse_scores_against_target(scores, targets, classes)
            if labelled is not None and not options.moves_decisions:
                outputs = labelled
                reading = reading.model_copy(update={"own_labels": True, "fixed_threshold": None})
    kept = _kept_rows(rows, model, targets)
    found = {name: each.at(kept) for name, each in found.items()}
    targets, outputs = targets[kept], outputs[kept]
    subgroups = {name: as_subgroups(name, found[name], len(kept)) for name in options.by}
    groups = found[settings.group].part(settings.group_pattern) if settings.group else None
    spellings = spelling_warnings({name: found[name] for name in options.by})
    names = {name: each.names for name, each in subgroups.items()}
    return ModelRun(
        sample=Sample(
            targets, groups.codes if groups else None, {name: each.codes for name, each in subgroups.items()}
        ),
        vocabulary=Vocabulary(classes=classes, positive=positive, group=settings.group_name, subgroups=names),
        kept=kept,
        groups=groups,
        outputs=outputs,
        reading=reading,
        label_type=label_type_of(classes, is_text=holds_texts(truth)),
        warnings=[*spellings, *_positive_warning(classes, positive, targets, options)],
    )


def _own_labels(model: GivenModel | OutputColumn, inputs: Any, truth: Cells, options: Options) -> np.ndarray | None:
    """Return the labels that a model answers beside its scores. Return None if its usual answers are scores too."""
    if isinstance(model, OutputColumn) or model.own_labels is None:
        return None
    usual = model.as_it_answers()
    answers = usual.outputs(inputs)
    if not _are_labels(answers, usual, truth, scale=None):
        return None
    if not options.moves_decisions:  # or else a threshold replaces them
        check_fixed_function(usual, inputs, answers)
    return answers


def _has_unknown_direction(model: GivenModel | OutputColumn, classes: tuple[str, ...], options: Options) -> bool:
    """Tell whether only the target can show that scores of two classes are read the wrong way round."""
    is_declared = model.schema is not None or (model.classes == classes and not options.classes)
    is_stated = options.classes is not None or options.settings.positive is not None
    # A model that is merely bad is measured as it is. Only a threshold would hide a direction that was stated wrongly.
    return len(classes) == 2 and not is_declared and (options.needs_scores or not is_stated)


def _kept_rows(rows: SourceRows, model: GivenModel | OutputColumn, targets: np.ndarray) -> np.ndarray:
    if rows.settings.copies == "keep":
        return np.arange(len(rows))
    inputs = coded_inputs(rows, model)[0]
    if not inputs.size:
        raise SettingError("data.copies", "drop", "there is no column of inputs by which to tell a copy; remove it")
    return first_of_each(inputs, targets, np.arange(len(rows)))


def _truth(rows: SourceRows, model: GivenModel | OutputColumn, options: Options) -> Cells:
    """Read the targets. Numbers for which the source has class names get those, if the model speaks of them too."""
    grid, missing = rows.grid, rows.settings.missing
    [target] = grid.require("data.target", [str(rows.settings.target)])
    labels = [*(options.classes or ()), *(model.classes or ())]
    if isinstance(model, OutputColumn) and target in grid.class_names:
        labels += read_cells(grid, grid.require(model.kind, [model.name])[0], missing).texts.to_pylist()
    names = tuple(each for each in labels if not is_plain_number(each))
    return read_cells(with_class_names(grid, target, names), target, missing)


def coded_inputs(rows: SourceRows, model: GivenModel | OutputColumn) -> tuple[np.ndarray, tuple[Column, ...]]:
    """Return what the model took, or may have taken, as numbers to compare; with the columns, if it is a table."""
    if rows.array is not None and rows.array.dtype.kind in "biuf":
        return rows.array, ()
    own = rows.grid.find([model.name]) if isinstance(model, OutputColumn) else []
    positions = [each for each in rows.inputs if each not in own]
    if rows.array is None and model.schema is not None and model.schema.columns:
        positions = rows.positions([column.name for column in model.schema.columns])
    coded = [coded_column(rows.grid, each, rows.settings) for each in positions]
    inputs = np.column_stack([np.empty((len(rows), 0)), *(values for _, values, _ in coded)])
    return inputs, tuple(column for column, _, _ in coded)


def array_digest(array: np.ndarray) -> str:
    """Hash an array's values, however they were spelt."""
    if array.dtype.kind not in "biuf":
        return digest([canonical(text) for text in annotation_texts(array)])
    return digest(array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())


def _column(rows: SourceRows, column: OutputColumn, truth: Cells, options: Options) -> np.ndarray:
    [position] = rows.grid.require(column.kind, [column.name])
    cells = read_cells(rows.grid, position, rows.settings.missing)
    if cells.name == truth.name:
        raise SettingError(column.kind, column.name, "is the target itself; name the model's column")
    if column.kind == "scores" and options.regression:
        raise InputError("a regression has no scores; name its column with --predictions")
    if column.kind == "predictions" and options.scale:
        raise InputError("--scale describes scores; name their column with --scores")
    if column.kind == "predictions" and not options.regression:
        return texts_of(cells)
    remedy = "correct it" if options.regression else "scores must be numbers, and labels go under --predictions"
    columns = [cells, truth] if options.regression else [cells]
    return numbers_of(columns, rows.settings.decimal, remedy, is_hint=rows.dialect_is_hint)[0]


def _classified(
    outputs: np.ndarray, model: GivenModel | OutputColumn, truth: Cells, options: Options
) -> tuple[tuple[str, ...], str | None, OutputReading]:
    """Find the classes, the positive one, and how the outputs are to be read."""
    is_model, gives = isinstance(model, GivenModel), model.gives
    labels = tuple(sorted(set(truth.texts.to_pylist())))
    stated = options.classes or label_names.truth_values(model.classes, labels)
    known = label_names.known_classes(model.classes, options.classes) if options.classes else stated or model.classes
    are_labels = _are_labels(outputs, model, truth, options.scale)
    if not options.is_feeding_1:
        output_checks.refuse_quantities(outputs, labels, are_labels=are_labels)
    if are_labels:
        if options.needs_scores:
            metric = next(each.metric for each in options.claims if each.sets_threshold or each.entry.reads_scores)
            raise InputError(
                f"the claim on {metric} ranks the rows or sets a threshold, which needs scores, and these are bare "
                "labels; give --scores or a model that has them"
            )
        predicted = label_names.label_texts(outputs, stated)
        label_names.require_a_match(predicted, known or labels)
        classes = known or label_names.classes_in(truth, options, sorted(set(predicted)))
        positive = _positive(classes, options, by_name=is_model)
        return classes, positive, OutputReading(kind="labels", stated_classes=stated)
    if outputs.dtype.kind not in "biuf":
        raise InputError(f"the model's scores must be numbers, but their type is {outputs.dtype}")
    if outputs.ndim == 2 and known is None:
        raise InputError("the model does not say which output is which class; state their order with --classes")
    is_bare_score = outputs.ndim == 1 and model.own_labels is None and stated is None
    if is_bare_score and known == ("0", "1") and (positions_of(labels, known) < 0).all():
        known = None  # a booster's one score then speaks for the positive class, as a column does
    classes = known or label_names.classes_in(truth, options, None)
    positive = _positive(classes, options, by_name=is_model and model.origin.kind != "study")
    scored, fixed = None, model.threshold
    kind: OutputKind = gives or scale_of(outputs, options.scale, needs_grid=options.needs_grid)
    if gives and options.scale not in (None, gives):
        raise SettingError("scale", options.scale, f"the model's scores are on the scale {gives}; remove it")
    if outputs.ndim == 1:
        if len(classes) != 2:
            raise InputError(
                f"one score for each row needs two classes, and there are {len(classes)}: {listed(classes)}"
            )
        # A model's single output speaks for the second of its classes, and a column for the positive one.
        scored = classes[1] if is_model and known else positive or classes[1]
        positive = positive or scored
        fixed = FixedThreshold(value=0.5 if kind == "probability" else 0.0, positive=scored)
    reading = OutputReading(
        kind=kind,
        detected=not gives and not options.scale,
        scored_class=scored,
        fixed_threshold=fixed,
        stated_classes=stated,
    )
    return classes, positive, reading


def _are_labels(outputs: np.ndarray, model: GivenModel | OutputColumn, truth: Cells, scale: str | None) -> bool:
    if isinstance(model, OutputColumn):
        return model.kind == "predictions"
    if outputs.ndim == 2 or model.gives or scale:
        return outputs.ndim == 1 and model.gives == "labels"
    if outputs.dtype.kind != "f":
        return True
    values = np.unique(outputs[np.isfinite(outputs)])
    labels = positions_of(annotation_texts(values), tuple(truth.texts.to_pylist()))
    is_module = model.origin.kind in ("torch", "onnx")  # whose floats are scores, even where all are 0 or 1
    return not is_module and bool((values == np.floor(values)).all() or (labels >= 0).all())


def _positive(classes: tuple[str, ...], options: Options, *, by_name: bool) -> str | None:
    """Find the positive class. With `by_name`, the default is the second label as a study sorts them."""
    ordered = ordered_classes(classes, "the model") if by_name and len(classes) == 2 else classes
    return positive_class(options.settings.positive, ordered, options.claims)


def _positive_warning(
    classes: tuple[str, ...] | None, positive: str | None, targets: np.ndarray, options: Options
) -> list[Caveat]:
    """Warn if the default positive class is the common one: of `fraud` and `ok` it is `ok`, which few mean."""
    if classes is None or positive is None or options.settings.positive is not None:
        return []
    if (rarest := rarest_class(np.bincount(targets, minlength=len(classes)))) is None or classes[rarest] == positive:
        return []
    text = (
        f"No positive class was named, so it is {quoted(positive)}, which is by far the commoner one. "
        f"If you meant {quoted(classes[rarest])}, name it with --positive."
    )
    return [Caveat(WarningId.COMMON_POSITIVE, text)]
