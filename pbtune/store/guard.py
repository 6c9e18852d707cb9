"""Stands between a driver and its storage: nothing is done without the lease, and an outage is waited out."""

import threading
import time
from collections.abc import Callable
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
