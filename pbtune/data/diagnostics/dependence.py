"""Finds a column that says which person, device or other unit a row comes from, by how alike its rows are.

An ordinary category with a real effect makes rows alike too, and no test tells the two apart for certain. So the
likeness that is asked for falls with each other sign of a unit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.data.dataset import Column
from pbtune.data.diagnostics.survey import (
    ColumnValues,
    Survey,
    is_lower,
    ranks,
    shuffled,
    standardized,
    unlike,
    unlike_by_chance,
)
from pbtune.data.diagnostics.unit_pairs import FEWEST_UNITS, LARGEST_UNIT, Pairs

# The least likeness, an intraclass correlation, with no other sign, one, two, and three or more.
_TARGETS_ALIKE = (0.95, 0.75, 0.4, 0.15)
_INPUTS_ALIKE = (0.95, 0.8, 0.6, 0.25)
_TRAIT = 0.3  # the likeness from which an input counts as a trait of the unit
_SEVERAL_TRAITS = 3  # a place has two coordinates
_MANY_UNITS = 20
_LEAST_DESIGN_EFFECT = 1.1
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


@dataclass(frozen=True)
class _Layout:
    sizes: np.ndarray  # the rows of each value
    signs: int  # of a unit, in those and in the rows' order


@dataclass(frozen=True, kw_only=True)
class _Sample:
    rows: np.ndarray
    outcomes: np.ndarray
    residuals: np.ndarray  # what the inputs leave unexplained
    inputs: np.ndarray  # standardised
    numbers: list[str | None]  # the names of `inputs`: None for a category, and "" in an array
    tests: int


def find_units(
    survey: Survey, inputs: Sequence[ColumnValues], ignored: Sequence[ColumnValues], named: Collection[str]
) -> Units | None:
    """The likeliest of these columns. Those in `named` are called identifiers."""
    if len(survey.rows) < 2 * FEWEST_UNITS or not (inputs or ignored):
        return None
    sample = _sample_of(survey, len(inputs) + len(ignored))
    candidates = [*inputs, *ignored]
    found = []
    for each in _screened(sample, candidates, named).tolist():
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
    columns = [survey.columns[each] if survey.columns else Column("", "number") for each in positions[varies]]
    numbers = [each.name if each.kind == "number" else None for each in columns]
    return _Sample(rows=rows, outcomes=outcomes, residuals=residuals, inputs=inputs, numbers=numbers, tests=3 * tests)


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
        gains[np.array([column.name in named for column, _ in block])[whole]] = np.inf
        is_possible = (pairs >= FEWEST_UNITS) & ((~np.isnan(cells)).sum(axis=1) - pairs >= FEWEST_UNITS)
        scores[start + whole[is_possible]] = gains[is_possible]
    best = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]
    return best[scores[best] > -np.inf]


def _examine(
    survey: Survey, sample: _Sample, column: Column, values: np.ndarray, is_ignored: bool, is_named: bool
) -> Units | None:
    if (pairs := Pairs.of(values[sample.rows])) is None:
        return None
    # A number may act through its size, as an age does, so its rows are compared with those of the next number.
    # Not so one that is plainly a label: people may be numbered class by class.
    is_label = column.kind != "number" or is_named or (is_ignored and _layout(values[survey.rows]).signs >= 2)
    others = pairs.any_rows() if is_label else pairs.next_rows()
    numbers = sample.inputs[:, [name not in (None, column.name) for name in sample.numbers]]
    within, between = (unlike(numbers[pairs.first], numbers[rows]) for rows in (pairs.second, others))
    gains = (between - within).mean(axis=0) / 2
    traits = np.flatnonzero(gains >= np.maximum(_TRAIT, 4 / np.sqrt(len(others))))
    has_traits = len(traits) >= _SEVERAL_TRAITS and is_lower(within.sum(axis=1), between.sum(axis=1), sample.tests)
    of_inputs, contrasts = float(gains.mean()) if has_traits else 0.0, [others]
    if len(traits) and not has_traits:  # the likeness of a place may be that of its coordinates
        contrasts.append(pairs.nearest_rows(numbers[:, traits]))
    of_targets, of_residuals = (
        min(pairs.likeness(each, rows, sample.tests) for rows in contrasts)
        for each in (sample.outcomes, sample.residuals)
    )
    if column.kind == "text":  # equal texts are expected to have equal targets
        of_targets = of_residuals = 0.0
    if max(of_targets, of_residuals, of_inputs) < _TARGETS_ALIKE[-1]:
        return None

    layout = _layout(values[survey.rows])
    rows, count = int(layout.sizes.sum()), len(layout.sizes)
    if survey.classes is not None and count <= 2 * len(survey.classes) and of_targets >= _TARGETS_ALIKE[1]:
        return None  # the classes by other names
    signs = min(max(layout.signs + is_ignored + is_named + has_traits - (count < _MANY_UNITS), 0), 3)
    if is_ignored or signs >= 2:
        of_targets = max(of_targets, of_residuals)
    what = "targets" if survey.errors is None else "targets or errors"
    alike = {what: of_targets >= _TARGETS_ALIKE[signs], "inputs": of_inputs >= _INPUTS_ALIKE[signs]}
    design_effect = 1 + min(1.0, max(of_targets, of_inputs)) * (float((layout.sizes**2).sum()) / rows - 1)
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


def _layout(values: np.ndarray) -> _Layout:
    present = values[~np.isnan(values)]
    sizes = np.unique(present, return_counts=True)[1]
    in_runs = (present[1:] == present[:-1]).sum() >= (len(present) - len(sizes)) / 2
    sizes = sizes[sizes <= LARGEST_UNIT * len(values)]
    has_equal_sizes = np.bincount(sizes)[2:].max(initial=0) >= 0.8 * len(sizes)  # drawn rows would not come out even
    has_few_rows_each = len(sizes) ** 2 >= len(present)
    return _Layout(sizes, int(in_runs) + int(has_equal_sizes) + has_few_rows_each)
