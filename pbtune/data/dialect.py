"""How a table was written. Later tables are read by it, so that no row's meaning depends on the rows around it."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Notation:
    """What the marks in a column of numbers stood for. One that the table did not show is None."""

    decimal: str | None
    thousands: str | None = None
    is_binding: bool = False  # even on a table with another separator, because the column had cells such as 2.500


@dataclass(frozen=True, kw_only=True)
class Dialect:
    notations: dict[str, Notation]  # of each column of numbers
    encoding: str | None = None
    separator: str | None = None
    numbered_columns: int | None = None  # how many there were, if no header named them
    target_position: int | None = None  # among those

    def with_decimal(self, mark: str | None) -> Self:
        """Return the dialect for a table that is declared to have this mark, which may not be the one it had."""
        declared = Notation(mark, "." if mark == "," else ",", is_binding=True)
        changed = {name: declared for name, each in self.notations.items() if mark not in (None, each.decimal)}
        return replace(self, notations=self.notations | changed)
