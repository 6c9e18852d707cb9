"""Fixed feature maps. They are never trained, and each row is mapped on its own."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.models.convnet import image_shape


class OrientedGradients(nn.Module):
    """Gradient strength by direction, pooled over cells, then centred and normalised within each cell."""

    directions: Tensor

    def __init__(
        self,
        input_shape: tuple[int, ...],
        orientations: int = 12,
        cell: int = 4,
        step: int = 3,
        selectivity: float = 4.0,
        softening: float = 0.1,
    ) -> None:
        super().__init__()
        image_shape(input_shape)
        self.cell, self.step, self.selectivity, self.softening = cell, step, selectivity, softening
        angles = torch.arange(orientations) * (2 * math.pi / orientations)
        self.register_buffer("directions", torch.stack([angles.cos(), angles.sin()])[:, :, None, None])

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images, (1, 1, 1, 1)).contiguous().unsqueeze(2)
        across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        strength = (across.square() + down.square() + 1e-12).sqrt()
        alignment = ((across * self.directions[0] + down * self.directions[1]) / strength).relu()
        responses = (strength.sqrt() * alignment**self.selectivity).sum(1)
        cells = functional.avg_pool2d(responses, self.cell, self.step, padding=self.cell // 4)
        cells = cells - cells.mean(1, keepdim=True)
        cells = cells / (cells.square().sum(1, keepdim=True).sqrt() + self.softening)
        return functional.normalize(cells.flatten(1), dim=1)


class RandomFourier(nn.Module):
    """Features of unit length whose inner products approach a Gaussian kernel (Rahimi and Recht, 2007)."""

    frequencies: Tensor

    def __init__(self, input_shape: tuple[int, ...], count: int = 3000, bandwidth: float = 1.0) -> None:
        super().__init__()
        if count < 2 or bandwidth <= 0:
            raise ValueError("count must be at least 2, and bandwidth above 0")
        size, pairs = math.prod(input_shape), count // 2
        # Orthogonal directions estimate the kernel with less variance (Yu et al., 2016).
        blocks = [torch.linalg.qr(torch.randn(size, min(size, pairs - start)))[0] for start in range(0, pairs, size)]
        lengths = torch.randn(size, pairs).norm(dim=0)
        self.register_buffer("frequencies", torch.cat(blocks, dim=1) * lengths / bandwidth)

    def forward(self, rows: Tensor) -> Tensor:
        phases = rows.flatten(1) @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], dim=1) / math.sqrt(phases.shape[1])
