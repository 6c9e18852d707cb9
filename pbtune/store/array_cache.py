"""Arrays that can be rebuilt, in local files that all of a node's workers map: the data and its features."""

import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from pbtune.common.atomic import replacing, writing
from pbtune.common.heartbeat import beat
from pbtune.errors import DamagedFileError, InterruptedWorkError, lacks_memory
from pbtune.store.disk import known_digest, locked, staging, write_bytes
from pbtune.store.layout import CACHE
from pbtune.store.storage import Storage

_ARRAY, _CHECKSUM = "npy", "sha256"
_DECODED = "decoded.*"  # as the readers name what they leave in a scratch folder


class ArrayCache:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._root = storage, storage.local_root()
        self.folder: Path = self._root / CACHE

    @contextmanager
    def scratch(self, *, keep: bool) -> Iterator[Path]:
        """Return a folder in which to read the data, and which has what was decoded last time.

        `keep` needs the lease.
        """
        if keep:
            with writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
        with staging(self.folder if self.folder.is_dir() else Path(tempfile.gettempdir())) as scratch:
            for path in self.folder.glob(_DECODED):
                with suppress(OSError):
                    os.link(path, scratch / path.name)
            yield scratch
            for path in scratch.glob(_DECODED) if keep else ():
                with suppress(OSError):
                    path.replace(self.folder / path.name)

    def write(self, name: str, rows: int, chunks: Iterator[np.ndarray]) -> None:
        # Plain writes: through a memory map, a full disk would kill the process instead of raising.
        checksum = hashlib.sha256()
        with replacing(self._root / _file(name, _ARRAY)) as partial, partial.open("wb") as file:
            for position, chunk in enumerate(chunks):
                for part in (b"" if position else _header(chunk, rows), np.ascontiguousarray(chunk).data):
                    file.write(part)
                    checksum.update(part)
                beat()
        write_bytes(self._root / _file(name, _CHECKSUM), checksum.hexdigest().encode())

    def push(self, name: str) -> None:
        """Store a written array with the study, where a driver on another machine finds it."""
        if self._storage.read(_file(name, _CHECKSUM)) != (self._root / _file(name, _CHECKSUM)).read_bytes():
            for suffix in (_ARRAY, _CHECKSUM):
                self._storage.push(_file(name, suffix))

    def pull(self, names: Iterable[str]) -> None:
        """Bring pushed arrays to this machine."""
        self._storage.local_root(*(_file(name, suffix) for name in names for suffix in (_ARRAY, _CHECKSUM)))

    def map(self, name: str) -> np.ndarray:
        """Return the array, copy-on-write, so that workers share its pages and none can change the file."""
        path, reason = self._root / _file(name, _ARRAY), "it cannot be mapped"
        try:
            if known_digest(path).encode() == (self._root / _file(name, _CHECKSUM)).read_bytes():
                return np.load(path, mmap_mode="c", allow_pickle=False)
            reason = "it does not match its checksum"
        except (OSError, ValueError, EOFError) as error:
            if lacks_memory(error):
                raise InterruptedWorkError(f"there is not enough memory to map {path}; free some") from error
        raise DamagedFileError(path, reason, "resume the study, which reads the data again")

    def fill_once(self, name: str, rows: int, chunks: Callable[[], Iterator[np.ndarray]]) -> np.ndarray:
        """Map an array, which the first caller on this machine writes from `chunks`, as does one who finds damage."""
        with suppress(DamagedFileError):
            return self.map(name)
        with locked(self._root / _file(name, "lock")):
            with suppress(DamagedFileError):
                return self.map(name)
            self.write(name, rows, chunks())
            return self.map(name)


def _file(name: str, suffix: str) -> str:
    return f"{CACHE}/{name}.{suffix}"


def _header(chunk: np.ndarray, rows: int) -> bytes:
    described = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (rows, *chunk.shape[1:])}
    np.lib.format.write_array_header_2_0(header := io.BytesIO(), described)
    return header.getvalue()
