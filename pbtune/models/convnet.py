"""A small, fast convolutional network."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from pbtune.models.dense import MAX_LAYERS

_LARGEST_WORKING_SIDE = 48
_HEAD_SIDE = 4


def image_shape(input_shape: tuple[int, ...]) -> tuple[int, int, int]:
    if len(input_shape) != 3:
        raise ValueError(f"it takes images, and these rows have the shape {input_shape}; try mlp or linear")
    return input_shape[0], input_shape[1], input_shape[2]


def convnet(
    input_shape: tuple[int, ...],
    outputs: int,
    width: int = 16,
    stages: Sequence[int] = (1, 2, 2),
    stride: int | None = None,
    dropout: float = 0.0,
) -> nn.Module:
    """Stage i has `stages[i]` 3x3 convolutions with batch norm, of `width` * 2^i channels.

    Pooling comes right after the stage's last convolution, so its norm and ReLU see a quarter of the
    pixels. The first convolution has the given `stride`; by default, one that brings the side under 49.
    """
    if width < 1 or not stages or min(stages) < 1:
        raise ValueError("width and every entry of stages must be at least 1")
    if sum(stages) > MAX_LAYERS:
        raise ValueError(f"stages may add up to the limit of {MAX_LAYERS:,} convolutions")
    channels, rows, columns = image_shape(input_shape)
    stride = stride or -(-min(rows, columns) // _LARGEST_WORKING_SIDE)
    layers: list[nn.Module] = []
    for stage, convolutions in enumerate(stages):
        for position in range(1, convolutions + 1):
            kernel = 2 * stride + 1
            layers.append(nn.Conv2d(channels, width << stage, kernel, stride, kernel // 2, bias=False))
            channels, rows, columns, stride = width << stage, -(-rows // stride), -(-columns // stride), 1
            if position == convolutions and min(rows, columns) > _HEAD_SIDE:
                layers.append(nn.MaxPool2d(2))
                rows, columns = rows // 2, columns // 2
            layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    if max(rows, columns) > _HEAD_SIDE:
        rows, columns = min(rows, _HEAD_SIDE), min(columns, _HEAD_SIDE)
        layers.append(nn.AdaptiveAvgPool2d((rows, columns)))
    body = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout))
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(channels * rows * columns, outputs)))
