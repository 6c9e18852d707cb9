"""A table of any format, once its header is found and before its cells are interpreted."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbtune.common.spelling import listed, quoted, tidy
from pbtune.data.dialect import Dialect, Notation
from pbtune.errors import InputError, SettingError

# Not bare numbers, which would match the names 0, 1, 2 that pandas gives, one column off.
NUMBERED = "column "


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the caller knows of a table before it is opened."""

    names: tuple[str, ...] = ()  # columns that it should have; they tell the header from a title
    settings_are_hints: bool = False  # the settings describe another file: the training table
    header_is_optional: bool = False
    keeps_empty_rows: bool = False
    dialect: Dialect | None = None  # the training table's
    piece_cells: int | None = None  # with it, a text file or Parquet comes in pieces of about so many cells


@dataclass(frozen=True, kw_only=True)
class Grid:
    origin: str
    names: list[str]
    columns: list[Any]  # Arrow arrays or pandas Series, converted only when they are used
    row_numbers: np.ndarray  # as the user's editor or spreadsheet shows them
    separator: str | None = None
    encoding: str | None = None
    has_header: bool = True
    target: str | None = None  # as the settings name it, for messages
    notes: list[str] = field(default_factory=list)
    declared: dict[int, str] = field(default_factory=dict)  # by the source: categorical, numeric or index
    class_names: dict[int, tuple[str, ...]] = field(default_factory=dict)  # for the numbers in a column of labels
    notations: dict[str, Notation] | None = None  # those that its columns had in the training table
    misreadings: list[str] = field(default_factory=list)  # what reader 1 gets wrong of it

    def __post_init__(self) -> None:
        if len(self.row_numbers) == 0:
            raise InputError(f"{self.origin} has no rows below its header ({listed(self.names)})")
        for name, count in Counter(self.names).items():
            if count > 1:
                first = self.names.index(name)
                raise InputError(
                    f"{self.origin}: the header names both column {first + 1} and column "
                    f"{self.names.index(name, first + 1) + 1} {quoted(name)}; rename one, or set data.header "
                    "to false if the table has none"
                )

    @property
    def has_points_by_custom(self) -> bool:
        """Tell whether a point is presumed to be the decimal mark.

        Where commas separate the cells, or a program wrote them, a point is by custom a decimal point.
        """
        return self.separator in (",", " ", None)

    def find(self, names: Sequence[str]) -> list[int | None]:
        """Return the columns' positions. Letter case and word separators count only where they must."""
        if not names:
            return []
        exact = {name: position for position, name in enumerate(self.names)}
        if not self.has_header:
            exact |= {name.removeprefix(NUMBERED): position for name, position in exact.items()}
        taken = set(map(tidy, names))
        alike: dict[str, int | None] = {}
        for position, name in enumerate(self.names):
            if name not in taken:
                alike[name_key(name)] = None if name_key(name) in alike else position
        return [exact.get(tidy(name), alike.get(name_key(name))) for name in names]

    def require(self, key: str, names: Sequence[str]) -> list[int]:
        """Return the positions of the columns that the setting `key` names."""
        positions = self.find(names)
        if absent := [name for name, position in zip(names, positions, strict=True) if position is None]:
            others = f", nor {listed(absent[1:])}" if absent[1:] else ""
            raise SettingError(key, absent[0], f"{self.origin} has no such column{others}. {self.suggest(absent[0])}")
        return [position for position in positions if position is not None]

    def position_of(self, name: str) -> int:
        """Return the position of a column that an argument names."""
        [position] = self.find([name])
        if position is None:
            raise InputError(f"{self.origin} has no column {quoted(name)}. {self.suggest(name)}")
        return position

    def suggest(self, name: str) -> str:
        close = difflib.get_close_matches(name[:200], self.names, n=1)
        guess = f"Did you mean {quoted(close[0])}? " if close else ""
        return f"{guess}Its columns are {listed(self.names, 20)}"


def name_key(name: str) -> str:
    return tidy(name).casefold().replace(" ", "").replace("_", "")


def numbered_names(count: int) -> list[str]:
    return [f"{NUMBERED}{position + 1}" for position in range(count)]


def column_name(text: str, position: int) -> str:
    """Return a column's name. A column without a name gets the one that pandas gives it."""
    return tidy(text) or f"Unnamed: {position}"
