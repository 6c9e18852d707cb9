"""Lengths of time, as a study file writes them."""

import re

from pbtune.errors import SettingError

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,12}(?:\.\d+)?) ?(d(?:ays?)?|h(?:ours?)?|m(?:in(?:utes?)?)?|s(?:ec(?:onds?)?)?) ?"


def seconds_of(key: str, value: float | str | None) -> float | None:
    """A bare number is seconds."""
    if value is None:
        return None
    if not isinstance(value, str) or re.fullmatch(r"\d{1,12}(\.\d+)?", value):
        seconds = float(value)
    elif re.fullmatch(f"(?:{_PART})+", value):
        seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, value))
    else:
        seconds = 0
    if seconds <= 0:
        raise SettingError(key, value, "it must be a time above 0, such as 90 (seconds), 20m, 4h or 1h30m")
    return seconds
