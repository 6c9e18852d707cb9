"""The classes of a source: their names and their order."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import canonical, is_plain_number, listed, quoted, spelt_alike
from pbtune.data.dataset import NO_PREDICTION, LabelType
from pbtune.data.limits import MAX_CLASSES
from pbtune.errors import InputError

_MOST_FRACTIONAL_CLASSES = 20
_MOST_NUMBERED_CLASSES = 200
_LIST_OF_TEXTS = re.compile(r"""\[(['"]).*\1,? ?\1.*\1\]""")  # as pandas and JSON write one into a cell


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


def label_warnings(classes: tuple[str, ...] | None) -> list[Caveat]:
    if classes is None:
        return []
    warnings = []
    if alike := spelt_alike(classes):
        text = f"The labels {listed(alike)} count as different classes. If they are one class, spell them alike."
        warnings.append(Caveat(WarningId.SIMILAR_LABELS, text))
    if joined := _joined_labels(classes):
        text = (
            f"Labels such as {listed(joined, 3)} look like several labels for a row. A row can have only one, so each "
            "combination counts as a class. To predict them apart, make a yes-or-no column and a study for each."
        )
        warnings.append(Caveat(WarningId.SEVERAL_LABELS, text))
    if len(classes) > _MOST_NUMBERED_CLASSES and all(map(is_plain_number, classes)):
        numbered = float(classes[-1]) - float(classes[0]) < 2 * len(classes)
        if not numbered:
            text = (
                f"The target's {len(classes):,} different numbers each count as a class. "
                "To predict a quantity, set task: regression."
            )
            warnings.append(Caveat(WarningId.NUMBERS_AS_CLASSES, text))
    return warnings


def _joined_labels(classes: tuple[str, ...]) -> list[str]:
    """Return the labels that are lists of texts, or that join other labels as `a|b` joins `a` and `b`."""
    known = {name.strip("[]") for name in classes}
    joined = []
    for name in classes:
        parts = {part.strip() for part in re.split("[,;|]", name.strip("[]"))}
        is_decimal = re.fullmatch(r"\d+,\d+", name) is not None
        if _LIST_OF_TEXTS.fullmatch(name) or (len(parts) > 1 and parts <= known and not is_decimal):
            joined.append(name)
    return joined
