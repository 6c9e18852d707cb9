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
    _check_size(width, depth)
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(OrderedDict(body=nn.Sequential(*layers), head=nn.Linear(width, outputs)))


def tabular(
    input_shape: tuple[int, ...], outputs: int, width: int = 128, depth: int = 2, dropout: float = 0.1
) -> nn.Module:
    """Build a network for a table's rows, best with `prior.bins`. It starts by predicting zero."""
    _check_size(width, depth)
    layers: list[nn.Module] = [nn.Flatten(), InputScaling(math.prod(input_shape))]
    for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.GELU(), _Dropout(dropout)]
    return nn.Sequential(OrderedDict(body=_TabularBody(*layers), head=_zero_layer(width, outputs)))


class Ensemble(nn.Module):
    """Several narrow networks like `tabular`, packed into one module, which predicts by the mean of their outputs.

    In training, a batch's rows are dealt out among the members, so that each learns alone, whatever the loss. A batch
    should therefore be `members` times as large as one network's.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        outputs: int,
        members: int = 4,
        width: int = 64,
        depth: int = 2,
        dropout: float = 0.1,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        _check_size(width, depth)
        if members < 1:
            raise ValueError("members must be at least 1")
        inputs, units = math.prod(input_shape), members * width
        self.members = members
        self.scales = nn.Parameter(torch.full((members, inputs), 1 / _SCALING_SPEED))
        # A layer holds the members' matrices one below the other.
        self.layers = nn.ModuleList(nn.Linear(size, units, bias=False) for size in [inputs] + [width] * (depth - 1))
        self.norms = nn.ModuleList(nn.BatchNorm1d(units) for _ in range(depth))
        self.input_dropout, self.dropout = _Dropout(input_dropout), _Dropout(dropout)
        self.head: nn.Linear = _zero_layer(units, outputs)

    def forward(self, rows: Tensor) -> Tensor:
        count = rows.shape[0]
        weights = [cast(Tensor, layer.weight).unflatten(0, (self.members, -1)) for layer in self.layers]
        weights[0] = weights[0] * (_SCALING_SPEED * self.scales[:, None])
        hidden = self.input_dropout(_clipped(rows.flatten(1)))
        if self.training:
            hidden = self._dealt(hidden)
        for weight, norm in zip(weights, self.norms, strict=True):
            if hidden.ndim == 2:  # all members get the same inputs
                hidden = functional.linear(hidden, weight.flatten(0, 1))
            else:
                hidden = torch.einsum("rmi,moi->rmo", hidden, weight).flatten(1)
            hidden = self.dropout(functional.gelu(norm(hidden))).unflatten(1, (self.members, -1))
        if not self.training:
            return self.head(hidden.flatten(1) / self.members)
        outputs = torch.einsum("rmi,omi->rmo", hidden, self.head.weight.unflatten(1, (self.members, -1)))
        return outputs.flatten(0, 1)[:count] + self.head.bias

    def _dealt(self, rows: Tensor) -> Tensor:
        """Return the rows by member. The first ones are repeated until each member has as many, and at least two."""
        needed = self.members * max(2, math.ceil(len(rows) / self.members))
        if needed > len(rows):
            rows = rows[torch.arange(needed, device=rows.device) % len(rows)]
        return rows.unflatten(0, (-1, self.members))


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


def _check_size(width: int, depth: int) -> None:
    if width < 1 or not 1 <= depth <= MAX_LAYERS:
        raise ValueError(f"width must be at least 1, and depth from 1 to the limit of {MAX_LAYERS:,}")


def _clipped(rows: Tensor) -> Tensor:
    return rows * (rows / _SOFT_LIMIT).square_().add_(1).rsqrt_()


def _zero_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
