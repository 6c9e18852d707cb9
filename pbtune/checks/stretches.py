"""Proposes stretches of neighbouring rows as units, which finds a series, and runs of one person's rows."""

from collections.abc import Iterator

import numpy as np

from pbtune.checks.columns import is_time, numbers_the_rows
from pbtune.checks.survey import Survey
from pbtune.checks.units import BLOCK, Unit, UnitKind, in_blocks

_WINDOWS = (0.01, 0.05)  # of the rows. In a sorted table the wider one would bar all the near rows.
_FEWEST_CHANGES = 0.05  # of the target from row to row; with fewer, the source was put together class by class
_TARGET, _ERROR = "", " "  # no column has these names
_MOST_KEYS = 256
_MOST_TIMES = 4


def stretch_units(survey: Survey) -> Iterator[Unit]:
    """Yield windows of rows in the source's order, and in the order of each time."""
    mixed = survey.mixed_rows
    times = [clue for clue in survey.clues if is_time(clue)]
    for clue in [*times[:_MOST_TIMES], None]:
        ordered = survey.rows if clue is None else mixed[np.argsort(clue.values[mixed], kind="stable")]
        places = in_blocks(np.arange(len(ordered))).astype(np.int32)
        keys, is_mixed = frozenset[str](), False
        if clue is None:
            rows = np.sort(ordered[places])
            keys, targets = _sort_keys(survey, rows), survey.targets[rows]
            sides = targets if survey.classes else targets > np.median(targets)
            is_mixed = not keys and np.mean(sides[1:] != sides[:-1]) >= _FEWEST_CHANGES
        for window in _WINDOWS[: 1 if keys else None]:
            shared = np.abs(places[:, None] - places) <= max(BLOCK / 2, window * len(ordered))
            yield Unit(
                kind=UnitKind.STRETCH,
                rows=ordered[places],
                shared=shared,
                clue=clue,
                left_out=keys,
                has_offsets=bool(is_mixed),
            )


def _sort_keys(survey: Survey, rows: np.ndarray) -> frozenset[str]:
    """Find the columns that a table was sorted by, one within another. Sorting makes neighbours alike in those."""
    keys = {_TARGET: (survey.targets[rows], survey.classes is None)}
    if survey.errors is not None:
        keys[_ERROR] = (survey.errors[rows], True)
    for clue in survey.clues[:_MOST_KEYS]:
        if not (is_time(clue) or numbers_the_rows(clue)):
            keys[clue.column.name] = (clue.values[rows], clue.column.kind == "number")
    if not survey.columns:
        keys |= {survey.name_of(each): (survey.inputs[rows, each], True) for each in survey.compared_inputs}
    found, is_tied = set[str](), np.ones(len(rows) - 1, dtype=bool)
    while sorted_by := [name for name in keys.keys() - found if _is_sorted_within(*keys[name], is_tied)]:
        found.update(sorted_by)
        for name in sorted_by:
            is_tied &= keys[name][0][1:] == keys[name][0][:-1]
    return frozenset(found)


def _is_sorted_within(values: np.ndarray, has_order: bool, is_tied: np.ndarray) -> bool:
    """Whether values are sorted among the rows that tie so far. A category is if each value stands in one run."""
    codes = np.unique(values, return_inverse=True)[1]
    steps = np.diff(codes)[is_tied]
    if has_order:
        return bool(steps.any() and (steps.min() >= 0 or steps.max() <= 0))
    ties = np.append(0, np.cumsum(~is_tied))
    runs = ties[-1] + 1 + np.count_nonzero(steps)
    return bool(steps.any() and runs == len(np.unique(ties * len(codes) + codes)))
