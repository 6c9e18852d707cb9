"""Arrays that can be rebuilt, in local files that all of a node's workers map: the data and its features."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pbtune.errors import DamagedFileError
from pbtune.store.disk import replacing
from pbtune.store.layout import CACHE
from pbtune.store.storage import Storage


class ArrayCache:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.folder: Path = storage.local_root() / CACHE

    def write(self, name: str, rows: int, chunks: Iterator[np.ndarray]) -> None:
        # Plain writes: through a memory map, a full disk would kill the process instead of raising.
        with replacing(self._path(name)) as partial, partial.open("wb") as file:
            for position, chunk in enumerate(chunks):
                if position == 0:
                    header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (rows, *chunk.shape[1:])}
                    np.lib.format.write_array_header_2_0(file, header)
                file.write(np.ascontiguousarray(chunk).data)

    def map(self, name: str) -> np.ndarray:
        """The array, copy-on-write, so that workers share its pages and none can change the file."""
        try:
            return np.load(self._path(name), mmap_mode="c", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            remedy = "delete the study's cache folder and resume"
            raise DamagedFileError(self._path(name), "it cannot be mapped", remedy) from error

    def fill_once(self, name: str, rows: int, chunks: Callable[[], Iterator[np.ndarray]]) -> np.ndarray:
        """Maps an array, which the first caller writes from `chunks`."""
        if not self._path(name).exists():
            with self._storage.lock(f"{CACHE}/{name}.npy"):
                if not self._path(name).exists():
                    self.write(name, rows, chunks())
        return self.map(name)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"
