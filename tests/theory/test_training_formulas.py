import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pbtune.certification.decisions import Answers
from pbtune.certification.metrics import Sample
from pbtune.certification.tasks import Regression
from pbtune.theory import divergences, objectives
from pbtune.theory.bounds import BOUNDS, Evidence
from pbtune.theory.kl import kl_inverse
from pbtune.theory.losses import Loss, unclipped_bound
from pbtune.theory.surrogates import SURROGATES


def double(value, **options):
    return torch.tensor(value, dtype=torch.float64, **options)


@given(st.floats(0, 0.999), st.floats(-8, 2))
def test_the_tensor_inverse_agrees_with_the_certified_one(q, exponent):
    found = objectives.kl_inverse(double(q), double(10**exponent))
    assert float(found) == pytest.approx(kl_inverse(q, 10**exponent), rel=2e-3, abs=2e-8)


@pytest.mark.parametrize(("q", "psi"), [(0.08, 1e-3), (1e-4, 1e-4), (0.5, 0.3), (0.9, 0.05), (0.02, 2.0)])
def test_the_inverse_has_the_gradient_that_mpmath_finds(q, psi):
    def root(q, psi):
        gap = lambda p: q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p)) - psi  # noqa: E731
        return mpmath.findroot(gap, kl_inverse(float(q), float(psi)) + mpmath.mpf(0), solver="newton")

    inputs = double(q, requires_grad=True), double(psi, requires_grad=True)
    objectives.kl_inverse(*inputs).backward()
    with mpmath.workdps(40):
        expected = [mpmath.diff(root, (q, psi), order, h=mpmath.mpf("1e-15")) for order in ((1, 0), (0, 1))]
    assert [float(each.grad) for each in inputs] == pytest.approx([float(each) for each in expected], rel=2e-3)


@pytest.mark.parametrize(("q", "psi"), [(0, 1e-3), (1, 1e-3), (0.3, -1), (0.3, 1e30), (0, 0)])
def test_the_inverse_has_finite_gradients_at_its_edges(q, psi):
    inputs = double(q, requires_grad=True), double(psi, requires_grad=True)
    value = objectives.kl_inverse(*inputs)
    value.backward()
    assert all(each.isfinite() for each in (value, inputs[0].grad, inputs[1].grad))


PRICE = Evidence(risk=0.08, m=30000, priors=1000, delta=0.05, divergence=5.0)
U = (5 + math.log(2 * 1000 * math.sqrt(30000) / 0.05)) / 30000


def objective_at(name, knob=0.0):
    return float(objectives.OBJECTIVES[name].formula(double(0.08), double(5.0), PRICE, double(knob)))


@pytest.mark.parametrize("name", ["renyi", "rivasplata", "blanchard", "catoni"])
def test_an_objective_at_its_best_knob_is_its_bound(name):
    best = min(objective_at(name, knob) for knob in objectives.OBJECTIVES[name].parameter_starts or (0.0,))
    assert best == pytest.approx(BOUNDS[name](PRICE), rel=1e-3)


def test_the_relaxed_objectives_follow_their_formulas():
    assert objective_at("seeger") == pytest.approx(kl_inverse(0.08, U), rel=1e-3)
    assert objective_at("mcallester") == pytest.approx(0.08 + math.sqrt(U / 2))
    assert objective_at("quadratic") == pytest.approx((math.sqrt(0.08 + U / 2) + math.sqrt(U / 2)) ** 2)
    assert objective_at("lambda") == pytest.approx(0.08 / 0.5 + U / 0.5)


@pytest.mark.parametrize("ratios", [None, [0.5, 1.2, 0.9]])
def test_divergences_match_integration(ratios):
    shifts, normals = [0.3, -1.1, 0.0], [1.5, -0.2, 0.7]
    laws = [stats.norm(shift, ratio) for shift, ratio in zip(shifts, ratios or [1, 1, 1], strict=True)]
    arguments = double(shifts), ratios and double(ratios).log()

    def integral(law, of_log_ratio):
        return integrate.quad(lambda x: law.pdf(x) * of_log_ratio(law.logpdf(x) - stats.norm.logpdf(x)), -15, 15)[0]

    assert float(divergences.kl(*arguments)) == pytest.approx(sum(integral(law, float) for law in laws))
    for alpha in (1.3, 2.0):
        expected = sum(math.log(integral(law, lambda x, a=alpha: math.exp((a - 1) * x))) for law in laws) / (alpha - 1)
        assert float(divergences.renyi(*arguments, alpha)) == pytest.approx(expected)
    points = [law.mean() + law.std() * normal for law, normal in zip(laws, normals, strict=True)]
    expected = sum(law.logpdf(point) - stats.norm.logpdf(point) for law, point in zip(laws, points, strict=True))
    assert float(divergences.log_ratio(*arguments, double(normals))) == pytest.approx(expected)


def test_renyi_is_infinite_for_a_wide_posterior_and_alpha_avoids_that():
    arguments = double([0.1]), double([1.5]).log()
    assert float(divergences.renyi(*arguments, 2.0)) == math.inf
    assert float(divergences.renyi(*arguments, divergences.best_alpha(*arguments, 0.05))) < math.inf
    assert divergences.best_alpha(double([3.0]), None, 0.05) == pytest.approx(1 + math.sqrt(2 * math.log(40) / 9))


def test_bounded_surrogates_stay_in_the_unit_interval():
    logits, labels = torch.tensor([[1e4, -1e4], [-1e4, 1e4], [0.0, 0.0]]), torch.zeros(3, dtype=torch.int64)
    floor = math.exp(-4)
    expected = [-math.log(1 - floor) / 4, 1, math.log(2) / 4]
    assert SURROGATES["bounded-cross-entropy"](logits, labels, 4.0).tolist() == pytest.approx(expected, abs=1e-6)
    assert SURROGATES["soft-error"](logits, labels, 4.0).tolist() == [0, 1, 0.5]


def test_regression_losses_and_what_is_not_finite():
    predictions, targets = np.array([1.0, 5.0, math.nan, 1e200]), np.zeros(4)
    assert Loss("huber", 9, 2.0).per_row(predictions, targets)[:3].tolist() == [0.5, 8.0, math.inf]
    assert Regression(Loss("squared", 9.0)).error().measure(
        Answers(predictions), Sample(targets)
    ).risk == pytest.approx((1 + 9 + 9 + 9) / 36)


def test_the_unclipped_bound_is_attained():
    # A loss of 2B with chance p, and otherwise 0.
    assert unclipped_bound(0.1 * 3, clip=3, second_moment=0.1 * 36) == pytest.approx(0.1 * 6)
