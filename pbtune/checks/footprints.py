"""Hashes by which rows are known again: in another file, beside other columns, sorted, filtered or among others.

A footprint holds no cell, and no hash of a single number. The ledger stores footprints, so how they are computed never
changes. They read every row, so they only ever stop a command or make it pay more.
"""

import base64
import hashlib
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.special import bdtrc

from pbtune.data.inventory import FILE, WHOLE_ROW, CodedColumn, Inventory

_FALSE_FINDS = 1e-5  # the chance that one band is found in fresh rows
_MANY_TAGS, _FEW_TAGS = 16_384, 256  # of the inputs' band, and of each other one
_THINNED_TAGS = 1024
_MOST_HANDS, _MOST_ORDERS = 6, 128
_START, _SAMPLED_ROWS = 128, 4096
_FEWEST_KINDS = 10  # of rows, for equal tallies to mean anything
_WEAKEST_RATE = 0.7  # beyond it, a fresh sample has nearly as many of the tags as a copy has
_DEPENDENCE = 1e4  # how much likelier equal rows may be than independent columns make them


@dataclass(frozen=True, kw_only=True)
class Band:
    """Some columns, and a sample of the rows' hashes in them.

    Attributes:
        tally: The sum of all rows' hashes, which no order changes. Only the band of all columns has one, since fresh
            rows may repeat a design in some of them, and only if enough rows differ.
        named_tally: The same with the units' names.
        tags: The smallest hashes of the rows that fresh data is least likely to have.
        owners: For each tag, a short hash of its row's unit. It is empty if units have no names, or rows repeat.
        rate: A high estimate of how often a tagged row is in a fresh sample of the same size.
    """

    columns: tuple[str, ...]
    tally: str | None
    named_tally: str | None
    tags: str = ""
    owners: str = ""
    rate: float = math.e


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The hashes of some rows.

    Attributes:
        orders: The hash of each column's cells, in their order.
        telling: The columns whose order no other data would have: they are not sorted, periodic or constant.
        starts: The hashes of the first cells of those columns in which that much is telling.
        tallies: For each column of a table that is varied enough, the sum of its cells' hashes, which no order changes.
        units: The hash of the units' names in their order, where they have names.
    """

    rows: int
    inputs: tuple[str, ...]
    orders: dict[str, str]
    telling: tuple[str, ...]
    starts: tuple[str, ...]
    tallies: dict[str, str]
    units: str | None
    bands: tuple[Band, ...]

    @classmethod
    def of(cls, cells: Inventory) -> Self:
        names = [*cells.columns][:: 1 + len(cells.columns) // _MOST_ORDERS] + [*cells.columns][-1:]
        columns = {name: cells.columns[name] for name in names}
        starts = [each for each in columns.values() if len(cells) > _START and _is_telling(each, _START)]
        hashes, parts = _Hashes(cells), _band_columns(cells)
        widest = max(parts, key=len, default=())
        is_varied = any(_kinds(cells.columns[name]) >= _FEWEST_KINDS for name in widest)
        bands = (_band(hashes, each, is_first=each == parts[0], is_whole=each == widest) for each in parts)
        return cls(
            rows=len(cells),
            inputs=cells.inputs,
            orders={name: _order_hash(each.values) for name, each in columns.items()},
            telling=tuple(name for name, each in columns.items() if _is_telling(each, _SAMPLED_ROWS)),
            starts=tuple(_order_hash(each.values[:_START]) for each in starts),
            tallies={name: _tally(hashes.of_rows((name,))) for name in widest if name in columns and is_varied},
            units=None if cells.units is None else _order_hash(cells.units),
            bands=tuple(each for each in bands if each.tags or each.tally),
        )

    def thinned(self) -> Self:
        """Return a footprint that is short enough for a study file."""
        kept = [replace(each, tags=encoded(decoded(each.tags)[:_THINNED_TAGS]), owners="") for each in self.bands]
        return replace(self, bands=tuple(kept[:8]))

    @property
    def is_blind(self) -> bool:
        """Tell whether the rows repeat so often that a part of them, in another order, would pass for fresh ones."""
        return not any(each.tags for each in self.bands)


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """What some rows have of a footprint's.

    Attributes:
        rows: About how many of the footprint's rows they hold, if that is more than chance explains; else 0.
        in_order: Whether they begin with all of its rows, in the same order.
        same_units: Whether the rows that they share belong to units of the same names.
    """

    rows: int
    in_order: bool = False
    same_units: bool = False


class Finder:
    """Looks for footprints in one set of rows."""

    def __init__(self, cells: Inventory) -> None:
        self.cells, self._hashes = cells, _Hashes(cells)
        self._orders = cache(lambda rows: {_order_hash(each.values[:rows]) for each in cells.columns.values()})

    def overlap(self, footprint: Footprint) -> Overlap:
        cells = self.cells
        orders = self._orders(footprint.rows) if footprint.rows <= len(cells) else set()
        in_place = {name for name, each in footprint.orders.items() if each in orders}
        units = None if cells.units is None else _order_hash(cells.units[: footprint.rows])
        in_order = Overlap(rows=footprint.rows, in_order=True, same_units=units == footprint.units)
        if len(in_place) == len(footprint.orders):
            return in_order
        found = [(band, overlap) for band in footprint.bands if (overlap := self._of_band(band, footprint)).rows]
        # A column that was made anew after sorting, such as a seeded fold, is in place though the rows are not.
        have_moved = any(in_place.isdisjoint(band.columns) for band, _ in found)
        is_band_in_place = any(band.tags and in_place >= set(band.columns) for band, _ in found)
        if not have_moved and (is_band_in_place or in_place & set(footprint.telling)):
            return in_order
        if found:
            named = [overlap.same_units for band, overlap in found if band.owners or not band.tags]
            return Overlap(rows=max(overlap.rows for _, overlap in found), same_units=bool(named) and all(named))
        if len(cells) == footprint.rows and self._has_the_same_cells(footprint):
            return Overlap(rows=footprint.rows)
        starts_alike = len(cells) >= _START and not self._orders(_START).isdisjoint(footprint.starts)
        return Overlap(rows=_START if starts_alike else 0)

    def _has_the_same_cells(self, footprint: Footprint) -> bool:
        """Tell whether most of the columns are here, and each of those has the same cells in some order."""
        shared = [name for name in footprint.tallies if name in self.cells.columns]
        is_same = (_tally(self._hashes.of_rows((name,))) == footprint.tallies[name] for name in shared)
        return 2 * len(shared) > max(4, len(footprint.tallies)) and all(is_same)

    def _of_band(self, band: Band, footprint: Footprint) -> Overlap:
        if (names := self._own_names(band, footprint)) is None:
            return Overlap(rows=0)
        hashes, tags, units = self._hashes.of_rows(names), decoded(band.tags), self.cells.units
        if len(hashes) == footprint.rows and _tally(hashes) == band.tally:
            same_units = units is not None and _tally(_mixed(hashes + units)) == band.named_tally
            return Overlap(rows=footprint.rows, same_units=same_units)
        if not len(tags):
            return Overlap(rows=0)
        sampled = np.flatnonzero(hashes <= tags[-1])
        is_found = np.isin(tags, hashes[sampled])
        chance = -math.expm1(-band.rate * len(hashes) / footprint.rows)
        if not _beyond_chance(int(is_found.sum()), len(tags), chance):
            return Overlap(rows=0)
        same_units = False
        if band.owners and units is not None:
            owned = np.isin(tags + decoded(band.owners, np.uint16), hashes[sampled] + units[sampled].astype(np.uint16))
            # Only a row that was removed, and that another one happens to equal, may have a new owner.
            same_units = not _beyond_chance(int((is_found & ~owned).sum()), len(tags), chance / 10)
        return Overlap(rows=math.ceil(is_found.mean() * footprint.rows), same_units=same_units)

    def _own_names(self, band: Band, footprint: Footprint) -> tuple[str, ...] | None:
        """Find a band's columns by their names; or, where the inputs have other names, by their places."""
        if all(name in self.cells.columns for name in band.columns):
            return band.columns
        if len(footprint.inputs) != len(self.cells.inputs) or not set(band.columns) <= set(footprint.inputs):
            return None
        return tuple(self.cells.inputs[footprint.inputs.index(name)] for name in band.columns)


