"""The hammer, betting, and the shares of the second accounting."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from pbtune.errors import InputError
from pbtune.theory.accounting import ACCOUNTINGS, Shares, epoch_candidates
from pbtune.theory.betting import betting_inverse, histogram_of
from pbtune.theory.bounds import bound

DELTA = 0.1


def betting(losses, **terms):
    return bound("betting", risk=losses.mean(), m=len(losses), histogram=histogram_of(losses), **terms)


def unrounded(losses):
    return tuple((loss, 1 / len(losses)) for loss in losses)


@pytest.mark.parametrize(
    ("m", "plain", "drawn", "chernoff"),
    [(20, 0.546858, 0.654322, 0.631678), (1000, 0.164943, 0.169807, 0.204702), (30_000, 0.152487, 0.152942, 0.159328)],
)
def test_reference_values_of_betting(m, plain, drawn, chernoff):
    losses = 0.3 * (np.arange(m) + 0.5) / m
    for ratio, expected in ((0, plain), (5, drawn)):
        exact = bound("betting", risk=0.15, m=m, priors=1000, divergence=ratio, histogram=unrounded(losses))
        assert exact == pytest.approx(expected, abs=1e-6)
        assert exact <= betting(losses, priors=1000, divergence=ratio) < exact + 2e-5
    assert bound("holdout-kl", risk=0.15, m=m, priors=1000) == pytest.approx(chernoff, abs=1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.floats(0.1, 20))
def test_a_histogram_keeps_the_mean_and_can_only_raise_the_bound(values, log_level):
    losses, m = np.array(values), len(values)
    points, shares = np.array(histogram_of(losses)).T
    assert (shares.sum(), points @ shares) == pytest.approx((1, losses.mean()), abs=1e-12)
    exact, shared, at_the_ends = (
        betting_inverse(each, m, log_level)
        for each in (unrounded(losses), histogram_of(losses), ((0, 1 - losses.mean()), (1, losses.mean())))
    )
    assert exact - 1e-12 <= shared <= at_the_ends + 1e-12


@pytest.mark.parametrize("histogram", [[], [(0.5, 0.9)], [(-0.1, 1)], [(0, 1.5), (1, -0.5)], [(math.nan, 1)]])
def test_a_bad_histogram_is_refused(histogram):
    with pytest.raises(InputError, match="histogram"):
        bound("betting", risk=0.5, m=10, histogram=histogram)


def test_the_hammers_levels_integrate_to_delta():
    def level(ratio):  # with no error in m rows, the bound p has (1 - p)^m for its level
        return 10**6 * math.log1p(-bound("hammer", risk=0, m=10**6, delta=DELTA, priors=4, divergence=ratio))

    def density(ratio):
        return math.exp(level(ratio) + ratio)

    far = 99  # beyond it, the integral of (1 + l)^(-3/2) is a fifth
    parts = integrate.quad(density, -30, 0, epsrel=1e-4)[0], integrate.quad(density, 0, far, epsrel=1e-4)[0]
    assert sum(parts) + density(far) * 2 * (1 + far) == pytest.approx(DELTA / 4, rel=1e-4)


def worst_posterior(samples, bound_of, truth):
    """The most that a posterior can put on false bounds, if the prior has endless hypotheses that err independently.

    Those with a given outcome have its chance under the prior, and get the largest log-ratio that leaves them false.
    """

    def most(outcome):
        false = next((ratio for ratio in (0, -2, -4) if bound_of(outcome, ratio) < truth), None)
        if false is None:
            return 0
        return math.exp(optimize.brentq(lambda ratio: bound_of(outcome, ratio) - truth, false, 60, xtol=1e-4))

    return sum(chance * most(outcome) for outcome, chance in samples)


@pytest.mark.parametrize("truth", [0.3, 0.7])
def test_the_hammer_against_the_worst_posterior(truth):
    m = 24
    samples = list(enumerate(stats.binom.pmf(range(m + 1), m, truth)))

    def hammer(errors, ratio):
        return bound("hammer", risk=errors / m, m=m, delta=DELTA, divergence=ratio)

    def with_the_ratio_alone(errors, ratio):
        return bound("holdout", risk=errors / m, m=m, delta=DELTA, priors=math.exp(max(ratio, 0)))

    assert 0.1 * DELTA < worst_posterior(samples, hammer, truth) <= DELTA
    assert worst_posterior(samples, with_the_ratio_alone, truth) > DELTA


def test_betting_against_the_worst_posterior():
    m, values, chances = 10, np.array([0.0123, 0.777]), np.array([0.4, 0.6])
    samples = [(np.repeat(values, (m - high, high)), stats.binom.pmf(high, m, chances[1])) for high in range(m + 1)]

    def failure(rounded):
        return worst_posterior(
            samples, lambda losses, ratio: betting(rounded(losses), delta=DELTA, divergence=ratio), values @ chances
        )

    assert (
        0.5 * DELTA < failure(lambda losses: losses) <= DELTA < failure(lambda losses: np.floor(losses * 8) / 8 * 0.9)
    )


@pytest.mark.parametrize(("trains_priors", "holdout", "draws"), [(True, 0.8, 0.2), (False, 0.05, 0.95)])
def test_reference_shares(trains_priors, holdout, draws):
    shares = Shares(delta=0.4, extra_bits=2, draws=5, trains_priors=trains_priors)
    assert shares.holdout_share == pytest.approx(0.1 * holdout)
    expected = [0.1 * draws * share / 5 for share in (0.8, 0.2 / 2, 0.2 / 6)]
    assert [shares.draw_share(j) for j in (1, 2, 3)] == pytest.approx(expected)


def test_released_studies_keep_their_shares():
    shares = Shares(delta=0.1, draws=5, rules=ACCOUNTINGS[1], trains_priors=False)
    assert (shares.holdout_share, shares.draw_share(1), shares.draw_share(2)) == pytest.approx((0.05, 0.005, 0.01 / 6))


def test_half_the_weight_goes_to_the_last_epoch():
    assert [epoch_candidates(epoch, range(1, 5)) for epoch in range(1, 5)] == [6, 6, 6, 2]
    assert epoch_candidates(4, range(4, 5)) == 1
