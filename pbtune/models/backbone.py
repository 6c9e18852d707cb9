"""Pretrained image backbones: what every one does to its images, and which library a name belongs to."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.errors import InputError
from pbtune.models.model_cards import ImageInput
from pbtune.models.timm_backbones import TimmModel
from pbtune.models.torchvision_backbones import TorchvisionModel


class Backbone(nn.Module):
    """Takes images in [0, 1] and gives pooled features, with the resizing and scaling that the weights expect.

    A study of `reader` 1 keeps its plain bilinear resizing.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, expected: ImageInput, side: int | None, reader: int) -> None:
        super().__init__()
        self.network, self.side, self.reader = network, side or expected.side, reader
        self.interpolation = expected.interpolation
        self.register_buffer("mean", torch.tensor(expected.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(expected.std)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.network((self._resized(images) - self.mean) / self.deviation)

    def _resized(self, images: Tensor) -> Tensor:
        size = (self.side, self.side)
        if self.reader == 1:
            return functional.interpolate(images, size=size, mode="bilinear")
        if images.shape[2:] == size:
            return images
        if self.interpolation == "nearest":
            return functional.interpolate(images, size=size, mode="nearest")
        # With `antialias`, torch's filters are Pillow's, which the weights were trained with.
        return functional.interpolate(images, size=size, mode=self.interpolation, antialias=True).clamp(0, 1)


def library_model(name: str) -> TimmModel | TorchvisionModel:
    """A name without a library is timm's."""
    return TorchvisionModel(name) if name.startswith("torchvision/") else TimmModel(name)


def download_weights(name: str) -> dict[str, Tensor]:
    """The published weights, from the library's server or its local cache."""
    model = library_model(name)
    try:
        return model.download()
    except Exception as error:
        raise InputError(f"its weights could not be fetched ({error}); give a file as prior.weights") from error
