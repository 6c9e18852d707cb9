"""Image backbones named `timm/NAME`."""

import re
from typing import Any

from torch import Tensor, nn

from pbtune.errors import InputError
from pbtune.logs import quiet_loggers
from pbtune.models.libraries import backbone_library
from pbtune.models.model_cards import ImageInput


class TimmModel:
    def __init__(self, name: str) -> None:
        self._timm, self._name = backbone_library("timm"), name.removeprefix("timm/")
        # Anything else could make timm read a configuration from a hub or a folder.
        if not re.fullmatch(r"\w+(\.[\w-]+)?", self._name) or not self._timm.is_model(self._name):
            raise InputError(
                "timm has no such model; write it like timm/resnet18.a1_in1k, torchvision/resnet18, "
                "hf/facebook/dinov2-small or file.py:factory"
            )
        architecture, _, tag = self._name.partition(".")
        current = self._timm.models.get_deprecated_models().get(architecture, architecture)
        current = f"{current.partition('.')[0]}.{tag}" if tag else current
        try:
            self._declared = self._timm.get_pretrained_cfg(current) or self._timm.models.PretrainedCfg()
        except RuntimeError as error:
            raise InputError(f"timm has no such weights: {error}") from error

    @property
    def expected(self) -> ImageInput:
        own = self._declared
        interpolation = own.interpolation if own.interpolation in ("bilinear", "nearest") else "bicubic"
        return ImageInput(side=own.input_size[-1], mean=own.mean, std=own.std, interpolation=interpolation)

    def download(self) -> dict[str, Tensor]:
        return dict(self._create(pretrained=True).state_dict())

    def build(self) -> nn.Module:
        return self._create(pretrained=False)

    def for_side(self, network: nn.Module, side: int) -> nn.Module:
        """A transformer is built for one size. timm resamples its position embeddings as it loads them."""
        if not self._declared.fixed_input_size:
            return network
        weights = network.state_dict()
        with quiet_loggers("timm"):
            return self._create(pretrained=True, pretrained_cfg_overlay={"state_dict": weights}, img_size=side)

    def _create(self, **options: Any) -> nn.Module:
        return self._timm.create_model(self._name, num_classes=0, **options)
