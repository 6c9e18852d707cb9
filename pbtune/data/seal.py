"""Divides a source's rows into open ones, which studies read, and sealed ones, which only an opening does.

A unit is a group, or else a row. Its side follows from its name and the salt alone, so each side is an independent
sample, whatever the rows hold and however they are sorted.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from pbtune.common.spelling import canonical, counted
from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Dataset, Origin
from pbtune.data.inventory import Inventory, inventory_of
from pbtune.data.settings import DataSettings
from pbtune.data.subsets import first_of_each, rows_at
from pbtune.errors import SettingError

Naming = Literal["group", "id", "path", "position"]


def tickets_of(salt: str, names: Iterable[str]) -> np.ndarray:
    """Return for each name the first 8 bytes, big-endian, of the SHA-256 of `SALT:NAME`."""
    hashed = (hashlib.sha256(f"{salt}:{name}".encode(errors="surrogatepass")).digest()[:8] for name in names)
    return np.frombuffer(b"".join(hashed), ">u8").astype(np.uint64)


def name_hashes(names: Iterable[str]) -> np.ndarray:
    """Hash the names of groups, to know them again in other rows."""
    return tickets_of("", map(canonical, names))


def is_drawn(tickets: np.ndarray, share: float) -> np.ndarray:
    """Mark the tickets that are below `share` times 2^64, whose units are sealed until they are opened."""
    return tickets < np.uint64(int(Fraction(repr(share)) * 2**64))


@dataclass(frozen=True, kw_only=True)
class Seal:
    """What decides the sides of one study's rows.

    Attributes:
        opened: One bit for each row whose ticket was drawn, set if an earlier opening read it. None if none did.
        is_opening: Whether the study is the one that reads the sealed rows.
    """

    salt: str
    share: float
    opened: str | None = None
    is_opening: bool = False


def packed_bits(bits: np.ndarray) -> str | None:
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode() if bits.any() else None


@dataclass(frozen=True)
class Source:
    """All that was read from a study's source. Only the ledger looks at it; a study gets the rows of its `Sides`.

    Attributes:
        limit: How many training rows the source had when the study began. Rows that were appended since are not its.
    """

    whole: Dataset
    settings: DataSettings
    scratch: Path
    limit: int | None = None
    # By salt. They take a second for a million rows, and each admission asks again.
    _tickets: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        """Return the number of training rows, copies included."""
        return min(self.limit or self.whole.given_training_rows, self.whole.given_training_rows)

    @property
    def naming(self) -> Naming:
        if self.settings.group:
            return "group"
        if self.settings.id:
            return "id"
        return "path" if self.whole.origin.images else "position"

    @cached_property
    def units(self) -> Annotation:
        """Return the canonical name of each training row's unit."""
        whole, rows = self.whole, np.arange(len(self))
        if self.naming == "position":
            return Annotation(tuple(map(str, range(len(self)))), rows)
        if self.naming == "path":
            return Annotation(tuple(whole.origin.images[0].names()[: len(self)]), rows)
        named = whole.groups or whole.origin.ids
        assert named is not None
        return Annotation(tuple(map(canonical, named.names)), named.codes[rows])

    @property
    def group_names(self) -> tuple[str, ...]:
        """Return the names of the training rows' groups. Without groups there are none."""
        if self.naming != "group":
            return ()
        return tuple(self.units.names[code] for code in np.unique(self.units.codes))

    @cached_property
    def inventory(self) -> Inventory:
        """Return the cells of the training rows, with the names of their units unless those are positions."""
        cells = inventory_of(self.whole).at(slice(len(self)))
        return cells if self.naming == "position" else replace(cells, units=self.tickets(""))

    @cached_property
    def test_inventory(self) -> Inventory | None:
        return inventory_of(self.whole, test=True) if self.whole.given_test_rows else None

    def tickets(self, salt: str) -> np.ndarray:
        """Return the ticket of each training row's unit."""
        if salt not in self._tickets:
            self._tickets[salt] = tickets_of(salt, self.units.names)[self.units.codes]
        return self._tickets[salt]

    def group_hashes(self, rows: np.ndarray) -> np.ndarray:
        """Hash the names of the groups of these training rows and of all test rows. Without groups there are none."""
        if (groups := self.whole.groups) is None:
            return np.zeros(0, np.uint64)
        codes = np.concatenate([groups.codes[: len(self)][rows], groups.codes[self.whole.given_training_rows :]])
        return np.sort(name_hashes(groups.names[code] for code in np.unique(codes)))

    def divided(self, seal: Seal | None) -> "Sides":
        """Divide the rows by a seal. Without one, all are open."""
        if seal is None:
            return Sides(self, np.zeros(len(self), bool))
        is_sealed = is_drawn(self.tickets(seal.salt), seal.share)
        if seal.opened:
            bits = np.frombuffer(zlib.decompress(base64.b64decode(seal.opened)), np.uint8)
            is_sealed[is_sealed] = np.unpackbits(bits, count=int(is_sealed.sum())) == 0
        return Sides(self, is_sealed, seal.is_opening)


@dataclass(frozen=True)
class SealedRows:
    """The rows that no trainer, check or report may read. They are no Dataset, so none accepts them."""

    positions: np.ndarray
    units: int

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class Sides:
    """A source whose training rows are marked as open or sealed."""

    source: Source
    is_sealed: np.ndarray
    is_opening: bool = False

    @cached_property
    def sealed(self) -> SealedRows:
        training, groups = self._kept[0], self.source.whole.groups
        rows = training[self.is_sealed[training]]
        return SealedRows(rows, len(rows) if groups is None else len(np.unique(groups.codes[rows])))

    @cached_property
    def open_rows(self) -> Dataset:
        """Return the open rows, followed by any test set. They hold nothing of a sealed row."""
        source, whole, (training, test) = self.source, self.source.whole, self._kept
        if not len(self.open_positions):
            raise SettingError("data.sealed", source.settings.sealed, "it leaves no row open; lower it")
        notes = list(whole.notes)
        if source.settings.copies == "drop":
            copies = len(source) + whole.given_test_rows - len(training) - len(test)
            notes.append(f"data.copies: {counted(copies, 'row')} dropped, as copies of others")
        if len(self.open_positions) + len(test) == len(whole.targets):
            return replace(whole, origin=Origin(), notes=notes)
        if whole.origin.describe:
            of_open_rows = whole.origin.describe(self.open_positions)
            notes[: len(of_open_rows)] = of_open_rows
        rows = rows_at(whole, np.concatenate([self.open_positions, test]), source.scratch / "open")
        return replace(rows, notes=notes)

    @cached_property
    def rows(self) -> Dataset:
        """Return the study's rows. Only an opening gets the sealed ones, which then follow the open ones."""
        if not self.is_opening:
            return self.open_rows
        order = np.concatenate([self.open_positions, self.sealed.positions, self._kept[1]])
        rows = rows_at(self.source.whole, order, self.source.scratch / "opened")
        return replace(rows, opened_units=self.sealed.units)

    @property
    def open_positions(self) -> np.ndarray:
        training = self._kept[0]
        return training[~self.is_sealed[training]]

    @cached_property
    def _kept(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the training rows and the test rows that `data.copies` keeps. A test row displaces no training row."""
        whole, end = self.source.whole, self.source.whole.given_training_rows
        rows = np.r_[: len(self.source), end : len(whole.targets)]
        if self.source.settings.copies == "drop":
            rows = first_of_each(whole.inputs, whole.targets, rows)
        return rows[rows < end], rows[rows >= end]
