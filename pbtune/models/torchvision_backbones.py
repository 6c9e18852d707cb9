"""Image backbones named `torchvision/NAME`, or `torchvision/NAME.WEIGHTS` for other weights than the default ones."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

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
        """A vision transformer is built for one size, so its position embeddings are resampled."""
        if not isinstance(network, self._models.VisionTransformer):
            return network
        weights, resized = OrderedDict(network.state_dict()), self._create(side)
        resized.load_state_dict(
            self._models.vision_transformer.interpolate_embeddings(side, network.patch_size, weights)
        )
        return resized

    def _create(self, side: int) -> Any:
        """The classifier without its last layer."""
        options = _AS_PRETRAINED if self._name in ("googlenet", "inception_v3") else {}
        network = self._models.get_model(self._name, **{"image_size": side} if self._name[:4] == "vit_" else options)
        if dense := [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]:
            network.set_submodule(dense[-1], nn.Identity())
        else:  # SqueezeNet classifies by a convolution
            network.classifier = nn.AdaptiveAvgPool2d(1)
        return network
