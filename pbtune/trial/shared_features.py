"""A frozen backbone's features, which all of a study's workers compute together, each row once.

The rows are cut into blocks. A worker claims a block in the study's storage, and stores its features there. A claim
only saves work: the first features that are stored for a block are the study's.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from pbtune.common.heartbeat import beat
from pbtune.errors import DamagedFileError
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import create_tensors, read_tensors

_CLAIMS = f"{layout.CACHE}/claims"
_LOOK_EVERY, _RENEW_EVERY = 0.5, 10.0  # seconds
_PATIENCE = 60.0  # after which the holder of a claim that is not renewed is taken for dead


def shared_features(
    store: StudyStore, name: str, rows: int, block_rows: int, compute: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """Return the features of all rows, mapped from a file. `name` must stand for all that they depend on."""
    blocks, cache = _Blocks(store, name, block_rows, compute), ArrayCache(store.storage)
    with suppress(DamagedFileError):
        return cache.map(name)
    numbers = range(-(-rows // block_rows))
    for number in numbers:  # before this machine's lock is taken, so that its other workers help
        if not blocks.is_stored(number) and blocks.claim(number):
            blocks.compute(number)
    return cache.fill_once(name, rows, lambda: blocks.awaited(numbers))


def forget_claims(store: StudyStore) -> None:
    """Remove the claims on blocks made by an earlier driver's workers, which can store nothing more."""
    store.storage.remove(_CLAIMS)


class _Blocks:
    def __init__(self, store: StudyStore, name: str, rows: int, compute: Callable[[slice], np.ndarray]) -> None:
        self._store, self._name, self._rows, self._compute = store, name, rows, compute

    def claim(self, number: int) -> bool:
        return self._store.storage.create(self._claim(number), uuid.uuid4().bytes)

    def is_stored(self, number: int) -> bool:
        return self._store.storage.exists(self._file(number))

    def compute(self, number: int) -> None:
        try:
            with self._renewing(number):
                features = self._compute(slice(number * self._rows, (number + 1) * self._rows))
            create_tensors(self._store, self._file(number), {"features": torch.from_numpy(features).contiguous()})
        except BaseException:
            with suppress(BaseException):  # a worker that was dismissed can remove nothing
                self._store.storage.remove(self._claim(number))
            raise

    def awaited(self, numbers: range) -> Iterator[np.ndarray]:
        """Yield each block in turn. One that is damaged, given back or abandoned is computed here."""
        for number in numbers:
            seen, since = None, time.monotonic()
            while (features := self._read(number)) is None:
                if (claim := self._store.storage.read(self._claim(number))) != seen:
                    seen, since = claim, time.monotonic()
                if time.monotonic() > since + _PATIENCE or (claim is None and self.claim(number)):
                    self.compute(number)
                else:
                    time.sleep(_LOOK_EVERY)
                    beat()
            yield features

    @contextmanager
    def _renewing(self, number: int) -> Iterator[None]:
        def renew() -> None:
            with suppress(BaseException):  # the main thread meets the same trouble when it stores the block
                while not done.wait(_RENEW_EVERY):
                    self._store.storage.write(self._claim(number), uuid.uuid4().bytes)

        done, thread = threading.Event(), threading.Thread(target=renew, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(_RENEW_EVERY)

    def _read(self, number: int) -> np.ndarray | None:
        try:
            stored = read_tensors(self._store, self._file(number))
        except DamagedFileError:
            for name in (self._file(number), self._claim(number)):
                self._store.storage.remove(name)
            return None
        return None if stored is None else stored["features"].numpy()

    def _file(self, number: int) -> str:
        return f"{layout.CACHE}/{self._name}/{number:06d}.safetensors"

    def _claim(self, number: int) -> str:
        return f"{_CLAIMS}/{self._name}-{number}"
