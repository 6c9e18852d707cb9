"""The classes of a certificate, and labels as positions among them. Labels are matched by name alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import Options
from pbtune.common.spelling import canonical, folded, is_plain_number, listed, quoted, tidy
from pbtune.data.conform import annotation_texts, as_array
from pbtune.data.labels import ordered_classes, positions_of
from pbtune.data.tables.cells import Cells
from pbtune.errors import InputError

_PAIRS = (("0", "1"), ("-1", "1"), ("False", "True"))
_OTHER = "(other)"


def with_named_classes(model: GivenModel, stated: tuple[str, ...] | None) -> GivenModel:
    """Return a model that numbers its classes as one that has the stated names, and any other model as it is."""
    own = model.classes
    if not own or not stated or not _are_numbered(own) or set(map(canonical, own)) == set(map(canonical, stated)):
        return model
    if len(own) != len(stated):
        raise InputError(
            f"the model's classes are {listed(own, 20)}; --classes must name all {len(own)}, in that order"
        )
    names = np.array([*stated, None], dtype=object)  # the last is for an answer that is no class

    def naming(call: Callable[[Any], Any], *, gives_labels: bool) -> Callable[[Any], Any]:
        def named(inputs: Any) -> np.ndarray:
            outputs = as_array(call(inputs), "the model's output")
            if outputs.dtype.kind == "f" and not gives_labels:
                return outputs
            positions = positions_of(annotation_texts(outputs), own).reshape(outputs.shape)
            has_scores = outputs.dtype.kind == "f" and (np.floor(outputs) < outputs)[positions < 0].any()
            return outputs if has_scores else names[positions]

        return named

    threshold = model.threshold
    if threshold and threshold.positive is not None:
        threshold = threshold.model_copy(update={"positive": stated[own.index(threshold.positive)]})
    return replace(
        model,
        classes=stated,
        threshold=threshold,
        call=naming(model.call, gives_labels=model.gives == "labels"),
        own_labels=model.own_labels and naming(model.own_labels, gives_labels=True),
    )


def _are_numbered(classes: Iterable[str]) -> bool:
    """Tell whether classes are numbers, or true and false, and so may stand for names."""
    return all(is_plain_number(folded(canonical(name))) for name in classes)


def truth_values(own: tuple[str, ...] | None, labels: Iterable[str]) -> tuple[str, ...] | None:
    """Return the names of a model's classes 0 and 1, if the target's labels are false and true."""
    spelt = {canonical(label): label for label in labels}
    if own != ("0", "1") or not spelt.keys() <= {"false", "true"}:
        return None
    return spelt.get("false", "False"), spelt.get("true", "True")


def known_classes(own: tuple[str, ...] | None, stated: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return a model's own classes, which stated ones must not contradict, or else the stated ones."""
    if own and stated and list(map(canonical, own)) != list(map(canonical, stated)):
        raise InputError(f"the model's own classes are {listed(own, 20)}, in that order; remove --classes")
    return own or stated


def classes_in(targets: Cells, options: Options, predicted: Sequence[str] | None) -> tuple[str, ...]:
    """Return the target's labels. If it has only one, the other is sought; `predicted` is None for scores."""
    origin, labels = f"{targets.grid.origin}, column {quoted(targets.name)}", set(targets.texts.to_pylist())
    if len(labels) > 1:
        return ordered_classes(labels, origin)
    [only] = labels
    positive = None if options.settings.positive is None else tidy(str(options.settings.positive))
    pair = next((pair for pair in _PAIRS if canonical(only) in map(canonical, pair)), ())
    for candidates in ([positive] if positive else [], predicted or [], pair):
        if len(others := _besides(only, candidates)) == 1:
            return ordered_classes([only, *others], origin)
    if positive:
        return (_OTHER, only)
    if predicted is None:
        raise InputError(f"{origin} has only the label {quoted(only)}; say with --positive whose scores these are")
    return (only,)


def _besides(label: str, others: Iterable[str]) -> list[str]:
    return list({canonical(each): each for each in others if each and canonical(each) != canonical(label)}.values())


def target_positions(targets: Cells, classes: tuple[str, ...]) -> np.ndarray:
    positions = positions_of(targets.texts.to_pylist(), classes)
    if (positions < 0).any():
        remedy = "spell it as they do"
        if all(map(is_plain_number, classes)):
            remedy = "if those numbers stand for labels, name the labels in that order with --classes"
        raise InputError(
            f"{targets.first(positions < 0)} is not one of the model's classes ({listed(classes, 20)}); {remedy}. If "
            "it is a class that the model lacks, certify a column of its predictions without --classes"
        )
    return positions[targets.which]


def label_texts(outputs: np.ndarray, stated: tuple[str, ...] | None) -> list[str]:
    """Return the predicted labels as texts, empty where there is none.

    Whole numbers count along stated classes that are no numbers.
    """
    texts = annotation_texts(outputs)
    if not stated or any(map(is_plain_number, stated)):
        return texts
    numbered = {str(number): name for number, name in enumerate(stated)}
    names = {text: numbered.get(canonical(text), text) for text in set(texts)}
    return [names[text] for text in texts]


def require_a_match(predicted: Sequence[str], labels: tuple[str, ...]) -> None:
    if (positions_of(distinct := sorted(set(predicted) - {""}), labels) < 0).all():
        found = f"they are {listed(distinct)}" if distinct else "all are missing"
        raise InputError(
            f"no prediction is one of the labels {listed(labels)}: {found}. Labels are matched by name, so spell them "
            "alike; for scores, use --scores or --scale. If the predictions number the classes from 0, or are truly "
            "all wrong, list the labels in order with --classes"
        )
