"""Atomic writes, staging and locks on a file system."""

import fcntl
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pbtune.errors import InputError, StorageError
from pbtune.hashing import file_digest
from pbtune.heartbeat import beat
from pbtune.store.processes import ProcessId

PARTIAL = ".partial"
_STAGED = re.compile(r"\.staged-(\w+)-(\d+)-\w+")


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
    with _beside(path) as partial:
        yield partial
        flush(partial)
        partial.replace(path)


def create_file(path: Path, content: bytes) -> bool:
    """Writes a file whole, unless it exists. NFS may hide another machine's new file, but not from `link`."""
    with _beside(path) as partial:
        partial.write_bytes(content)
        flush(partial)
        try:
            os.link(partial, path)
        except FileExistsError:
            return False
        except FileNotFoundError:
            raise
        except OSError:  # a file system without hard links
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            partial.replace(path)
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
    """A Path makes `s3://bucket` a relative folder named `s3:`."""
    if not path.parent.exists() and (schemes := {"s3:", "gs:", "az:", "http:", "https:"} & set(path.parts)):
        raise InputError(f"only a workspace can be at an address such as {schemes.pop()}//; give a local path")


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


def known_digest(path: Path) -> str:
    """A file's SHA-256, which this process computes again only once the file has changed."""
    facts = path.stat()
    return _digest_of(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@lru_cache(maxsize=256)
def _digest_of(path: Path, *version: int) -> str:
    return file_digest(path)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A folder in which to build what is then published. It leaves no trace, and removes those of killed processes."""
    own, is_new = ProcessId.own(), not parent.exists()
    staged = parent / f".staged-{own.machine}-{own.pid}-{uuid.uuid4().hex[:8]}"
    for other in parent.glob(".staged-*"):
        if (owner := _STAGED.fullmatch(other.name)) and ProcessId(owner[1], int(owner[2])).is_known_dead():
            shutil.rmtree(other, ignore_errors=True)
    try:
        with writing(parent):
            staged.mkdir(parents=True)
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps one machine's processes from doing the same work. Nothing may rest on it: some disks have no locks."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        while not _try_lock(file.fileno()):
            time.sleep(0.02)
            beat()  # if the holder hangs, it is the one to be stopped
        yield


def is_locked(path: Path) -> bool:
    with suppress(OSError), path.open("r+b") as file:
        return not _try_lock(file.fileno())
    return False


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
