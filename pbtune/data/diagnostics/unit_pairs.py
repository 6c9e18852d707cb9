"""Measures how alike the rows of one unit are, such as a person's, against rows of other units."""

import numpy as np

from pbtune.data.diagnostics.survey import is_lower, unlike, unlike_by_chance

FEWEST_UNITS = 5
LARGEST_UNIT = 0.3  # of the rows; a commoner value stands for "none" or "other"
_LEAST_COVERED = 0.3  # the share of the rows that must belong to units
_BY_LUCK = 0.7  # among few units, neighbours may differ only this much of what two random rows do


class Pairs:
    """Rows `first[i]` and `second[i]` are of one unit. The `*_rows` methods give each pair a row to compare with."""

    def __init__(self, rows: np.ndarray, unit: np.ndarray) -> None:
        """`unit` numbers the units of `rows`, and is sorted."""
        self._rows, self._unit, self._sizes = rows, unit, np.bincount(unit)
        self._starts = self._sizes.cumsum() - self._sizes
        self._places = np.flatnonzero(unit[1:] == unit[:-1])
        self._random = np.random.default_rng(1)
        self.first, self.second = rows[self._places], rows[self._places + 1]

    @classmethod
    def of(cls, values: np.ndarray) -> "Pairs | None":
        """Of shuffled rows with these values, if enough of them share one."""
        _, which, sizes = np.unique(values, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(~np.isnan(values) & (sizes[which] <= LARGEST_UNIT * len(values)))
        rows = rows[np.argsort(which[rows], kind="stable")]
        _, unit, sizes = np.unique(which[rows], return_inverse=True, return_counts=True)
        is_enough = len(rows) >= _LEAST_COVERED * len(values) and (sizes > 1).sum() >= FEWEST_UNITS
        return cls(rows, unit) if is_enough else None

    def any_rows(self) -> np.ndarray:
        return self._random.choice(self._rows, len(self._places))

    def next_rows(self) -> np.ndarray:
        """Of the unit with the next lower value."""
        return self._rows_of(np.abs(np.arange(len(self._sizes)) - 1))

    def nearest_rows(self, inputs: np.ndarray) -> np.ndarray:
        """Of the unit whose mean of these inputs is nearest."""
        from scipy.spatial import KDTree  # slow to import

        centres = np.add.reduceat(inputs[self._rows], self._starts) / self._sizes[:, None]
        centres += 1e-6 * self._random.normal(size=centres.shape)  # so that each is its own nearest
        return self._rows_of(KDTree(centres).query(centres, k=2)[1][:, 1])

    def likeness(self, values: np.ndarray, others: np.ndarray, tests: int) -> float:
        """An intraclass correlation, of what the `others` do not share; 0 if it may be chance."""
        within, between = (unlike(values[self.first], values[rows]) for rows in (self.second, others))
        if not is_lower(within, between, tests):
            return 0.0
        return float((between - within).mean() / max(between.mean(), _BY_LUCK * unlike_by_chance(values)))

    def _rows_of(self, partners: np.ndarray) -> np.ndarray:
        units = partners[self._unit[self._places]]
        return self._rows[self._starts[units] + self._random.integers(self._sizes[units])]
