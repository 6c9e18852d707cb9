"""Which rows are prior rows, bound rows and test rows. The values in them play no part."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pbtune.common.hashing import random_words, seed_of
from pbtune.data.dataset import Dataset


@dataclass(frozen=True)
class Partition:
    """Positions in the data set. The units, which are groups or else single rows, are permuted once for all splits."""

    training: np.ndarray
    test: np.ndarray
    starts: np.ndarray  # where each unit starts in `training`, and where the last one ends

    @property
    def units(self) -> int:
        return len(self.starts) - 1

    def prior_rows(self, split: float) -> np.ndarray:
        return self.training[: self.starts[share_of(split, self.units)]]

    def bound_rows(self, split: float) -> np.ndarray:
        return self.training[self.starts[share_of(split, self.units)] :]

    def bound_units(self, split: float) -> int:
        """Return m, which is how many independent draws a bound is measured on."""
        return self.units - share_of(split, self.units)


def partition(dataset: Dataset, seed: int, test: float | str | None) -> Partition:
    total, own = len(dataset.targets), dataset.given_training_rows
    units = np.arange(own) if dataset.groups is None else dataset.groups.codes[:own]
    count = int(units.max()) + 1
    order = np.argsort(np.frombuffer(random_words(seed_of(seed, "permutation"), count), ">u8"), kind="stable")
    was_sealed = order >= count - dataset.opened_units
    order = order[np.argsort(was_sealed, kind="stable")]  # an opening's bound units come last
    ranks = np.argsort(order)[units]
    rows, starts = np.argsort(ranks, kind="stable"), np.append(0, np.bincount(ranks).cumsum())
    kept = count - (share_of(test, count) if isinstance(test, float) else 0)
    held_back = np.concatenate([rows[starts[kept] :], np.arange(own, total)])
    return Partition(rows[: starts[kept]], held_back, starts[: kept + 1])


def share_of(fraction: float, rows: int) -> int:
    # The decimal that the user wrote: in floats, 0.29 * 100 is below 29.
    return math.floor(Fraction(repr(fraction)) * rows)
