"""Numbers as people write them: with a decimal point or comma, and with marks between thousands."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.data.dialect import Notation
from pbtune.data.tables.cells import Cells
from pbtune.errors import InputError, SettingError

MARK_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_SIGN = "[+\\-\u2212]?"
_INFINITE = "(?i:inf|infinity)|\u221e"
_AMBIGUOUS = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}"
_TWO_READINGS = "may have three decimals or a mark between thousands"
_REWRITE = "write it without that mark, or with a fourth decimal"


def _pattern(mark: str, other: str) -> str:
    plain = rf"(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?"
    groups = "|".join(rf"([{gap}]\d{{3}})+" for gap in (other, " ", "'\u2019"))
    lakhs = r"|(,\d\d)+,\d{3}" if mark == "." else ""
    return rf"{_SIGN}({plain}|[1-9]\d{{0,2}}({groups}{lakhs})([{mark}]\d*)?|{_INFINITE})"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Numbers:
    """A column's cells, and which of them are numbers under each decimal mark."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        if cells.plain_values is None:
            self.fits = {mark: cells.matching(pattern) for mark, pattern in _PATTERNS.items()}
        else:  # the usual case is spared the long patterns
            self.fits = {".": ~cells.is_missing, ",": ~cells.is_missing & ~cells.holding(".") | self.ambiguous}
        self.fits[","] = np.where(cells.is_typed, self.fits["."], self.fits[","])
        self.is_number = self.fits["."] | self.fits[","]
        self.is_text = ~self.is_number & ~cells.is_missing

    def needing(self, mark: str) -> np.ndarray:
        return self.fits[mark] & ~self.fits[_OTHER[mark]]

    @cached_property
    def ambiguous(self) -> np.ndarray:
        return self.cells.matching(_AMBIGUOUS) & ~self.cells.is_typed

    def notation(self, mark: str | None) -> Notation:
        thousands = _OTHER[mark] if mark and self.cells.holding(_OTHER[mark]).any() else None
        return Notation(mark, thousands, is_binding=bool(self.ambiguous.any()))

    def values(self, mark: str | None) -> np.ndarray:
        """Return one float64 for each row, NaN where it is missing. Without a decimal mark, it is the point."""
        cells = self.cells
        parsed = None if mark == "," else cells.plain_values
        if parsed is None:  # only now pay for the rarer spellings
            texts = pc.if_else(pa.array(cells.is_missing), "nan", cells.texts)
            if mark == ",":
                with_point = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
                texts = pc.if_else(pa.array(cells.is_typed), texts, with_point)
            texts = pc.replace_substring(pc.replace_substring(texts, "\u2212", "-"), "\u221e", "inf")
            parsed = pc.replace_substring_regex(texts, "^\\+|[, '\u2019]", "").cast(pa.float64()).to_numpy()
        values = parsed + 0.0  # so that -0 is 0
        if np.isinf(values).any():
            raise InputError(
                f"{cells.first(np.isinf(values))} is not a finite number; correct it, or list it under data.missing"
            )
        values[cells.is_missing] = np.nan  # one bit pattern, for the fingerprint
        return values[cells.which]


def decimal_marks(columns: Sequence[Numbers], declared: str | None, *, is_hint: bool) -> list[str | None]:
    """Return each column's decimal mark, or None where no cell depends on one.

    1.234 and 1,234 take the mark that their own column shows, or else the one that all others show.
    In a table that follows a training table, they mean what they meant there.
    """
    if declared is not None and not is_hint:
        for column in columns:
            if (wrong := column.is_number & ~column.fits[declared]).any():
                problem = f"{column.cells.first(wrong)} is no number with a decimal {MARK_NAMES[declared]}"
                raise SettingError("data.decimal", declared, f"{problem}; correct the cell or the setting")
        return [declared if shown_mark(column) or column.ambiguous.any() else None for column in columns]
    shown = [shown_mark(column) for column in columns]
    known = [(column.cells.grid.notations or {}).get(column.cells.name) for column in columns]
    in_file: dict[str | None, set[str]] = defaultdict(set)  # columns that differed in training say nothing of another
    anywhere = set(filter(None, shown))
    for mark, notation in zip(shown, known, strict=True):
        in_file[notation.decimal if notation else None].update(mark or ())
    marks = []
    for column, mark, notation in zip(columns, shown, known, strict=True):
        if notation:
            marks.append(_as_trained(column, notation, {mark} if mark else in_file[notation.decimal]) or mark)
        else:
            marks.append(mark or _resolve(column, anywhere, declared, is_hint))
    return marks


def shown_mark(column: Numbers) -> str | None:
    shown = [mark for mark in MARK_NAMES if column.needing(mark).any()]
    if len(shown) < 2:
        return shown[0] if shown else None
    rare, usual = sorted(shown, key=lambda mark: column.cells.rows(column.needing(mark)))
    raise InputError(
        f"{column.cells.first(column.needing(rare))} has a decimal {MARK_NAMES[rare]}, but other cells of "
        f"the column have a decimal {MARK_NAMES[usual]}; write them alike, or list the column under "
        "data.categorical"
    )


def unsettled(columns: Sequence[Numbers]) -> str | None:
    """Return the first cell with two readings, and what to do about it, if no cell shows a decimal mark."""
    doubtful = next((each for each in columns if each.ambiguous.any()), None)
    if doubtful is None or any(map(shown_mark, columns)):
        return None
    return f"{doubtful.cells.first(doubtful.ambiguous)} {_TWO_READINGS}; to be sure, {_REWRITE}"


def _as_trained(column: Numbers, trained: Notation, in_file: set[str]) -> str | None:
    """Read the column by the decimal mark that training had.

    The other cells may settle a spelling that training never met. They never overturn one that it did.
    """
    shown, mark = next(iter(in_file)) if len(in_file) == 1 else None, None
    for written in MARK_NAMES if column.ambiguous.any() else ():
        if not (cells := column.ambiguous & column.cells.holding(written)).any():
            continue
        mark = trained.decimal if trained.is_binding and written in (trained.decimal, trained.thousands) else shown
        if mark is None:
            raise InputError(f"{column.cells.first(cells)} {_TWO_READINGS}; {_REWRITE}")
        if shown not in (None, mark):
            raise InputError(
                f"{column.cells.first(cells)} {_TWO_READINGS}: other cells of this table have a decimal "
                f"{MARK_NAMES[_OTHER[mark]]}, but the original table had a {MARK_NAMES[mark]}; {_REWRITE}"
            )
    return mark


def _resolve(column: Numbers, in_file: set[str], hint: str | None, is_other_file: bool) -> str | None:
    ambiguous = column.ambiguous
    if not ambiguous.any():
        return None
    if len(in_file) == 1:
        return next(iter(in_file))
    if not in_file:
        by_custom = column.cells.grid.has_points_by_custom and not (ambiguous & column.cells.holding(",")).any()
        if by_custom and hint != ",":
            return "."
        if hint is not None and not by_custom:
            return hint
    problem = f"{column.cells.first(ambiguous)} {_TWO_READINGS}"
    if is_other_file:
        raise InputError(f"{problem}; {_REWRITE}")
    raise SettingError("data.decimal", None, f'{problem}; say whether the decimal mark is "." or ","')
