"""The user's code and given weights, wherever they lie: beside the study file, or frozen in a folder."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from pbtune.hashing import digest
from pbtune.learning.checkpoints import read_weights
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
            return read_weights(self.base / frozen_weights(name))
        return read_weights(self.base / Path(name).expanduser()) if settings.weights else download_weights(name)
