"""Checks single values against the fields that declare them."""

import dataclasses
import math
import re
import typing
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from pbtune.common.usercode import is_reference
from pbtune.errors import SettingError

Section = TypeVar("Section")

_LIMIT_WORDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LARGEST_INTEGER = 2**63 - 1
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,12}(?:\.\d+)?) ?(d(?:ays?)?|h(?:ours?)?|m(?:in(?:utes?)?)?|s(?:ec(?:onds?)?)?) ?"


@dataclasses.dataclass(frozen=True)
class Key:
    field: dataclasses.Field[Any]

    @property
    def name(self) -> str:
        return self.field.name.rstrip("_")

    @property
    def default(self) -> Any:
        return {} if self.field.default is dataclasses.MISSING else self.field.default

    @property
    def choices(self) -> Collection[str]:
        return self.field.metadata["choices"]

    @property
    def takes_code(self) -> bool:
        return self.field.metadata["or_code"]

    @cached_property
    def types(self) -> tuple[Any, ...]:
        """Return the plain types that it may have: `tuple` for a list of names, `dict` for arguments."""
        declared = self.field.type
        members = (declared,) if typing.get_origin(declared) in (None, tuple, list, dict) else typing.get_args(declared)
        return tuple(typing.get_origin(member) or member for member in members)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        limited: Any = Annotated[self.field.type, Field(**self.field.metadata["limits"])]
        return TypeAdapter(limited)

    @property
    def expectation(self) -> str:
        code = ["module:name or file.py:name"] if self.takes_code else []
        if self.choices:
            return f"one of {', '.join([*self.choices, *code])}"
        if code:
            return code[0]
        items = "mappings" if list[dict[str, Any]] in typing.get_args(self.field.type) else "numbers"
        words = _TYPE_WORDS | {tuple: "a list of names", list: f"a list of {items}", dict: "a mapping"}
        limits = [f"{_LIMIT_WORDS[name]} {limit:g}" for name, limit in self.field.metadata["limits"].items()]
        kinds = " or ".join(words[kind] for kind in self.types if kind in words)
        return f"{kinds}, {' and '.join(limits)}" if limits else kinds

    def check(self, path: str, value: Any) -> Any:
        try:
            checked = self.adapter.validate_python(self._coerced(value), strict=True)
        except ValidationError:
            raise SettingError(path, value, f"it must be {self.expectation}") from None
        refuse_unstorable(path, checked)
        if checked is None or not (self.choices or self.takes_code):
            return checked
        if checked not in self.choices and not (self.takes_code and is_reference(checked)):
            raise SettingError(path, value, f"{suggestion(checked, self.choices)}it must be {self.expectation}")
        return checked

    def _coerced(self, value: Any) -> Any:
        """Convert a value to the key's type, where YAML has given it another.

        YAML reads a column called 2024 as a number, and 1e3 epochs as a float.
        """
        if tuple in self.types and value is not None:
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(str(item) if type(item) in (int, float) else item for item in items)
        if int in self.types and isinstance(value, float) and value.is_integer():
            return int(value)
        return str(value) if type(value) is int and not {int, float} & set(self.types) and str in self.types else value


def refuse_unstorable(path: str, value: Any) -> None:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_unstorable(path, item)
    elif isinstance(value, float) and not math.isfinite(value):
        raise SettingError(path, value, "it must be finite")
    elif isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
        raise SettingError(path, None, "this number is too large")
    elif isinstance(value, str) and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
        raise SettingError(path, value, "it holds a character that no file name or text can hold")


@cache
def keys_of(section: type) -> dict[str, Key]:
    return {key.name: key for key in map(Key, dataclasses.fields(section)) if key.field.metadata}


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, list(known), 1)
    return f"did you mean {close[0]}? " if close else ""


def known_entries(path: str, given: Any, known: Iterable[str]) -> dict[str, Any]:
    """Return `given` as a mapping, and refuse any key that is not known."""
    known = list(known)
    if not isinstance(given, Mapping | None):
        raise SettingError(path, given, f"it must be a mapping with some of the keys {', '.join(known)}")
    for name, value in (given or {}).items():
        if name not in known:
            remedy = suggestion(name, known).strip() or f"the keys here are {', '.join(known)}"
            raise SettingError(f"{path}.{name}".lstrip("."), value, f"unknown key; {remedy}")
    return dict(given or {})


def read_section(section: type[Section], path: str, given: Any) -> Section:
    keys, values = keys_of(section), {}  # type: ignore[arg-type]
    for name, value in known_entries(path, given, keys).items():
        where = f"{path}.{name}".lstrip(".")
        if isinstance(value, dict) and dict not in keys[name].types and {"values", "min", "max"} & set(value):
            raise SettingError(where, value, "only keys under prior and posterior can be searched; give one value")
        values[keys[name].field.name] = keys[name].check(where, value)
    return section(**values)


def seconds_of(key: str, value: float | str | None) -> float | None:
    """Return a duration in seconds. A bare number is seconds."""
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
