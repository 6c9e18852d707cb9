"""Opens the storage that a path or an address names."""

import re
from pathlib import Path

from pbtune.errors import InputError
from pbtune.store.folder import FolderStorage
from pbtune.store.storage import Storage


def is_bucket(location: str | Path) -> bool:
    return _scheme(location) == "s3"


def open_storage(location: str | Path) -> Storage:
    if is_bucket(location):
        from pbtune.store.bucket import BucketStorage

        return BucketStorage.at(str(location))
    if scheme := _scheme(location):
        raise InputError(f"{scheme}:// is not supported; give a folder, or s3://BUCKET/PREFIX")
    return FolderStorage(Path(location))


def _scheme(location: str | Path) -> str | None:
    found = re.match(r"([a-z][a-z0-9+.-]+):/", str(location), re.IGNORECASE)  # a Path keeps one of the two slashes
    return found[1].lower() if found else None
