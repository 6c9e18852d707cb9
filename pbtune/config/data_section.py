"""Reads and writes the `data` section, whose `group` is a name or a mapping."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pbtune.config.keys import keys_of, known_entries, read_section
from pbtune.data.settings import DataSettings
from pbtune.errors import SettingError

GROUP_KEYS = ("column", "pattern")


def read_data(given: Any) -> DataSettings:
    entries = known_entries("data", given, keys_of(DataSettings))
    if not isinstance(group := entries.get("group"), Mapping):
        return read_section(DataSettings, "data", entries)
    parts = known_entries("data.group", group, GROUP_KEYS)
    if parts.get("column") is None:
        raise SettingError("data.group", group, "name its `column`")
    pattern = keys_of(DataSettings)["group"].check("data.group.pattern", parts.get("pattern"))
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise SettingError("data.group.pattern", pattern, f"it must be a regular expression: {error}") from error
    return replace(read_section(DataSettings, "data", entries | {"group": parts["column"]}), group_pattern=pattern)


def written_data(settings: DataSettings) -> dict[str, Any]:
    entries = {key: getattr(settings, key) for key in keys_of(DataSettings)}
    if settings.group_pattern:
        entries["group"] = {"column": settings.group, "pattern": settings.group_pattern}
    return entries
