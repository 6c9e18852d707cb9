"""Rows written once to a file and mapped from there, so that a set may be larger than memory.

The files are named `decoded.*`. They are only ever replaced by renaming, so they may be hard links to another folder's.
"""

import json
import math
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pbtune.common.atomic import replacing, writing
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.hashing import digest, file_digest
from pbtune.common.heartbeat import beat
from pbtune.errors import StorageError

_ROWS, _LABEL = "decoded.npy", "decoded.json"


@dataclass(frozen=True)
class Decoded:
    """Mapped rows, with the note and the warnings on how they were read."""

    rows: np.ndarray
    note: str
    warnings: list[Caveat]


@dataclass(frozen=True)
class _Label:
    key: str
    note: str
    warnings: dict[str, str]  # by their ids
    checksum: str  # of all these and the rows' file together


def cache_rows(rows: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, scratch: Path) -> np.ndarray:
    """Write `scratch / "decoded.npy"` and map it read-only. `shape` includes the number of rows."""
    path = scratch / _ROWS
    size = math.prod(shape) * dtype.itemsize
    with replacing(path) as partial:
        if size > (free := shutil.disk_usage(scratch).free):
            raise StorageError(
                f"the decoded rows need {size / 1e9:,.1f} GB in {scratch}, which has {free / 1e9:,.1f} GB "
                "free; make room, or use smaller or fewer rows"
            )
        offset = np.lib.format.open_memmap(partial, "w+", dtype, shape).offset
        # Plain writes: through the map, a full disk would be a crash instead of an error.
        with partial.open("r+b") as file:
            file.seek(offset)
            for row in rows:
                file.write(np.ascontiguousarray(row, dtype).data)
                beat()
    with writing(path):
        return np.load(path, mmap_mode="r")


def mapped_for_now(chunks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return rows that are mapped from a temporary file, which is gone once they are."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return cache_rows(chunks, shape, dtype, Path(folder))


def label_rows(scratch: Path, key: str, decoded: Decoded) -> None:
    """Let `labelled_rows` find the cached rows again. `key` must stand for all that they depend on."""
    warnings = {each.id.value: each.text for each in decoded.warnings}
    with replacing(scratch / _LABEL) as partial:
        partial.write_text(json.dumps(asdict(_label_of(scratch, key, decoded.note, warnings))))


def labelled_rows(scratch: Path, key: str) -> Decoded | None:
    """Return the rows that were cached under `key`, unless they or their label are missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        label = _Label(**json.loads((scratch / _LABEL).read_text()))
        if label.key == key and label == _label_of(scratch, key, label.note, label.warnings):
            warnings = [Caveat(WarningId(name), text) for name, text in label.warnings.items()]
            return Decoded(np.load(scratch / _ROWS, mmap_mode="r"), label.note, warnings)
    return None


def _label_of(scratch: Path, key: str, note: str, warnings: dict[str, str]) -> _Label:
    return _Label(key, note, warnings, digest(key, note, warnings, file_digest(scratch / _ROWS)))
