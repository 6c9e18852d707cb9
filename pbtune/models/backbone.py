"""Pretrained image backbones from timm, an optional extra."""

import re
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.errors import InputError


class Backbone(nn.Module):
    """Takes images in [0, 1] and gives pooled features, with the scaling that the weights expect."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, side: int | None) -> None:
        super().__init__()
        self.network = _timm().create_model(_timm_name(name), pretrained=False, num_classes=0)
        expected = self.network.pretrained_cfg
        self.side = side or expected["input_size"][-1]
        self.register_buffer("mean", torch.tensor(expected["mean"])[:, None, None])
        self.register_buffer("deviation", torch.tensor(expected["std"])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        resized = functional.interpolate(images, size=(self.side, self.side), mode="bilinear")
        return self.network((resized - self.mean) / self.deviation)


def download_weights(name: str) -> dict[str, Tensor]:
    """The published weights, from Hugging Face or its local cache."""
    timm, timm_name = _timm(), _timm_name(name)
    try:
        return dict(timm.create_model(timm_name, pretrained=True, num_classes=0).state_dict())
    except Exception as error:
        raise InputError(f"its weights could not be fetched ({error}); give a file as prior.weights") from error


def _timm_name(name: str) -> str:
    # Anything else could make timm read a configuration from a hub or a folder.
    bare = name.removeprefix("timm/")
    if not re.fullmatch(r"\w+(\.[\w-]+)?", bare) or not _timm().is_model(bare):
        raise InputError("timm has no such model; write it like timm/resnet18.a1_in1k, or as file.py:factory")
    return bare


def _timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise InputError("pretrained backbones need timm: install pbtune's `backbones` extra") from error
    return timm
