"""Atomic writes, checked reads and locks."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pbtune.errors import DamagedFileError, InputError, StorageError
from pbtune.hashing import digest

FORMAT = 1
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


def write_json(path: Path, content: dict[str, Any]) -> None:
    sealed = {"format": FORMAT, **content, "checksum": digest(content)}
    write_bytes(path, json.dumps(sealed, indent=1, allow_nan=False).encode())


def read_json(path: Path, *, sealed: bool = True) -> dict[str, Any] | None:
    """None for an absent file. With `sealed`, the content must match its checksum."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(path, "it is not JSON") from error
    if not isinstance(content, dict) or type(content.get("format")) is not int:
        raise DamagedFileError(path, "it has no format version")
    if (version := content.pop("format")) != FORMAT:
        raise InputError(f"{path} has format {version}, and this pbtune reads format {FORMAT}; upgrade pbtune")
    if content.pop("checksum", None) != digest(content) and sealed:
        raise DamagedFileError(path, "it does not match its checksum")
    return content


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """The system releases the lock when its holder dies. Raises filelock.Timeout after `timeout` seconds."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=timeout, poll_interval=0.02)
    except Timeout:
        raise
    except OSError as error:
        raise StorageError(f"cannot lock {path}: {error.strerror}. Nothing that was finished is lost.") from error
    try:
        yield
    finally:
        lock.release()
