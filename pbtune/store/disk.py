"""Staging and locks on a file system."""

import fcntl
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pbtune.common.atomic import replacing, writing
from pbtune.common.hashing import file_digest
from pbtune.common.heartbeat import beat
from pbtune.store.processes import ProcessId

_STAGED = re.compile(r"\.staged-(\w+)-(\d+)-\w+")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def known_digest(path: Path) -> str:
    """Return a file's SHA-256, which this process computes again only once the file has changed."""
    facts = path.stat()
    return _digest_of(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@lru_cache(maxsize=256)
def _digest_of(path: Path, *version: int) -> str:
    return file_digest(path)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Return a folder in which to build what is then published.

    It leaves no trace, and removes those of killed processes.
    """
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
def scratch_folder() -> Iterator[Path]:
    """Return a temporary folder that no other user can read."""
    with staging(Path(tempfile.gettempdir()).resolve()) as folder:
        folder.chmod(0o700)
        yield folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep one machine's processes from doing the same work. Nothing may rest on it: some disks have no locks."""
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
