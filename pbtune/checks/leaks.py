"""Finds the columns that give the target away: by their order, by their values, or by being filled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.special import entr

from pbtune.checks.survey import FEWEST_ROWS, Survey, ranks, shuffled

_SAMPLED_ROWS = 20_000
_FALSE_ALARMS = 1e-4  # the chance that is allowed for all the columns together
_CELLS_PER_BLOCK = 1 << 20
_WRONG_SHARE = 0.03  # of the errors that are made without the column
_CLASS_CHANGES = 0.05  # of those in a random order; a wrong row makes two
_RANK_CHANGES = 0.002  # as a correlation of 0.999 leaves
_ROWS_PER_CLASS = 50
_FEW_NUMBERS = 30


class LeakKind(Enum):
    FILLED = "by being filled or empty"
    ZERO = "by being 0 or not"  # which stands for an empty cell
    ORDER = "by its size or order, as a copy in other units does, or the saved index of rows that were sorted by it"
    CODING = "by its values, which are a copy of it"


@dataclass(frozen=True)
class Leak:
    kind: LeakKind
    classes: tuple[int, ...] = ()  # those that the gaps mark


def find_leaks(survey: Survey) -> dict[str, Leak]:
    """Return the leaks by column. A large table is screened on a sample, and what that shows is checked on all rows."""
    if len(survey.rows) < FEWEST_ROWS or not survey.columns:
        return {}
    rows, positions = shuffled(survey.rows, _SAMPLED_ROWS), np.arange(len(survey.columns))
    if len(rows) < len(survey.rows):
        rare = _rows_of_rare_classes(survey, rows)
        screened = shuffled(np.union1d(rows, rare))
        positions = np.array([position for position, _ in _leaks(survey, screened, positions)], dtype=int)
        rows = survey.mixed_rows if len(positions) else rows
    return {survey.columns[position].name: leak for position, leak in _leaks(survey, rows, positions)}


def _rows_of_rare_classes(survey: Survey, sample: np.ndarray) -> np.ndarray:
    if survey.classes is None:
        return sample[:0]
    is_rare = np.bincount(survey.targets[sample], minlength=len(survey.classes)) < _ROWS_PER_CLASS
    return shuffled(survey.rows[is_rare[survey.targets[survey.rows]]], len(sample))


def _leaks(survey: Survey, rows: np.ndarray, positions: np.ndarray) -> Iterator[tuple[int, Leak]]:
    """Yield each column among `positions` that gives the target away, with its leak.

    `rows` are shuffled, so that equal cells stand in no order of the target's.
    """
    outcomes = survey.targets[rows]
    if survey.classes is None:
        outcomes = ranks(outcomes)  # which no outlier sways
    step, chance = max(1, _CELLS_PER_BLOCK // len(rows)), _FALSE_ALARMS / len(survey.columns)
    at_random, least = _unlike_by_chance(outcomes), _fewest_changes(outcomes)
    for start in range(0, len(positions), step):
        block = positions[start : start + step]
        cells = np.ascontiguousarray(survey.inputs[np.ix_(rows, block)].T)
        has_gaps, has_zeros = (_gaps_follow_target(each, outcomes) for each in (~np.isnan(cells), cells != 0))
        order = np.argsort(cells, axis=1)
        cells, sorted_outcomes = np.take_along_axis(cells, order, axis=1), outcomes[order]
        is_filled = ~np.isnan(cells)
        changes = _unlike(sorted_outcomes[:, 1:], sorted_outcomes[:, :-1]) * is_filled[:, 1:]
        is_tied = cells[:, 1:] == cells[:, :-1]
        # Loose tests of all the columns at once, so that few are looked at one by one.
        is_ordered = changes.sum(axis=1) - least <= 0.25 * at_random * is_filled.sum(axis=1)
        is_coded = (changes * is_tied).sum(axis=1) < 0.25 * at_random * is_tied.sum(axis=1)
        for each in np.flatnonzero(is_ordered | is_coded | has_gaps | has_zeros):
            values, filled, own, position = cells[each], is_filled[each], sorted_outcomes[each], int(block[each])
            kind, is_full = survey.columns[position].kind, 2 * filled.sum() >= len(rows)
            if has_gaps[each] and (marked := _marked_by_gaps(filled, own, chance)) is not None:
                yield position, Leak(LeakKind.FILLED, marked)
            elif is_full and (leak := _by_values(values[filled], own[filled], kind, chance)):
                yield position, Leak(leak)
            elif has_zeros[each] and _zero_is_a_gap(values):
                marked = _marked_by_gaps(values != 0, own, chance)
                if marked is not None:
                    yield position, Leak(LeakKind.ZERO, marked)


def _zero_is_a_gap(values: np.ndarray) -> bool:
    """Tell whether 0 is far commoner than any other value. Otherwise it is only the start of a scale, as day 0 is."""
    others = np.unique(values[values != 0], return_counts=True)[1]
    return bool((values == 0).sum() >= 3 * others.max(initial=0))


def _gaps_follow_target(is_filled: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Tell for each column whether rows with like targets are filled alike, by two deviations or more."""
    by_target, share = is_filled[:, np.argsort(outcomes, kind="stable")], is_filled.mean(axis=1)
    rate, pairs = 2 * share * (1 - share), len(outcomes) - 1
    return (by_target[:, 1:] != by_target[:, :-1]).sum(axis=1) < rate * (pairs - 2 * math.sqrt(pairs))


