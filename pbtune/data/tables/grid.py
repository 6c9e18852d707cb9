"""A table of any format, once its header is found and before its cells are interpreted."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbtune.data.spelling import listed, quoted, tidy
from pbtune.errors import InputError, SettingError


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the caller knows of a table before it is opened."""

    names: tuple[str, ...] = ()  # columns that it should have; they tell the header from a title
    settings_are_hints: bool = False  # the settings describe another file: the training table
    header_is_optional: bool = False
    keeps_empty_rows: bool = False


@dataclass(frozen=True, kw_only=True)
class Grid:
    origin: str
    names: list[str]
    columns: list[Any]  # Arrow arrays or pandas Series, converted only when they are used
    row_numbers: np.ndarray  # as the user's editor or spreadsheet shows them
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.row_numbers) == 0:
            raise InputError(f"{self.origin} has no rows below its header ({listed(self.names)})")
        for name, count in Counter(self.names).items():
            if count > 1:
                first = self.names.index(name)
                raise InputError(
                    f"{self.origin}: the header names both column {first + 1} and column "
                    f"{self.names.index(name, first + 1) + 1} {quoted(name)}; rename one, or add a header "
                    "if the table has none"
                )

    def find(self, names: Sequence[str]) -> list[int | None]:
        """The columns' positions. Letter case and word separators count only where they must."""
        exact = {name: position for position, name in enumerate(self.names)}
        taken = set(map(tidy, names))
        alike: dict[str, int | None] = {}
        for position, name in enumerate(self.names):
            if name not in taken:
                alike[name_key(name)] = None if name_key(name) in alike else position
        return [exact.get(tidy(name), alike.get(name_key(name))) for name in names]

    def require(self, key: str, names: Sequence[str]) -> list[int]:
        """The positions of the columns that the setting `key` names."""
        positions = []
        for name, position in zip(names, self.find(names), strict=True):
            if position is None:
                raise SettingError(key, name, f"{self.origin} has no such column. {self.suggest(name)}")
            positions.append(position)
        return positions

    def suggest(self, name: str) -> str:
        close = difflib.get_close_matches(name[:200], self.names, n=1)
        guess = f"Did you mean {quoted(close[0])}? " if close else ""
        return f"{guess}Its columns are {listed(self.names, 20)}"


def name_key(name: str) -> str:
    return tidy(name).casefold().replace(" ", "").replace("_", "")


def column_name(text: str, position: int) -> str:
    """A column without a name gets the one that pandas gives it."""
    return tidy(text) or f"Unnamed: {position}"
