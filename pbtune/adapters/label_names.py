"""The classes of a certificate, and labels as positions among them. Labels are matched by name alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from pbtune.adapters.options import Options
from pbtune.common.spelling import canonical, is_plain_number, listed, quoted, tidy
from pbtune.data.conform import annotation_texts
from pbtune.data.labels import ordered_classes, positions_of
from pbtune.data.tables.cells import Cells
from pbtune.errors import InputError

_PAIRS = (("0", "1"), ("-1", "1"), ("False", "True"))
_OTHER = "(other)"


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
        raise InputError(
            f"{targets.first(positions < 0)} is not one of the model's classes ({listed(classes, 20)}); spell it as "
            "they do. If it is a class that the model lacks, certify a column of its predictions without --classes"
        )
    return positions[targets.which]


def label_texts(outputs: np.ndarray, stated: tuple[str, ...] | None) -> list[str]:
    """Return the predicted labels as texts, empty where there is none.

    Whole numbers count along stated classes that are no numbers.
    """
    if outputs.dtype.kind in "iu" and stated and not any(map(is_plain_number, stated)):
        return [stated[value] if 0 <= value < len(stated) else str(value) for value in outputs.tolist()]
    return annotation_texts(outputs)


def require_a_match(predicted: Sequence[str], labels: tuple[str, ...]) -> None:
    if (positions_of(distinct := sorted(set(predicted) - {""}), labels) < 0).all():
        found = f"they are {listed(distinct)}" if distinct else "all are missing"
        raise InputError(
            f"no prediction is one of the labels {listed(labels)}: {found}. Labels are matched by name, so spell them "
            "alike; for scores, use --scores or --scale; and if all are truly wrong, list the labels with --classes"
        )
