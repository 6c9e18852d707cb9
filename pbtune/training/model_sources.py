"""The user's code and given weights, wherever they lie: beside the study file, or frozen in a folder."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from pbtune.common.hashing import digest
from pbtune.common.usercode import UserCallable, frozen_callable, is_reference
from pbtune.errors import as_setting_error
from pbtune.models.backbone import download_weights
from pbtune.models.hub_files import HubFiles, is_on_hub
from pbtune.models.model_cards import ModelCard, read_card
from pbtune.models.registry import MODELS, Factory
from pbtune.training.checkpoints import read_weights
from pbtune.training.hyperparameters import TRAINING_CODE, PriorSettings
from pbtune.training.text_encoder import TextEncoder, TextTokens
from pbtune.training.tokenizer import Tokenizer

Kept = TypeVar("Kept")


def weights_name(settings: PriorSettings) -> str | None:
    """Return what the starting weights are called in the study file, if there are any."""
    published = settings.backbone if settings.backbone and not is_reference(settings.backbone) else None
    return settings.weights or published


def as_weights_error(settings: PriorSettings) -> AbstractContextManager[None]:
    """Name, in an input error, the key from which the starting weights come."""
    if settings.weights:
        return as_setting_error("prior.weights", settings.weights)
    return as_setting_error("prior.backbone", settings.backbone)


def code_references(settings: PriorSettings) -> list[str]:
    """Name the user's code that building the network runs."""
    return [text for text in (settings.model, settings.backbone) if text and is_reference(text)]


def training_references(settings: PriorSettings) -> list[str]:
    """Name all the user's code that training the prior runs."""
    hooks = (getattr(settings, key) or "" for key in TRAINING_CODE)
    return [*code_references(settings), *filter(is_reference, hooks)]


def frozen_weights(name: str) -> str:
    return f"weights/{digest(name)[:12]}.safetensors"


def frozen_card(name: str) -> str:
    return f"weights/{digest(name)[:12]}.json"


def backbone_files_of(settings: PriorSettings, *, for_text: bool) -> list[str]:
    """Name the frozen files that a certificate needs beside a network's own tensors."""
    if not is_on_hub(name := str(settings.backbone)):
        return []
    has_frozen_encoder = for_text and not settings.tunes_backbone
    return [frozen_card(name), *([frozen_weights(settings.weights or name)] if has_frozen_encoder else [])]


@dataclass(frozen=True)
class ModelSources:
    """Finds factories, functions and weights: `frozen` in a study or a certificate at `base`, or the originals."""

    base: Path
    frozen: bool = True
    _kept: dict[str, tuple[object, Any]] = field(default_factory=dict, init=False, compare=False, repr=False)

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
        if settings.weights:
            return read_weights(self.base / Path(name).expanduser())
        return HubFiles(name, self.base).weights() if is_on_hub(name) else download_weights(name)

    def card(self, name: str, *, for_text: bool) -> ModelCard:
        """Return the model card of a backbone named `hf/..`."""
        if self.frozen:
            return self.kept("card", name, lambda: ModelCard.from_json((self.base / frozen_card(name)).read_bytes()))
        return self.kept("card", (name, for_text), lambda: read_card(HubFiles(name, self.base), for_text=for_text))

    def text_encoder(self, settings: PriorSettings, device: torch.device) -> TextEncoder | TextTokens:
        """Return what turns texts into a module's inputs: a frozen encoder, or the tokenizer of one that is tuned."""
        card = partial(self.card, str(settings.backbone), for_text=True)
        if settings.tunes_backbone:
            return self.kept("tokens", settings.backbone, partial(TextTokens, Tokenizer(card)))
        make = partial(TextEncoder, card, partial(self.starting_weights, settings), device)
        return self.kept("backbone", (settings.fixed_map, device), make)

    def kept(self, kind: str, key: object, make: Callable[[], Kept]) -> Kept:
        """Return what is slow to make and never changes, making it only once.

        Only the last of a kind is kept, as it may be large.
        """
        if kind not in self._kept or self._kept[kind][0] != key:
            self._kept.pop(kind, None)
            self._kept[kind] = key, make()
        return self._kept[kind][1]
