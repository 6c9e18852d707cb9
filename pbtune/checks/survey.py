"""The rows as the checks examine them, and the measures of likeness that the checks share."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Clue, Column, Dataset

FEWEST_ROWS = 20  # below this, any pattern can be chance
_MOST_INPUTS = 256
_MOST_CATEGORIES = 32
_CATEGORY_WEIGHT = 0.4  # two categories are then twice as far apart as two random ranks


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The training rows of a data set. `rows` are the positions to examine, and every array has all the rows."""

    rows: np.ndarray
    inputs: np.ndarray  # flat rows
    columns: tuple[Column, ...]  # none but for a table
    targets: np.ndarray
    classes: tuple[str, ...] | None
    clues: tuple[Clue, ...] = ()  # every column of a table, and whatever else the source says of each row
    groups: np.ndarray | None = None
    subgroups: dict[str, Annotation] = field(default_factory=dict)
    errors: np.ndarray | None = None  # those of a model that exists already
    identifiers: frozenset[str] = frozenset()  # inputs that only number the rows, and would hide their likeness

    @classmethod
    def of(cls, dataset: Dataset, errors: np.ndarray | None = None) -> "Survey":
        count, columns = dataset.given_training_rows, dataset.schema.columns
        inputs = dataset.inputs.reshape(len(dataset.inputs), -1)[:count]
        clues = {each.name: Clue(each, values, is_input=True) for each, values in zip(columns, inputs.T, strict=False)}
        clues |= {each.column.name: each for each in dataset.clues}
        return cls(
            rows=np.arange(count),
            inputs=inputs,
            columns=columns,
            targets=dataset.targets[:count],
            classes=dataset.schema.classes,
            clues=tuple(clues.values()),
            groups=None if dataset.groups is None else dataset.groups.codes[:count],
            subgroups=dataset.subgroups,
            errors=errors,
        )

    def one_of_each(self, *keys: np.ndarray) -> "Survey":
        """Return a survey that keeps only the first of the rows that agree in all the keys."""
        combined = np.zeros(len(self.rows), dtype=np.int64)
        for key in keys:
            combined = combined * len(self.rows) + np.unique(key[self.rows], return_inverse=True, equal_nan=False)[1]
        return replace(self, rows=self.rows[np.sort(np.unique(combined, return_index=True)[1])])

    @cached_property
    def mixed_rows(self) -> np.ndarray:
        """Return all the rows in a random order."""
        return shuffled(self.rows)

    @cached_property
    def telling_inputs(self) -> np.ndarray:
        """Return the positions of all the inputs but the identifiers."""
        hidden = [position for position, column in enumerate(self.columns) if column.name in self.identifiers]
        return np.delete(np.arange(self.inputs.shape[1]), hidden)

    @cached_property
    def compared_inputs(self) -> np.ndarray:
        """Return the positions of the inputs by which rows are near or far.

        They are all the inputs that tell, or a part of them if they are many.
        """
        return np.sort(shuffled(self.telling_inputs, _MOST_INPUTS))

    def name_of(self, position: int) -> str:
        return self.columns[position].name if self.columns else str(position)

    def is_number(self, position: int) -> bool:
        return not self.columns or self.columns[position].kind == "number"

    def distances(self, rows: np.ndarray, left_out: frozenset[str] = frozenset()) -> np.ndarray:
        """Return the squared distance of each pair of rows, in the ranks of numbers and in one-hot categories."""
        positions = [each for each in self.compared_inputs if self.name_of(each) not in left_out]
        features = [np.zeros((len(rows), 1))]
        for position, values in zip(positions, self.inputs[np.ix_(rows, positions)].T, strict=True):
            features.append(ranks(values) - 0.5 if self.is_number(position) else _one_hot(values))
        points = np.column_stack(features).astype(np.float32)
        lengths = (points**2).sum(axis=1)
        distances = points @ (-2 * points.T)
        distances += lengths
        distances += lengths[:, None]
        return distances


def _one_hot(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return _CATEGORY_WEIGHT * (which[:, None] == commonest[counts[commonest] > 1])


def shuffled(rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """Return the rows, or `most` of them, in a random order. It is the same each time, so `check` and `run` agree."""
    return np.random.default_rng(0).choice(rows, len(rows) if most is None else min(most, len(rows)), replace=False)


def without_gaps(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def ranks(values: np.ndarray) -> np.ndarray:
    """Return ranks from 0 to 1. Equal values share theirs, and missing ones come last."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] / len(values)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation, or 0 if one side is constant."""
    spread = math.sqrt(first.var() * second.var())
    return float(np.mean((first - first.mean()) * (second - second.mean())) / spread) if spread else 0.0
