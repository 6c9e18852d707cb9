"""Both ends of a worker's access to its study. Only the driver touches the study's storage; workers ask it."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbtune.common.atomic import replacing
from pbtune.common.hashing import digest
from pbtune.common.heartbeat import beat
from pbtune.errors import NodeError, StorageError
from pbtune.store import layout
from pbtune.store.disk import known_digest, locked
from pbtune.store.forwarding import ForwardingStorage
from pbtune.store.processes import this_machine
from pbtune.store.study_store import StudyStore

_CHUNK = 8 << 20
_FORWARDED = ("exists", "children", "read", "write", "create", "remove")


@dataclass(frozen=True)
class StudyAddress:
    """Lets a worker tell whether it sees the very folder that the driver does, and name its own copy if not."""

    location: str
    root: str
    identity: tuple[str, int, int]
    copy_name: str


@dataclass(frozen=True)
class _File:
    name: str
    size: int
    sha256: str


class FileServer:
    """Answers workers' requests for files, in the driver. The study's data must be cached already."""

    def __init__(self, store: StudyStore) -> None:
        self._storage, manifest = store.storage, store.manifest
        self._root = store.storage.local_root(layout.CODE, layout.WEIGHTS)
        copy_name = digest(store.location, manifest.id, manifest.files)[:20]
        self.address = StudyAddress(store.location, str(self._root), _identity(self._root), copy_name)

    def answer(self, method: str, *arguments: Any, **options: Any) -> Any:
        if method in _FORWARDED:
            return getattr(self._storage, method)(*arguments, **options)
        try:
            return self._list(*arguments) if method == "list" else self._chunk(*arguments)
        except OSError as error:
            raise StorageError(f"cannot read {error.filename}: {error.strerror}") from error

    def _list(self, name: str) -> list[_File]:
        if not (self._root / name).exists():  # a worker may have stored it in the bucket
            self._storage.local_root(name)
        paths = [self._root / name, *sorted((self._root / name).rglob("*"))]
        return [
            _File(path.relative_to(self._root).as_posix(), path.stat().st_size, known_digest(path))
            for path in paths
            if path.is_file()
        ]

    def _chunk(self, name: str, start: int) -> bytes:
        with (self._root / name).open("rb") as file:
            file.seek(start)
            return file.read(_CHUNK)


class FileClient:
    """Gives a worker its study's files. On the driver's machine it maps the driver's own; another node gets a copy.

    A network disk is never used in the driver's place, since its view of another machine's writes can be stale.
    """

    def __init__(self, address: StudyAddress, ask: Callable[..., Any]) -> None:
        self._ask, self.is_copy = ask, _identity(Path(address.root)) != address.identity
        self.root = _private_folder() / address.copy_name if self.is_copy else Path(address.root)
        self.storage = ForwardingStorage(self._forward, address.location)

    def _forward(self, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "local_root":
            return self._ask(method, *arguments, **options)
        for name in arguments:
            if not self.is_copy and (self.root / name).exists():
                continue
            for file in self._ask("list", name):
                self._fetch(file)
        return self.root

    def _fetch(self, file: _File) -> None:
        path = self.root / file.name
        with locked(self.root / layout.LOCKS / digest(file.name)[:20]):
            if path.is_file() and known_digest(path) == file.sha256:
                return
            with replacing(path) as partial, partial.open("wb") as copy:
                for start in range(0, file.size, _CHUNK):
                    copy.write(self._ask("chunk", file.name, start))
                    beat()
            if known_digest(path) != file.sha256:
                raise NodeError(f"its copy of {file.name} in {self.root} is not what was sent")


def _identity(folder: Path) -> tuple[str, int, int]:
    try:
        facts = folder.stat()
    except OSError:
        return "", -1, -1
    return this_machine(), facts.st_dev, facts.st_ino


def _private_folder() -> Path:
    """Return this node's folder for copies. Code is imported from it, so no other user may be able to write to it."""
    folder = Path(tempfile.gettempdir()).resolve() / f"pbtune-node-{os.getuid()}"
    folder.mkdir(0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise NodeError(f"{folder} is open to other users; remove it, or set TMPDIR")
    return folder
