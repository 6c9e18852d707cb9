"""Models for flat rows. Any other shape is flattened."""

import math
from collections import OrderedDict

from torch import nn


def linear(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Starts at zero: random weights would only be something for a posterior to pay to undo."""
    head = nn.Linear(math.prod(input_shape), outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(OrderedDict(flatten=nn.Flatten(), head=head))


def mlp(
    input_shape: tuple[int, ...], outputs: int, width: int = 128, depth: int = 2, dropout: float = 0.0
) -> nn.Module:
    if width < 1 or depth < 1:
        raise ValueError("width and depth must be at least 1")
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(OrderedDict(body=nn.Sequential(*layers), head=nn.Linear(width, outputs)))
