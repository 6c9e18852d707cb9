"""The one interface through which a study's files are read and written."""

from pathlib import Path
from typing import Protocol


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

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        """Like `write`, but it never replaces a file. Of all who try, one gets True."""
        ...

    def remove(self, name: str) -> None:
        """Removes a file or a folder, if it is there."""
        ...

    def publish(self, staged: Path, folder: str) -> None:
        """Replaces `folder` with a local one that lies below `local_root`. No reader takes a part for the whole."""
        ...

    def is_taken(self, folder: str) -> bool:
        """Whether it holds anything but what a killed `publish_new` left."""
        ...

    def publish_new(self, staged: Path, folder: str) -> bool:
        """Like `publish`, but it never replaces a folder. Of all who try, one gets True."""
        ...

    def local_root(self, *names: str) -> Path:
        """A local folder below which these files and folders can be opened by path, as imports need."""
        ...

    def push(self, name: str) -> None:
        """Stores the file that was written at this name below `local_root`. It may be larger than memory."""
        ...
