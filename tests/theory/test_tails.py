import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import bdtr, bdtrc, erfc, gammainc, gammaincc

from pbtune.errors import InputError
from pbtune.theory.kl import kl
from pbtune.theory.pseudo_posterior import pseudo_posterior, pseudo_prior
from pbtune.theory.subordinators import Gamma, Stable, fit_distance, levy_integral
from pbtune.theory.tails import Empirical, eps_at, log_delta_n

pytestmark = pytest.mark.filterwarnings("error")

FORMS = ["chernoff", "bahadur_rao", "smooth"]
CHI_SQUARED = Gamma(shape=0.5, rate=0.5)
COIN = Empirical([1] + [0] * 9)
LEVY = Stable(index=0.5, scale=1.0)


@pytest.mark.parametrize(
    ("saddle", "n", "lattice", "exact", "bahadur_rao"),
    [
        (CHI_SQUARED.saddle(deviation=1.0), 20, None, gammaincc(10, 20), 5.8650e-3),
        (CHI_SQUARED.saddle(deviation=0.5), 100, None, gammaincc(50, 75), 9.9921e-4),
        (CHI_SQUARED.saddle(deviation=-0.5), 100, None, gammainc(50, 25), 7.2163e-6),
        (COIN.saddle(deviation=0.1), 100, 1.0, bdtrc(19, 100, 0.1), 2.1170e-3),
        (COIN.saddle(deviation=-0.07), 100, 1.0, bdtr(3, 100, 0.1), 8.3934e-3),
        (LEVY.lower_saddle(level=1.0), 20, None, erfc(math.sqrt(5)), 1.7001e-3),
    ],
)
def test_against_exact_tails(saddle, n, lattice, exact, bahadur_rao):
    tail = {form: math.exp(saddle.log_tail(n=n, form=form, lattice=lattice)) for form in FORMS}
    assert tail["bahadur_rao"] == pytest.approx(bahadur_rao, rel=1e-4)
    assert tail["smooth"] == pytest.approx(exact, rel=0.15)
    assert exact < tail["bahadur_rao"] < tail["chernoff"]


@pytest.mark.parametrize("deviation", [-0.0999999, -0.05, 1e-12, 1e-4, 0.3, 0.8999999])
def test_a_coins_rate_is_kl(deviation):
    saddle = COIN.saddle(deviation=deviation)
    assert saddle.rate == pytest.approx(kl(0.1 + deviation, 0.1), rel=1e-6)
    assert saddle.tilt * deviation - COIN.cumulant(t=saddle.tilt) == pytest.approx(saddle.rate)


