"""The reader's rules for a cell's text, as RE2 patterns, which is all that an ONNX graph can do with text.

They follow `data/spelling.py` and `data/tables/cells.py`, and owe nothing to how any row was spelt.
"""

import re
import unicodedata
from collections.abc import Iterable

from pbtune.data.spelling import BOOLEAN_DIGITS, canonical, folded, is_plain_number, tidy
from pbtune.data.tables.cells import USUAL_MISSING

_PADDING = r"[\x00\t-\r \x{85}\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}\x{feff}]*"
_ALIKE = {" ": r"[ \x{a0}\x{2007}\x{2009}\x{202f}]", "\n": r"(?:\r\n?|\n)"}
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d:\d\d)(?:\.(\d+))?([+-]\d{4})?)?")


def category_pattern(text: str) -> str:
    """Matches the spellings of a `canonical` text."""
    if is_plain_number(text):
        return _padded(_number(text))
    if text in ("true", "false"):
        return _padded([f"(?i:{text})"])
    if moment := _MOMENT.fullmatch(text):
        return _padded([_moment(*moment.groups(""))])
    return _padded(map(_literal, dict.fromkeys([text, unicodedata.normalize("NFD", text)])))


def folded_pattern(text: str) -> str:
    """Matches the spellings of all texts that are `folded` as this `canonical` one is."""
    plain = folded(text)
    if booleans := [word for word, digit in BOOLEAN_DIGITS.items() if digit == plain]:
        return "|".join(map(category_pattern, [plain, *booleans]))
    if is_plain_number(text) or _MOMENT.fullmatch(text):
        return category_pattern(text)
    # RE2 folds one letter at a time, so it does not know that a sharp s is ss.
    spellings = dict.fromkeys([text, plain, plain.replace("ss", "\u00df")])
    return f"(?i:{'|'.join(map(category_pattern, spellings))})"


def gap_pattern(declared: tuple[str, ...] | None) -> str:
    """Matches what is read as missing, given `data.missing`."""
    if declared is None:
        return _padded(["", *(f"(?i:{_literal(each)})" for each in USUAL_MISSING)])
    spellings, numbers = [tidy(each) for each in declared], []
    for whole, _, fraction in (canonical(each).partition(".") for each in spellings if is_plain_number(each)):
        numbers.append(f"{whole}[.,]{fraction}0*" if fraction else rf"{whole}(?:[.,]0{{1,2}}|\.0+)?")
    return _padded(["", *map(_literal, spellings), *numbers])


def _number(text: str) -> list[str]:
    if text == "0":
        return [r"[+-]?(?:0+(?:\.0*)?|\.0+)"]
    sign, (whole, _, fraction) = "-" if text.startswith("-") else r"\+?", text.lstrip("-").partition(".")
    digits = f"{sign}0*{whole.lstrip('0')}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0*)?")
    printed = repr(float(text))  # such as 1e-05
    return [digits, *([_literal(printed)] if canonical(printed) == text else [])]


def _moment(day: str, time: str, fraction: str, zone: str) -> str:
    if not time:
        return rf"{_literal(day)}(?:[T ]00:00:00(?:\.0+)?)?"
    zones = f"(?:{_literal(zone[:3])}:?{zone[3:]}{'|Z' if zone == '+0000' else ''})" if zone else ""
    return f"{_literal(day)}[T ]{time}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?") + zones


def _literal(text: str) -> str:
    return "".join(_ALIKE.get(each, each if each.isalnum() else rf"\x{{{ord(each):x}}}") for each in text)


def _padded(patterns: Iterable[str]) -> str:
    return f"{_PADDING}(?:{'|'.join(patterns)}){_PADDING}"
