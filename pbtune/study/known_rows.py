"""Opens a workspace's ledger with all of its studies in it, and finds the entries that are about some rows."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pbtune.checks.cell_hashes import decoded, encoded
from pbtune.checks.footprints import Finder, Footprint, Overlap
from pbtune.common.usercode import is_reference
from pbtune.data.dataset import Schema
from pbtune.data.inventory import Inventory
from pbtune.data.seal import Sides, Source, name_hashes
from pbtune.data.sources import is_at_hand
from pbtune.data.tables.grid import name_key
from pbtune.errors import PbtuneError
from pbtune.store import layout
from pbtune.store.disk import scratch_folder
from pbtune.store.ledger import Entry, Ledger, RowHashes, SealTerms
from pbtune.store.records import DataSummary
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore, studies_in

CHANCE_COPIES = 0.02  # of the sealed rows may be in a test set, as a few are in many public ones


def open_ledger(workspace: Storage) -> Ledger:
    """Read the ledger, and add the studies that it lacks: earlier ones, copied ones, or all if it was removed."""
    ledger = Ledger(workspace)
    known, missing = {each.id for each in ledger.entries}, {}
    for store in studies_in(workspace):
        with suppress(PbtuneError):  # a folder that cannot be read can give no result either
            if store.manifest.id not in known and store.progress().entered:
                missing[store.manifest.id] = store
    for store in sorted(missing.values(), key=lambda each: each.manifest.created):
        ledger.add(*_entry_of(store))
    return ledger


def stored_hashes(store: StudyStore) -> RowHashes | None:
    with suppress(PbtuneError):
        return store.read(RowHashes, layout.ROW_HASHES)
    return None


def hashes_of(sides: Sides, salt: str | None) -> RowHashes:
    """Take the footprints of a source and of its sides. `salt` is that of its seal."""
    source, is_sealed = sides.source, sides.is_sealed
    cells, test = source.inventory, source.test_inventory
    was_read = ~is_sealed | sides.is_opening
    opened = units = ""
    if salt and sides.is_opening:
        opened = encoded(np.unique(source.tickets(salt)[is_sealed]))
    if salt and source.naming != "position":
        units = encoded(np.unique(source.tickets(salt).astype(np.uint32)))
    groups = source.group_hashes(was_read)
    return RowHashes(
        whole=Footprint.of(cells),
        open=Footprint.of(cells.at(~is_sealed)) if is_sealed.any() else None,
        sealed=Footprint.of(cells.at(is_sealed)) if is_sealed.any() else None,
        test=None if test is None else Footprint.of(test),
        groups=encoded(groups),
        sealed_groups=encoded(np.setdiff1d(source.group_hashes(~was_read), groups)),
        opened=opened,
        units=units,
    )


def own_rows(sides: Sides, data: DataSummary) -> Sides | None:
    """Return the source without any rows that were appended since, if the rest are the very rows that a study read."""
    if sides.rows.fingerprint() == data.sha256:
        return sides
    # A study of format 1 or 2 read all its rows, and did not note how many the source had.
    count = data.training_rows + data.test_rows - sides.source.whole.given_test_rows
    earlier = replace(sides.source, limit=count).divided(None)
    return earlier if count > 0 and earlier.rows.fingerprint() == data.sha256 else None


def hashes_from_data(store: StudyStore, scratch: Path) -> tuple[RowHashes | None, bool]:
    """Take the footprints of what is now at a study's source, and say whether that is what the study read."""
    from pbtune.config.spec import read_spec  # it loads torch, which a try on a column of predictions does without

    with suppress(PbtuneError, OSError):
        spec, data = read_spec(store.settings()), store.manifest.data
        base = next((each for each in store.data_bases() if is_at_hand(spec.data, each)), None)
        if base is not None and not is_reference(spec.data.source):  # no code is run for this
            sides = spec.reread(base, scratch, data.sha256, data.row_schema, download=False)
            own = own_rows(sides, data)
            return hashes_of(own or sides, spec.standing.salt), own is not None
    return None, False


def _entry_of(store: StudyStore) -> tuple[Entry, RowHashes | None]:
    """Return a study's own copy of its entry. A study without one counts as having read all its rows."""
    with suppress(PbtuneError):
        if (entry := store.read(Entry, layout.ENTRY)) and (hashes := stored_hashes(store)):
            return entry, hashes
    manifest = store.manifest
    with scratch_folder() as scratch:
        hashes, is_exact = hashes_from_data(store, scratch)
    entry = Entry(
        kind="study",
        id=manifest.id,
        name=store.folder_name,
        delta=manifest.settings["certificate"]["delta"],
        part=1.0,
        breaks=[salt] if (salt := manifest.standing.get("salt")) else [],
        inputs=[] if is_exact else input_names(manifest.data.row_schema),
    )
    return entry, hashes


