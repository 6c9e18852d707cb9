"""The one interface through which a study's files are read and written."""

from pathlib import Path
from typing import Protocol


class Storage(Protocol):
    """Files by name, such as `trials/00003/trial.json`. A failure to read or write raises StorageError.

    Nothing here appends, renames or seeks, so a bucket can do all of it.
    """

    @property
    def location(self) -> str:
        """Return what `open_storage` takes to reach these files from another process."""
        ...

    def below(self, folder: str) -> "Storage": ...

    def exists(self, name: str) -> bool: ...

    def children(self, folder: str) -> list[str]:
        """Return the last part of the name of each file and folder in `folder`, sorted."""
        ...

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        ...

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        """Store a file whole or not at all. With `durable`, not even a power cut undoes it."""
        ...

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        """Write a file, but never replace one. Of all who try, one gets True."""
        ...

    def remove(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""
        ...

    def publish(self, staged: Path, folder: str) -> None:
        """Replace `folder` with a local one that lies below `local_root`. No reader takes a part for the whole."""
        ...

    def is_taken(self, folder: str) -> bool:
        """Tell whether it holds anything but what a killed `publish_new` left."""
        ...

    def publish_new(self, staged: Path, folder: str) -> bool:
        """Publish a folder, but never replace one. Of all who try, one gets True."""
        ...

    def local_root(self, *names: str) -> Path:
        """Return a local folder below which these files and folders can be opened by path, as imports need."""
        ...

    def push(self, name: str) -> None:
        """Store the file that was written at this name below `local_root`. It may be larger than memory."""
        ...
