"""Atomic writes and locks on a file system."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pbtune.errors import LockedError, StorageError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        raise StorageError(f"cannot write {path}: {reason}. Nothing that was finished is lost.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. Readers see the old file or all of the new one, also after a crash."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            flush(partial)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def flush(path: Path) -> None:
    """Waits until a file's content, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Holds a file lock, which the system releases when its holder dies. Raises LockedError at `timeout`."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=timeout, poll_interval=0.02)
    except Timeout:
        raise LockedError(f"another process holds {path}") from None
    except OSError as error:
        raise StorageError(f"cannot lock {path}: {error.strerror}. Nothing that was finished is lost.") from error
    try:
        yield
    finally:
        lock.release()
