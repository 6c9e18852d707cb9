"""The networks of Viallard et al. (2023), section 5.3.2."""

from collections import OrderedDict
from collections.abc import Callable

from torch import Tensor, nn

from pbtune.models.convnet import image_shape


def allconv(input_shape: tuple[int, ...], outputs: int, width: int = 96) -> nn.Module:
    """Build a network of four 5x5 convolutions and global average pooling, which has 487,498 weights on MNIST."""
    channels, _, _ = image_shape(input_shape)
    layers: list[nn.Module] = []
    for inputs, stride in ((channels, 1), (width, 2), (width, 1)):
        layers += [nn.Conv2d(inputs, width, 5, stride, 1), nn.LeakyReLU(inplace=True)]
    parts = OrderedDict(
        body=nn.Sequential(*layers),
        head=nn.Conv2d(width, outputs, 5, 1, 1),
        pool=nn.Sequential(nn.LeakyReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    return _initialized(nn.Sequential(parts), nn.init.xavier_normal_)


def resnet20(input_shape: tuple[int, ...], outputs: int, width: int = 32) -> nn.Module:
    """Build He et al.'s (2016) ResNet-20, with batch norm that has no affine part."""
    layers: list[nn.Module] = [_normed_convolution(image_shape(input_shape)[0], width, 3, 1), nn.ReLU()]
    channels = width
    for block in range(9):
        layers.append(_Block(channels, width << block // 3))
        channels = width << block // 3
    body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network = nn.Sequential(OrderedDict(body=body, head=nn.Linear(channels, outputs)))
    return _initialized(network, nn.init.kaiming_normal_)


class _Block(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        stride = channels // inputs
        self.residual = nn.Sequential(
            _normed_convolution(inputs, channels, 3, stride),
            nn.ReLU(inplace=True),
            _normed_convolution(channels, channels, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else _normed_convolution(inputs, channels, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return (self.residual(images) + self.shortcut(images)).relu()


def _normed_convolution(inputs: int, channels: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels, affine=False))


def _initialized(network: nn.Module, initializer: Callable[[Tensor], Tensor]) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            initializer(layer.weight)
            if layer.bias is not None:
                reach = len(layer.bias) ** -0.5
                nn.init.uniform_(layer.bias, -reach, reach)
    return network
