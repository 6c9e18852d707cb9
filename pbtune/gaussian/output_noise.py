"""Samples the outputs of linear layers in place of their weights (Kingma et al., 2015).

Each row then sees its own draw, which takes most of the noise out of a gradient. Training only.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.gaussian.weights import WeightSpace


class OutputNoise:
    def __init__(self, space: WeightSpace) -> None:
        self._layers = {
            f"{name}." if name else "": layer
            for name, layer in space.module.named_modules()
            if type(layer) is nn.Linear and f"{name}.weight".lstrip(".") in space.names
        }
        covered = {prefix + kind for prefix in self._layers for kind in ("weight", "bias")}
        flags = torch.tensor([float(name not in covered) for name in space.names])
        # 1 for each weight that is still sampled itself.
        self.remaining = flags.repeat_interleave(torch.tensor(space.sizes)).to(space.parameters[0].device)

    @contextmanager
    def applied(self, variances: dict[str, Tensor]) -> Iterator[None]:
        with ExitStack() as hooks:
            for prefix, layer in self._layers.items():
                hook = partial(_perturb, variances[prefix + "weight"], variances.get(prefix + "bias"))
                hooks.enter_context(layer.register_forward_hook(hook))
            yield


def _perturb(weight: Tensor, bias: Tensor | None, layer: nn.Module, inputs: tuple[Tensor], mean: Tensor) -> Tensor:
    variance = functional.linear(inputs[0].square(), weight, bias)
    return mean + (variance + 1e-30).sqrt() * torch.randn_like(mean)
