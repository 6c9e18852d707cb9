"""Scaling, imputation, bins and category vocabularies, fitted on prior rows and on nothing else."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbtune.data.binning import edges_of, guide_of
from pbtune.data.dataset import Dataset, Schema, rows_per_chunk
from pbtune.data.pooling import LARGEST, pooled
from pbtune.data.split import Partition

MAX_CATEGORIES = 100
MISSING_CATEGORY = -1.0
FARTHEST = 100.0  # deviations; keeps one wild cell from overflowing a network
_FIRST_POOLED = 3  # earlier versions of the preprocessing stored the values of single rows
_FITTED_VALUES = 1 << 25
_STACKED_VALUES = 1 << 20
_BINNED_ROWS = 100_000


@dataclass(frozen=True)
class NumberStep:
    """A column of numbers: a gap becomes `fill`, with a second input if `flag`. Without a scale, it is not scaled.

    Last comes an input for each bin between two `edges`, which rises from 0 at the lower edge to 1 at the upper.
    """

    fill: float
    flag: bool
    center: float | None = None
    scale: float | None = None
    edges: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return 1 + self.flag + len(self.edges[1:])

    def apply(self, column: np.ndarray) -> np.ndarray:
        missing = np.isnan(column)
        filled = np.where(missing, self.fill, column)
        if self.center is None:
            scaled = np.clip(filled, np.finfo(np.float32).min, np.finfo(np.float32).max)
        else:
            scaled = _scaled(filled, self.center, self.scale)
        blocks = [scaled, missing] if self.flag else [scaled]
        if self.edges:
            lower, upper = np.array(self.edges[:-1]), np.array(self.edges[1:])
            blocks.append((np.clip(filled, lower, upper) - lower) / (upper - lower))
        return np.hstack(blocks)


@dataclass(frozen=True)
class CategoryStep:
    """A column of categories: one input for each of `codes`. A category that the prior rows lack is all zeros."""

    codes: list[float]

    @property
    def width(self) -> int:
        return len(self.codes)

    def apply(self, column: np.ndarray) -> np.ndarray:
        return np.nan_to_num(column, nan=MISSING_CATEGORY) == np.asarray(self.codes)


@dataclass(frozen=True)
class ArrayStep:
    """A whole array's scaling: for each entry of a flat row, or one for all the entries of any other."""

    center: float | list[float]
    scale: float | list[float]

    @property
    def width(self) -> int:
        return int(np.size(self.center))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return _scaled(rows, self.center, self.scale)


Step = NumberStep | CategoryStep | ArrayStep


@dataclass(frozen=True)
class Preprocessing:
    """Plain numbers, so that a bundle stores it as JSON. Without `steps`, rows pass as they are."""

    schema: Schema
    steps: tuple[Step, ...] = ()  # one for each column of a table, or one for a whole array
    target_center: float = 0.0
    target_scale: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(step.width for step in self.steps),) if self.schema.kind == "table" else self.schema.shape

    def apply(self, rows: np.ndarray) -> np.ndarray:
        if not self.steps:
            return rows
        if self.schema.kind == "array":
            return self.steps[0].apply(rows).astype(np.float32)
        blocks = [step.apply(rows[:, position, None]) for position, step in enumerate(self.steps)]
        return np.concatenate(blocks, axis=1, dtype=np.float32)


def needs_prior_rows(schema: Schema, standardize: bool) -> bool:
    has_numbers_to_scale = schema.kind in ("table", "array") or schema.classes is None
    has_categories = any(column.kind == "category" for column in schema.columns)
    return has_categories or (standardize and has_numbers_to_scale)


