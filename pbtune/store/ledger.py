"""The ledger: which rows the studies and certificates of a workspace have read. It holds no row's value.

Entries are numbered files that are only ever added, each by whoever creates it first. So of two drivers that decide
on the same ledger, one finds that it has grown, and must decide again.
"""

import shlex
from typing import Literal

from pydantic import Field

from pbtune.checks.footprints import Footprint
from pbtune.common.hashing import digest
from pbtune.data.seal import Naming
from pbtune.errors import DamagedFileError, InputError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.codec import R, content_of
from pbtune.store.records import Record
from pbtune.store.storage import Storage


class SealTerms(Record):
    """What fixes the sides of one data set's units, for all its targets and studies."""

    salt: str
    share: float
    naming: Naming
    copies: str


class RowHashes(Record):
    """The footprints of the rows that one entry is about.

    Attributes:
        whole: Of the source's training rows. Without a seal, all of them were read.
        open, sealed: Of their two sides, where there is a seal and the side has rows.
        test: Of the source's own test set.
        groups, sealed_groups: The hashes of the names of the groups that were read, and of those that were not.
        opened: The tickets of the units that an opening read.
        units: The low halves of the tickets of all the source's units, if it has a seal and they have names.
    """

    whole: Footprint
    open: Footprint | None = None
    sealed: Footprint | None = None
    test: Footprint | None = None
    groups: str = ""
    sealed_groups: str = ""
    opened: str = ""
    units: str = ""

    @property
    def name(self) -> str:
        return digest(content_of(self))[:24]


class Entry(Record):
    """One use of some rows: by a study, by an opening, or by a try of `certify`.

    Attributes:
        id: The study's id, or a hash of all that decided a try's result.
        part: How much of the first study's share of delta it has taken.
        company: What the seeds that were fixed together have in common. The first takes the part of all.
        number: Which opening, or which try on these rows, it is.
        breaks: The salts of the seals that it has spent without opening them.
        hashes: The name of its `RowHashes`. A study of format 1 or 2 has none if its data was not at hand.
        inputs: The inputs of such a study, where they are all that is known of its rows.
    """

    kind: Literal["study", "opening", "try"]
    id: str
    name: str
    delta: float
    seal: SealTerms | None = None
    sealed_units: int = 0
    part: float = 0.0
    company: str | None = None
    number: int = 0
    breaks: list[str] = Field(default_factory=list)
    hashes: str | None = None
    inputs: list[str] = Field(default_factory=list)


class Ledger:
    """A workspace's ledger, as it was when it was read."""

    def __init__(self, workspace: Storage) -> None:
        self.workspace = workspace
        self._store = ArtifactStore(workspace.below(layout.LEDGER))
        self._hashes: dict[str, RowHashes] = {}
        stored = [name for name in self._store.storage.children("") if name.removesuffix(".json").isdecimal()]
        self.entries = [self._required(Entry, _entry_file(number)) for number in range(len(stored))]
        self._stored = len(stored)

    def hashes_of(self, entry: Entry) -> RowHashes | None:
        if entry.hashes and entry.hashes not in self._hashes:
            self._hashes[entry.hashes] = self._required(RowHashes, _hashes_file(entry.hashes))
        return self._hashes.get(entry.hashes or "")

    def add(self, entry: Entry, hashes: RowHashes | None) -> None:
        """Add an entry in memory. It counts for others once it is saved."""
        if hashes is not None:
            entry = entry.model_copy(update={"hashes": hashes.name})
            self._hashes[str(entry.hashes)] = hashes
        self.entries.append(entry)

    def save(self) -> bool:
        """Store the added entries. Return False if another process has added one since this ledger was read."""
        for number, entry in list(enumerate(self.entries))[self._stored :]:
            if entry.hashes and not self._store.storage.exists(_hashes_file(entry.hashes)):
                self._store.write(_hashes_file(entry.hashes), self._hashes[entry.hashes], durable=True)
            if not self._store.create(_entry_file(number), entry, durable=True):
                return False
            self._stored = number + 1
        return True

    def _required(self, kind: type[R], name: str) -> R:
        try:
            if (record := self._store.read(kind, name)) is not None:
                return record
            reason = "it is missing"
        except DamagedFileError as error:
            reason = error.reason
        folder = shlex.quote(self._store.storage.location)
        raise InputError(
            f"the ledger is damaged: {self._store.describe(name)} ({reason}). Without it, nothing says which rows are "
            f"still unread. Restore {folder} from a copy. Or remove that folder, and it is rebuilt from the studies "
            "that are there; it then forgets deleted studies and the tries of `certify`, so do that only if there "
            "were none"
        )


def _entry_file(number: int) -> str:
    return f"{number:06d}.json"


def _hashes_file(name: str) -> str:
    return f"rows/{name}.json"
