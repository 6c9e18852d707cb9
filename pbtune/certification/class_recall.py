"""Each class's recall as measured, which shows what a low error can hide. It is no certificate."""

from dataclasses import dataclass

import numpy as np

_RARE = 0.2  # of the share that a class would have if all were equally common


@dataclass(frozen=True)
class ClassRecall:
    label: str
    rows: int
    recall: float | None  # None without a row


def recall_by_class(
    decisions: np.ndarray, targets: np.ndarray, classes: tuple[str, ...] | None
) -> tuple[ClassRecall, ...] | None:
    """None for a regression."""
    if classes is None:
        return None
    rows = np.bincount(targets, minlength=len(classes)).tolist()
    found = np.bincount(targets[decisions == targets], minlength=len(classes)).tolist()
    entries = zip(classes, rows, found, strict=True)
    return tuple(ClassRecall(label, count, hits / count if count else None) for label, count, hits in entries)


def rarest_class(counts: np.ndarray) -> int | None:
    """The rarest class, if it is so rare that the error says little about it."""
    return int(counts.argmin()) if counts.min() < _RARE * counts.mean() else None
