"""The user's code and given weights, wherever they lie: beside the study file, or frozen in a folder."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pbtune.errors import InputError
from pbtune.hashing import digest
from pbtune.learning.hyperparameters import PriorSettings
from pbtune.models.backbone import download_weights
from pbtune.models.registry import MODELS, Factory
from pbtune.usercode import UserCallable, frozen_callable, is_reference


def weights_name(settings: PriorSettings) -> str | None:
    """What the starting weights are called in the study file, if there are any."""
    published = settings.backbone if settings.backbone and not is_reference(settings.backbone) else None
    return settings.weights or published


def code_references(settings: PriorSettings) -> list[str]:
    """The user's code that building the network runs."""
    return [text for text in (settings.model, settings.backbone) if text and is_reference(text)]


def trains_with_user_code(settings: PriorSettings) -> bool:
    return bool(code_references(settings)) or is_reference(settings.surrogate)


def frozen_weights(name: str) -> str:
    return f"weights/{digest(name)[:12]}.safetensors"


@dataclass(frozen=True)
class ModelSources:
    """Finds factories, functions and weights: `frozen` in a study or a bundle at `base`, or the user's originals."""

    base: Path
    frozen: bool = True

    def factory(self, reference: str) -> Factory:
        return MODELS.get(reference) or self.user_callable(reference)

    def user_callable(self, reference: str) -> UserCallable:
        return (frozen_callable if self.frozen else UserCallable)(reference, self.base)

    def starting_weights(self, settings: PriorSettings) -> dict[str, Tensor]:
        name = weights_name(settings)
        if name is None:
            return {}
        if self.frozen:
            return _read_weights(self.base / frozen_weights(name))
        return _read_weights(self.base / Path(name).expanduser()) if settings.weights else download_weights(name)


def _read_weights(path: Path) -> dict[str, Tensor]:
    # Imported here, so that learning runs on a machine with torch, numpy and scipy alone.
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        stored = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}") from error
    except (
        OSError,
        EOFError,
        RuntimeError,
        KeyError,
        IndexError,
        SafetensorError,
        pickle.UnpicklingError,
    ) as error:
        raise InputError(f"{path} holds no plain tensors; save module.state_dict() as safetensors") from error
    stored = stored.get("state_dict", stored) if isinstance(stored, Mapping) else stored
    if not isinstance(stored, Mapping) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise InputError(f"{path} is no state dict; save module.state_dict()")
    return {name: tensor.detach().clone().contiguous() for name, tensor in stored.items()}


def start_from(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Loads given weights. Only the last layer may lack them, as it does when the classes are new."""
    own = module.state_dict()
    fitting = {name: tensor for name, tensor in weights.items() if name in own and own[name].shape == tensor.shape}
    last_layer = list(own)[-1].rpartition(".")[0] if own else ""
    lacking = [
        name
        for name in own
        if name not in fitting and name.rpartition(".")[0] != last_layer and "num_batches" not in name
    ]
    if lacking or not fitting:
        raise InputError(f"the weights do not fit the model: none of the right shape for {(lacking or list(own))[:3]}")
    module.load_state_dict(fitting, strict=False)
