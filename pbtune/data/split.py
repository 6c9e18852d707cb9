"""Which rows are prior rows, bound rows and test rows. The values in them play no part."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pbtune.data.dataset import Dataset
from pbtune.hashing import random_words, seed_of


@dataclass(frozen=True)
class Partition:
    """Positions in the data set. `training` is permuted once, for every split of the study."""

    training: np.ndarray
    test: np.ndarray

    def prior_rows(self, split: float) -> np.ndarray:
        return self.training[: share_of(split, len(self.training))]

    def bound_rows(self, split: float) -> np.ndarray:
        return self.training[share_of(split, len(self.training)) :]


def partition(dataset: Dataset, seed: int, test: float | str | None) -> Partition:
    total = len(dataset.targets)
    own = total - dataset.given_test_rows
    order = np.argsort(np.frombuffer(random_words(seed_of(seed, "permutation"), own), ">u8"), kind="stable")
    kept = own - (share_of(test, own) if isinstance(test, float) else 0)
    return Partition(order[:kept], np.concatenate([order[kept:], np.arange(own, total)]))


def share_of(fraction: float, rows: int) -> int:
    # The decimal that the user wrote: in floats, 0.29 * 100 is below 29.
    return math.floor(Fraction(repr(fraction)) * rows)
