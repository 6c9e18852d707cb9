"""SIGINT and SIGTERM both stop a study, once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Interrupts:
    """A handler of the signals that stop a study.

    The first signal raises KeyboardInterrupt. With `once`, later ones wait, so that the clean-up can finish.
    """

    def __init__(self, *, once: bool = True) -> None:
        self._once, self._received = once, False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            if isinstance(outer := getattr(signal.getsignal(signal.SIGTERM), "__self__", None), Interrupts):
                outer.poll()  # an import may have swallowed it
            self._handlers = {each: signal.signal(each, self._handle) for each in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def insisting(self) -> Iterator[None]:
        """Turn an interruption back into KeyboardInterrupt, since a library may turn it into an error of its own."""
        try:
            yield
        except Exception:
            self.poll()
            raise

    def poll(self) -> None:
        """Raise KeyboardInterrupt if a signal has come.

        A library may swallow the exception, so long loops ask again.
        """
        if self._received:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not (self._once and self._received):
            self._received = True
            raise KeyboardInterrupt
