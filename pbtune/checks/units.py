"""Proposes the units that rows may share: a column's value, a part of a name, or a stretch of neighbouring rows.

Nothing here decides that rows depend on each other. `dependence.py` tests each proposal by its effect.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pbtune.checks.columns import is_called_identifier, is_time, numbers_the_rows
from pbtune.checks.survey import Survey, shuffled, without_gaps
from pbtune.data.dataset import Clue

SAMPLED_ROWS = 2000
BLOCK = 10  # rows that are sampled together, so that a row of a large table still meets its unit
FEWEST_UNITS = 8
_LARGEST_UNIT = 0.3  # of the rows; a commoner value stands for "none" or "other"
_MOST_COLUMNS = 12
_MOST_PARTS = 4
_WINDOWS = (0.01, 0.05)  # of the rows. In a sorted table the wider one would bar all the near rows.
_FEWEST_CHANGES = 0.05  # of the target from row to row; with fewer, the source was put together class by class
_TARGET, _ERROR = "", " "  # no column has these names
_MOST_KEYS = 256
_MOST_TIMES = 4


class UnitKind(IntEnum):
    """What rows share. Where several explain the same effect, the first is the most useful to name."""

    LABEL = 0  # the value of a column that looks as if it names people, animals or devices
    COPY = 1
    VALUE = 2  # the value of any other column
    STRETCH = 3
    NEAR_COPY = 4


@dataclass(frozen=True, kw_only=True)
class Unit:
    """A proposal, with the sample on which to test it. `shared[i, j]` says whether two of `rows` share a unit."""

    kind: UnitKind
    rows: np.ndarray
    shared: np.ndarray
    clue: Clue | None = None  # the column, or the time that orders a stretch
    pattern: str | None = None  # picks the part of the column's texts
    left_out: frozenset[str] = frozenset()  # the inputs that must not count in the distance
    has_offsets: bool = False  # whether a mean of its own shows dependence; that of an ordinary category does not

    def mates(self, groups: np.ndarray | None) -> np.ndarray:
        """Mark the pairs of rows that share the unit, and that a split could part."""
        parted = self.rows if groups is None else groups[self.rows]
        return self.shared & (parted[:, None] != parted)

    @property
    def may_be_measurement(self) -> bool:
        """Tell whether it is a column of whole numbers that may act through their size, as an age does."""
        if self.clue is None or self.kind is UnitKind.STRETCH:
            return False
        return self.clue.column.kind == "number" and not is_called_identifier(self.clue.column.name)


def column_units(survey: Survey) -> Iterator[Unit]:
    """Yield the units of the columns' values, and of the parts of names."""
    mixed = survey.mixed_rows
    for clue in _likeliest_columns(survey):
        rows = mixed[:SAMPLED_ROWS]
        if 10 * len(np.unique(clue.values[rows])) > len(rows):  # a random sample would split such small units
            rows = in_blocks(_by_value(clue, mixed))
        yield from _sharing(clue, None, rows, clue.values[rows], _looks_like_labels(clue))
    for clue in survey.clues:
        if clue.texts is not None and not clue.is_date:
            yield from _name_parts(clue, mixed)


def _by_value(clue: Clue, rows: np.ndarray) -> np.ndarray:
    """Order rows stably by a clue's whole values. Sorting one key for value and place is far quicker than argsort."""
    with np.errstate(invalid="ignore"):  # gaps and huge values may land anywhere, as long as equal ones stay together
        keys = (clue.values[rows] + 1).astype(np.int64) << 32
    return rows[np.sort(keys | np.arange(len(rows))) & 0xFFFFFFFF]


