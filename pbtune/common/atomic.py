"""Writes a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pbtune.errors import InputError, StorageError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        raise StorageError(f"cannot write {path}: {reason}. Nothing that was finished is lost.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. Readers see the old file or all of the new one, also after a crash."""
    with _beside(path) as partial:
        yield partial
        flush(partial)
        partial.replace(path)


def create_file(path: Path, content: bytes) -> bool:
    """Write a file whole, unless it exists."""
    with _beside(path) as partial:
        partial.write_bytes(content)
        flush(partial)
        return place_unless_taken(partial, path)


def place_unless_taken(new: Path, path: Path) -> bool:
    """Put a new file at `path` unless one is there, and return whether it was placed.

    Unlike a rename, it never replaces a file. NFS may hide another machine's new file, but not from `link`.
    """
    try:
        os.link(new, path)
    except FileExistsError:
        return False
    except FileNotFoundError:
        raise
    except OSError:  # a file system without hard links
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        new.replace(path)
    return True


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    require_local(path)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
        finally:
            with suppress(OSError):
                partial.unlink()


def require_local(path: Path) -> None:
    """Refuse an address that was given as a path. A Path makes `s3://bucket` a relative folder named `s3:`."""
    if not path.parent.exists() and (schemes := {"s3:", "gs:", "az:", "http:", "https:"} & set(path.parts)):
        raise InputError(f"only a workspace can be at an address such as {schemes.pop()}//; give a local path")


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
