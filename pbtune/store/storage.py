"""The one interface through which a study's files are read and written."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pbtune.errors import InputError
from pbtune.store.folder import FolderStorage


class Storage(Protocol):
    """Files by name, such as `trials/00003/trial.json`. A failure to read or write raises StorageError.

    Nothing here appends, renames or seeks, so a bucket can do all of it.
    """

    @property
    def location(self) -> str:
        """What `open_storage` takes to reach these files from another process."""
        ...

    def below(self, folder: str) -> "Storage": ...

    def exists(self, name: str) -> bool: ...

    def children(self, folder: str) -> list[str]:
        """The last part of the name of each file and folder in `folder`, sorted."""
        ...

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        ...

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        """Stores a file whole or not at all. With `durable`, not even a power cut undoes it."""
        ...

    def remove(self, name: str) -> None:
        """Removes a file or a folder, if it is there."""
        ...

    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[None]:
        """Excludes every other process until it is released or its holder dies. Raises LockedError at `timeout`."""
        ...

    def staging(self, folder: str) -> AbstractContextManager[Path]:
        """A local folder in which to build `folder`, for one process at a time. It leaves no trace."""
        ...

    def publish(self, staged: Path, folder: str) -> None:
        """Replaces `folder` with what was staged. No reader sees a part of it."""
        ...

    def local_root(self, *names: str) -> Path:
        """A local folder below which these files and folders can be opened by path, as imports need."""
        ...

    def clean_up(self) -> None:
        """Removes what killed writers left."""
        ...


def open_storage(location: str | Path) -> Storage:
    if re.match(r"[a-z][a-z0-9+.-]+:/", str(location)):  # a Path keeps one of the two slashes
        scheme = str(location).partition(":")[0]
        raise InputError(f"{scheme}:// is not supported: a study lives in a folder, which every node must see")
    return FolderStorage(Path(location))
