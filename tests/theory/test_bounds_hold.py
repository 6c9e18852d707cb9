"""Each bound's exact failure probability, against a learner that overfits on purpose.

Every hypothesis has the same true risk and errs independently of the others. The learner picks the one
with the fewest errors, so a sample matters only through that smallest count, whose law is known. That lets
the sum over all samples and draws be exact even with a million hypotheses, where overfitting bites.
"""

import math
from functools import cache

import numpy as np
import pytest
from scipy.special import bdtrc, comb

from pbtune.theory.bounds import BOUNDS, Evidence

M = 60
DELTA = 0.1
MANY = 2**20
RISKS = np.linspace(0.02, 0.98, 97)
WITH_DIVERGENCE = [name for name, bound in BOUNDS.items() if bound.divergence]


def smallest_count(hypotheses, risk):
    """The law of the least of that many Binomial(M, risk) counts."""
    return -np.diff(np.append(1.0, bdtrc(np.arange(M + 1), M, risk) ** hypotheses))


@cache
def by_count(name, divergence, priors, alpha=2.0, delta=DELTA):
    common = {"m": M, "priors": priors, "delta": delta, "alpha": alpha, "samples": 10**6}
    return np.array([BOUNDS[name](Evidence(risk=k / M, divergence=divergence, **common)) for k in range(M + 1)])


def worst_failure(bounds, hypotheses):
    """The chance of a false bound, at the worst true risk: just above one of the bound's values."""
    risks = np.nextafter(bounds[bounds < 1], 2)
    return max((smallest_count(hypotheses, risk) @ (bounds < risk) for risk in risks), default=0.0)


@pytest.mark.parametrize("name", WITH_DIVERGENCE)
@pytest.mark.parametrize("hypotheses", [1, 30, MANY])
def test_a_posterior_that_is_sure_of_the_luckiest_hypothesis(name, hypotheses):
    # From a uniform prior to a point, every divergence is ln(hypotheses).
    for alpha in (1.2, 2.0, 50.0) if name == "renyi-alpha" else (2.0,):
        assert worst_failure(by_count(name, math.log(hypotheses), 1, alpha), hypotheses) <= DELTA


@pytest.mark.parametrize("name", WITH_DIVERGENCE)
def test_without_its_divergence_the_bound_is_false(name):
    assert worst_failure(by_count(name, 0.0, 1), MANY) > 0.9


@pytest.mark.parametrize("name", BOUNDS)
def test_the_luckiest_of_many_priors(name):
    assert worst_failure(by_count(name, 0.0, MANY), MANY) <= DELTA
    assert worst_failure(by_count(name, 0.0, 1), MANY) > 0.9


def test_the_holdout_bound_spends_all_of_delta():
    assert 0.999 * DELTA < worst_failure(by_count("holdout", 0.0, 1), 1) <= DELTA


@pytest.mark.parametrize("name", [name for name in BOUNDS if BOUNDS[name].holds_for == "draw"])
@pytest.mark.parametrize("weight", [0.15, 0.9])
def test_a_posterior_that_hedges(name, weight):
    """Q puts `weight` on the luckiest hypothesis and the rest on the prior, so l varies and can be < 0."""
    ratio = weight * MANY + 1 - weight
    chosen = ratio / MANY
    lucky, other = math.log(ratio), math.log(1 - weight)
    if BOUNDS[name].divergence != "log-ratio":
        lucky = other = math.log(chosen * ratio + (1 - chosen) * (1 - weight))
    for risk in RISKS:
        least, single = smallest_count(MANY, risk), smallest_count(1, risk)
        others = (MANY * single - least) / (MANY - 1)
        failure = chosen * least @ (by_count(name, lucky, 1) < risk)
        assert failure + (1 - chosen) * others @ (by_count(name, other, 1) < risk) <= DELTA


def test_the_stochastic_bound_pays_for_its_few_draws():
    """Q is the prior, over one hypothesis that is always right and one that is always wrong."""
    draws = 12
    wrong = np.arange(draws + 1)

    def failure(samples):
        common = {"m": 10**6, "priors": 1, "delta": DELTA, "samples": samples}
        bounds = np.array([BOUNDS["stochastic"](Evidence(risk=k / draws, **common)) for k in wrong])
        return max(comb(draws, wrong) * r**wrong * (1 - r) ** (draws - wrong) @ (bounds < r) for r in RISKS)

    assert failure(draws) <= DELTA < failure(10**6)


@pytest.mark.parametrize("name", [name for name in BOUNDS if not BOUNDS[name].zero_one_only])
def test_a_loss_between_zero_and_one(name):
    """The loss is 0.1 or 0.9, and the learner picks the luckiest of many priors."""
    common = {"m": M, "priors": 1000, "delta": DELTA, "samples": 10**6}
    bounds = np.array([BOUNDS[name](Evidence(risk=0.1 + 0.8 * k / M, **common)) for k in range(M + 1)])
    assert max(smallest_count(1000, p) @ (bounds < 0.1 + 0.8 * p) for p in RISKS) <= DELTA