def fit(
    dataset: Dataset, rows: Partition, split: float, *, standardize: bool, bins: int = 0, version: int = 2
) -> Preprocessing:
    schema, chosen = dataset.schema, rows.prior_rows(split)
    steps: list[Step] = []
    if schema.kind == "table":
        cells = dataset.inputs[chosen]
        numbers = _fit_numbers(cells) if standardize else {}
        steps = [
            _fit_category(values) if column.kind == "category" else numbers.get(position, NumberStep(0.0, False))
            for position, (column, values) in enumerate(zip(schema.columns, cells.T, strict=True))
        ]
        if bins and len(chosen):
            steps = _with_edges(steps, cells[:_BINNED_ROWS], dataset.targets[chosen[:_BINNED_ROWS]], schema, bins)
    elif schema.kind == "array" and standardize:
        enough = max(rows_per_chunk(dataset.inputs), _FITTED_VALUES // math.prod(schema.shape))
        steps = [ArrayStep(*_moments(dataset.inputs[chosen[:enough]], axis=0 if len(schema.shape) == 1 else None))]
    if schema.classes is not None or not standardize:
        return Preprocessing(schema, tuple(steps))
    center, scale = robust_location(dataset.targets[chosen])
    return Preprocessing(schema, tuple(steps), center, scale)


def fitted_targets(dataset: Dataset, rows: np.ndarray, version: int) -> np.ndarray:
    """Return these rows' numeric targets as fitting may see them. There are none if they are too few to be pooled."""
    targets = dataset.targets[rows]
    if version < _FIRST_POOLED:
        return targets
    targets = pooled(targets, _groups_of(dataset, rows))
    return targets[~np.isnan(targets)]


def _groups_of(dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    return None if dataset.groups is None else dataset.groups.codes[rows]


def robust_location(values: np.ndarray) -> tuple[float, float]:
    """The median and a spread that one wild value cannot swamp."""
    center = float(np.median(values))
    distances = np.abs(values - center)
    return center, float(np.quantile(distances, 0.68)) or float(distances.mean()) or 1.0


def _moments(values: np.ndarray, axis: int | None = None) -> tuple[Any, Any]:
    values = np.clip(values.astype(np.float64), -LARGEST, LARGEST)
    center, spread = values.mean(axis), values.std(axis)
    varies = spread > 1e-12 * np.abs(center)
    return center.tolist(), np.where(varies, spread, 1.0).tolist()


def _fit_numbers(cells: np.ndarray) -> dict[int, NumberStep]:
    """For each column that has a value. Those with equally many are fitted together, which a wide table needs."""
    counts = (~np.isnan(cells)).sum(0)
    steps: dict[int, NumberStep] = {}
    for count in np.unique(counts[counts > 0]).tolist():
        alike, at_once = np.flatnonzero(counts == count), max(1, _STACKED_VALUES // len(cells))
        for positions in np.split(alike, range(at_once, len(alike), at_once)):
            columns = cells.T[positions]
            known = columns[~np.isnan(columns)].reshape(-1, count)
            fitted = zip(positions.tolist(), np.median(known, 1).tolist(), *_moments(known, 1), strict=True)
            steps |= {at: NumberStep(fill, count < len(cells), center, scale) for at, fill, center, scale in fitted}
    return steps


def _with_edges(steps: list[Step], cells: np.ndarray, targets: np.ndarray, schema: Schema, bins: int) -> list[Step]:
    guide = guide_of(targets, regression=schema.classes is None)
    return [
        replace(step, edges=edges_of(values.clip(-LARGEST, LARGEST), guide, bins))
        if isinstance(step, NumberStep) and column.kind == "number"
        else step
        for step, column, values in zip(steps, schema.columns, cells.T, strict=True)
    ]


def _fit_category(values: np.ndarray) -> CategoryStep:
    codes, counts = np.unique(np.nan_to_num(values, nan=MISSING_CATEGORY), return_counts=True)
    return CategoryStep(codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]].tolist())


def _scaled(values: np.ndarray, center: object, scale: object) -> np.ndarray:
    centered = np.clip(values.astype(np.float64), -LARGEST, LARGEST) - np.asarray(center)
    return np.clip(centered / np.asarray(scale), -FARTHEST, FARTHEST)
