import math

import numpy as np
import pytest
import torch

from pbtune.errors import InputError
from pbtune.theory import tails
from pbtune.theory.subordinators import Gamma
from pbtune.theory.tail_objective import TAIL_MODELS, log_delta_n

pytestmark = pytest.mark.parametrize("model", TAIL_MODELS)

FITS = {"empirical": tails.Empirical, "gamma": Gamma.fit}


def value_and_gradient(losses, dtype=torch.float32, **arguments):
    batch = torch.tensor(losses, dtype=dtype, requires_grad=True)
    value = log_delta_n(batch, **arguments)
    value.backward()
    assert value.dtype == dtype
    assert batch.grad.isfinite().all()
    return value.item(), batch.grad


@pytest.mark.parametrize("size", [2, 5, 64, 2000])
def test_it_agrees_with_the_toolkit(model, size):
    random = np.random.default_rng(size)
    draws = [random.normal(size=size) ** 2, random.standard_t(1, size) ** 2, np.arange(size) % 2 * 1.0]
    for losses in [*draws, np.append(random.random(size - 1), 1e30)]:
        for reach in (losses.max() - losses.mean(), losses.mean() - losses.min()):
            for eps in reach * np.array([1e-20, 1e-7, 0.01, 0.3, 0.9, 0.9999, 1.7]):
                found, _ = value_and_gradient(losses, torch.float64, eps=eps, n=500, model=model)
                expected = tails.log_delta_n(FITS[model](losses), eps=eps, n=500)
                assert found == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("eps", [0.01, 0.4, 2.0])
def test_the_gradient(model, eps):
    losses = torch.tensor(np.random.default_rng(0).exponential(size=10) ** 2 + 0.1, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: log_delta_n(x, eps=eps, n=40, model=model), losses, rtol=1e-5)


@pytest.mark.parametrize("losses", [[2.0], [0.0] * 4, [0.1] * 7, [1e30] * 7])
def test_constant_losses(model, losses):
    value, gradient = value_and_gradient(losses, eps=0.1, n=100, model=model)
    assert value == -math.inf
    assert not gradient.any()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_loss_supports_no_estimate(model, bad):
    value, gradient = value_and_gradient([0.5, 1.0, bad], eps=0.1, n=100, model=model)
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("losses", [[0, 1], [0, 0, 3e38], [1e-30, 2e-30], [-1, 0, 1], [1, 1 + 1e-7, 1]])
def test_never_nan(model, losses):
    for eps in (1e-300, 1e-30, 1e-7, 0.5 - 1e-15, 0.5, 1e30, 1e300):
        assert value_and_gradient(losses, eps=eps, n=10**6, model=model)[0] <= 0


def test_it_never_reads_a_value(model):
    # A meta tensor has no values, so any round trip to the host would raise.
    assert log_delta_n(torch.empty(32, device="meta"), eps=0.1, n=100, model=model).shape == ()


def test_bad_arguments_are_refused(model):
    for change in ({"eps": 0.0}, {"eps": math.nan}, {"n": 0}, {"model": "stable"}):
        with pytest.raises(InputError):
            log_delta_n(torch.ones(3), **{"eps": 0.1, "n": 10, "model": model} | change)
