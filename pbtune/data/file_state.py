"""Tells whether any of many files has changed, without reading them all."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pbtune.hashing import file_digest

_COARSEST_CLOCK = 2 * 10**9  # nanoseconds: FAT's


def state_of_files(paths: Sequence[str]) -> str:
    """A hash that differs once any of these files is edited or replaced, by whichever path it is reached.

    An edit may restore a file's size and mtime, but not its ctime. Only within one tick of the file system's clock
    does that stay too. No later edit is dated before the newest file, so the files of that last tick are read.
    """
    state, changed = hashlib.sha256(), np.zeros(len(paths), np.int64)
    for position, path in enumerate(paths):
        state.update(b"\0")
        with suppress(OSError):  # whoever reads the file names the problem
            stat = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
            state.update(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino} ".encode())
            changed[position] = stat.st_ctime_ns
    for position in np.flatnonzero(changed >= changed.max(initial=0) - _COARSEST_CLOCK).tolist():
        with suppress(OSError):
            state.update(file_digest(Path(paths[position])).encode())
    return state.hexdigest()
