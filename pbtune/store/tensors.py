"""Tensors by name, in any storage: safetensors files with a checksum, and optionally a record as their note.

A study's file may leave out tensors that another of its files has, and name their places instead. So frozen weights
are stored once, and reach each machine once. Reading puts them back.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from safetensors import SafetensorError
from safetensors.torch import load, load_file, save
from torch import Tensor

from pbtune.common.hashing import digest
from pbtune.common.json_limits import parse_json
from pbtune.errors import DamagedFileError
from pbtune.gaussian.weights import tensor_digest
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.codec import R, content_of, decode, known_format
from pbtune.store.migrations import FORMAT, Content
from pbtune.store.records import Record

Tensors = dict[str, Tensor]
Places = Mapping[str, tuple[str, str]]  # for a tensor's name: the study's file that has it, and its name there

# A file without a note has not changed since then, so equal weights have equal hashes in every release.
_PLAIN_FORMAT = 1
_SHARED_FILE = re.compile(rf"({layout.WEIGHTS}|{layout.PRIORS})/[\w-]+\.safetensors")


@dataclass(frozen=True)
class _Unpacked:
    tensors: Tensors
    note: Content
    format: int
    is_whole: bool


def write_tensors(
    store: ArtifactStore,
    name: str,
    tensors: Mapping[str, Tensor],
    note: Record | None = None,
    *,
    elsewhere: Places | None = None,
) -> None:
    store.storage.write(name, _packed(tensors, note, elsewhere or {}))


def create_tensors(
    store: ArtifactStore,
    name: str,
    tensors: Mapping[str, Tensor],
    note: Record | None = None,
    *,
    elsewhere: Places | None = None,
) -> bool:
    """Store tensors, but never replace any. Return False, and leave the stored ones, if there are any."""
    return store.storage.create(name, _packed(tensors, note, elsewhere or {}))


def read_tensors(store: ArtifactStore, name: str) -> Tensors | None:
    """Return the tensors, or None if the file is absent. Raise DamagedFileError if it is damaged."""
    if (stored := store.storage.read(name)) is None:
        return None
    return _unpack(store, name, stored).tensors


def read_noted_tensors(store: ArtifactStore, name: str, kind: type[R]) -> tuple[Tensors, R] | None:
    if (stored := store.storage.read(name)) is None:
        return None
    found = _unpack(store, name, stored)
    return found.tensors, decode(kind, found.note, found.format, store.describe(name))


def copy_tensors(store: ArtifactStore, name: str, target: ArtifactStore, target_name: str) -> None:
    """Copy a file that is not damaged. The copy has all of its tensors in itself."""
    if (stored := store.storage.read(name)) is None:
        raise DamagedFileError(store.describe(name), "it is missing")
    found = _unpack(store, name, stored)
    target.storage.write(target_name, stored if found.is_whole else _packed(_separate(found.tensors), None, {}))


def mapped_tensors(store: ArtifactStore, name: str) -> Tensors:
    """Return the tensors of a file that never changes, mapped from this machine's copy of it. They are not checked."""
    path = store.storage.local_root() / name
    if not path.is_file():
        store.storage.local_root(name)
    return load_file(path)


def _packed(tensors: Mapping[str, Tensor], note: Record | None, elsewhere: Places) -> bytes:
    content = {} if note is None else content_of(note)
    format = FORMAT if note is not None or elsewhere else _PLAIN_FORMAT
    metadata = {"format": format, "note": content, "checksum": digest(tensor_digest(tensors), content)}
    if elsewhere:
        metadata["elsewhere"] = dict(sorted(elsewhere.items()))
    own = {name: tensor for name, tensor in tensors.items() if name not in elsewhere}
    # One metadata key, since safetensors writes several in no fixed order and equal tensors must give equal bytes.
    return save(own, {"pbtune": json.dumps(metadata)})


def _separate(tensors: Tensors) -> Tensors:
    """Copy a tensor that stands under several names, which safetensors would refuse."""
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    return {name: each if first_names[id(each)] == name else each.clone() for name, each in tensors.items()}


def _unpack(store: ArtifactStore, name: str, stored: bytes) -> _Unpacked:
    origin = store.describe(name)
    try:
        tensors = load(stored)
        header = parse_json(stored[8 : 8 + int.from_bytes(stored[:8], "little")], origin)
        metadata = parse_json(header["__metadata__"]["pbtune"].encode(), origin)
        format, note, checksum = metadata["format"], metadata["note"], metadata["checksum"]
        elsewhere = {own: (file, key) for own, (file, key) in dict(metadata.get("elsewhere", {})).items()}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(origin, "it cannot be read as safetensors") from error
    files = sorted({str(file) for file, _ in elsewhere.values()})
    try:
        shared = {file: mapped_tensors(store, file) for file in files if _SHARED_FILE.fullmatch(file)}
        tensors |= {own: shared[file][key] for own, (file, key) in elsewhere.items()}
    except (SafetensorError, KeyError, FileNotFoundError) as error:
        raise DamagedFileError(origin, f"its frozen weights cannot be read from {' or '.join(files)}") from error
    if checksum != digest(tensor_digest(tensors), note):
        raise DamagedFileError(
            origin, "it does not match its checksum" + "".join(f", or {each} has changed" for each in files)
        )
    return _Unpacked(tensors, note, known_format(format, origin), not elsewhere)
