"""A backbone that trains with its head: whole, or through low-rank adapters (LoRA; Hu et al., 2022) from peft."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pbtune.errors import InputError, SettingError
from pbtune.gaussian.module_output import features_in
from pbtune.models.libraries import backbone_library

_LORA_KEYS = ("rank", "alpha", "layers")


class FineTuned(nn.Sequential):
    """A backbone that trains with its head."""

    backbone: nn.Module
    head: nn.Module

    @classmethod
    def of(cls, backbone: nn.Module, head: nn.Module) -> "FineTuned":
        return cls(OrderedDict(backbone=backbone, head=head)).eval()

    def features(self, rows: Tensor) -> Tensor:
        return features_in(self.backbone(rows), len(rows), training=self.training)

    def forward(self, rows: Tensor) -> Any:
        return self.head(self.features(rows))


def add_adapters(backbone: nn.Module, lora: Mapping[str, Any]) -> None:
    """Give a backbone's layers adapters, and freeze all its other parameters. `lora` is the study's `prior.lora`."""
    rank, alpha, endings = _read(lora)
    layers = [name for name, layer in backbone.named_modules() if _takes_adapter(layer)]
    chosen = [name for name in layers if not endings or f".{name}".endswith(tuple(f".{each}" for each in endings))]
    if not chosen:
        known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers)) or "none"
        raise SettingError(
            "prior.lora.layers", endings or None, f"the backbone's layers that take adapters are {known}"
        )
    peft = backbone_library("peft")
    try:
        with warnings.catch_warnings(action="ignore"):  # of the transposed layers of GPT-2, which it handles
            peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=chosen), backbone)
    except ValueError as error:
        raise InputError(f"peft cannot add adapters to it: {error}") from error


def _read(lora: Mapping[str, Any]) -> tuple[int, float, list[str]]:
    for key, value in lora.items():
        if key not in _LORA_KEYS:
            raise SettingError(f"prior.lora.{key}", value, f"unknown key; the keys here are {', '.join(_LORA_KEYS)}")
    rank = lora.get("rank")
    if type(rank) is not int or not 1 <= rank <= 1024:
        raise SettingError(
            "prior.lora.rank", rank, "it must be a whole number from 1 to 1024, such as 8, or {values: [4, 8]}"
        )
    alpha = lora.get("alpha", 2 * rank)
    if type(alpha) not in (int, float) or alpha <= 0:
        raise SettingError("prior.lora.alpha", alpha, "it must be a number above 0")
    layers = lora.get("layers") or []
    return rank, alpha, [str(each) for each in layers] if isinstance(layers, list | tuple) else [str(layers)]


def _takes_adapter(layer: nn.Module) -> bool:
    is_convolution = type(layer) is nn.Conv2d and layer.groups == 1
    return is_convolution or type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"  # GPT-2's linear layer