def _marked_by_gaps(is_filled: np.ndarray, outcomes: np.ndarray, chance: float) -> tuple[int, ...] | None:
    """Find a part of the targets in which all the filled rows lie, or all the empty ones, as half of it or more.

    Return its classes, which a regression has none of, or None if there is no such part.
    """
    for side in (is_filled, ~is_filled):
        inside = outcomes[side]
        if outcomes.dtype.kind in "iu":
            totals = np.bincount(outcomes)
            is_taken = 2 * np.bincount(inside, minlength=len(totals)) >= totals
            if 2 * is_taken.sum() > len(totals):  # it only rules a few classes out, as a digit's pixel may
                continue
            parts, log_choices = [is_taken[outcomes]], _log_choose(len(totals), int(is_taken.sum()))
        else:
            inside, spare = np.sort(inside), int(_WRONG_SHARE * len(inside) * (1 - len(inside) / len(side)) / 2)
            parts, log_choices = [outcomes >= inside[spare], outcomes <= inside[-1 - spare]], math.log(2 * len(inside))
        for part in parts:
            size, outside = int(part.sum()), int((side & ~part).sum())
            if outside <= _WRONG_SHARE * len(inside) * (1 - size / len(side)) and size <= 2 * len(inside):
                ways = _log_choose(size, len(inside) - outside) + _log_choose(len(side) - size, outside)
                if ways - _log_choose(len(side), len(inside)) + log_choices < math.log(chance):
                    return tuple(np.unique(outcomes[part]).tolist()) if outcomes.dtype.kind in "iu" else ()
    return None


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _by_values(values: np.ndarray, outcomes: np.ndarray, kind: str, chance: float) -> LeakKind | None:
    """Tell how a column's sorted `values` give the target away, if they do.

    The target then seldom changes from one row to the next.
    """
    counts = np.unique(outcomes, return_counts=True)[1]
    if len(values) < FEWEST_ROWS or len(values) * entr(counts / len(values)).sum() < -math.log(chance) + 4:
        return None
    changes, is_tied = _unlike(outcomes[1:], outcomes[:-1]), values[1:] == values[:-1]
    has_classes = outcomes.dtype.kind in "iu"
    at_random, least = _unlike_by_chance(outcomes) * len(values), _fewest_changes(outcomes)
    allowed = (_CLASS_CHANGES if has_classes else _RANK_CHANGES) * at_random
    distinct = len(values) - int(is_tied.sum())
    # Many numbers that each have one target are more likely a trait of people than a code. A text is meant to tell.
    is_code = kind == "category" or distinct <= max(_FEW_NUMBERS, 2 * len(counts) * has_classes)
    if is_code and 5 * distinct <= len(values) and changes[is_tied].sum() <= allowed:
        return LeakKind.CODING
    if kind == "number" and changes.sum() - least <= allowed and 2 * least < at_random:
        return LeakKind.ORDER if not has_classes or _stretches(outcomes) <= 3 * len(counts) else None
    return None


def _stretches(classes: np.ndarray) -> int:
    """Count the intervals of one class, once stray rows are left out. A threshold makes few."""
    kept = classes[2:][(classes[2:] == classes[1:-1]) & (classes[2:] == classes[:-2])]
    return int((kept[1:] != kept[:-1]).sum()) + 1


def _fewest_changes(outcomes: np.ndarray) -> float:
    in_order = np.sort(outcomes)
    return float(_unlike(in_order[1:], in_order[:-1]).sum())


def _unlike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Measure how far values differ: 0 or 1 for classes, which are integers, and the squared difference for floats."""
    return (first != second).astype(np.float32) if first.dtype.kind in "iu" else (first - second) ** 2


def _unlike_by_chance(values: np.ndarray) -> float:
    """Return the mean of `_unlike` for two rows drawn at random."""
    if values.dtype.kind in "iu":
        return float(1 - ((np.bincount(values) / len(values)) ** 2).sum())
    return float(2 * values.var())
