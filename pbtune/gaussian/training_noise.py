"""Makes the noise of training steps cheaply. Nothing that is scored or certified is drawn here.

For weights, a step gets a window on a pool that is a little longer than they are, and no two steps get the same window.
So the noise of one step is exactly N(0, I), and each weight's noise is independent from step to step. A number only
comes back in a later step for another weight.

Linear layers may instead have their outputs sampled (Kingma et al., 2015). Each row then sees its own draw, which takes
most of the noise out of a gradient.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.gaussian.weights import WeightSpace

_STEPS_A_POOL = 32
_ALIGNMENT = 16  # entries; vectorised kernels want a window to start on a multiple of 64 bytes
_PLACES = 1024  # at which a window may start


class OutputNoise:
    """Samples the outputs of linear layers in place of their weights.

    It takes over only the layers' own calls. A tied weight, or one that other code reads, is sampled itself.
    """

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


def pooled_normals(like: Tensor) -> Iterator[Tensor]:
    """Yield normals shaped like the given vector, from torch's and Python's global streams. None may be written to."""
    size = len(like)
    while size < _PLACES or like.is_cuda:  # these cost less than a pool, and a CUDA graph would replay one window
        yield torch.randn_like(like)
    while True:
        pool = torch.randn(size + _PLACES * _ALIGNMENT, dtype=like.dtype, device=like.device)
        for place in random.sample(range(_PLACES), _STEPS_A_POOL):
            yield pool.narrow(0, place * _ALIGNMENT, size)
