"""Tensors by name, in any storage: safetensors files with a checksum, and optionally a record as their note."""

import json
from collections.abc import Mapping

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from pbtune.common.hashing import digest
from pbtune.common.json_limits import parse_json
from pbtune.errors import DamagedFileError
from pbtune.gaussian.weights import tensor_digest
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.codec import R, content_of, decode, known_format
from pbtune.store.migrations import FORMAT, Content
from pbtune.store.records import Record

Tensors = dict[str, Tensor]

# A file without a note has not changed since then, so equal weights have equal hashes in every release.
_PLAIN_FORMAT = 1


def write_tensors(store: ArtifactStore, name: str, tensors: Mapping[str, Tensor], note: Record | None = None) -> None:
    store.storage.write(name, _packed(tensors, note))


def create_tensors(store: ArtifactStore, name: str, tensors: Mapping[str, Tensor], note: Record | None = None) -> bool:
    """Store tensors, but never replace any. Return False, and leave the stored ones, if there are any."""
    return store.storage.create(name, _packed(tensors, note))


def _packed(tensors: Mapping[str, Tensor], note: Record | None) -> bytes:
    format, content = (_PLAIN_FORMAT, {}) if note is None else (FORMAT, content_of(note))
    # One metadata key, since safetensors writes several in no fixed order and equal tensors must give equal bytes.
    metadata = {"format": format, "note": content, "checksum": digest(tensor_digest(tensors), content)}
    return save(dict(tensors), {"pbtune": json.dumps(metadata)})


def read_tensors(store: ArtifactStore, name: str) -> Tensors | None:
    """Return the tensors, or None if the file is absent. Raise DamagedFileError if it is damaged."""
    stored = _unpack(store, name)
    return None if stored is None else stored[0]


def read_noted_tensors(store: ArtifactStore, name: str, kind: type[R]) -> tuple[Tensors, R] | None:
    if (stored := _unpack(store, name)) is None:
        return None
    tensors, note, format = stored
    return tensors, decode(kind, note, format, store.describe(name))


def _unpack(store: ArtifactStore, name: str) -> tuple[Tensors, Content, int] | None:
    if (stored := store.storage.read(name)) is None:
        return None
    origin = store.describe(name)
    try:
        tensors = load(stored)
        header = parse_json(stored[8 : 8 + int.from_bytes(stored[:8], "little")], origin)
        metadata = parse_json(header["__metadata__"]["pbtune"].encode(), origin)
        format, note, checksum = metadata["format"], metadata["note"], metadata["checksum"]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(origin, "it cannot be read as safetensors") from error
    if checksum != digest(tensor_digest(tensors), note):
        raise DamagedFileError(origin, "it does not match its checksum")
    return tensors, note, known_format(format, origin)
