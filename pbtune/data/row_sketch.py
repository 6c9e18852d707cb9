"""A few hashes by which a data set is recognised in another order, with other columns, or with rows added or dropped.

They read every row, so they only ever warn or refuse. Studies store them, so how they are computed never changes.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from pbtune.data.dataset import Dataset

_KEPT = 128
_DROPPED_BITS = np.uint64(12)  # which leaves 52, as many as any reader of JSON keeps
_DISTINCT = 0.9
_FEWEST_ROWS = 5
_FEWEST_COLUMNS = 2  # one alone may be the rows' numbers
_VALUES_PER_CHUNK = 1 << 22


@dataclass(frozen=True)
class BottomK:
    """The smallest of many hashes, which are a random sample that two sets draw alike."""

    smallest: tuple[int, ...]
    distinct: bool  # whether nearly all differed; if not, a fresh sample has many of the same by chance

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        different = np.unique(hashes >> _DROPPED_BITS)
        return cls(tuple(different[:_KEPT].tolist()), len(different) >= _DISTINCT * len(hashes))

    def shared(self, other: "BottomK") -> int:
        return len(set(self.smallest) & set(other.smallest))

    def overlaps(self, other: "BottomK", fewest: int) -> bool:
        """Tell whether most of one set is in the other. If one repeats itself, that must be true of both."""
        sides = (self.smallest, other.smallest)
        known_up_to = min((each[-1] for each in sides if len(each) == _KEPT), default=np.inf)
        sizes = [sum(value <= known_up_to for value in each) for each in sides]
        size = min(sizes) if self.distinct and other.distinct else max(sizes)
        return (self.distinct or other.distinct) and self.shared(other) >= max(fewest, size // 2 + 1)


@dataclass(frozen=True)
class RowSketch:
    """A sketch of the training rows' inputs, and of the values that each of their columns holds."""

    rows: BottomK
    columns: BottomK

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        own = dataset.given_training_rows
        rows, columns = _input_hashes(dataset.inputs[:own])
        if dataset.schema.classes is None:  # another study may have this target as an input
            columns = np.append(columns, _hashes(dataset.targets[:own, None])[1])
        return cls(BottomK.of(rows), BottomK.of(columns))

    def overlaps(self, other: "RowSketch") -> bool:
        return self.rows.overlaps(other.rows, _FEWEST_ROWS) or self.columns.overlaps(other.columns, _FEWEST_COLUMNS)

    def search(self, dataset: Dataset) -> tuple[int, float]:
        """Return how many of the sampled rows are training rows of `dataset`, and the share of those that repeat."""
        hashes = _input_hashes(dataset.inputs[: dataset.given_training_rows])[0]
        values, counts = np.unique(hashes >> _DROPPED_BITS, return_counts=True)
        found = np.isin(np.array(self.rows.smallest, np.uint64), values)
        return int(found.sum()), float(counts[counts > 1].sum() / len(hashes))


def _input_hashes(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if inputs.ndim == 2:
        return _hashes(inputs)
    return _mixed(np.array([zlib.crc32(row.tobytes()) for row in inputs])), np.zeros(0, np.uint64)


def _hashes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash each row, and each column with more than two values. Both are sums, which no order changes."""
    rows, columns, varied = [], np.zeros(matrix.shape[1], np.uint64), np.zeros(matrix.shape[1], bool)
    step = max(1, _VALUES_PER_CHUNK // matrix.shape[1])
    for start in range(0, len(matrix), step):
        with np.errstate(over="ignore"):
            values = matrix[start : start + step].astype(np.float32)  # as an array of the same numbers is read
        mixed = _mixed(np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32))
        rows.append(mixed.sum(1))
        columns += mixed.sum(0)
        varied |= ((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any(0)
    return np.concatenate(rows), columns[varied]


def _mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's output function."""
    mixed = words.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed
