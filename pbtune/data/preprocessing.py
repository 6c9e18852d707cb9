"""Scaling, imputation, bins and category vocabularies, fitted on prior rows and on nothing else.

What is fitted is handed on with a certificate, so it is fitted on pooled values: see `data/pooling.py`.

A column of numbers may be encoded piecewise-linearly (Gorishniy et al., 2022). Its edges go where the target changes,
as a tree's splits on that one column do. A column that alone says nothing of the target gets only coarse quantiles:
finer ones would hand a network the means to memorise its rows.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbtune.data.categories import CategoryStep, commonest, fit_categories, respelt
from pbtune.data.dataset import Dataset, Schema, rows_per_chunk
from pbtune.data.pooling import FEWEST_SHARING, LARGEST, pooled
from pbtune.data.split import Partition
from pbtune.data.versions import PREPROCESSINGS

_MOST_CLASSES = 32  # the most frequent ones guide the edges
_LEAST_GAIN = 8.0  # a chi-squared statistic; by chance, the best cut of a column seldom gains more
_LEAST_ROWS = 3  # on each side of a cut
_FEWEST_QUANTILES = 4
_ROWS_FOR_A_QUANTILE = 200


def guide_of(targets: np.ndarray, *, regression: bool) -> np.ndarray:
    """Return what the edges are to explain, of shape (rows, k): indicators of the classes, or the targets' ranks.

    Whole numbers, so that their sums, and with them the edges, are the same on every machine.
    """
    if regression:
        return np.searchsorted(np.sort(targets), targets)[:, None]
    frequent = np.argsort(-np.bincount(targets), kind="stable")[:_MOST_CLASSES]
    return (targets[:, None] == frequent).astype(np.int64)


def edges_of(column: np.ndarray, guide: np.ndarray, bins: int) -> tuple[float, ...]:
    """Return the rising edges of at most `bins` bins, or none. All are values of the pooled column, without gaps.

    They are its two ends, quantiles of its rows and of its distinct values, and the two sides of each cut.
    """
    order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
    values, starts = np.unique(column[order], return_index=True)
    if len(values) <= 2:  # the plain value says all
        return ()
    parts = max(_FEWEST_QUANTILES, len(order) // _ROWS_FOR_A_QUANTILE)
    parts = max(1, min(parts, bins // 6))  # the two kinds of quantile take at most a third of the bins
    steps = np.arange(parts + 1)
    by_rows = np.searchsorted(starts, steps * (len(order) - 1) // parts, side="right") - 1
    chosen = {*by_rows.tolist(), *(steps * (len(values) - 1) // parts).tolist()}
    cuts = _cuts(guide[order], starts, (bins + 1 - len(chosen)) // 2)
    chosen |= {*cuts, *(cut - 1 for cut in cuts)}
    return tuple(values[sorted(chosen)].tolist()) if len(chosen) > 2 else ()


def _cuts(guide: np.ndarray, starts: np.ndarray, most: int) -> list[int]:
    """Grow a regression tree, best cut first. Cut `i` lies before the rows that begin at `starts[i]`."""
    rows = np.append(starts, len(guide))
    sums = np.vstack([np.zeros_like(guide[0]), guide.cumsum(0)])[rows]
    least = _LEAST_GAIN * guide.var(0).sum()
    waiting: list[tuple[float, int, int, int]] = []

    def offer(low: int, high: int) -> None:
        count, left = rows[high] - rows[low], rows[low + 1 : high] - rows[low]
        excess = sums[low + 1 : high] - sums[low] - (left / count)[:, None] * (sums[high] - sums[low])
        gains = (excess**2).sum(1) * count / (left * (count - left)) * (np.minimum(left, count - left) >= _LEAST_ROWS)
        if len(gains) and gains.max() > least:
            heapq.heappush(waiting, (-gains.max(), low, low + 1 + int(gains.argmax()), high))

    cuts: list[int] = []
    offer(0, len(starts))
    while waiting and len(cuts) < most:
        _, low, cut, high = heapq.heappop(waiting)
        cuts.append(cut)
        offer(low, cut)
        offer(cut, high)
    return cuts


FARTHEST = 100.0  # deviations; keeps one wild cell from overflowing a network
NO_TOKEN = -1
FITTED_VALUES = 1 << 25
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

    @property
    def is_boolean(self) -> bool:
        """Tell whether the column held only 0 and 1, which its variance shows."""
        if self.center is None or self.scale is None or self.edges:
            return False
        return math.isclose(self.scale**2, self.center * (1 - self.center), rel_tol=1e-6)

    def stays_below(self, size: float) -> bool:
        """Tell whether this size lay more than three deviations beyond the column's mean."""
        return self.center is not None and self.scale is not None and abs(self.center) + 3 * self.scale < size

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
class ArrayStep:
    """A whole array's scaling: for each entry of a flat row, or one for all the entries of any other."""

    center: float | list[float]
    scale: float | list[float]

    @property
    def width(self) -> int:
        return int(np.size(self.center))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return _scaled(rows, self.center, self.scale)


@dataclass(frozen=True)
class TokenStep:
    """A text for an encoder that is fine-tuned: its tokens, filled up to `tokens` with `NO_TOKEN`."""

    tokens: int

    @property
    def width(self) -> int:
        return self.tokens

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return rows


