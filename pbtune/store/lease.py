"""Makes one process a study's only writer, on any storage and without a lock between machines.

The lease is a chain of numbered files, and belongs to whoever created the last. Renewing it and taking it over are
the same step: create the next file, which only one can, and see that the one before is still as it was.
"""

import json
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Self

from pbtune.errors import LockedError, StorageError
from pbtune.store import layout
from pbtune.store.processes import ProcessId
from pbtune.store.storage import Storage

_FOLDER = f"{layout.LOCKS}/lease"
_RELEASE_WITHIN = 5.0  # seconds


@dataclass(frozen=True)
class Timing:
    """The times of a lease, in seconds. Each side counts on its own clock, so clocks need not agree."""

    renewal: float = 5.0
    trust: float = 20.0  # after this long without a renewal, the holder writes nothing until it has renewed
    expiry: float = 45.0  # after this long, another may take over


_USUAL = Timing()


@dataclass(frozen=True)
class _Entry:
    token: str = ""
    host: str = "an unknown host"
    machine: str = ""
    pid: int = 0
    time: float = 0.0
    released: bool = False

    @property
    def is_given_up(self) -> bool:
        return self.released or ProcessId(self.machine, self.pid).is_known_dead()


class Lease:
    """The right to be a study's only writer, held within a `with` block.

    Entering raises LockedError once the holder has shown that it is alive.
    """

    def __init__(
        self, storage: Storage, notify: Callable[[str], None] = lambda text: None, timing: Timing = _USUAL
    ) -> None:
        self._storage, self._notify, self._timing = storage, notify, timing
        self._own = _Entry(uuid.uuid4().hex, socket.gethostname(), **asdict(ProcessId.own()))
        self._number, self._renewed, self._is_lost = -1, (0.0, 0.0), False
        self._mutex, self._ended = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._number, last = self._wait_until_free()
        if not self._advance(last):
            raise LockedError("another process has just taken it")
        self._check_conditional_writes()
        self._remove_earlier()
        threading.Thread(target=self._keep, name="pbtune-lease", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        releasing = threading.Thread(target=self._release, name="pbtune-lease", daemon=True)
        releasing.start()
        releasing.join(_RELEASE_WITHIN)  # a bucket may not answer; the lease then expires

    def confirm(self) -> None:
        """Raise LockedError unless no other process can take the lease for a good while."""
        if not (self._ended.is_set() or self._is_trusted()):
            with self._mutex:
                if not (self._ended.is_set() or self._is_trusted()):
                    self._renew()
        if self._ended.is_set():
            raise LockedError(f"another pbtune has taken over {self._storage.location}, so this one writes no more")

    def _is_trusted(self) -> bool:
        # Both clocks: one stands still while a laptop sleeps, and the other can be set back.
        return max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1]) < self._timing.trust

    def _wait_until_free(self) -> tuple[int, _Entry | None]:
        seen, since, told = _last(self._storage), time.monotonic(), False
        while seen[1] and not seen[1].is_given_up and (waited := time.monotonic() - since) < self._timing.expiry:
            if waited > 1.5 * self._timing.renewal and not told:
                told = True
                self._notify(
                    f"The last driver, on {seen[1].host}, gives no sign of life. "
                    f"This one takes over in {self._timing.expiry - waited:.0f} s."
                )
            time.sleep(self._timing.renewal / 10)
            before, seen = seen, _last(self._storage)
            if seen != before and seen[1] and not seen[1].is_given_up:
                raise LockedError(f"process {seen[1].pid} on {seen[1].host}")
        return seen

    def _advance(self, last: _Entry | None) -> bool:
        """Create the next file. A process that slept finds its own file gone, and so cannot start a second chain."""
        began, name = (time.monotonic(), time.time()), _name(self._number + 1)
        content = json.dumps(asdict(replace(self._own, time=began[1]))).encode()
        is_new = self._storage.create(name, content)
        if not is_new and not self._is_own(_read(self._storage, self._number + 1)):
            return False
        before = _read(self._storage, self._number)
        if not (before == last or self._is_own(before)) or _numbers(self._storage)[-1:] != [self._number + 1]:
            self._storage.remove(name)
            return False
        self._number += 1
        if not is_new:  # it is of a try whose answer was lost, and others may have watched it ever since
            return self._advance(self._own)
        self._renewed = began
        return True

    def _is_own(self, entry: _Entry | None) -> bool:
        return entry is not None and entry.token == self._own.token

    def _check_conditional_writes(self) -> None:
        if self._storage.create(_name(self._number), b"{}"):
            raise StorageError(
                f"{self._storage.location} ignores conditional writes (If-None-Match), so two drivers could write "
                "one study; use a store that honours them"
            )

    def _remove_earlier(self) -> None:
        for number in _numbers(self._storage):
            if number < self._number:
                self._storage.remove(_name(number))

    def _renew(self) -> None:
        if self._advance(self._own):
            self._remove_earlier()
        else:
            self._is_lost = True
            self._ended.set()

    def _keep(self) -> None:
        while not self._ended.wait(self._timing.renewal):
            with self._mutex, suppress(StorageError):  # `confirm` tells the writer
                if not self._ended.is_set():
                    self._renew()

    def _release(self) -> None:
        with self._mutex, suppress(StorageError):
            if not self._is_lost:
                self._own = replace(self._own, released=True)
                self._renew()


def is_held(storage: Storage) -> bool:
    """Tell whether a driver seems alive, for showing a study's state. It does not wait, so it trusts the two clocks."""
    last = _last(storage)[1]
    return last is not None and not last.is_given_up and time.time() - last.time < _USUAL.expiry


def _name(number: int) -> str:
    return f"{_FOLDER}/{number:012d}"


def _numbers(storage: Storage) -> list[int]:
    return sorted(int(name) for name in storage.children(_FOLDER) if name.isdecimal())


def _last(storage: Storage) -> tuple[int, _Entry | None]:
    """Return the number and the entry of the lease's last file.

    It tries several times, since the holder may move on between the listing and the reading.
    """
    for _ in range(5):
        if not (numbers := _numbers(storage)):
            return -1, None
        if entry := _read(storage, numbers[-1]):
            return numbers[-1], entry
    raise LockedError(f"the lease in {storage.location}/{_FOLDER} keeps changing")


def _read(storage: Storage, number: int) -> _Entry | None:
    if number < 0 or (stored := storage.read(_name(number))) is None:
        return None
    try:
        return _Entry(**json.loads(stored))
    except (ValueError, TypeError):
        return _Entry()
