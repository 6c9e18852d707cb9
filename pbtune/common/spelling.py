"""When two texts are the same value, and how to show a user's text in a message."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,3})?")
_ISO_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:?\d\d)?")
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_SPACES = dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f"), " ")


def tidy(text: str) -> str:
    """Return the text without the differences that nobody can see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_SPACES)).strip().strip("\ufeff\u200b")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.strip().strip("\0").strip()


def is_plain_number(text: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(text) is not None


def canonical(text: str) -> str:
    """Return one spelling for what pandas and spreadsheets respell: 7, 007 and 7.0; TRUE and True; ISO times."""
    if is_plain_number(text):
        digits = format(Decimal(text), "f")
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    if text.lower() in ("true", "false"):
        return text.lower()
    if moment := _ISO_MOMENT.fullmatch(text):
        day, time, fraction, zone = moment.groups("")
        zone = "+0000" if zone == "Z" else zone.replace(":", "")
        return f"{day} {time}{fraction.rstrip('0').rstrip('.')}{zone}".removesuffix(" 00:00:00")
    return text


def folded(text: str) -> str:
    """Return what a `canonical` text shares with its other spellings: letter case is lost, and true is 1."""
    return BOOLEAN_DIGITS.get(text, text).casefold()


def spelt_alike(names: Iterable[str]) -> list[str]:
    """Return the first names that differ only as `Yes` and `yes.` do, if there are any."""
    return next(iter(all_spelt_alike(names)), [])


def all_spelt_alike(names: Iterable[str]) -> list[list[str]]:
    """Return each set of names that differ only in letter case, in the width of their letters, or by a full stop."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(canonical(unicodedata.normalize("NFKC", name)).casefold().rstrip("."), []).append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def printable(text: str) -> str:
    """Escape what cannot be printed, since users' names and labels must not steer the terminal."""
    return "".join(
        char if char.isprintable() or char == "\n" else char.encode("unicode_escape").decode() for char in text
    )


def one_line(text: str) -> str:
    """Make a text `printable` and escape its line breaks, so that it cannot pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
