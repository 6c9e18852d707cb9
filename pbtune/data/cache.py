"""Rows written once to a file and mapped from there, so that a set may be larger than memory."""

import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pbtune.errors import StorageError


def cache_rows(rows: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, scratch: Path) -> np.ndarray:
    """Writes `scratch / "inputs.npy"` and maps it read-only. `shape` includes the number of rows."""
    path, partial = scratch / "inputs.npy", scratch / f"inputs.{os.getpid()}.partial"
    size = math.prod(shape) * dtype.itemsize
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        if size > (free := shutil.disk_usage(scratch).free):
            raise StorageError(
                f"the decoded rows need {size / 1e9:,.1f} GB in {scratch}, which has {free / 1e9:,.1f} GB "
                "free; make room, or use smaller or fewer rows"
            )
        try:
            offset = np.lib.format.open_memmap(partial, "w+", dtype, shape).offset
            # Plain writes: through the map, a full disk would be a crash instead of an error.
            with partial.open("r+b") as file:
                file.seek(offset)
                for row in rows:
                    file.write(row.astype(dtype, copy=False).tobytes())
            partial.replace(path)  # whoever has mapped an earlier file keeps it
        finally:
            partial.unlink(missing_ok=True)
        return np.load(path, mmap_mode="r")
    except OSError as error:
        raise StorageError(f"the decoded rows cannot be written to {path}: {error}") from error