def encoded(numbers: np.ndarray) -> str:
    """Write whole numbers as one word."""
    return base64.b64encode(numbers.astype(numbers.dtype.newbyteorder("<")).tobytes()).decode()


def decoded(text: str, kind: type[np.unsignedinteger] = np.uint64) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.dtype(kind).newbyteorder("<"))


class _Hashes:
    """Hashes rows in any of their columns. Each column is hashed once."""

    def __init__(self, cells: Inventory) -> None:
        self.cells = cells
        self._of_column = cache(lambda name: _mixed(np.ascontiguousarray(cells.columns[name].values).view(np.uint64)))

    def of_rows(self, names: tuple[str, ...]) -> np.ndarray:
        total = np.zeros(len(self.cells), np.uint64)
        for factor, name in zip(_mixed(np.arange(len(names), dtype=np.uint64)) | np.uint64(1), names, strict=True):
            total += self._of_column(name) * factor
        return _mixed(total)


def _band_columns(cells: Inventory) -> list[tuple[str, ...]]:
    """Choose the inputs, all columns, and parts of them, so that some band survives the loss of a few columns."""
    variety = {name: _kinds(each) for name, each in cells.columns.items()}
    usable = [name for name, each in cells.columns.items() if variety[name] > 1 and not each.is_serial]
    by_variety, count = sorted(usable, key=lambda name: -variety[name]), min(_MOST_HANDS, len(usable) // 2)
    hands = [set(by_variety[start::count]) for start in range(count)]
    parts = [set(cells.inputs), set(usable), {FILE}, *hands, *(set(usable) - hand for hand in hands)]
    if len(usable) <= 2 * _MOST_HANDS:
        parts += [set(usable) - {name} for name in usable]
    bands = (tuple(name for name in usable if name in part) for part in parts)
    # The hash of a single number could be undone by trying all numbers.
    return [each for each in dict.fromkeys(bands) if len(each) > 1 or (each and cells.columns[each[0]].is_text)]


def _band(hashes: _Hashes, names: tuple[str, ...], *, is_first: bool, is_whole: bool) -> Band:
    rows, units, most = hashes.of_rows(names), hashes.cells.units, _MANY_TAGS if is_first else _FEW_TAGS
    sampled = np.flatnonzero(rows <= np.uint64(min(2**64 - 1, 2**64 * 4 * max(most, _SAMPLED_ROWS) // len(rows))))
    kinds, first, counts = np.unique(rows[sampled], return_index=True, return_counts=True)
    is_varied = max(len(kinds), len(np.unique(rows[:_SAMPLED_ROWS]))) >= _FEWEST_KINDS
    band = Band(
        columns=names,
        tally=_tally(rows) if is_whole and is_varied else None,
        named_tally=None if units is None or not is_whole else _tally(_mixed(rows + units)),
    )
    # In a part of the columns, rows that repeat may be one person's, whom fresh rows can share.
    repeats, rate = _rarest_kind(counts, most_repeats=10 if is_first else 1)
    if is_first and len(counts) and counts.max() == 1:
        rate = min(rate, _DEPENDENCE * len(rows) * _chance_of_equal_rows(hashes.cells, names))
    if rate > _WEAKEST_RATE:
        return band
    chosen = np.flatnonzero(counts == repeats)[:most]
    owners = "" if units is None or repeats > 1 else encoded(units[sampled[first[chosen]]].astype(np.uint16))
    return replace(band, tags=encoded(kinds[chosen]), owners=owners, rate=rate)


def _rarest_kind(counts: np.ndarray, most_repeats: int) -> tuple[int, float]:
    """Find the rows that fresh data is least likely to have, by how often they repeat. Return that, and their rate.

    A row that occurs k times is expected (k + 1) N[k + 1] / N[k] times in another sample, where N[k] rows occur k times
    (Good, 1953). Three standard errors are added.
    """
    kinds = np.bincount(np.minimum(counts, most_repeats + 2), minlength=most_repeats + 3)
    rates = {
        k: float((k + 1) * (kinds[k + 1] + 3 * math.sqrt(kinds[k + 1]) + 3) / kinds[k]) if kinds[k] else math.inf
        for k in range(1, most_repeats + 1)
    }
    return min(rates.items(), key=lambda each: each[1])


def _chance_of_equal_rows(cells: Inventory, names: tuple[str, ...]) -> float:
    """Estimate how often two independent rows are equal, if the columns are independent."""
    chance = 1e-30 if WHOLE_ROW in names else 1.0
    for name in names[:_MOST_ORDERS]:
        counts = np.unique(cells.columns[name].values[:_SAMPLED_ROWS], return_counts=True)[1]
        equal_pairs = int((counts * (counts - 1)).sum()) + 2  # with one pair that the sample may have missed
        chance *= min(1.0, equal_pairs / max(1, int(counts.sum()) * (int(counts.sum()) - 1)))
    return max(chance, 1e-30)


def _beyond_chance(found: int, tags: int, chance: float) -> bool:
    return found > 0 and bool(bdtrc(found - 1, tags, chance) < _FALSE_FINDS)


def _is_telling(column: CodedColumn, rows: int) -> bool:
    """Tell whether the first values fall at irregular intervals. Texts count in the order in which they appear."""
    values = column.values[:rows]
    if column.is_text:
        _, first, which = np.unique(values, return_index=True, return_inverse=True)
        values = first[which]
    gaps = np.diff(np.flatnonzero(values[1:] < values[:-1])).tolist()
    return not column.is_serial and len(set(zip(gaps, gaps[1:], gaps[2:], gaps[3:], strict=False))) >= 12


def _kinds(column: CodedColumn) -> int:
    return len(np.unique(column.values[:_SAMPLED_ROWS]))


def _order_hash(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]


def _tally(hashes: np.ndarray) -> str:
    return f"{int(hashes.sum()):016x}"


def _mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's output function."""
    mixed = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))
