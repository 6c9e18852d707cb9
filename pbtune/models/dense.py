"""Models for flat rows. Any other shape is flattened."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_LAYERS = 1000  # far more take minutes to build, before their size can be refused
_SOFT_LIMIT = 3.0  # deviations
_SCALING_SPEED = 5.0  # Adam moves the scales this many times as fast as other weights


def linear(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Build a linear model.

    It starts at zero: random weights would only be something for a posterior to pay to undo.
    """
    return nn.Sequential(OrderedDict(flatten=nn.Flatten(), head=_zero_layer(math.prod(input_shape), outputs)))


def mlp(
    input_shape: tuple[int, ...], outputs: int, width: int = 128, depth: int = 2, dropout: float = 0.0
) -> nn.Module:
    if width < 1 or not 1 <= depth <= MAX_LAYERS:
        raise ValueError(f"width must be at least 1, and depth from 1 to the limit of {MAX_LAYERS:,}")
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(OrderedDict(body=nn.Sequential(*layers), head=nn.Linear(width, outputs)))


def tabular(
    input_shape: tuple[int, ...], outputs: int, width: int = 128, depth: int = 2, dropout: float = 0.1
) -> nn.Module:
    """Build a network for a table's rows, best with `prior.bins`. It starts by predicting zero."""
    if width < 1 or not 1 <= depth <= MAX_LAYERS:
        raise ValueError(f"width must be at least 1, and depth from 1 to the limit of {MAX_LAYERS:,}")
    layers: list[nn.Module] = [nn.Flatten(), InputScaling(math.prod(input_shape))]
    for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.GELU(), _Dropout(dropout)]
    return nn.Sequential(OrderedDict(body=_TabularBody(*layers), head=_zero_layer(width, outputs)))


class InputScaling(nn.Module):
    """Clips each input smoothly, and learns how much it counts (as in RealMLP: Holzmüller et al., 2024)."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((inputs,), 1 / _SCALING_SPEED))

    def forward(self, rows: Tensor) -> Tensor:
        return _clipped(rows) * (_SCALING_SPEED * self.weight)


class _TabularBody(nn.Sequential):
    """The body of `tabular`.

    In training, it scales the first layer's weights in place of its inputs, which then need no gradient.

    The function is the same, and the backward pass is spared one of its largest products.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and len(self) > 2 and isinstance(self[1], InputScaling)):  # a slice is of this class too
            return super().forward(input)
        flatten, scaling, first, *rest = cast(Iterable[Any], self)
        hidden = functional.linear(_clipped(flatten(input)), first.weight * (_SCALING_SPEED * scaling.weight))
        for layer in rest:
            hidden = layer(hidden)
        return hidden


class _Dropout(nn.Dropout):
    """A faster dropout. On a CPU, comparing uniform numbers takes half the time of torch's Bernoulli draws."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1):
            return super().forward(input)
        return input * torch.rand(input.shape).ge_(self.p).div_(1 - self.p).to(input.dtype)


def _clipped(rows: Tensor) -> Tensor:
    return rows * (rows / _SOFT_LIMIT).square_().add_(1).rsqrt_()


def _zero_layer(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
