"""The general theorems, on a problem where every sample and every hypothesis is enumerated.

A sample is M fair coin flips, and a hypothesis is a guess at all of them. The learner memorises the sample,
up to some noise, and phi rewards each right guess.
"""

import math
from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp

from pbtune.errors import InputError
from pbtune.theory import general
from pbtune.theory.bounds import BOUNDS, Evidence
from pbtune.theory.information import divergence, mutual_information, optimal_prior
from pbtune.theory.kl import kl_inverse

M = 8
DELTA = 0.4
CODES = np.arange(2**M)
MISSES = np.bitwise_count(CODES[:, None] ^ CODES).astype(float)
LOG_PHI = 2.0 * (M - MISSES)
PRIOR = np.full(2**M, 2.0**-M)
# The coins are slightly bent, so that samples differ in probability and the optimal prior is not uniform.
SAMPLES = 0.45 ** MISSES[0] * 0.55 ** (M - MISSES[0])


@cache
def memoriser(noise):
    return noise**MISSES * (1 - noise) ** (M - MISSES)


def log_moment(power, prior=PRIOR):
    return logsumexp(power * LOG_PHI, b=np.outer(SAMPLES, prior))


def conjugate(alpha):
    return 1 / (1 - 1 / alpha)


def failure(noise, bound):
    return SAMPLES @ (memoriser(noise) * (bound < LOG_PHI)).sum(axis=1)


def paid(noise, alpha):
    """By symmetry, every sample's posterior is equally far from the uniform prior."""
    return divergence(posterior=memoriser(noise)[0], prior=PRIOR, alpha=alpha)


def theorem_1_kl(noise, alpha, pay):
    bound = general.average_kl_bound(kl=pay * paid(noise, 1), log_moment=log_moment(1), delta=DELTA)
    return SAMPLES @ ((memoriser(noise) * LOG_PHI).sum(axis=1) > bound)


def theorem_1_renyi(noise, alpha, pay):
    bound = general.average_renyi_bound(
        renyi=pay * paid(noise, alpha), alpha=alpha, log_moment=log_moment(conjugate(alpha)), delta=DELTA
    )
    return SAMPLES @ (logsumexp(LOG_PHI, b=memoriser(noise), axis=1) > bound)


def theorem_2(noise, alpha, pay):
    bound = general.disintegrated_bound(
        renyi=pay * paid(noise, alpha), alpha=alpha, log_moment=log_moment(conjugate(alpha)), delta=DELTA
    )
    return failure(noise, bound)


def theorem_4(noise, alpha, pay):
    common = {"renyi2": pay * paid(noise, 2), "log_moment": log_moment(2), "delta": DELTA}
    return failure(noise, general.parameterised_bound(log_lambda=general.best_log_lambda(**common), **common))


def theorem_9(noise, alpha, pay):
    learner = {"samples": SAMPLES, "posteriors": memoriser(noise), "alpha": alpha}
    moment = log_moment(conjugate(alpha), optimal_prior(**learner))
    information = pay * mutual_information(**learner)
    bound = general.sibson_bound(information=information, alpha=alpha, log_moment=moment, delta=DELTA)
    return failure(noise, bound)


THEOREMS = [theorem_1_kl, theorem_1_renyi, theorem_2, theorem_4, theorem_9]


@pytest.mark.parametrize("theorem", THEOREMS)
@pytest.mark.parametrize("alpha", [1.1, 2.0, 10.0, math.inf])
def test_the_theorem_holds(theorem, alpha):
    assert max(theorem(noise, alpha, pay=1) for noise in (0.0, 0.02, 0.2, 0.5)) <= DELTA


@pytest.mark.parametrize("theorem", THEOREMS)
@pytest.mark.parametrize("alpha", [2.0, math.inf])
def test_without_its_divergence_the_theorem_is_false(theorem, alpha):
    assert theorem(0.02, alpha, pay=0) > 2 * DELTA


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_theorem_13(noise):
    learner = {"samples": SAMPLES, "posteriors": memoriser(noise)}
    log_phi = 5.0 * (MISSES == 0)
    moment = logsumexp(log_phi, b=np.outer(SAMPLES, optimal_prior(**learner)))

    def fails(information):
        bound = general.shannon_bound(information=information, log_moment=moment, delta=DELTA)
        return SAMPLES @ (memoriser(noise) * (log_phi > bound)).sum(axis=1)

    assert fails(mutual_information(**learner)) <= DELTA < fails(0.0)


@pytest.mark.parametrize("pinsker", [False, True])
@pytest.mark.parametrize("alpha", [2.0, 10.0, math.inf])
def test_corollary_16(alpha, pinsker):
    """With fair coins, every guess has the true risk 1/2."""
    common = {"m": M, "alpha": alpha, "delta": DELTA, "pinsker": pinsker}

    def fails(information):
        bounds = [general.sibson_risk_bound(risk=k / M, information=information, **common) for k in range(M + 1)]
        return PRIOR @ (memoriser(0.02) * (np.array(bounds)[MISSES.astype(int)] < 0.5)).sum(axis=1)

    assert fails(mutual_information(samples=PRIOR, posteriors=memoriser(0.02), alpha=alpha)) <= DELTA < fails(0)


