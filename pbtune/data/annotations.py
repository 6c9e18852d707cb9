"""What a source says of each row beside its input and its target: its group, and its subgroups."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import canonical, counted, is_plain_number, listed, quoted, spelt_alike
from pbtune.errors import SettingError

MAX_SUBGROUPS = 100
MISSING_SUBGROUP = "(missing)"
_ABSENT = -1

Named = Mapping[str, str]  # the annotations that a reader is asked for, each with the key that asks for it
NOTHING_NAMED: Named = {}


@dataclass(frozen=True)
class Annotation:
    """A value for each row: row i has `names[codes[i]]`, or none if its code is negative.

    `doubtful` holds two texts that were merged as one number and may be two names, as 2.1 and 2.10 may.
    """

    names: tuple[str, ...]
    codes: np.ndarray
    doubtful: tuple[str, ...] = ()

    @classmethod
    def of(cls, texts: Sequence[str], which: np.ndarray) -> "Annotation":
        """Build an annotation in which row i has `texts[which[i]]`.

        Spellings of one value (7 and 7.0) are merged, and an empty text is none.
        """
        used, first = np.unique(which, return_index=True)
        names, known, codes = list[str](), dict[str, int](), np.full(len(texts), _ABSENT)
        doubtful: tuple[str, ...] = ()
        for position in used[np.argsort(first)].tolist():
            if text := texts[position]:
                codes[position] = known.setdefault(canonical(text), len(names))
                if codes[position] == len(names):
                    names.append(text)
                elif _may_be_two_names(names[codes[position]], text):
                    doubtful = (names[codes[position]], text)
        return cls(tuple(names), codes[which], doubtful)

    def part(self, pattern: str | None) -> "Annotation":
        """Return the part of each value that the pattern's first parentheses, or else the whole pattern, match."""
        if pattern is None:
            return self
        compiled, parts = re.compile(pattern), []
        for name in self.names:
            match = compiled.search(name)
            if not (part := match and match[min(1, compiled.groups)]):
                raise SettingError("data.group.pattern", pattern, f"it finds nothing in {quoted(name)}")
            parts.append(part)
        return Annotation.of(["", *parts], self.codes + 1)

    def at(self, rows: np.ndarray) -> "Annotation":
        return Annotation.of(["", *self.names], self.codes[rows] + 1)

    def followed_by(self, other: "Annotation") -> "Annotation":
        texts = ["", *self.names, "", *other.names]
        codes = np.concatenate([self.codes + 1, other.codes + len(self.names) + 2])
        return replace(Annotation.of(texts, codes), doubtful=self.doubtful)


def _may_be_two_names(first: str, second: str) -> bool:
    """Tell whether two spellings of one value are numbers that differ by more than a float's `.0` or `-0`."""
    digits = {each.removeprefix("-").removesuffix(".0") for each in (first, second)}
    return len(digits) > 1 and is_plain_number(first)


def refuse_doubtful_subgroups(annotations: Mapping[str, Annotation]) -> None:
    """Refuse two subgroups that would be merged, since the statement under one's name would be false of it."""
    for name, each in annotations.items():
        if each.doubtful:
            problem = (
                f"{listed(each.doubtful)} are the same number. If they are one subgroup, spell them alike. If they are "
                "two, put a letter before the column's values"
            )
            raise SettingError("claims.by", name, problem)


def joined(parts: Sequence[Mapping[str, Annotation]]) -> dict[str, Annotation]:
    """Return the annotations of the training rows, followed by those of any test rows."""
    return {name: reduce(Annotation.followed_by, (part[name] for part in parts)) for name in parts[0]}


def spelling_warnings(annotations: Mapping[str, Annotation]) -> list[Caveat]:
    """Warn of one subgroup under two spellings. Warnings are stored, so they name rows, and no values."""
    warnings = []
    for name, each in annotations.items():
        if alike := spelt_alike(each.names):
            first, second = (int(np.argmax(each.codes == each.names.index(text))) + 1 for text in alike[:2])
            text = (
                f"The values of {quoted(name)} in data rows {first:,} and {second:,} differ only in their spelling, "
                "and count as two. If they are one, spell them alike."
            )
            warnings.append(Caveat(WarningId.SIMILAR_LABELS, text))
    return warnings


def checked_groups(name: str, groups: Annotation, training_rows: int) -> Annotation:
    """Refuse groups that cannot be split whole."""
    if (absent := groups.codes < 0).any():
        row = int(np.argmax(absent))
        where = f"test row {row - training_rows + 1}" if row >= training_rows else f"data row {row + 1}"
        problem = f"the group is missing in {counted(int(absent.sum()), 'row')}, first in {where}; fill it in"
        raise SettingError("data.group", name, problem)
    shared = np.intersect1d(groups.codes[:training_rows], groups.codes[training_rows:])
    if len(shared):
        examples = listed([groups.names[code] for code in shared[:3]])
        problem = (
            f"the training and the test data both have rows of {counted(len(shared), 'group')}, such as {examples}, "
            "so the test would not be on new groups; keep each group on one side, or give data.test as a fraction"
        )
        raise SettingError("data.group", name, problem)
    return groups


def checked_ids(name: str, ids: Annotation, training_rows: int) -> Annotation:
    """Refuse ids that do not give each training row a name of its own."""
    codes = ids.codes[:training_rows]
    if (absent := codes < 0).any():
        problem = f"it is missing in {counted(int(absent.sum()), 'row')}, first in data row {np.argmax(absent) + 1}"
        raise SettingError("data.id", name, f"{problem}; fill it in, or remove the key")
    if (repeated := np.bincount(codes)[codes] > 1).any():
        code = codes[np.argmax(repeated)]
        first, second = np.flatnonzero(codes == code)[:2] + 1
        raise SettingError(
            "data.id",
            name,
            f"ids repeat in {counted(int(repeated.sum()), 'row')}: data rows {first:,} and {second:,} are both "
            f"{quoted(ids.names[code])}. Give each row its own; or, if the column says whose row it is, name it as "
            "data.group",
        )
    return ids


def as_subgroups(name: str, values: Annotation, training_rows: int) -> Annotation:
    """Return the values that the training rows have, a gap among them, in an order that owes nothing to the rows'."""
    texts = np.array([*values.names, MISSING_SUBGROUP], dtype=object)
    present = set(texts[np.unique(values.codes[:training_rows])])
    if len(present) > MAX_SUBGROUPS:
        problem = (
            f"{quoted(name)} has {len(present):,} different values, and each would get a statement and a part of "
            f"delta; the limit is {MAX_SUBGROUPS}. Add a column that puts them into a few bands"
        )
        raise SettingError("claims.by", name, problem)
    names = sorted(present, key=lambda text: (0, float(text), text) if is_plain_number(text) else (1, 0, text))
    positions = {text: position for position, text in enumerate(names)}
    return Annotation(tuple(names), np.array([positions.get(text, _ABSENT) for text in texts])[values.codes])
