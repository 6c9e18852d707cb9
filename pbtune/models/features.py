"""Fixed feature maps. They are never trained, and each row is mapped on its own."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.models.convnet import image_shape

_CELL_STD = 0.43  # of the distance between two cells
_MOST_FOURIER_FEATURES = 1_000_000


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
        self.register_buffer("directions", _directions(orientations))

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
        if not 2 <= count <= _MOST_FOURIER_FEATURES or bandwidth <= 0:
            raise ValueError(f"count must be from 2 to the limit of {_MOST_FOURIER_FEATURES:,}, and bandwidth above 0")
        size, pairs = math.prod(input_shape), count // 2
        # Orthogonal directions estimate the kernel with less variance (Yu et al., 2016).
        blocks = [torch.linalg.qr(torch.randn(size, min(size, pairs - start)))[0] for start in range(0, pairs, size)]
        lengths = torch.randn(size, pairs).norm(dim=0)
        self.register_buffer("frequencies", torch.cat(blocks, dim=1) * lengths / bandwidth)

    def forward(self, rows: Tensor) -> Tensor:
        phases = rows.flatten(1) @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], dim=1) / math.sqrt(phases.shape[1])


class Deskew(nn.Module):
    """Centres an object on a plain background, sets it upright and gives it one height, by its moments (Casey, 1970).

    The background is the mean of the image's border. Afterwards the object's standard deviation is `spread` of the
    image's height. With `aspect` 0 it keeps its proportions, and with 1 it gets that spread across as well.
    """

    def __init__(self, input_shape: tuple[int, ...], spread: float = 0.225, aspect: float = 0.5) -> None:
        super().__init__()
        _, self.height, self.width = image_shape(input_shape)
        if not (0 < spread <= 1 and 0 <= aspect <= 1):
            raise ValueError("spread must be above 0 and at most 1, and aspect from 0 to 1")
        self.spread, self.aspect = spread, aspect
        border = torch.ones(self.height, self.width)
        border[1:-1, 1:-1] = 0
        self.border = nn.Buffer(border / border.sum())
        # The pixels' centres, in an image that reaches from -1 to 1.
        self.x = nn.Buffer((2 * torch.arange(self.width) + 1) / self.width - 1)
        self.y = nn.Buffer((2 * torch.arange(self.height)[:, None] + 1) / self.height - 1)

    def forward(self, images: Tensor) -> Tensor:
        background = (images * self.border).sum((2, 3), keepdim=True)
        foreground = images - background
        mass = foreground.abs().sum(1)
        mass = mass / mass.sum((1, 2), keepdim=True).clamp(min=1e-12)

        def mean(values: Tensor) -> Tensor:
            return (mass * values).sum((1, 2), keepdim=True)

        center_x, center_y = mean(self.x), mean(self.y)
        x, y = self.x - center_x, self.y - center_y
        # A pixel's own variance is added, so that a line or a blank image has an extent too.
        std_y = (mean(y.square()) + 1 / (3 * self.height**2)).sqrt()
        slant = mean(x * y) / std_y.square()
        std_x = (mean((x - slant * y).square()) + 1 / (3 * self.width**2)).sqrt()
        down = self.y * std_y / (2 * self.spread)
        across = self.x * std_x**self.aspect * std_y ** (1 - self.aspect) / (2 * self.spread) + slant * down
        sources = torch.stack([center_x + across, (center_y + down).expand_as(across)], dim=3)
        return functional.grid_sample(foreground, sources, align_corners=False) + background


class HogDct(nn.Module):
    """Histograms of oriented gradients (Dalal and Triggs, 2005) on `grid` by `grid` soft cells, in a cosine basis.

    The basis is orthonormal, so it leaves an isotropic prior as it is. But it nearly decorrelates neighbouring cells
    and orientations. A posterior with a variance for each weight can then narrow the few directions in which images
    differ most, at little cost in KL.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        orientations: int = 16,
        grid: int = 9,
        selectivity: float = 8.0,
        softening: float = 0.3,
        centering: float = 0.6,
        gamma: float = 0.5,
    ) -> None:
        super().__init__()
        _, height, width = image_shape(input_shape)
        if not (isinstance(orientations, int) and orientations >= 2):
            raise ValueError("orientations must be a whole number, at least 2")
        if not (isinstance(grid, int) and 1 <= grid <= min(height, width) + 1):
            raise ValueError(f"grid must be a whole number from 1 to {min(height, width) + 1} for these images")
        if not (selectivity > 0 and softening > 0 and gamma > 0 and 0 <= centering <= 1):
            raise ValueError("selectivity, softening and gamma must be above 0, and centering from 0 to 1")
        self.selectivity, self.softening, self.centering, self.gamma = selectivity, softening, centering, gamma
        self.directions = nn.Buffer(_directions(orientations))
        self.pool_down = nn.Buffer(_soft_cells(grid, height + 1))
        self.pool_across = nn.Buffer(_soft_cells(grid, width + 1))
        self.cell_basis = nn.Buffer(_cosine_basis(grid))
        self.orientation_basis = nn.Buffer(_fourier_basis(orientations))

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images.sign() * images.abs() ** self.gamma, (1, 1, 1, 1)).contiguous().unsqueeze(2)
        # Differences within each 2x2 block, which see the fine texture that central differences miss.
        falling, rising = padded[..., 1:, 1:] - padded[..., :-1, :-1], padded[..., :-1, 1:] - padded[..., 1:, :-1]
        across, down = (falling + rising) / math.sqrt(2), (falling - rising) / math.sqrt(2)
        strength = (across.square() + down.square()).sqrt()
        length = strength.clamp(min=1e-12)
        alignment = (across / length * self.directions[0] + down / length * self.directions[1]).relu()
        responses = (strength * alignment**self.selectivity).mean(1)
        cells = (self.pool_down @ (responses @ self.pool_across.T)).sqrt()
        cells = cells - self.centering * cells.mean(1, keepdim=True)
        cells = cells / (cells.square().sum(1, keepdim=True).sqrt() + self.softening)
        spectrum = self.orientation_basis @ (self.cell_basis @ cells @ self.cell_basis.T).flatten(2)
        return functional.normalize(spectrum.flatten(1), dim=1)


def _directions(orientations: int) -> Tensor:
    """Return unit vectors at equal angles, in the shape (2, orientations, 1, 1)."""
    angles = torch.arange(orientations) * (2 * math.pi / orientations)
    return torch.stack([angles.cos(), angles.sin()])[:, :, None, None]


def _soft_cells(cells: int, points: int) -> Tensor:
    """Return a row of Gaussian weights for each of `cells` equal parts of a line of `points`."""
    distances = (torch.arange(points) + 0.5) * (cells / points) - (torch.arange(cells)[:, None] + 0.5)
    weights = (-(distances / _CELL_STD).square() / 2).exp() * (distances.abs() < 5 * _CELL_STD)
    return weights / weights.sum(1, keepdim=True)


def _cosine_basis(size: int) -> Tensor:
    """Return the orthonormal DCT-II, a row for each frequency."""
    steps = torch.arange(size)
    return functional.normalize((math.pi / size * steps[:, None] * (steps + 0.5)).cos(), dim=1)


def _fourier_basis(size: int) -> Tensor:
    """Return the orthonormal basis for values on a circle: the cosines, and then the sines."""
    angles = torch.arange(size) * (2 * math.pi / size)
    cosines = (torch.arange(size // 2 + 1)[:, None] * angles).cos()
    sines = (torch.arange(1, (size + 1) // 2)[:, None] * angles).sin()
    return functional.normalize(torch.cat([cosines, sines]), dim=1)
