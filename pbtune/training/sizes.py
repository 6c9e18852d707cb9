"""How large a network is, and whether this machine can build it at all."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pbtune.data.preprocessing import Preprocessing
from pbtune.errors import SettingError
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network, count_values
from pbtune.training.text_encoder import TextEncoder

_CHECKED_COPIES = 3  # checking a network holds it, and its tensors from before and after it ran
_TRAINED_COPIES = 16  # with gradients, noise and the moments of both optimisers
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True, kw_only=True)
class NetworkSize:
    """The size of the network that `settings` describe. All but `noisy_weights` are in bytes."""

    settings: PriorSettings
    noisy_weights: int
    tensors: int
    trained: int
    frozen: int  # the parameters that are not trained
    fixed_map: int
    text_encoder: int
    encoded_row: int  # 0 where rows reach the module as they are stored
    activations: int  # what the backward pass keeps of one row, in float32

    @classmethod
    def of(cls, settings: PriorSettings, network: Network, encoded: Tensor) -> "NetworkSize":
        """Measure a network's size. `encoded` holds at least four rows, as the module takes them."""
        module, front, encoder = network.module, network.fixed_map, network.text_encoder
        # The difference leaves out the weights, which are kept once for a whole batch.
        kept = _kept_for_backward(network, encoded[:4]) - _kept_for_backward(network, encoded[:2])
        return cls(
            settings=settings,
            noisy_weights=network.space.size,
            tensors=_bytes([*module.parameters(), *module.buffers()]),
            trained=_bytes(each for each in module.parameters() if each.requires_grad),
            frozen=_bytes(each for each in module.parameters() if not each.requires_grad),
            fixed_map=0 if front is None else _bytes([*front.parameters(), *front.buffers()]),
            text_encoder=_bytes(encoder.module.parameters()) if isinstance(encoder, TextEncoder) else 0,
            encoded_row=encoded[0].nbytes if front is not None or network.preprocessing.steps else 0,
            activations=max(0, kept // 2),
        )


def refuse_oversized(settings: PriorSettings, preprocessing: Preprocessing, sources: ModelSources) -> None:
    """Refuse, before anything is allocated, a network that would exhaust this machine's memory."""
    count, memory = count_values(settings, preprocessing, sources), machine_memory()
    if (needed := 4 * count * _CHECKED_COPIES) > memory:
        keys = "prior.model_args" + (" and prior.feature_args" if settings.feature_args else "")
        raise SettingError(
            "prior.model",
            settings.model,
            f"the network has {count:,} weights, so even checking it needs {bytes_text(needed)} of memory, and this "
            f"machine has {bytes_text(memory)}; see {keys}",
        )


def can_try_training(size: NetworkSize) -> bool:
    """Tell whether a training step fits here too. A study may be checked on a smaller machine than it trains on."""
    return _TRAINED_COPIES * size.tensors < machine_memory()


def machine_memory() -> int:
    """Return this machine's memory in bytes, or the container's limit where that is less."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        return min(physical, int(_CONTAINER_LIMIT.read_text()))
    return physical


def bytes_text(count: float) -> str:
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6))
    unit, size = next((each for each in units if count >= each[1]), ("kB", 1e3))
    return f"{count / size:,.{int(count < 100 * size)}f} {unit}"


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(each.nbytes for each in tensors)


def _kept_for_backward(network: Network, encoded: Tensor) -> int:
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    # An estimate must not refuse a module, such as one with sparse tensors.
    with suppress(RuntimeError), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda each: each):
        network.space.call({}, network.inputs(encoded.clone()))
    return sum(kept.values())