def input_names(schema: Schema) -> list[str]:
    """Say what rows are like, where no more is known of them: a table's columns, or else their kind and classes."""
    shape = "" if schema.kind == "images" else schema.shape  # images may be read at any size
    return [name_key(each.name) for each in schema.columns] or [f"{schema.kind} {shape} {schema.classes}"]


def mostly_shared(first: list[str] | tuple[str, ...], second: list[str] | tuple[str, ...]) -> bool:
    return 2 * len(set(first) & set(second)) > min(len(first), len(second))


class Recogniser:
    """Compares one set of rows with the entries of a ledger. Equal footprints are compared once."""

    def __init__(self, ledger: Ledger, cells: Inventory, groups: Iterable[str] = ()) -> None:
        self.ledger, self.rows, self._finder = ledger, len(cells), Finder(cells)
        self.cells, self.groups = cells, name_hashes(groups)
        self._found: dict[tuple[str | None, str], Overlap] = {}

    def overlap(self, entry: Entry, part: str = "whole") -> Overlap:
        """Return what the rows have of an entry's `whole` source, or of its `sealed` or `test` rows."""
        if (entry.hashes, part) not in self._found:
            footprint = getattr(self.ledger.hashes_of(entry), part, None)
            self._found[entry.hashes, part] = self._finder.overlap(footprint) if footprint else Overlap(rows=0)
        return self._found[entry.hashes, part]

    def likeness(self, entry: Entry) -> Overlap:
        """Return the overlap with an entry's source, where a mistake would cost no more than a part of delta."""
        hashes, overlap = self.ledger.hashes_of(entry), self.overlap(entry)
        return overlap if overlap.rows or hashes is None else self._finder.likeness(hashes.whole)

    def shared_groups(self, entry: Entry, *parts: str) -> int:
        """Count the rows' groups that are among an entry's `groups` or `sealed_groups`, in data of the same columns."""
        hashes = self.ledger.hashes_of(entry)
        if hashes is None or not mostly_shared(tuple(hashes.whole.orders), tuple(self.cells.columns)):
            return 0
        return sum(int(np.isin(decoded(getattr(hashes, part)), self.groups).sum()) for part in parts)

    def sealed_rows(self, seal: SealTerms) -> int:
        """Return about how many of the rows are still sealed under this seal."""
        return max(map(self.sealed_rows_of, unopened_entries(self.ledger, seal)), default=0)

    def sealed_rows_of(self, entry: Entry) -> int:
        """Return about how many of the rows an entry left sealed."""
        holds_all = self.overlap(entry).in_order
        rows = entry.sealed_units if holds_all else self.overlap(entry, "sealed").rows
        return max(rows, self.shared_groups(entry, "sealed_groups"))


def family(ledger: Ledger, seal: SealTerms) -> list[Entry]:
    """Return the studies and openings on one data set, in their order."""
    return [each for each in ledger.entries if each.seal == seal]


def breaker_of(ledger: Ledger, seal: SealTerms) -> Entry | None:
    return next((each for each in ledger.entries if seal.salt in each.breaks), None)


def live_seals(ledger: Ledger) -> list[SealTerms]:
    seals = dict.fromkeys(each.seal for each in ledger.entries if each.seal)
    return [each for each in seals if not breaker_of(ledger, each)]


def unopened_entries(ledger: Ledger, seal: SealTerms) -> list[Entry]:
    """Return the studies since the last opening that have left rows sealed."""
    found: list[Entry] = []
    for entry in family(ledger, seal):
        if entry.kind == "opening":
            found = []
        elif entry.sealed_units:
            found.append(entry)
    return found


def related_entries(ledger: Ledger, source: Source) -> tuple[Recogniser, list[Entry]]:
    """Return the recogniser of a source's rows, and the entries that may share some of them."""
    recogniser = Recogniser(ledger, source.inventory, source.group_names)
    return recogniser, [each for each in ledger.entries if _may_share_rows(each, recogniser, source)]


def _may_share_rows(entry: Entry, recogniser: Recogniser, source: Source) -> bool:
    """Tell whether an entry has some of these rows. Where the hashes cannot tell, the same columns count as that."""
    if recogniser.likeness(entry).rows or holds_test_rows(recogniser, entry):
        return True
    if recogniser.shared_groups(entry, "groups", "sealed_groups"):
        return True
    hashes = recogniser.ledger.hashes_of(entry)
    if hashes and hashes.whole.is_blind and entry.kind != "try":
        return mostly_shared(hashes.whole.inputs, source.inventory.inputs)
    return mostly_shared(entry.inputs, input_names(source.whole.schema))


def holds_test_rows(recogniser: Recogniser, entry: Entry) -> bool:
    """Tell whether more of an entry's test rows are among these than public sets share with their training rows."""
    hashes = recogniser.ledger.hashes_of(entry)
    if hashes is None or hashes.test is None:
        return False
    return recogniser.overlap(entry, "test").rows > CHANCE_COPIES * min(hashes.test.rows, recogniser.rows)