def in_blocks(ordered: np.ndarray, most: int = SAMPLED_ROWS) -> np.ndarray:
    """Sample runs of neighbours from all along `ordered`. They are shuffled, since a tie goes to the first row."""
    if len(ordered) > max(most, BLOCK):
        starts = np.linspace(0, len(ordered) - BLOCK, max(1, most // BLOCK)).astype(int)
        ordered = ordered[(starts[:, None] + np.arange(BLOCK)).ravel()]
    return shuffled(ordered)


def _sharing(clue: Clue, pattern: str | None, rows: np.ndarray, values: np.ndarray, is_label: bool) -> Iterator[Unit]:
    """Yield the unit of the rows that have the same value, if enough values repeat."""
    if repeats_enough(values):
        shared = values[:, None] == values
        shared[shared.mean(axis=1) > _LARGEST_UNIT] = False
        kind, left_out = UnitKind.LABEL if is_label else UnitKind.VALUE, frozenset([clue.column.name])
        yield Unit(
            kind=kind, rows=rows, shared=shared, clue=clue, pattern=pattern, left_out=left_out, has_offsets=is_label
        )


def repeats_enough(values: np.ndarray) -> bool:
    return (np.unique(without_gaps(values), return_counts=True)[1] > 1).sum() >= FEWEST_UNITS


def _likeliest_columns(survey: Survey) -> list[Clue]:
    """Return the columns with repeated categories or whole numbers; of many, those that near rows share the most."""
    rows = survey.mixed_rows[: 10 * SAMPLED_ROWS]
    found = []
    for clue in survey.clues:
        some = clue.values[rows[:200]]
        is_whole = not (np.floor(some) < some).any()
        if clue.column.kind != "text" and is_whole and repeats_enough(clue.values[rows]):
            found.append(clue)
    if len(found) <= _MOST_COLUMNS:
        return found
    rows = rows[:SAMPLED_ROWS]
    distances = survey.distances(rows)
    np.fill_diagonal(distances, np.inf)
    nearest = rows[distances.argmin(axis=1)]

    def promise(clue: Clue) -> tuple[bool, bool, float]:
        values = clue.values[rows]
        beyond_chance = np.mean(values == clue.values[nearest]) - np.mean(values[1:] == values[:-1])
        return is_called_identifier(clue.column.name), not clue.is_input, float(beyond_chance)

    return sorted(found, key=promise, reverse=True)[:_MOST_COLUMNS]


def _looks_like_labels(clue: Clue) -> bool:
    """Tell a column of subjects from an ordinary category, by its name or by any two signs of how it was collected."""
    present = without_gaps(clue.values)
    has_many_values = len(np.unique(present)) ** 2 >= len(present)
    signs = (not clue.is_input, has_many_values, *_signs_of_a_design(present))
    return is_called_identifier(clue.column.name) or sum(signs) >= 2


def is_collected_by(clue: Clue) -> bool:
    """Tell whether the rows were plainly collected value by value of this column, as they are subject by subject."""
    return is_called_identifier(clue.column.name) or any(_signs_of_a_design(without_gaps(clue.values)))


def _signs_of_a_design(values: np.ndarray) -> tuple[bool, bool]:
    """Tell whether equal values stand together, and whether their counts are more even than random draws give."""
    sizes = np.unique(values, return_counts=True)[1]
    stand_together = (values[1:] == values[:-1]).sum() >= (len(values) - len(sizes)) / 2
    are_even = np.bincount(sizes)[2:].max(initial=0) >= 0.8 * len(sizes)
    return bool(stand_together), bool(are_even)


def _name_parts(clue: Clue, mixed: np.ndarray) -> Iterator[Unit]:
    """Yield the units of names such as `P007_take3.wav`. A clue's values number its texts in their sorted order."""
    assert clue.texts is not None
    named = mixed[~np.isnan(clue.values[mixed])]
    if not len(named):
        return
    rows = in_blocks(_by_value(clue, named))
    texts = [str(clue.texts[int(code)]) for code in clue.values[rows]]
    if np.mean([_is_prose(text) for text in texts]) > 0.5:  # its words go with the target, and name no unit
        return
    tried = [np.unique(texts, return_inverse=True)[1]]
    for pattern in _patterns(texts[0]):
        parts = [match[1] if (match := re.search(pattern, text)) else "" for text in texts]
        codes = np.unique(parts, return_inverse=True)[1]
        if all(parts) and not any(_divide_alike(codes, other) for other in tried):
            tried.append(codes)
            is_label = not clue.is_input or len(set(parts)) ** 2 >= len(rows)
            yield from _sharing(clue, pattern, rows, codes.astype(float), is_label)


def _is_prose(text: str) -> bool:
    """Tell a sentence from a name that is made of parts, which nearly always has a number among them."""
    return len(text.split()) >= 3 and not any(map(str.isdigit, text))


def _patterns(name: str) -> list[str]:
    """Return regular expressions for the beginnings of names like this one, and for its later parts."""
    marks = [re.escape(mark) for mark in re.findall(r"[\W_]", name)[:_MOST_PARTS]]
    fields = [f"[^{mark}]*" for mark in marks] + [r"[^\W_]*"]
    beginnings, later_parts, before = [], [], ""
    for field, mark in zip(fields, [*marks, ""], strict=True):
        beginnings.append(f"^({before}{field})")
        later_parts.append(f"^{before}({field})")
        before += field + mark
    return [*beginnings, r"^(\D*\d+)", *later_parts]


def _divide_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return len(set(zip(first.tolist(), second.tolist(), strict=True))) == first.max() + 1 == second.max() + 1


def stretch_units(survey: Survey) -> Iterator[Unit]:
    """Yield windows of rows in the source's order, and in the order of each time."""
    mixed = survey.mixed_rows
    times = [clue for clue in survey.clues if is_time(clue)]
    for clue in [*times[:_MOST_TIMES], None]:
        ordered = survey.rows if clue is None else mixed[np.argsort(clue.values[mixed], kind="stable")]
        places = in_blocks(np.arange(len(ordered))).astype(np.int32)
        rows, keys, is_mixed = ordered[places], frozenset[str](), False
        if clue is None:
            in_order = np.sort(rows)
            keys, targets = _sort_keys(survey, in_order), survey.targets[in_order]
            sides = targets if survey.classes else targets > np.median(targets)
            is_mixed = not keys and bool(np.mean(sides[1:] != sides[:-1]) >= _FEWEST_CHANGES)
        for window in _WINDOWS[: 1 if keys else None]:
            shared = np.abs(places[:, None] - places) <= max(BLOCK / 2, window * len(ordered))
            yield Unit(kind=UnitKind.STRETCH, rows=rows, shared=shared, clue=clue, left_out=keys, has_offsets=is_mixed)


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
    """Tell whether values are sorted among the rows that tie so far. A category is if each value stands in one run."""
    codes = np.unique(values, return_inverse=True)[1]
    steps = np.diff(codes)[is_tied]
    if has_order:
        return bool(steps.any() and (steps.min() >= 0 or steps.max() <= 0))
    ties = np.append(0, np.cumsum(~is_tied))
    runs = ties[-1] + 1 + np.count_nonzero(steps)
    return bool(steps.any() and runs == len(np.unique(ties * len(codes) + codes)))
