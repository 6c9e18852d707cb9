"""The rows as the warnings about data examine them, and the measures of likeness that those share."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pbtune.data.dataset import Column

FEWEST_ROWS = 20  # below this, any pattern can be chance
_SAMPLED_ROWS = 20_000
_FALSE_ALARMS = 1e-4  # the chance that is allowed for all the tests of one kind together

ColumnValues = tuple[Column, np.ndarray]  # a float for each row: a number, or any code of a text; NaN if missing


@dataclass(frozen=True, kw_only=True)
class Survey:
    """`rows` are the positions to examine, in the source's order. All the arrays have every row."""

    rows: np.ndarray
    inputs: np.ndarray  # flat rows
    columns: tuple[Column, ...]  # none but for a table
    targets: np.ndarray
    classes: tuple[str, ...] | None
    errors: np.ndarray | None = None  # those of a model that exists already
    has_one_scale: bool = False  # as the pixels of an image have

    def one_of_each(self, *keys: np.ndarray) -> "Survey":
        """Of the rows that agree in all the keys, keeps the first."""
        combined = np.zeros(len(self.rows), dtype=np.int64)
        for key in keys:
            combined = combined * len(self.rows) + np.unique(key[self.rows], return_inverse=True, equal_nan=False)[1]
        return replace(self, rows=self.rows[np.sort(np.unique(combined, return_index=True)[1])])

    def sample(self) -> np.ndarray:
        """Shuffled rows: all, or so many that hundreds meet the other row of their person, if each person has two."""
        return shuffled(self.rows, max(_SAMPLED_ROWS, 40 * math.isqrt(len(self.rows))))

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """The classes, or the ranks of a regression's targets, which no outlier sways."""
        return self.targets[rows] if self.classes is not None else ranks(self.targets[rows])


def shuffled(rows: np.ndarray, most: int) -> np.ndarray:
    """The same choice each time, so that `check` and `run` agree."""
    return np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. Equal values share theirs."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] / len(values)


def unlike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far values differ: 0 or 1 for classes, which are integers, and the squared difference for floats."""
    return (first != second).astype(np.float32) if first.dtype.kind in "iu" else (first - second) ** 2


def unlike_by_chance(values: np.ndarray) -> float:
    """The mean of `unlike` for two rows drawn at random."""
    if values.dtype.kind in "iu":
        return float(1 - ((np.bincount(values) / len(values)) ** 2).sum())
    return float(2 * values.var())


def standardized(cells: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and deviation 1, or else all 0, once outliers are clipped and gaps are filled."""
    ordered = np.sort(cells[:2000].astype(np.float64), axis=0)  # gaps come last
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    places = np.rint(np.outer([0.01, 0.5, 0.99], last)).astype(int)
    low, middle, high = np.nan_to_num(np.take_along_axis(ordered, places, axis=0)) / 2  # halves cannot overflow
    spread = np.where(high > low, high - low, 1)
    scaled = np.nan_to_num((np.clip(cells / 2, low, high) - middle) / spread).astype(np.float32)
    return (scaled - scaled.mean(axis=0)) / np.maximum(scaled.std(axis=0), 1e-6)


def level(tests: int) -> float:
    """The chance below which one finding among so many tests counts."""
    return _FALSE_ALARMS / max(1, tests)


def is_lower(first: np.ndarray, second: np.ndarray, tests: int) -> bool:
    """Whether the mean of `first` lies below that of `second` by more than chance explains."""
    gains = second - first
    return bool(gains.sum() > math.sqrt(-2 * math.log(level(tests)) * float(gains.var()) * len(gains)))
