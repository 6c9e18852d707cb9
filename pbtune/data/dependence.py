"""Finds a column that says which person, device or other unit a row comes from, by how alike its rows are.

An ordinary category with a real effect makes rows alike too, and no test tells the two apart for certain. So the
likeness that is asked for falls with each other sign of a unit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.data.dataset import Column
from pbtune.data.survey import ColumnValues, Survey, is_lower, ranks, shuffled, standardized, unlike, unlike_by_chance

# The least likeness, an intraclass correlation, with no other sign, one, two, and three or more.
_TARGETS_ALIKE = (0.95, 0.75, 0.4, 0.15)
_INPUTS_ALIKE = (0.95, 0.8, 0.6, 0.25)
_TRAIT = 0.3  # the likeness from which an input counts as a trait of the unit
_SEVERAL_TRAITS = 3  # a place has two coordinates
_FEWEST_UNITS, _MANY_UNITS = 5, 20
_LARGEST_UNIT = 0.3  # of the rows; a commoner value stands for "none" or "other"
_LEAST_DESIGN_EFFECT = 1.1
_BY_LUCK = 0.7  # among few units, neighbours may differ only this much of what two random rows do
_MOST_INPUTS = 48
_MOST_CANDIDATES = 48


@dataclass(frozen=True, kw_only=True)
class Units:
    """A column whose rows are alike where its value is the same."""

    column: Column
    values: np.ndarray
    count: int
    rows: int  # that have a value
    alike: tuple[str, ...]  # "targets", "inputs" or both
    independent_rows: int  # as many as would say as much: the rows, divided by the design effect
    merit: tuple[bool, int, float]  # which of several columns to name


@dataclass(frozen=True, kw_only=True)
class _Sample:
    rows: np.ndarray
    outcomes: np.ndarray
    residuals: np.ndarray  # what the inputs leave unexplained
    inputs: np.ndarray  # standardised
    columns: list[Column | None]  # of `inputs`, in a table
    tests: int


def find_units(
    survey: Survey, inputs: Sequence[ColumnValues], ignored: Sequence[ColumnValues], named: Collection[str]
) -> Units | None:
    """The likeliest of these columns. Those in `named` are called identifiers."""
    if len(survey.rows) < 2 * _FEWEST_UNITS or not (inputs or ignored):
        return None
    sample = _sample_of(survey, len(inputs) + len(ignored))
    candidates = [*inputs, *ignored]
    found = []
    for each in _screened(sample, candidates, named):
        column, values = candidates[each]
        found.append(_examine(survey, sample, column, values, each >= len(inputs), column.name in named))
    return max(filter(None, found), key=lambda units: units.merit, default=None)


def _sample_of(survey: Survey, tests: int) -> _Sample:
    rows = survey.sample()
    positions = np.sort(shuffled(np.arange(survey.inputs.shape[1]), _MOST_INPUTS))
    inputs = standardized(survey.inputs[np.ix_(rows, positions)])
    varies = inputs.any(axis=0)
    inputs, outcomes = inputs[:, varies], survey.outcomes(rows)
    if survey.errors is not None:
        residuals = ranks(survey.errors[rows])
    elif survey.classes is None:
        scaled = standardized(survey.targets[rows, None])[:, 0]
        ridge = inputs.T @ inputs + (1 + len(rows) / 1000) * np.eye(inputs.shape[1])
        residuals = ranks(scaled - inputs @ np.linalg.solve(ridge, inputs.T @ scaled))
    else:
        residuals = outcomes
    columns = [survey.columns[each] if survey.columns else None for each in positions[varies]]
    return _Sample(rows=rows, outcomes=outcomes, residuals=residuals, inputs=inputs, columns=columns, tests=3 * tests)


def _screened(sample: _Sample, candidates: Sequence[ColumnValues], named: Collection[str]) -> np.ndarray:
    """Which candidates have repeated whole numbers or texts; of many, those whose rows look most alike."""
    probes = [sample.outcomes, *sample.inputs.T[:3]]
    scores, step = np.full(len(candidates), -np.inf), max(1, (1 << 20) // len(sample.rows))
    for start in range(0, len(candidates), step):
        block = candidates[start : start + step]
        cells = np.array([values[sample.rows] for _, values in block])
        whole = np.flatnonzero(~(np.floor(cells) < cells).any(axis=1))
        order = np.argsort(cells[whole], axis=1)
        cells = np.take_along_axis(cells[whole], order, axis=1)
        is_tied = cells[:, 1:] == cells[:, :-1]
        pairs, gains = is_tied.sum(axis=1), np.zeros(len(whole))
        for probe in probes if len(candidates) > _MOST_CANDIDATES else ():
            ordered = probe[order]
            within = (unlike(ordered[:, 1:], ordered[:, :-1]) * is_tied).sum(axis=1)
            gains = np.maximum(gains, (pairs - within / max(unlike_by_chance(probe), 1e-9)) / np.sqrt(pairs + 1))
        gains[[block[each][0].name in named for each in whole]] = np.inf
        is_possible = (pairs >= _FEWEST_UNITS) & ((~np.isnan(cells)).sum(axis=1) - pairs >= _FEWEST_UNITS)
        scores[start + whole[is_possible]] = gains[is_possible]
    best = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]
    return best[scores[best] > -np.inf]


def _examine(
    survey: Survey, sample: _Sample, column: Column, values: np.ndarray, is_ignored: bool, is_named: bool
) -> Units | None:
    cells = values[sample.rows]
    _, which, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    usable = np.flatnonzero(~np.isnan(cells) & (sizes[which] <= _LARGEST_UNIT * len(cells)))
    usable = usable[np.argsort(which[usable], kind="stable")]
    _, unit, sizes = np.unique(which[usable], return_inverse=True, return_counts=True)
    if len(usable) < _LARGEST_UNIT * len(cells) or (sizes > 1).sum() < _FEWEST_UNITS:
        return None
    pairs = _Pairs(usable, unit)
    # A number may act through its size, as an age does: its rows must be more alike than those of the next number.
    by_size = column.kind == "number" and not is_named
    others = pairs.rows_of(np.abs(np.arange(len(sizes)) - 1)) if by_size else pairs.any_rows()
    kept = [each for each, other in enumerate(sample.columns) if other != column]
    is_number = [each for each in kept if (other := sample.columns[each]) is None or other.kind == "number"]
    numbers = sample.inputs[:, is_number]
    within, between = (unlike(numbers[pairs.first], numbers[rows]) for rows in (pairs.second, others))
    gains = (between - within).mean(axis=0) / 2
    traits = np.flatnonzero(gains >= np.maximum(_TRAIT, 4 / np.sqrt(len(others))))
    has_traits = len(traits) >= _SEVERAL_TRAITS and is_lower(within.sum(axis=1), between.sum(axis=1), sample.tests)
    of_inputs = float(gains.mean()) if has_traits else 0.0
    contrasts = [others]
    if len(traits) and not has_traits:  # the likeness of a place may be that of its coordinates
        contrasts.append(pairs.rows_of(pairs.nearest_units(numbers[:, traits])))
    of_targets, of_residuals = (
        min(pairs.likeness(each, rows, sample.tests) for rows in contrasts)
        for each in (sample.outcomes, sample.residuals)
    )
    if max(of_targets, of_residuals, of_inputs) < _TARGETS_ALIKE[-1]:
        return None

    ordered = values[survey.rows]
    ordered = ordered[~np.isnan(ordered)]
    sizes = np.unique(ordered, return_counts=True)[1]
    sizes = sizes[sizes <= _LARGEST_UNIT * len(survey.rows)]
    rows, count = int(sizes.sum()), len(sizes)
    if survey.classes is not None and count <= 2 * len(survey.classes) and of_targets >= _TARGETS_ALIKE[1]:
        return None  # the classes by other names
    in_runs = (ordered[1:] == ordered[:-1]).sum() >= (len(ordered) - count) / 2
    has_equal_sizes = np.bincount(sizes)[2:].max(initial=0) >= 0.8 * count  # drawn rows would not come out even
    has_few_rows_each = count**2 >= len(ordered)
    signs = sum(map(int, (is_ignored, is_named, in_runs, has_equal_sizes, has_few_rows_each, has_traits)))
    signs = min(max(signs - (count < _MANY_UNITS), 0), 3)
    if is_ignored or signs >= 2:
        of_targets = max(of_targets, of_residuals)
    alike = {"targets": of_targets >= _TARGETS_ALIKE[signs], "inputs": of_inputs >= _INPUTS_ALIKE[signs]}
    likeness = min(1.0, max(of_targets, of_inputs))
    design_effect = 1 + likeness * (float((sizes**2).sum()) / rows - 1)
    if not any(alike.values()) or design_effect < _LEAST_DESIGN_EFFECT:
        return None
    return Units(
        column=column,
        values=values,
        count=count,
        rows=rows,
        alike=tuple(name for name, is_alike in alike.items() if is_alike),
        independent_rows=round(rows / design_effect),
        merit=(is_ignored or is_named, signs, of_targets + of_inputs),
    )


class _Pairs:
    """Pairs of rows of one unit, and for each pair a row of another unit to compare with."""

    def __init__(self, rows: np.ndarray, unit: np.ndarray) -> None:
        """`unit` numbers the units of `rows`, and is sorted."""
        self.rows, self.unit, self.sizes = rows, unit, np.bincount(unit)
        self.starts = self.sizes.cumsum() - self.sizes
        self.places = np.flatnonzero(unit[1:] == unit[:-1])
        self.first, self.second = rows[self.places], rows[self.places + 1]
        self.random = np.random.default_rng(1)

    def rows_of(self, partners: np.ndarray) -> np.ndarray:
        """Unit u is compared with unit `partners[u]`."""
        units = partners[self.unit[self.places]]
        return self.rows[self.starts[units] + self.random.integers(self.sizes[units])]

    def any_rows(self) -> np.ndarray:
        return self.random.choice(self.rows, len(self.places))

    def nearest_units(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.spatial import KDTree  # slow to import

        centres = np.add.reduceat(inputs[self.rows], self.starts) / self.sizes[:, None]
        centres += 1e-6 * self.random.normal(size=centres.shape)  # so that each is its own nearest
        return KDTree(centres).query(centres, k=2)[1][:, 1]

    def likeness(self, values: np.ndarray, others: np.ndarray, tests: int) -> float:
        """1 if the values are the same within units and owe nothing to the other unit's; 0 if it may be chance."""
        within, between = (unlike(values[self.first], values[rows]) for rows in (self.second, others))
        if not is_lower(within, between, tests):
            return 0.0
        return float((between - within).mean() / max(between.mean(), _BY_LUCK * unlike_by_chance(values)))
