"""The fixed feature maps, against slow computations of their definitions."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.fft import dctn, rfft

import pbtune
from pbtune.errors import InputError
from pbtune.models.features import Deskew, HogDct
from pbtune.models.registry import call_factory
from tests.gpu.pretend import GPU, pretend_gpu
from tests.support import pictures, run, tiny

SHAPES = [(1, 8, 8), (3, 9, 30), (2, 33, 12)]


def random_images(count, shape):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))


def blob(center=(0.0, 0.0), std=(4.0, 3.0), slant=0.0):
    """A Gaussian in an image of 60 by 80 pixels. Pairs are (down, across)."""
    y = torch.arange(60)[:, None] - 29.5 - center[0]
    x = torch.arange(80) - 39.5 - center[1] - slant * y
    return (-((y / std[0]) ** 2 + (x / std[1]) ** 2) / 2).exp()[None, None]


def hog_dct_by_definition(image, orientations, grid, selectivity, softening, centering, gamma):
    _, height, width = image.shape
    cells = np.zeros((orientations, grid, grid))

    def weights(points):
        centers = (np.arange(grid)[:, None] + 0.5) * points / grid
        deviations = (np.arange(points) + 0.5 - centers) / (0.43 * points / grid)
        bell = np.where(abs(deviations) < 5, np.exp(-(deviations**2) / 2), 0)
        return bell / bell.sum(1, keepdims=True)

    for channel, i, j in itertools.product(image, range(height + 1), range(width + 1)):
        block = np.pad(channel**gamma, 1)[i : i + 2, j : j + 2]
        gradient = complex(np.diff(block, axis=1).sum(), np.diff(block, axis=0).sum()) / math.sqrt(2)
        cosines = np.cos(np.angle(gradient) - 2 * np.pi * np.arange(orientations) / orientations)
        votes = abs(gradient) * cosines.clip(min=0) ** selectivity / len(image)
        cells += np.einsum("o,i,j->oij", votes, weights(height + 1)[:, i], weights(width + 1)[:, j])
    cells = np.sqrt(cells) - centering * np.sqrt(cells).mean(0)
    cells /= np.linalg.norm(cells, axis=0) + softening
    waves = rfft(dctn(cells, axes=(1, 2), norm="ortho"), axis=0, norm="ortho")
    paired = slice(1, (orientations + 1) // 2)
    waves[paired] *= math.sqrt(2)
    # Dividing by the length of `cells` shows that the basis is orthonormal.
    return np.concatenate([waves.real, -waves[paired].imag]).ravel() / np.linalg.norm(cells)


@pytest.mark.parametrize("orientations", [5, 8])
def test_hog_dct_is_what_its_definition_says(orientations):
    images, arguments = random_images(1, (2, 7, 10)), (orientations, 3, 2.5, 0.2, 0.7, 0.6)
    expected = hog_dct_by_definition(images[0].double().numpy(), *arguments)
    assert HogDct((2, 7, 10), *arguments)(images)[0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("aspect", "width"), [(0, 6.4), (0.5, math.sqrt(6.4 * 8)), (1, 8)])
@pytest.mark.parametrize(("center", "size", "slant"), [((0, 0), 1, 0), ((5, -9), 1, 0.7), ((-4, 6), 0.7, -0.4)])
def test_deskewing_undoes_place_size_and_slant(aspect, width, center, size, slant):
    found = Deskew((1, 60, 80), spread=0.1, aspect=aspect)(blob(center, (5 * size, 16 / 3 * size), slant))
    assert torch.allclose(found, blob(std=(6, width)), atol=0.03)


def test_deskewing_treats_dark_ink_on_paper_like_light_on_black():
    deskew, ink = Deskew((3, 60, 80)), blob((5, -9), slant=0.7)
    paper = torch.tensor([1.0, 0.9, 0.8])[:, None, None]
    assert torch.allclose(deskew(paper - 0.7 * ink), paper - 0.7 * deskew(ink.expand(1, 3, -1, -1)), atol=1e-3)


@pytest.mark.parametrize("factory", [Deskew, HogDct])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_map_takes_any_image_on_its_own_and_on_any_device(factory, shape):
    images = random_images(6, shape) - 0.2
    images[:4] = 0
    images[1], images[2, :, 3, 3], images[3, :, 3] = 1, 1, 1  # blank, a dot and a line have no slant
    fixed_map = factory(shape)
    together = fixed_map(images)
    assert together.isfinite().all()
    assert not [*fixed_map.parameters()]
    for position, image in enumerate(images):
        other_company = torch.cat([images[:position] * 3, image[None], 1 - images[position + 1 :]])
        assert torch.equal(factory(shape)(other_company)[position], together[position])
    assert torch.allclose(fixed_map(images.to(memory_format=torch.channels_last)), together, atol=1e-4)
    with pretend_gpu():
        assert torch.allclose(fixed_map.to(GPU)(images.to(GPU)).cpu(), together, atol=1e-4)


@pytest.mark.parametrize(
    ("factory", "shape", "arguments", "message"),
    [
        (Deskew, (64,), {}, "takes images"),
        (Deskew, (1, 8, 8), {"spread": 0}, "spread must be"),
        (Deskew, (1, 8, 8), {"aspect": 2}, "aspect from 0 to 1"),
        (HogDct, (64,), {}, "takes images"),
        (HogDct, (1, 4, 8), {}, "grid must be a whole number from 1 to 5"),
        (HogDct, (1, 8, 8), {"grid": 2.5}, "grid must be a whole number"),
        (HogDct, (1, 8, 8), {"orientations": 1}, "orientations must be"),
        *((HogDct, (1, 8, 8), {name: 0}, f"{name}.* above 0") for name in ("selectivity", "softening", "gamma")),
        (HogDct, (1, 8, 8), {"centering": -1}, "centering from 0 to 1"),
    ],
)
def test_a_map_refuses_what_it_cannot_take(factory, shape, arguments, message):
    with pytest.raises(InputError, match=message):
        call_factory(factory, arguments, shape, 0)


def test_a_data_free_study_on_both_maps_is_verified_from_raw_images(tmp_path):
    images, labels = pictures(rows=400)
    document = tiny(
        prior__split=0,
        prior__variance=1.0,
        prior__model="linear",
        prior__features="deskew+hog-dct",
        prior__feature_args={"grid": 2, "spread": 0.3},
        posterior__epochs=8,
        posterior__lr=0.5,
        posterior__batch_size=100,
        posterior__variance="weight",
        posterior__sampling="outputs",
        certificate__draws=12,  # on so few rows, a single draw is often poor
    )
    study = run(document, tmp_path, (images, labels))
    assert pbtune.verify(study.path).risks_measured
    fresh, fresh_labels = pictures(rows=200, seed=1)
    assert np.mean(pbtune.load(study.path).predict(fresh) != fresh_labels) <= study.certificate["bound"] < 0.2
