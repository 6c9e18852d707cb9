"""Samples the outputs of linear layers in place of their weights (Kingma et al., 2015).

Each row then sees its own draw, which takes most of the noise out of a gradient. Training only.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.gaussian.weights import WeightSpace


class OutputNoise:
    """It takes over only the layers' own calls. A tied weight, or one that other code reads, is sampled itself."""

    def __init__(self, space: WeightSpace) -> None:
        pairs = zip(space.names, space.parameters, strict=True)
        untied = {id(parameter): name for name, parameter in pairs if len(space.places[name]) == 1}
        self._layers = [
            (layer, untied[id(layer.weight)], untied.get(id(layer.bias)))
            for layer in space.module.modules()
            if type(layer) is nn.Linear and id(layer.weight) in untied and "forward" not in vars(layer)
        ]

    @contextmanager
    def applied(self, means: dict[str, Tensor], variances: dict[str, Tensor]) -> Iterator[None]:
        def forward(layer: nn.Linear, weight: str, bias: str | None, input: Tensor) -> Tensor:
            mean = functional.linear(input, means[weight], means[bias] if bias else layer.bias)
            variance = functional.linear(input.square(), variances[weight], variances[bias] if bias else None)
            return mean + (variance + 1e-30).sqrt() * torch.randn_like(mean)

        try:
            for layer, weight, bias in self._layers:
                vars(layer)["forward"] = partial(forward, layer, weight, bias)
            yield
        finally:
            for layer, _, _ in self._layers:
                vars(layer).pop("forward", None)  # torch.compile cannot follow `del`
