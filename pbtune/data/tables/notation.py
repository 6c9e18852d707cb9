"""Numbers as people write them: with a decimal point or comma, and with marks between thousands."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.data.tables.cells import Cells
from pbtune.errors import InputError, SettingError

MARK_NAMES = {".": "point", ",": "comma"}
_SIGN = "[+\\-\u2212]?"
_INFINITE = "(?i:inf|infinity)|\u221e"
_AMBIGUOUS = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}"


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
        self.fits = {mark: cells.matching(pattern) for mark, pattern in _PATTERNS.items()}
        self.fits[","] = np.where(cells.is_typed, self.fits["."], self.fits[","])
        self.is_number = self.fits["."] | self.fits[","]
        self.is_text = ~self.is_number & ~cells.is_missing

    def needing(self, mark: str) -> np.ndarray:
        return self.fits[mark] & ~self.fits["," if mark == "." else "."]

    def ambiguous(self) -> np.ndarray:
        return self.cells.matching(_AMBIGUOUS) & ~self.cells.is_typed

    def values(self, mark: str) -> np.ndarray:
        """One float64 for each row, NaN where it is missing."""
        cells = self.cells
        texts = pc.if_else(pa.array(cells.is_missing), "nan", cells.texts)
        if mark == ",":
            with_point = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
            texts = pc.if_else(pa.array(cells.is_typed), texts, with_point)
        try:
            parsed = texts.cast(pa.float64())
        except pa.ArrowInvalid:  # only now pay for the rarer spellings
            texts = pc.replace_substring(pc.replace_substring(texts, "\u2212", "-"), "\u221e", "inf")
            parsed = pc.replace_substring_regex(texts, "^\\+|[, '\u2019]", "").cast(pa.float64())
        values = parsed.to_numpy() + 0.0  # so that -0 is 0
        if np.isinf(values).any():
            raise InputError(
                f"{cells.first(np.isinf(values))} is not a finite number; correct it, or list it under data.missing"
            )
        values[cells.is_missing] = np.nan  # one bit pattern, for the fingerprint
        return values[cells.which]


def decimal_marks(columns: Sequence[Numbers], declared: str | None, *, is_hint: bool) -> list[str | None]:
    """Each column's decimal mark; None where no cell depends on one.

    1.234 and 1,234 take the mark that their own column shows, or else the one that all others show.
    """
    if declared is not None and not is_hint:
        for column in columns:
            if (wrong := column.is_number & ~column.fits[declared]).any():
                problem = f"{column.cells.first(wrong)} is no number with a decimal {MARK_NAMES[declared]}"
                raise SettingError("data.decimal", declared, f"{problem}; correct the cell or the setting")
        return [declared if _shown_mark(column) or column.ambiguous().any() else None for column in columns]
    shown = [_shown_mark(column) for column in columns]
    in_file = {mark for mark in shown if mark is not None}
    return [mark or _resolve(column, in_file, declared, is_hint) for mark, column in zip(shown, columns, strict=True)]


def _shown_mark(column: Numbers) -> str | None:
    shown = [mark for mark in MARK_NAMES if column.needing(mark).any()]
    if len(shown) < 2:
        return shown[0] if shown else None
    rare, usual = sorted(shown, key=lambda mark: column.cells.rows(column.needing(mark)))
    raise InputError(
        f"{column.cells.first(column.needing(rare))} has a decimal {MARK_NAMES[rare]}, but other cells of "
        f"the column have a decimal {MARK_NAMES[usual]}; write them alike, or list the column under "
        "data.categorical"
    )


def _resolve(column: Numbers, in_file: set[str], hint: str | None, is_other_file: bool) -> str | None:
    ambiguous = column.ambiguous()
    if not ambiguous.any():
        return None
    if len(in_file) == 1:
        return next(iter(in_file))
    if not in_file:
        # Where commas separate the cells, or a program wrote them, a point is by custom a decimal point.
        has_commas = (ambiguous & column.cells.matching(".*,.*")).any()
        by_custom = column.cells.grid.separator in (",", " ", None) and not has_commas
        if by_custom and hint != ",":
            return "."
        if hint is not None and not by_custom:
            return hint
    problem = f"{column.cells.first(ambiguous)} may have three decimals or a mark between thousands"
    if is_other_file:
        raise InputError(f"{problem}; write it without that mark, or with a fourth decimal")
    raise SettingError("data.decimal", None, f'{problem}; say whether the decimal mark is "." or ","')
