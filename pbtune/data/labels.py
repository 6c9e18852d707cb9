"""The classes of a source: their names and their order."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pbtune.common.spelling import canonical, is_plain_number, listed, quoted
from pbtune.data.dataset import NO_PREDICTION, LabelType
from pbtune.data.limits import MAX_CLASSES
from pbtune.errors import InputError

_MOST_FRACTIONAL_CLASSES = 20


def ordered_classes(labels: Iterable[str], origin: object) -> tuple[str, ...]:
    """Return the distinct labels, in an order that owes nothing to the order of the rows."""
    classes = sorted(set(labels))
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{origin} has {len(classes):,} different labels, and the limit is {MAX_CLASSES:,} classes; "
            "to predict a quantity, set task: regression"
        )
    if len(classes) < 2:
        raise InputError(f"{origin} has only the label {listed(classes)}; classification needs two or more")
    if all(map(is_plain_number, classes)):
        classes.sort(key=float)
        if len(classes) > _MOST_FRACTIONAL_CLASSES and not all(float(name).is_integer() for name in classes):
            raise InputError(
                f"{origin} holds {len(classes):,} different numbers with fractions, which are hardly "
                "classes; set task: regression"
            )
    return tuple(classes)


def label_type_of(classes: tuple[str, ...] | None, *, is_text: bool) -> LabelType | None:
    """Return the type of the labels. Unless their source says that they are texts, it is what pandas would read."""
    if classes is None:
        return None
    names = [canonical(each) for each in classes]
    if is_text or len(set(names)) < len(names):
        return "string"
    if set(names) <= {"true", "false"}:
        return "boolean"
    if not all(map(is_plain_number, classes)):
        return "string"
    return "long" if all(re.fullmatch(r"[+-]?\d{1,18}", each) for each in classes) else "double"


def typed_labels(classes: tuple[str, ...], label_type: LabelType | None) -> tuple[Any, ...]:
    readers: dict[str, Callable[[str], Any]] = {
        "long": int,
        "double": float,
        "boolean": lambda text: canonical(text) == "true",
    }
    return tuple(map(readers.get(label_type or "", str), classes))


def positions_of(labels: Sequence[str], classes: tuple[str, ...]) -> np.ndarray:
    """Return each label's position in `classes`, or NO_PREDICTION if it is none of them. 7 and 7.0 are one label."""
    exact = {name: position for position, name in enumerate(classes)}
    respelt = {canonical(name): position for position, name in enumerate(classes)}
    found = {label: exact.get(label, respelt.get(canonical(label), NO_PREDICTION)) for label in set(labels)}
    return np.array([found[label] for label in labels], dtype=np.int64)


def class_positions(
    labels: Sequence[str], which: np.ndarray, classes: tuple[str, ...], locate: Callable[[int], str]
) -> np.ndarray:
    """Return each row's position in `classes`, and refuse any other label. Row i has the label `labels[which[i]]`."""
    positions = positions_of(labels, classes)[which]
    if (positions < 0).any():
        row = int(np.argmax(positions < 0))
        raise InputError(
            f"{locate(row)}: the label {quoted(labels[which[row]])} is not among the training labels "
            f"({listed(classes)}); spell it as they do, or remove it"
        )
    return positions


def class_notes(classes: tuple[str, ...] | None) -> list[str]:
    return [] if classes is None else [f"{len(classes):,} classes: {listed(classes, 12)}"]
