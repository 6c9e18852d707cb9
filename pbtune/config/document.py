"""A study file as plain data: reading it, overriding keys, writing it and comparing two."""

import copy
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError

from pbtune.errors import InputError, SettingError
from pbtune.store.records import Document

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 100_000
MAX_CHARACTERS = 1_000_000  # with every alias written out


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); `pbtune init` writes a study file") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"a study file may have at most {MAX_BYTES // 1024} KiB; is this the data, not the study?")
    document = parse_yaml(decoded(content))
    if not isinstance(document, dict):
        raise InputError("a study file is a YAML mapping; the smallest is `data: {source: digits}`")
    return document


def decoded(content: bytes) -> str:
    """Return the text of a YAML file, which must be UTF-8, with or without its mark."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line} is not UTF-8; save the file as UTF-8 (data.encoding is for the data alone)"
        ) from error


def parse_yaml(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            _refuse_oversized(text)
            return plain(YAML(typ="safe", pure=True).load(text))
    except InputError:
        raise
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        remedy = "keep one of them" if isinstance(error, DuplicateKeyError) else "check the indentation and quotes"
        raise InputError(f"{line}{str(error.problem)[:200]}; {remedy}") from error
    except Exception as error:  # tags and dates fail with whatever their constructors raise
        raise InputError(f"this is not valid YAML: {str(error)[:200]}") from error


def _refuse_oversized(text: str) -> None:
    """Refuse YAML that is too deep, or too long with its aliases and merges written out, before any of it is built."""
    length = 0
    lengths: dict[str | None, int] = {}  # of what each anchor names
    opened: list[tuple[str | None, int]] = []  # the anchor of each open collection, and the length before it
    for event in YAML(typ="safe", pure=True).parse(text):
        holds_itself = False
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, length))
            length += 2
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            lengths[anchor] = length - before
        elif isinstance(event, events.ScalarEvent):
            lengths[event.anchor] = len(event.value) + 1
            length += lengths[event.anchor]
        elif isinstance(event, events.AliasEvent):
            holds_itself = any(anchor == event.anchor for anchor, _ in opened)
            length += lengths.get(event.anchor, 0)
        if len(opened) > MAX_DEPTH or holds_itself:
            raise InputError(f"line {event.start_mark.line + 1}: settings may nest at most {MAX_DEPTH} deep")
        if length > MAX_CHARACTERS:
            raise InputError(
                f"line {event.start_mark.line + 1}: with their aliases written out, the values have more than "
                f"{MAX_CHARACTERS:,} characters, the limit; use fewer aliases and merges"
            )


def plain(value: Any) -> Any:
    """Return a copy made of JSON's types. It counts as it goes, since aliases can blow up or form a cycle."""
    count = 0

    def convert(item: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"settings may nest at most {MAX_DEPTH} deep and hold {MAX_VALUES:,} values")
        if isinstance(item, Mapping):
            return {str(key): convert(each, depth + 1) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [convert(each, depth + 1) for each in item]
        if hasattr(item, "tolist"):
            return convert(item.tolist(), depth + 1)
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, Path) or hasattr(item, "isoformat"):
            return str(item)
        raise InputError(f"a {type(item).__name__} cannot be a setting; use numbers, text, lists and mappings")

    return convert(value, 0)


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    parsed = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as key=value, like prior.epochs=5")
        # To YAML, a lone comma is a fault, and a bar, a space or a hash is nothing. Only the tilde is meant so.
        is_a_mark = len(value) == 1 and not value.isalnum() and value != "~"
        try:
            parsed[key.strip()] = value if is_a_mark else parse_yaml(value)
        except InputError as error:
            raise InputError(
                f"--set {assignment}: the value is read as YAML, so a text may need quotes: {error}"
            ) from error
    return parsed


def overridden(document: Document, overrides: Mapping[str, Any]) -> Document:
    """Return a copy in which each dotted key has its new value."""
    changed = copy.deepcopy(document)
    for key, value in overrides.items():
        *sections, last = key.split(".")
        holder = changed
        for section in sections:
            if holder.get(section) is None:
                holder[section] = {}
            holder = holder[section]
            if not isinstance(holder, dict):
                raise SettingError(key, value, f"{section} holds a value, not further keys; set it as a whole")
        holder[last] = plain(value)
    return changed


def to_yaml(document: Document) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, text)
    return text.getvalue()


@dataclass(frozen=True)
class Difference:
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.before!r} and is now {self.after!r}"


def differences(before: Any, after: Any, key: str = "") -> list[Difference]:
    """Return each dotted key whose value differs. A section that is absent counts as empty."""
    if isinstance(before, dict | None) and isinstance(after, dict | None):
        before, after = before or {}, after or {}
        return [
            difference
            for name in before | after
            for difference in differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
        ]
    return [] if before == after else [Difference(key, before, after)]