Step = NumberStep | CategoryStep | ArrayStep | TokenStep


@dataclass(frozen=True)
class Preprocessing:
    """The fitted steps, as plain numbers, so that a certificate folder stores them as JSON.

    Without `steps`, rows pass as they are.
    """

    schema: Schema
    steps: tuple[Step, ...] = ()  # one for each column of a table, or one for a whole array
    target_center: float = 0.0
    target_scale: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(step.width for step in self.steps),) if self.schema.kind == "table" else self.schema.shape

    @property
    def vocabularies(self) -> dict[int, CategoryStep]:
        """Return the steps of the columns of categories, by their positions."""
        return {position: step for position, step in enumerate(self.steps) if isinstance(step, CategoryStep)}

    def row_reader(self, dataset: Dataset) -> Callable[[np.ndarray | slice], np.ndarray]:
        """Return a function from positions to rows as `apply` takes them, respelt as new rows are."""
        aliases = {position: step.aliases(dataset.spellings) for position, step in self.vocabularies.items()}
        if not any(aliases.values()):
            return dataset.raw_rows

        def read(positions: np.ndarray | slice) -> np.ndarray:
            rows = np.array(dataset.raw_rows(positions))
            for position, own in aliases.items():
                rows[:, position] = respelt(rows[:, position], own)
            return rows

        return read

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
    dataset: Dataset, rows: Partition, split: float, *, standardize: bool, version: int, bins: int = 0
) -> Preprocessing:
    """Fit on the prior rows of `split`, by the rules of a study's `versions.preprocessing`."""
    schema, chosen = dataset.schema, rows.prior_rows(split)
    pools = PREPROCESSINGS[version].pools
    steps: list[Step] = []
    if schema.kind == "table":
        steps = _fit_table(dataset, chosen, standardize, bins, pools)
    elif schema.kind == "array" and standardize and (not pools or len(chosen) >= FEWEST_SHARING):
        enough = max(rows_per_chunk(dataset.inputs), FITTED_VALUES // math.prod(schema.shape))
        steps = [ArrayStep(*_moments(dataset.inputs[chosen[:enough]], axis=0 if len(schema.shape) == 1 else None))]
    if schema.classes is not None or not standardize:
        return Preprocessing(schema, tuple(steps))
    targets = fitted_targets(dataset, chosen, version)
    center, scale = robust_location(targets) if len(targets) else (0.0, 1.0)
    return Preprocessing(schema, tuple(steps), center, scale)


def _fit_table(dataset: Dataset, rows: np.ndarray, standardize: bool, bins: int, pools: bool) -> list[Step]:
    schema, cells, groups = dataset.schema, dataset.inputs[rows], _groups_of(dataset, rows)
    categories: dict[int, Step] = {}
    for position, column in enumerate(schema.columns):
        if column.kind == "category" and pools:
            categories[position] = fit_categories(cells[:, position], groups, dataset.spellings)
        elif column.kind == "category":
            categories[position] = CategoryStep(commonest(cells[:, position], None, 1))
        elif column.kind == "number" and pools and (standardize or bins):
            cells[:, position] = pooled(cells[:, position], groups)

    unfitted = NumberStep(0.0, False)
    if standardize and pools:  # too few prior rows have a value, so only gaps count
        unfitted = NumberStep(0.0, True, 0.0, LARGEST)
    fitted = (_fit_numbers(cells) if standardize else {}) | categories
    steps = [fitted.get(position, unfitted) for position in range(len(schema.columns))]
    if bins and len(rows):
        return _with_edges(steps, cells[:_BINNED_ROWS], dataset.targets[rows[:_BINNED_ROWS]], schema, bins)
    return steps


def fitted_targets(dataset: Dataset, rows: np.ndarray, version: int) -> np.ndarray:
    """Return these rows' numeric targets as fitting may see them. There are none if they are too few to be pooled."""
    targets = dataset.targets[rows]
    if not PREPROCESSINGS[version].pools:
        return targets
    targets = pooled(targets, _groups_of(dataset, rows))
    return targets[~np.isnan(targets)]


def _groups_of(dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    return None if dataset.groups is None else dataset.groups.codes[rows]


def robust_location(values: np.ndarray) -> tuple[float, float]:
    """Return the median and a spread that one wild value cannot swamp."""
    center = float(np.median(values))
    distances = np.abs(values - center)
    return center, float(np.quantile(distances, 0.68)) or float(distances.mean()) or 1.0


def _moments(values: np.ndarray, axis: int | None) -> tuple[Any, Any]:
    values = values.astype(np.float64)
    values.clip(-LARGEST, LARGEST, out=values)
    center, spread = values.mean(axis), values.std(axis)
    varies = spread > 1e-12 * np.abs(center)
    return center.tolist(), np.where(varies, spread, 1.0).tolist()


def _fit_numbers(cells: np.ndarray) -> dict[int, NumberStep]:
    """Fit a step for each column that has a value.

    Those with equally many are fitted together, which a wide table needs.
    """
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


def _scaled(values: np.ndarray, center: object, scale: object) -> np.ndarray:
    centered = np.clip(values.astype(np.float64), -LARGEST, LARGEST) - np.asarray(center)
    return np.clip(centered / np.asarray(scale), -FARTHEST, FARTHEST)
