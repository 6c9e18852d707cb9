"""`Storage` in a folder of a file system."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pbtune.common.atomic import create_file, flush, writing
from pbtune.errors import StorageError
from pbtune.store.disk import write_bytes


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().resolve()

    @property
    def location(self) -> str:
        return str(self._root)

    def below(self, folder: str) -> "FolderStorage":
        return FolderStorage(self._root / folder)

    def exists(self, name: str) -> bool:
        return (self._root / name).exists()

    def children(self, folder: str) -> list[str]:
        with _reading(self._root / folder):
            return sorted(os.listdir(self._root / folder))  # noqa: PTH208
        return []

    def read(self, name: str) -> bytes | None:
        with _reading(self._root / name):
            return (self._root / name).read_bytes()
        return None

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        write_bytes(self._root / name, content)
        if durable:
            self._flush_entries(name)

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        created = create_file(self._root / name, content)
        if durable:
            self._flush_entries(name)
        return created

    def remove(self, name: str) -> None:
        if (path := self._root / name).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with writing(path):
                path.unlink(missing_ok=True)

    def publish(self, staged: Path, folder: str) -> None:
        final, old = self._root / folder, self._root / f".{folder}.old-{uuid.uuid4().hex[:8]}"
        with writing(final):
            if final.exists():
                final.rename(old)
            staged.rename(final)
        for each in self._root.glob(f".{folder}.old*"):
            shutil.rmtree(each, ignore_errors=True)

    def is_taken(self, folder: str) -> bool:
        return self.exists(folder)

    def publish_new(self, staged: Path, folder: str) -> bool:
        with writing(final := self._root / folder):
            try:
                staged.rename(final)  # which fails if the folder holds anything
            except OSError:
                if final.exists():
                    return False
                raise
        return True

    def local_root(self, *names: str) -> Path:
        return self._root

    def push(self, name: str) -> None:
        """Do nothing, since the local file is the stored one."""

    def _flush_entries(self, name: str) -> None:
        with writing(self._root / name):
            for folder in PurePosixPath(name).parents:
                flush(self._root / folder)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Pass over what is absent, and turn any other failure into a message."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
