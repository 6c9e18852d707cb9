"""Tells a row of data from a header. It only ever leads to a question: the user says whether there is a header."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from pbtune.data.spelling import tidy
from pbtune.data.tables.cells import TYPED, USUAL_MISSING
from pbtune.data.tables.grid import name_key
from pbtune.errors import SettingError


class NoHeaderError(SettingError):
    """The table seems to have no header, and the settings do not say."""


def holds_data(rows: Sequence[Sequence[str]], names: Sequence[str]) -> bool:
    """Whether the first row is like those below it. `names` are the columns that the user expects."""
    wanted, numbers, fitting, recurring = set(map(name_key, names)), list[float](), 0, list[bool]()
    others = [row for row in rows if row != rows[0]]  # a header may be repeated
    are_years, has_label = True, False
    for position, cell in enumerate(rows[0]):
        below = [text for row in others if position < len(row) and (text := _text(row[position]))]
        if not (head := _text(cell)) or not below:
            continue
        values, number = [value for value in map(_number, below) if value is not None], _number(head)
        is_numeric = 2 * len(values) > len(below)
        if number is None and head not in below and (is_numeric or name_key(head) in wanted):
            return False
        recurring.append(head in below)
        has_label |= number is None and head in below
        if number is not None and is_numeric:
            numbers.append(number)
            fitting += 2 * min(values) - max(values) <= number <= 2 * max(values) - min(values)
            are_years &= _is_year(number) and not all(map(_is_year, values))
    steps = [after - before for before, after in pairwise(numbers)]
    is_series = steps == [1] or (len(steps) > 1 and 0 < max(steps) < 1.2 * min(steps))  # pandas' 0, 1, 2; wavelengths
    if steps and not has_label and (are_years or (is_series and (len(steps) > 2 or not all(recurring)))):
        return False
    return 2 * fitting > len(numbers) or 0 < len(recurring) <= 2 * sum(recurring)


def _is_year(number: float) -> bool:
    return number.is_integer() and 1900 <= number <= 2100


def _text(cell: str) -> str:
    text = tidy(cell.removeprefix(TYPED))
    return "" if text.lower() in USUAL_MISSING else text


def _number(text: str) -> float | None:
    """Roughly: it is never used as a value."""
    if text.count(",") + text.count(".") > 1:  # marks between thousands
        text = text.replace(",", "").replace(".", "")
    with suppress(ValueError):
        return float(text.replace(",", ".").replace(" ", "")) if any(map(str.isdigit, text)) else None
    return None