def test_corollaries_3_and_15_are_the_limits():
    near_one = {"alpha": 1 + 1e-6, "log_moment": log_moment(conjugate(1 + 1e-6)), "delta": DELTA}
    at_one = {"log_supremum": LOG_PHI.max(), "delta": DELTA}
    first, second = general.disintegrated_limit_bound(**at_one), general.sibson_limit_bound(**at_one)
    assert general.disintegrated_bound(renyi=3, **near_one) == pytest.approx(first)
    assert general.sibson_bound(information=3, **near_one) == pytest.approx(second)
    assert failure(0.0, first) == failure(0.0, second) == 0

    at_infinity = {"alpha": math.inf, "log_moment": 2.0, "delta": DELTA}
    assert general.disintegrated_bound(renyi=3, **at_infinity) == pytest.approx(5 + math.log(4 / DELTA**2))
    assert general.sibson_bound(information=3, **at_infinity) == pytest.approx(5 - math.log(DELTA))


def test_corollary_15_is_false_with_its_moment_under_any_other_prior():
    learner = {"samples": [1.0], "posteriors": [[1.0, 0.0]], "alpha": math.inf}
    phi = np.array([100.0, 1.0])

    def bound(prior):
        common = {"information": mutual_information(**learner), "alpha": math.inf, "delta": DELTA}
        return general.sibson_bound(log_moment=math.log(phi @ prior), **common)

    assert bound([0.01, 0.99]) < math.log(phi[0]) <= bound(optimal_prior(**learner))


@pytest.mark.parametrize("renyi2", [0.0, 3.0, 5000.0])
def test_proposition_5(renyi2):
    common = {"log_moment": 4.0, "delta": 0.05}
    best = general.best_log_lambda(renyi2=renyi2, **common)
    below, least, above = (
        general.parameterised_bound(renyi2=renyi2, log_lambda=best + step, **common) for step in (-0.1, 0, 0.1)
    )
    assert below > least < above
    assert least == pytest.approx(general.disintegrated_bound(renyi=renyi2, alpha=2, **common))


@pytest.mark.parametrize("alpha", [1.1, 2.0, 7.0])
def test_theorem_2_gives_the_bound_for_networks(alpha):
    common = {"alpha": alpha, "delta": 0.05, "priors": 30}
    log_phi = general.disintegrated_bound(renyi=12, log_moment=math.log(2 * math.sqrt(900)), **common)
    expected = BOUNDS["renyi-alpha"](Evidence(risk=0.1, m=900, divergence=12, **common))
    assert kl_inverse(0.1, conjugate(alpha) * log_phi / 900) == pytest.approx(expected, rel=1e-12)


def test_divergences_by_their_definitions():
    pair = {"posterior": [0.5, 0.5, 0.0], "prior": [0.25, 0.5, 0.25]}
    found = [divergence(alpha=alpha, **pair) for alpha in (1, 1 + 1e-7, 2, 1e308, math.inf)]
    assert found == pytest.approx(np.log([2**0.5, 2**0.5, 1.5, 2, 2]))
    assert divergence(posterior=[0.5, 0.5], prior=[1, 0]) == math.inf


@pytest.mark.parametrize("alpha", [1.0, 1.5, 4.0, math.inf])
def test_mutual_information_is_the_least_divergence_over_priors(alpha):
    random = np.random.default_rng(0)
    samples, posteriors = random.dirichlet(np.ones(5)), random.dirichlet(np.ones(3), size=5)
    learner = {"samples": samples, "posteriors": posteriors, "alpha": alpha}

    def joint(prior):
        together, apart = samples[:, None] * posteriors, np.outer(samples, prior)
        return divergence(posterior=together.ravel(), prior=apart.ravel(), alpha=alpha)

    information = mutual_information(**learner)
    assert joint(optimal_prior(**learner)) == pytest.approx(information)
    assert min(joint(prior) for prior in random.dirichlet(np.ones(3), size=30)) > information


@pytest.mark.parametrize("alpha", [1.0, 2.0, math.inf])
def test_what_cannot_happen_carries_no_information(alpha):
    learner = {"samples": [0.5, 0.5, 0.0], "posteriors": np.eye(3), "alpha": alpha}
    assert mutual_information(**learner) == pytest.approx(math.log(2))
    assert optimal_prior(**learner) == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize(
    "change",
    [{"renyi": -1}, {"renyi": math.nan}, {"alpha": 1}, {"log_moment": math.nan}, {"delta": 0}, {"priors": 0}],
)
def test_bad_numbers_are_refused(change):
    with pytest.raises(InputError, match="must be"):
        general.disintegrated_bound(**{"renyi": 1, "alpha": 2, "log_moment": 1, "delta": 0.05} | change)


@pytest.mark.parametrize("posterior", [[0.5, 0.6], [1.5, -0.5], [math.nan, 1], [1.0], [], ["a", "b"]])
def test_bad_distributions_are_refused(posterior):
    with pytest.raises(InputError, match="posterior"):
        divergence(posterior=posterior, prior=[0.5, 0.5])
