"""The driver's handle on the process that copies its study to MLflow.

It is a process of its own, so that no outage, slow call or log line of MLflow's reaches the study.
"""

import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pbtune.common.credentials import has_secrets, public_form
from pbtune.tracking.address import mlflow_environment

_STALL_TIMEOUT = 60.0  # seconds without a sign of progress; artifacts.py gives such signs during an upload
_OUTAGE_TIMEOUT = 2.0  # seconds, for a store that was down just now


class SyncClient:
    def __init__(self, location: str, uri: str | None, notify: Callable[[str], None], *, verbose: bool = False) -> None:
        self._notify, self._where = notify, public_form(uri) if uri else "the workspace's store"
        self.problem: str | None = None
        self.changes: list[str] = []  # what the copy has had to do, in words, once it has finished
        self._address: str | None = None
        self._heard = time.monotonic()
        # The URI goes by the environment, since every user can read a command line.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pbtune.tracking.sync_process", location],
            env=mlflow_environment(uri) | {"MLFLOW_TRACKING_URI": uri or ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if verbose and not has_secrets(uri or "") else subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def finish(self, *, within: float = math.inf) -> bool:
        """Ask for a last pass, and wait while it makes progress. Return whether MLflow is up to date."""
        asked = time.monotonic()
        try:
            if self._process.stdin:
                self._process.stdin.close()
            while self._process.poll() is None:
                given_up = asked + _OUTAGE_TIMEOUT if self.problem else max(asked, self._heard) + _STALL_TIMEOUT
                if time.monotonic() > min(given_up, asked + within):
                    break
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(0.05)
        finally:
            self._process.kill()
            self._process.wait()
            self._listener.join()
        return self._process.returncode == 0

    @property
    def failure(self) -> str:
        """Return the reason why `finish` returned False."""
        return self._not_updated(self.problem) if self.problem else "MLflow did not answer"

    def _not_updated(self, problem: str) -> str:
        return f"MLflow at {self._where} is not being updated: {problem}"

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                kind, _, detail = line.strip().partition(" ")
                if kind == "problem" and self.problem is None:
                    self._notify(self._not_updated(detail))
                elif kind == "progress" and self.problem is not None:
                    self._notify(f"MLflow at {self._where} answers again.")
                elif kind == "change":
                    self.changes.append(detail)
                elif kind == "notice":
                    self._notify(detail)
                elif kind == "address" and detail != self._address:
                    self._address = detail
                    self._notify(f"The trials are at {detail}")
                if kind in ("problem", "progress"):
                    self.problem, self._heard = detail if kind == "problem" else None, time.monotonic()
