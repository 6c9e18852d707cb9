"""Given weights as torch, Lightning and safetensors save them. Only tensors are read from a file."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pbtune.common.logs import note_once
from pbtune.errors import InputError, InterruptedWorkError, lacks_memory

_SAVE = "save module.state_dict(), with torch.save or as safetensors"
_NO_NETWORKS = ("torch.nn.modules.loss.", "torch.nn.modules.activation.")  # often saved beside a state dict


class _Skipped:
    """Stands in for a class or function that a checkpoint names, so that it is neither imported nor run."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _SkippedDict:
    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a file's tensors, but for an optimiser's. A key that they lie under becomes a prefix of their names."""
    # Imported here, so that learning runs on a machine with torch, numpy and scipy alone.
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        stored, skipped = (load_file(path), []) if path.suffix == ".safetensors" else _load_plainly(path)
        tensors = dict(_flattened(stored, ""))
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}") from error
    except InputError:
        raise
    except (
        MemoryError,
        OSError,
        EOFError,
        RuntimeError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        SafetensorError,
        pickle.UnpicklingError,
    ) as error:
        if lacks_memory(error):
            raise InterruptedWorkError(
                f"there is not enough memory to read {path}; free some, and try again"
            ) from error
        raise InputError(f"{path} is no checkpoint, or holds objects that cannot be skipped; {_SAVE}") from error
    if isinstance(stored, Mapping) and isinstance(stored.get("state_dict"), Mapping):
        if averaged := [key for key in stored if "ema" in str(key).lower().split("_")]:
            note_once(f"of {path.name}, 'state_dict' is used, and not {averaged[0]!r}")
        tensors = dict(_flattened(stored["state_dict"], ""))
    elif any(name.startswith("torch.nn.modules.") and not name.startswith(_NO_NETWORKS) for name in skipped):
        raise InputError(f"{path} holds a whole pickled module, which is never unpickled here; {_SAVE}")
    if not tensors:
        raise InputError(f"{path} is no state dict, and has none under any key; {_SAVE}")
    return {name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}


def _load_plainly(path: Path) -> tuple[Any, list[str]]:
    """Return what the file holds, and the classes whose objects were skipped, such as hyperparameters', by name."""
    skipped = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [(_SkippedDict if name.lower().endswith("dict") else _Skipped, name) for name in skipped]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, "cpu", weights_only=True), skipped


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if name.endswith("_extra_state") and not isinstance(value, Tensor):
        raise InputError(f"{name} is a part of the model and no tensor, so it cannot be loaded; keep it in a buffer")
    if isinstance(value, tuple | list):
        value = {f"[{position}]": each for position, each in enumerate(value)}
    if isinstance(value, Tensor) and name:
        yield name, value
    elif isinstance(value, Mapping) and "param_groups" not in value:
        for key, each in value.items():
            yield from _flattened(each, f"{name}.{key}" if name else str(key))
