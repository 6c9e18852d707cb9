"""A frozen backbone's features, which all of a study's workers compute together, each row once.

The rows are cut into blocks. A worker claims a block in the study's storage, and stores its features there. A claim
only saves work: the first features that are stored for a block are the study's.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch

from pbtune.errors import DamagedFileError
from pbtune.heartbeat import beat
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import create_tensors, read_tensors

_CLAIMS = f"{layout.CACHE}/claims"
_PATIENCE = 60.0  # seconds without any new block, after which a claim's holder is taken for dead
_LOOK_EVERY = 0.5


def shared_features(
    store: StudyStore, name: str, rows: int, block_rows: int, compute: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """The features of all rows, mapped from a file. `name` must stand for all that they depend on."""
    blocks, cache = _Blocks(store, name, block_rows, compute), ArrayCache(store.storage)
    with suppress(DamagedFileError):
        return cache.map(name)
    numbers = range(-(-rows // block_rows))
    for number in numbers:  # before this machine's lock is taken, so that its other workers help
        if not blocks.is_stored(number) and store.storage.create(blocks.claim(number), b""):
            blocks.compute(number)
    return cache.fill_once(name, rows, lambda: blocks.awaited(numbers))


def forget_claims(store: StudyStore) -> None:
    """Those of an earlier driver's workers, which can store nothing more."""
    store.storage.remove(_CLAIMS)


class _Blocks:
    def __init__(self, store: StudyStore, name: str, rows: int, compute: Callable[[slice], np.ndarray]) -> None:
        self._store, self._name, self._rows, self._compute = store, name, rows, compute
        self._slowest = 0.0

    def claim(self, number: int) -> str:
        return f"{_CLAIMS}/{self._name}-{number}"

    def is_stored(self, number: int) -> bool:
        return self._store.storage.exists(self._file(number))

    def compute(self, number: int) -> None:
        began = time.monotonic()
        try:
            features = self._compute(slice(number * self._rows, (number + 1) * self._rows))
            create_tensors(self._store, self._file(number), {"features": torch.from_numpy(features).contiguous()})
        except BaseException:
            with suppress(BaseException):  # a worker that was dismissed can remove nothing
                self._store.storage.remove(self.claim(number))
            raise
        self._slowest = max(self._slowest, time.monotonic() - began)

    def awaited(self, numbers: range) -> Iterator[np.ndarray]:
        """Each block in turn. One that is damaged, given back or long overdue is computed here."""
        for number in numbers:
            waiting_since = time.monotonic()
            while (features := self._read(number)) is None:
                is_overdue = time.monotonic() > waiting_since + _PATIENCE + 2 * self._slowest
                if is_overdue or self._store.storage.create(self.claim(number), b""):
                    self.compute(number)
                else:
                    time.sleep(_LOOK_EVERY)
                    beat()
            yield features

    def _read(self, number: int) -> np.ndarray | None:
        try:
            stored = read_tensors(self._store, self._file(number))
        except DamagedFileError:
            for name in (self._file(number), self.claim(number)):
                self._store.storage.remove(name)
            return None
        return None if stored is None else stored["features"].numpy()

    def _file(self, number: int) -> str:
        return f"{layout.CACHE}/{self._name}/{number:06d}.safetensors"
