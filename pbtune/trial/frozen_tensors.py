"""Gives each frozen tensor one place in a study, to which the files of epochs and rounds only point."""

from collections.abc import Mapping
from functools import cached_property

from torch import Tensor

from pbtune.common.hashing import digest
from pbtune.gaussian.weights import tensor_digest
from pbtune.store import layout
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import Places, create_tensors, mapped_tensors

_LEAST_BYTES = 1 << 20  # less is not worth a file of its own


class FrozenTensors:
    """Knows tensors by their content, so one that has changed after all is never taken for its old self."""

    def __init__(self, store: StudyStore) -> None:
        self._store = store

    def places_of(self, tensors: Mapping[str, Tensor]) -> Places:
        """Return where these tensors are stored. Those that are not among the given weights are stored now."""
        if sum(each.nbytes for each in tensors.values()) < _LEAST_BYTES:
            return {}
        hashes = {name: _hash(each) for name, each in tensors.items()}
        if new := {hashed: tensors[name] for name, hashed in hashes.items() if hashed not in self._known}:
            file = layout.frozen_file(digest(sorted(new))[:20])
            if not self._store.storage.exists(file):
                create_tensors(self._store, file, new)
            self._known.update({hashed: (file, hashed) for hashed in new})
        return {name: self._known[hashed] for name, hashed in hashes.items()}

    @cached_property
    def _known(self) -> dict[str, tuple[str, str]]:
        """Return the place of each tensor by its hash. At first, they are those of the given weights."""
        given = (name for name in self._store.manifest.files if name.startswith(f"{layout.WEIGHTS}/"))
        return {
            _hash(tensor): (file, name)
            for file in given
            if file.endswith(".safetensors")
            for name, tensor in mapped_tensors(self._store, file).items()
        }


def _hash(tensor: Tensor) -> str:
    return tensor_digest({"": tensor})
