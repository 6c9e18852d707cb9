"""Keeps a copy of what a trial prints, for `pbtune logs`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from pbtune.store.study_store import KEPT_OUTPUT
from pbtune.trial.events import Output


class OutputCopy:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size, self._mutex = 0, threading.RLock()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with redirect_stdout(_Tee(sys.stdout, self)), redirect_stderr(_Tee(sys.stderr, self)):
            yield

    def add(self, text: str) -> None:
        with self._mutex:
            self._parts.append(text)
            self._size += len(text)
            if self._size > 2 * KEPT_OUTPUT:
                self._parts, self._size = ["".join(self._parts)[-KEPT_OUTPUT:]], KEPT_OUTPUT

    def take(self) -> list[Output]:
        """Return what was printed since the last call, as events."""
        with self._mutex:
            text, self._parts, self._size = "".join(self._parts), [], 0
        return [Output(text)] if text else []


class _Tee:
    """Copies what is written, and otherwise acts as the stream, so that a debugger still finds its terminal."""

    def __init__(self, stream: TextIO, copy: OutputCopy) -> None:
        self._stream, self._copy = stream, copy

    def write(self, text: str) -> int:
        self._copy.add(text)
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
