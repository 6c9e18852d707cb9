"""A `Storage` that hands each call to a function: one that sends it to the driver, or the driver's guard.

Behind the guard, nothing is done without the lease, and an outage is waited out.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pbtune.errors import OutageError
from pbtune.store.lease import Lease
from pbtune.store.storage import Storage

_PATIENCE = 900.0  # seconds of outage after which a study stops
_PAUSE = 1.0


class Guard:
    def __init__(self, storage: Storage, lease: Lease, notify: Callable[[str], None]) -> None:
        self._storage, self._lease, self._notify = storage, lease, notify
        self._mutex, self.in_outage = threading.Lock(), False

    def __call__(self, method: str, *arguments: Any, **options: Any) -> Any:
        deadline = None
        while True:
            try:
                self._lease.confirm()
                result = getattr(self._storage, method)(*arguments, **options)
            except OutageError as error:
                deadline = deadline or time.monotonic() + _PATIENCE
                if time.monotonic() > deadline:
                    raise
                self._note(True, f"Waiting, for up to {_PATIENCE / 60:.0f} minutes: {error}.")
                time.sleep(_PAUSE)
            else:
                if deadline:
                    self._note(False, "The bucket answers again.")
                return result

    def _note(self, in_outage: bool, text: str) -> None:
        with self._mutex:
            if in_outage != self.in_outage:
                self.in_outage = in_outage
                self._notify(text)


Forward = Callable[..., Any]  # takes the method's name, and then its arguments


class ForwardingStorage:
    def __init__(self, forward: Forward, location: str, prefix: str = "") -> None:
        self._forward, self._location, self._prefix = forward, location, prefix

    @property
    def location(self) -> str:
        return self._location

    def below(self, folder: str) -> "ForwardingStorage":
        return ForwardingStorage(self._forward, f"{self._location}/{folder}", f"{self._prefix}{folder}/")

    def exists(self, name: str) -> bool:
        return self._forward("exists", self._prefix + name)

    def children(self, folder: str) -> list[str]:
        return self._forward("children", self._prefix + folder)

    def read(self, name: str) -> bytes | None:
        return self._forward("read", self._prefix + name)

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        self._forward("write", self._prefix + name, content, durable=durable)

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        return self._forward("create", self._prefix + name, content, durable=durable)

    def remove(self, name: str) -> None:
        self._forward("remove", self._prefix + name)

    def publish(self, staged: Path, folder: str) -> None:
        self._forward("publish", staged, self._prefix + folder)

    def is_taken(self, folder: str) -> bool:
        return self._forward("is_taken", self._prefix + folder)

    def publish_new(self, staged: Path, folder: str) -> bool:
        return self._forward("publish_new", staged, self._prefix + folder)

    def local_root(self, *names: str) -> Path:
        return self._forward("local_root", *(self._prefix + name for name in names)) / self._prefix

    def push(self, name: str) -> None:
        self._forward("push", self._prefix + name)
