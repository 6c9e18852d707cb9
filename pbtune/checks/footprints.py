"""Hashes by which rows are known again: in another file, beside other columns, sorted, filtered or among others.

A footprint holds no cell, and no hash of a single number. The ledger stores footprints, so how they are computed never
changes. They read every row, so they only ever stop a command or make it pay more.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.special import bdtrc

from pbtune.checks.cell_hashes import (
    SAMPLED_ROWS,
    RowHasher,
    decoded,
    encoded,
    is_telling,
    kinds_in,
    mixed,
    order_hash,
    shape_hash,
    tally_of,
    target_hash,
)
from pbtune.data.inventory import FILE, WHOLE_ROW, Inventory

_FALSE_FINDS = 1e-5  # the chance that one band is found in fresh rows
_MANY_TAGS, _FEW_TAGS, _PAIR_TAGS = 16_384, 256, 64  # of the inputs' band, of other ones, and of a pair of columns
_MOST_PAIRED, _FEWEST_PAIRED_KINDS = 24, 30
_THINNED_TAGS = 1024
_MOST_HANDS, _MOST_ORDERS = 6, 128
_START = 128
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
        telling: The hashes of the ups and downs of those columns whose order no other data would have: they are not
            sorted, periodic or constant. Rescaling a column keeps its hash.
        target: The hash of the target's cells in their order, unless they are all equal.
        starts: The hashes of the first cells of those columns in which that much is telling.
        tallies: For each column of a table that is varied enough, the sum of its cells' hashes, which no order changes.
        units: The hash of the units' names in their order, where they have names.
    """

    rows: int
    inputs: tuple[str, ...]
    orders: dict[str, str]
    telling: tuple[str, ...]
    target: str | None
    starts: tuple[str, ...]
    tallies: dict[str, str]
    units: str | None
    bands: tuple[Band, ...]

    @classmethod
    def of(cls, cells: Inventory) -> Self:
        names = [*cells.columns][:: 1 + len(cells.columns) // _MOST_ORDERS] + [*cells.columns][-1:]
        columns = {name: cells.columns[name] for name in names}
        starts = [each for each in columns.values() if len(cells) > _START and is_telling(each, _START)]
        hashes, parts = RowHasher(cells), _band_columns(cells)
        widest = max(parts, key=len, default=())
        is_varied = any(kinds_in(cells.columns[name]) >= _FEWEST_KINDS for name in widest)
        bands = (_band(hashes, each, is_first=each == parts[0], is_whole=each == widest) for each in parts)
        return cls(
            rows=len(cells),
            inputs=cells.inputs,
            orders={name: order_hash(each.values) for name, each in columns.items()},
            telling=tuple(shape_hash(each.values) for each in columns.values() if is_telling(each, SAMPLED_ROWS)),
            target=target_hash(cells),
            starts=tuple(order_hash(each.values[:_START]) for each in starts),
            tallies={name: tally_of(hashes.of_rows((name,))) for name in widest if name in columns and is_varied},
            units=None if cells.units is None else order_hash(cells.units),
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
        self.cells, self._hashes = cells, RowHasher(cells)
        self._orders = cache(lambda rows: {order_hash(each.values[:rows]) for each in cells.columns.values()})
        self._shapes = cache(lambda rows: {shape_hash(each.values[:rows]) for each in cells.columns.values()})

    def likeness(self, footprint: Footprint) -> Overlap:
        """Take rows with the very same targets for the same rows, as resized images are.

        Sorted or balanced targets of other rows can be the same too, so `certify` refuses no rows for this.
        """
        is_alike = footprint.target is not None and footprint.target == target_hash(self.cells)
        return self._in_order(footprint) if is_alike else Overlap(rows=0)

    def overlap(self, footprint: Footprint) -> Overlap:
        cells = self.cells
        orders = self._orders(footprint.rows) if footprint.rows <= len(cells) else set()
        in_place = {name for name, each in footprint.orders.items() if each in orders}
        if len(in_place) == len(footprint.orders):
            return self._in_order(footprint)
        found = [(band, overlap) for band in footprint.bands if (overlap := self._of_band(band, footprint)).rows]
        # A column that was made anew after sorting, such as a seeded fold, is in place though the rows are not.
        have_moved = any(in_place.isdisjoint(band.columns) for band, _ in found)
        is_band_in_place = any(band.tags and in_place >= set(band.columns) for band, _ in found)
        shapes = self._shapes(footprint.rows) if orders else set()
        if not have_moved and (is_band_in_place or shapes & set(footprint.telling)):
            return self._in_order(footprint)
        if found:
            named = [overlap.same_units for band, overlap in found if band.owners or not band.tags]
            return Overlap(rows=max(overlap.rows for _, overlap in found), same_units=bool(named) and all(named))
        if len(cells) == footprint.rows and self._has_the_same_cells(footprint):
            return Overlap(rows=footprint.rows)
        starts_alike = len(cells) >= _START and not self._orders(_START).isdisjoint(footprint.starts)
        return Overlap(rows=_START if starts_alike else 0)

    def _in_order(self, footprint: Footprint) -> Overlap:
        units = None if self.cells.units is None else order_hash(self.cells.units[: footprint.rows])
        return Overlap(rows=footprint.rows, in_order=True, same_units=units == footprint.units)

    def _has_the_same_cells(self, footprint: Footprint) -> bool:
        """Tell whether most of the columns are here, and each of those has the same cells in some order."""
        shared = [name for name in footprint.tallies if name in self.cells.columns]
        is_same = (tally_of(self._hashes.of_rows((name,))) == footprint.tallies[name] for name in shared)
        return 2 * len(shared) > max(4, len(footprint.tallies)) and all(is_same)

    def _of_band(self, band: Band, footprint: Footprint) -> Overlap:
        if (names := self._own_names(band, footprint)) is None:
            return Overlap(rows=0)
        hashes, tags, units = self._hashes.of_rows(names), decoded(band.tags), self.cells.units
        if len(hashes) == footprint.rows and tally_of(hashes) == band.tally:
            same_units = units is not None and tally_of(mixed(hashes + units)) == band.named_tally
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


def _band_columns(cells: Inventory) -> list[tuple[str, ...]]:
    """Choose the inputs, all columns, and parts of them, so that some band survives the loss of a few columns."""
    variety = {name: kinds_in(each) for name, each in cells.columns.items()}
    usable = [name for name, each in cells.columns.items() if variety[name] > 1 and not each.is_serial]
    by_variety, count = sorted(usable, key=lambda name: -variety[name]), min(_MOST_HANDS, len(usable) // 2)
    hands = [set(by_variety[start::count]) for start in range(count)]
    parts = [set(cells.inputs), set(usable), {FILE}, *hands, *(set(usable) - hand for hand in hands)]
    if len(usable) <= 2 * _MOST_HANDS:
        parts += [set(usable) - {name} for name in usable]
    paired = [name for name in by_variety[:_MOST_PAIRED] if variety[name] >= _FEWEST_PAIRED_KINDS]
    parts += [set(pair) for step in (1, 2) for pair in zip(paired, paired[step:], strict=False)]
    bands = (tuple(name for name in usable if name in part) for part in parts)
    # The hash of a single number could be undone by trying all numbers.
    return [each for each in dict.fromkeys(bands) if len(each) > 1 or (each and cells.columns[each[0]].is_text)]


def _band(hashes: RowHasher, names: tuple[str, ...], *, is_first: bool, is_whole: bool) -> Band:
    rows, units = hashes.of_rows(names), hashes.cells.units
    most = _PAIR_TAGS if len(names) == 2 else _FEW_TAGS
    if is_first:
        most = _MANY_TAGS
    sampled = np.flatnonzero(rows <= np.uint64(min(2**64 - 1, 2**64 * 4 * max(most, SAMPLED_ROWS) // len(rows))))
    kinds, first, counts = np.unique(rows[sampled], return_index=True, return_counts=True)
    is_varied = max(len(kinds), len(np.unique(rows[:SAMPLED_ROWS]))) >= _FEWEST_KINDS
    band = Band(
        columns=names,
        tally=tally_of(rows) if is_whole and is_varied else None,
        named_tally=None if units is None or not is_whole else tally_of(mixed(rows + units)),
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
        counts = np.unique(cells.columns[name].values[:SAMPLED_ROWS], return_counts=True)[1]
        equal_pairs = int((counts * (counts - 1)).sum()) + 2  # with one pair that the sample may have missed
        chance *= min(1.0, equal_pairs / max(1, int(counts.sum()) * (int(counts.sum()) - 1)))
    return max(chance, 1e-30)


def _beyond_chance(found: int, tags: int, chance: float) -> bool:
    return found > 0 and bool(bdtrc(found - 1, tags, chance) < _FALSE_FINDS)
