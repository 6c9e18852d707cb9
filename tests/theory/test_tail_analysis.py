import math

import numpy as np
import pytest

from pbtune.errors import InputError
from pbtune.theory.tail_analysis import analyse

pytestmark = pytest.mark.filterwarnings("error")


def cross_entropy(margin):
    """The losses of a calibrated classifier; margins of 2, 5.5 and 11 err on 16%, 5% and 1% of rows."""
    return lambda random, n: np.logaddexp(0, -random.normal(margin, math.sqrt(2 * margin), n))


@pytest.mark.parametrize(
    ("draw", "heavy"),
    [
        (lambda random, n: random.normal(size=n) ** 2, False),
        (lambda random, n: random.exponential(size=n), False),
        (lambda random, n: (random.random(n) < 0.01) * 1.0, False),
        (cross_entropy(2), False),
        (cross_entropy(5.5), False),
        (cross_entropy(11), False),
        (lambda random, n: random.standard_t(3, n) ** 2, True),
        (lambda random, n: random.standard_t(2, n) ** 2, True),
        (lambda random, n: random.standard_t(1, n) ** 2, True),
    ],
)
def test_the_heavy_tail_rule(draw, heavy):
    random = np.random.default_rng(0)
    assert sum(analyse(draw(random, 10_000)).heavy_tailed == heavy for _ in range(20)) >= 17


def test_light_tails_give_the_normal_figures():
    losses = np.random.default_rng(0).normal(size=20_000) ** 2
    result = analyse(losses)
    error = losses.std(ddof=1) / math.sqrt(result.n)
    assert (result.eps, result.eps_at_confidence) == pytest.approx((2 * error, 1.96 * error), rel=1e-3)
    assert (result.delta_n, result.gamma_delta_n) == pytest.approx((0.0455, 0.0455), rel=0.01)
    assert analyse(losses, eps=result.eps_at_confidence).delta_n == pytest.approx(0.05, rel=1e-4)
    assert result.metrics()["gamma_shape"] == pytest.approx(0.5, rel=0.05)


def test_the_tail_index_of_a_power_law():
    assert analyse(np.random.default_rng(0).pareto(1.5, 50_000) + 1).tail_index == pytest.approx(1.5, rel=0.15)


def test_one_absurd_loss_is_a_heavy_tail():
    assert analyse(np.append(np.random.default_rng(0).random(90_000), 1e30)).heavy_tailed


@pytest.mark.parametrize(
    "losses",
    [
        *[[0, 0], [2.5] * 200, [0, 1], [-1, 0, 5], [1, 2, 1e30], [0] * 199 + [1], [0, 1e150], [0, 5e-324]],
        *[[1] * 199 + [1 + 1e-15], [1e-300] * 199 + [1e150], [1] * 186 + [2] * 14],
    ],
)
def test_odd_losses_give_finite_figures(losses):
    for arguments in ({}, {"eps": 1e-300}, {"eps": 1e300}, {"lattice": 1.0}):
        metrics = analyse(np.array(losses), **arguments).metrics()
        assert all(type(value) is float and math.isfinite(value) for value in metrics.values())
        assert 0 <= metrics["delta_n"] <= 1
        assert metrics["eps_at_confidence"] >= 0


def test_constant_losses():
    result = analyse(np.full(200, 0.1))
    assert (result.mean, result.delta_n, result.eps_at_confidence) == (0.1, 0, 0)
    assert (result.gamma, result.stable, result.tail_index, result.heavy_tailed) == (None, None, None, False)


@pytest.mark.parametrize(
    ("losses", "arguments", "message"),
    [
        ([1.0], {}, "at least 2"),
        ([1.0, math.nan], {}, "nan at index 1"),
        ([1.0, math.inf], {}, "finite"),
        ([1.0, 2.0], {"eps": 0.0}, "eps"),
        ([1.0, 2.0], {"confidence": 1.0}, "confidence"),
        ([1.0, 2.0], {"lattice": -1.0}, "lattice"),
    ],
)
def test_bad_input_is_refused(losses, arguments, message):
    with pytest.raises(InputError, match=message):
        analyse(np.array(losses), **arguments)
