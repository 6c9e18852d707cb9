"""Records by name, in any storage."""

from pbtune.errors import DamagedFileError
from pbtune.store.codec import R, decode, encode, unpack
from pbtune.store.records import Manifest, Record
from pbtune.store.storage import Storage


class ArtifactStore:
    """A store of records by name.

    Reading gives None for what is absent, and raises DamagedFileError for what is damaged.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def describe(self, name: str) -> str:
        """Return a file's place, for a message."""
        return f"{self.storage.location}/{name}"

    def read(self, kind: type[R], name: str, *, checked: bool = True, manifest: Manifest | None = None) -> R | None:
        """Return a record of any known format. With `checked`, it must match its checksum."""
        if (stored := self.storage.read(name)) is None:
            return None
        origin = self.describe(name)
        return decode(kind, *unpack(stored, origin, checked=checked), origin, manifest)

    def read_or_advise(self, kind: type[R], name: str, remedy: str, *, checked: bool = True) -> R | None:
        """Read a record for which there is a better `remedy`, if it is damaged, than restoring it from a copy."""
        try:
            return self.read(kind, name, checked=checked)
        except DamagedFileError as error:
            raise DamagedFileError(error.path, error.reason, remedy) from error

    def write(self, name: str, record: Record, *, durable: bool = False) -> None:
        self.storage.write(name, encode(record), durable=durable)

    def create(self, name: str, record: Record, *, durable: bool = False) -> bool:
        """Store a record, but never replace one. Return False, and leave the stored one, if there is one."""
        return self.storage.create(name, encode(record), durable=durable)
