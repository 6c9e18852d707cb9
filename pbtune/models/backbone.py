"""Pretrained image backbones, and what each does to its images.

They are named `timm/NAME`, `torchvision/NAME`, or `torchvision/NAME.WEIGHTS` for other weights than the default ones.
"""

import re
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.common.logs import quiet_loggers
from pbtune.errors import InputError
from pbtune.models.libraries import backbone_library
from pbtune.models.model_cards import ImageInput

# What torchvision sets when it loads these models' weights itself.
_AS_PRETRAINED = {"transform_input": True, "aux_logits": False, "init_weights": False}


class TorchvisionModel:
    def __init__(self, name: str) -> None:
        self._models = backbone_library("torchvision.models")
        self._name, _, tag = name.removeprefix("torchvision/").partition(".")
        if self._name not in self._models.list_models(self._models):
            raise InputError("torchvision has no such classifier; write it like torchvision/resnet18")
        published = self._models.get_model_weights(self._name).__members__
        if (tag := tag.upper() or "DEFAULT") not in published:
            raise InputError(f"torchvision has no such weights; {self._name} has {', '.join(published)}")
        self._weights = published[tag]

    @property
    def expected(self) -> ImageInput:
        own = self._weights.transforms()
        return ImageInput(
            side=own.crop_size[0], mean=tuple(own.mean), std=tuple(own.std), interpolation=own.interpolation.value
        )

    def download(self) -> dict[str, Tensor]:
        # This refuses a file that holds anything but tensors. The builder then knows the layers' former names.
        self._weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        return dict(self._models.get_model(self._name, weights=self._weights, progress=False).state_dict())

    def build(self) -> nn.Module:
        return self._create(self.expected.side)

    def for_side(self, network: nn.Module, side: int) -> nn.Module:
        """Return the network for images of this side.

        A vision transformer is built for one size, so its position embeddings are resampled.
        """
        if not isinstance(network, self._models.VisionTransformer):
            return network
        weights, resized = OrderedDict(network.state_dict()), self._create(side)
        resized.load_state_dict(
            self._models.vision_transformer.interpolate_embeddings(side, network.patch_size, weights)
        )
        return resized

    def _create(self, side: int) -> Any:
        """Build the classifier without its last layer."""
        options = _AS_PRETRAINED if self._name in ("googlenet", "inception_v3") else {}
        network = self._models.get_model(self._name, **{"image_size": side} if self._name[:4] == "vit_" else options)
        if dense := [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]:
            network.set_submodule(dense[-1], nn.Identity())
        else:  # SqueezeNet classifies by a convolution
            network.classifier = nn.AdaptiveAvgPool2d(1)
        return network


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
        """Return the network for images of this side.

        A transformer is built for one size. timm resamples its position embeddings as it loads them.
        """
        if not self._declared.fixed_input_size:
            return network
        weights = network.state_dict()
        with quiet_loggers("timm"):
            return self._create(pretrained=True, pretrained_cfg_overlay={"state_dict": weights}, img_size=side)

    def _create(self, **options: Any) -> nn.Module:
        return self._timm.create_model(self._name, num_classes=0, **options)


class Backbone(nn.Module):
    """Takes images in [0, 1] and gives pooled features, with the resizing and scaling that the weights expect.

    With `plain_resizing` it resizes bilinearly, as reader 1 did.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, expected: ImageInput, side: int | None, *, plain_resizing: bool) -> None:
        super().__init__()
        self.network, self.side, self.plain_resizing = network, side or expected.side, plain_resizing
        self.interpolation = expected.interpolation
        self.register_buffer("mean", torch.tensor(expected.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(expected.std)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.network((self._resized(images) - self.mean) / self.deviation)

    def _resized(self, images: Tensor) -> Tensor:
        size = (self.side, self.side)
        if self.plain_resizing:
            return functional.interpolate(images, size=size, mode="bilinear")
        if images.shape[2:] == size:
            return images
        if self.interpolation == "nearest":
            return functional.interpolate(images, size=size, mode="nearest")
        # With `antialias`, torch's filters are Pillow's, which the weights were trained with.
        return functional.interpolate(images, size=size, mode=self.interpolation, antialias=True).clamp(0, 1)


def library_model(name: str) -> TimmModel | TorchvisionModel:
    """Return the library's model of this name. A name without a library is timm's."""
    return TorchvisionModel(name) if name.startswith("torchvision/") else TimmModel(name)


def download_weights(name: str) -> dict[str, Tensor]:
    """Fetch the published weights, from the library's server or its local cache."""
    model = library_model(name)
    try:
        return model.download()
    except Exception as error:
        raise InputError(f"its weights could not be fetched ({error}); give a file as prior.weights") from error
