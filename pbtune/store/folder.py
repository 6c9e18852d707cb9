"""`Storage` in a folder of a file system."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath

from pbtune.errors import StorageError
from pbtune.store.disk import PARTIAL, flush, locked, write_bytes, writing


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
        with writing(self._root / name):
            for folder in PurePosixPath(name).parents if durable else ():
                flush(self._root / folder)

    def remove(self, name: str) -> None:
        if (path := self._root / name).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with writing(path):
                path.unlink(missing_ok=True)

    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[None]:
        return locked(self._root / "locks" / name.replace("/", "-"), timeout)

    @contextmanager
    def staging(self, folder: str) -> Iterator[Path]:
        staged, lock, is_new = self._root / f".{folder}.new", self._root / f".{folder}.lock", not self._root.exists()
        with locked(lock, timeout=0):
            try:
                shutil.rmtree(staged, ignore_errors=True)
                with writing(staged):
                    staged.mkdir()
                yield staged
            finally:
                shutil.rmtree(staged, ignore_errors=True)
                lock.unlink(missing_ok=True)
                if is_new:
                    with suppress(OSError):
                        self._root.rmdir()

    def publish(self, staged: Path, folder: str) -> None:
        final, old = self._root / folder, self._root / f".{folder}.old"
        shutil.rmtree(old, ignore_errors=True)
        with writing(final):
            if final.exists():
                final.rename(old)
            staged.rename(final)
        shutil.rmtree(old, ignore_errors=True)

    def local_root(self, *names: str) -> Path:
        return self._root

    def clean_up(self) -> None:
        for leftover in self._root.rglob(f".*{PARTIAL}"):
            leftover.unlink(missing_ok=True)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Passes over what is absent, and turns any other failure into a message."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
