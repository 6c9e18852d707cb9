"""Tensors, notes and arrays in the study folder, as trials use them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pbtune.errors import DamagedFileError
from pbtune.gaussian.weights import tensor_digest
from pbtune.hashing import digest
from pbtune.store.files import FORMAT, locked, read_json, replacing, write_bytes, write_json, writing
from pbtune.trial.shelf import Note


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Note | None = None) -> None:
    # One metadata key, since safetensors writes several in no fixed order and equal tensors must give equal bytes.
    sealed = {"format": FORMAT, "note": note or {}, "checksum": digest(tensor_digest(tensors), note or {})}
    write_bytes(path, save(dict(tensors), {"pbtune": json.dumps(sealed)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Note] | None:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            sealed = json.loads(file.metadata()["pbtune"])
        note, checksum = sealed["note"], sealed["checksum"]
    except FileNotFoundError:
        return None
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, "it cannot be read as safetensors") from error
    if checksum != digest(tensor_digest(tensors), note):
        raise DamagedFileError(path, "it does not match its checksum")
    return tensors, note


def write_array(path: Path, rows: int, chunks: Iterator[np.ndarray]) -> None:
    """Plain writes: through a memory map, a full disk would kill the process instead of raising."""
    with replacing(path) as partial, partial.open("wb") as file:
        for position, chunk in enumerate(chunks):
            if position == 0:
                header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (rows, *chunk.shape[1:])}
                np.lib.format.write_array_header_2_0(file, header)
            file.write(np.ascontiguousarray(chunk).data)


def map_array(path: Path) -> np.ndarray:
    """Copy-on-write, so that all workers of a node share the pages and none can change the file."""
    try:
        return np.load(path, mmap_mode="c", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise DamagedFileError(path, "it cannot be mapped", "delete the study's cache folder and resume") from error


class FolderShelf:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read_note(self, name: str) -> Note | None:
        return read_json(self._root / name)

    def write_note(self, name: str, note: Note) -> None:
        write_json(self._root / name, note)

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], Note] | None:
        return read_tensors(self._root / name)

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], note: Note | None = None) -> None:
        write_tensors(self._root / name, tensors, note)

    def remove(self, name: str) -> None:
        with writing(self._root / name):
            (self._root / name).unlink(missing_ok=True)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return locked(self._root / "locks" / name.replace("/", "-"))

    def array(self, name: str, rows: int, chunks: Callable[[], Iterator[np.ndarray]]) -> np.ndarray:
        path = self._root / name
        if not path.exists():
            with self.lock(name):
                if not path.exists():
                    write_array(path, rows, chunks())
        return map_array(path)