def test_tails_far_below_the_smallest_float():
    assert log_delta_n(COIN, eps=0.4, n=10**7) == pytest.approx(-1e7 * kl(0.5, 0.1), rel=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_the_ends_of_the_range(form):
    assert log_delta_n(COIN, eps=0.0, n=5, form=form) == pytest.approx(0)
    assert log_delta_n(COIN, eps=0.9, n=5, form=form) == pytest.approx(5 * math.log(0.1))
    for law, eps in [(COIN, 0.91), (COIN, math.inf), (CHI_SQUARED, math.inf), (CHI_SQUARED, 1e308)]:
        assert log_delta_n(law, eps=eps, n=5, form=form) == -math.inf
    assert LEVY.lower_saddle(level=0).log_tail(n=5, form=form) == -math.inf
    assert Stable(index=0.999, scale=9).lower_saddle(level=1e-9).log_tail(n=5, form=form) == -math.inf


@pytest.mark.parametrize("losses", [[3.0], [0.1] * 7, [1e30] * 7])
def test_constant_losses_never_deviate(losses):
    law = Empirical(losses)
    assert log_delta_n(law, eps=1e-9, n=7) == -math.inf
    assert eps_at(law, delta=0.05, n=7) == 0
    for family in (Gamma, Stable):
        with pytest.raises(InputError, match="different losses"):
            family.fit(losses)


@pytest.mark.parametrize("unit", [1e-200, 1e30, 1e140])
def test_the_unit_does_not_matter(unit):
    losses = np.random.default_rng(0).exponential(size=50)
    for fit in (Empirical, Gamma.fit):
        expected = log_delta_n(fit(losses), eps=0.3, n=50)
        assert log_delta_n(fit(losses * unit), eps=0.3 * unit, n=50) == pytest.approx(expected)


def test_one_absurd_loss_acts_like_a_coin():
    law = Empirical([1e30, *range(9)])
    assert log_delta_n(law, eps=5e28, n=100) == pytest.approx(log_delta_n(COIN, eps=0.05, n=100))
    assert log_delta_n(law, eps=1.0, n=100) == pytest.approx(0)


@pytest.mark.parametrize("losses", [[], [1, math.nan], [1, math.inf], [1, 1e308], [[1, 2]], ["a"]])
def test_bad_losses_are_refused(losses):
    for fit in (Empirical, Gamma.fit, Stable.fit):
        with pytest.raises(InputError, match="losses must be"):
            fit(losses)


@pytest.mark.parametrize("change", [{"eps": -1}, {"eps": math.nan}, {"n": 0}, {"form": "x"}, {"lattice": 0}])
def test_bad_arguments_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        log_delta_n(COIN, **{"eps": 0.1, "n": 10} | change)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("delta", [0.9, 0.05, 1e-30])
def test_the_inverse_in_eps(form, delta):
    for law in (CHI_SQUARED, Empirical(np.random.default_rng(0).standard_t(3, size=200) ** 2)):
        found = log_delta_n(law, eps=eps_at(law, delta=delta, n=200, form=form), n=200, form=form)
        assert math.log(delta) - 1e-4 < found <= math.log(delta)


def test_the_inverse_where_delta_n_jumps():
    law = Empirical([0, 1])
    eps = eps_at(law, delta=0.05, n=2)
    assert eps == pytest.approx(0.5)
    assert log_delta_n(law, eps=eps, n=2) == -math.inf


def test_each_fit_recovers_its_own_law_and_not_the_other():
    normal = np.random.default_rng(0).normal(size=20000)
    light, heavy = normal**2, 1 / (2 * normal**2)
    assert vars(Gamma.fit(light)) == pytest.approx(vars(CHI_SQUARED), rel=0.05)
    assert vars(Stable.fit(heavy)) == pytest.approx(vars(LEVY), rel=0.05)
    assert fit_distance(Gamma.fit(light), light) < 0.02 < 0.1 < fit_distance(Stable.fit(light), light)
    assert fit_distance(Stable.fit(heavy), heavy) < 0.02 < 0.1 < fit_distance(Gamma.fit(heavy), heavy)


@pytest.mark.parametrize("law", [Gamma(shape=2, rate=3), Stable(index=0.3, scale=2), Stable(index=0.8, scale=1)])
def test_density_distribution_and_laplace_exponent_agree(law):
    exponent = law.laplace_exponent(s=1.5)
    jumps = quad(lambda y: -math.expm1(-1.5 * math.exp(y)) * law.levy_density(math.exp(y)) * math.exp(y), -99, 99)
    assert jumps[0] == pytest.approx(exponent, rel=1e-6)
    x = np.linspace(0, 15, 3001)
    assert np.trapezoid(1.5 * np.exp(-1.5 * x) * law.cdf(x), x) == pytest.approx(math.exp(-exponent), abs=1e-3)


@pytest.mark.parametrize("index", [0.001, 0.5, 0.999])
def test_condition_15_for_stable_densities(index):
    expected = 2 ** (1 - index) / math.gamma(2 - index)
    assert levy_integral(Stable(index=index, scale=1).levy_density, tau=2) == pytest.approx(expected)


def test_condition_15_for_other_densities():
    assert levy_integral(CHI_SQUARED.levy_density, tau=1e3) == pytest.approx(1)
    assert levy_integral(lambda x: np.exp(-x)) == pytest.approx(1 - 1 / math.e)
    for power in (0, 1, 2, 2.5, 20):
        assert levy_integral(lambda x, power=power: x**-power) == math.inf
    with pytest.raises(InputError, match="cannot be decided"):
        levy_integral(lambda x: 1 / (x * np.log(2 + x)))
    with pytest.raises(InputError, match="at least 0"):
        levy_integral(lambda x: -x)


MODELS = {
    "prior": np.array([0.2, 0.3, 0.5]),
    "log_deltas": np.array([-3.0, -1.0, 0.0]),
    "gamma": 2.0,
    "lam": 0.3,
}


def test_the_pseudo_posterior_minimises_its_objective():
    risks = np.array([1.0, 0.2, 0.1])

    def objective(q):
        return q @ (risks + 0.3 * MODELS["log_deltas"] + np.log(q / MODELS["prior"]) / 2)

    best = pseudo_posterior(risks=risks, **MODELS)
    assert objective(best) < min(map(objective, np.random.default_rng(0).dirichlet(300 * best, size=200)))
    updated = pseudo_prior(**MODELS) * np.exp(-2 * risks)
    assert best == pytest.approx(updated / updated.sum())


def test_the_pseudo_posterior_at_the_extremes():
    assert pseudo_posterior(risks=[1e30] * 3, **MODELS) == pytest.approx(pseudo_prior(**MODELS))
    assert pseudo_posterior(risks=[1e30, 0, 1e30], **MODELS) == pytest.approx([0, 1, 0])
    certain = MODELS | {"log_deltas": [-math.inf, -1.0, 0.0]}
    assert pseudo_prior(floor=math.exp(-3), **certain) == pytest.approx(pseudo_prior(**MODELS))
    assert pseudo_prior(**certain | {"lam": 0}) == pytest.approx(MODELS["prior"])
    assert pseudo_prior(**certain | {"prior": [0, 0, 1]}) == pytest.approx([0, 0, 1])
    for bad in (certain, MODELS | {"log_deltas": [math.nan, 0, 0]}, MODELS | {"log_deltas": [0]}):
        with pytest.raises(InputError):
            pseudo_prior(**bad)
