"""The two inverses against arbitrary precision: close to the true root, and never below it."""

import math

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbtune.theory.binomial import binomial_inverse
from pbtune.theory.kl import kl, kl_inverse


def exact_kl(q, p):
    with mpmath.workdps(400):
        q, p = mpmath.mpf(q), mpmath.mpf(p)
        return sum(a * mpmath.log(a / b) if b else mpmath.inf for a, b in ((q, p), (1 - q, 1 - p)) if a)


def exact_log_tail(k, m, p):
    with mpmath.workdps(50):
        p = mpmath.mpf(p)
        term = total = mpmath.binomial(m, k) * p**k * (1 - p) ** (m - k)
        odds = (1 - p) / p
        while k > 0 and term > total * 1e-25:
            term *= odds * k / (m - k + 1)
            total += term
            k -= 1
        return mpmath.log(total)


def check_kl_inverse(q, psi):
    p = kl_inverse(q, psi)
    assert q <= p <= 1
    assert p == 1 or exact_kl(q, p) >= psi
    assert exact_kl(q, max(q, p * (1 - 1e-12) - 1e-300)) <= psi


@pytest.mark.parametrize("q", [0.0, 5e-324, 1e-300, 1e-12, 0.08, 0.5, 0.999, 1 - 1e-15, 1.0])
def test_kl_inverse_at_the_extremes(q):
    for psi in [0.0, 5e-324, 1e-300, 1e-30, 1e-16, 1e-6, 0.01, 1.0, 36.0, 5000.0, 1e300, math.inf]:
        check_kl_inverse(q, psi)


@given(st.floats(0, 1), st.floats(-40, 5))
def test_kl_inverse_anywhere(q, log_psi):
    check_kl_inverse(q, math.exp(log_psi))


@given(st.floats(0, 1), st.floats(1e-9, 1 - 1e-9))
def test_kl(q, p):
    assert kl(q, p) == pytest.approx(float(exact_kl(q, p)), rel=1e-12, abs=1e-15)


def test_a_negative_psi_proves_nothing():
    assert kl_inverse(0.1, -1e-9) == 1


@pytest.mark.parametrize(
    ("k", "m"),
    [
        *[(0, 1), (0, 30000), (1, 2), (3, 100), (99, 100), (256, 5000), (257, 5000), (2400, 30000)],
        *[(15000, 30000), (29990, 30000), (100_000, 10**6), (5, 10**9), (20_000, 10**9), (40, 10**12)],
    ],
)
def test_binomial_inverse(k, m):
    # The tail is computed in another way below e^-460.5, so the levels straddle it.
    for log_level in [-0.01, -3.0, -40.0, -460.0, -461.0, -800.0, -5000.0]:
        p = binomial_inverse(k, m, log_level)
        assert p == 1 or exact_log_tail(k, m, p) <= log_level
        slack = 1e-6 if m <= 10**6 else 1e-2 if m <= 10**9 else 0.2
        assert exact_log_tail(k, m, p * (1 - slack)) > log_level


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(-5000, -1e-3))
def test_binomial_inverse_anywhere(m, share, log_level):
    k = int(share * m)
    p = binomial_inverse(k, m, log_level)
    assert p == 1 or exact_log_tail(k, m, p) <= log_level
    assert p <= kl_inverse(k / m, -log_level / m) + 1e-7


def test_binomial_inverse_without_evidence():
    assert binomial_inverse(7, 7, -1.0) == binomial_inverse(0, 7, -math.inf) == 1


@pytest.mark.parametrize(("q", "psi"), [(-0.1, 1), (1.1, 1), (math.nan, 1), (0.1, math.nan)])
def test_kl_inverse_refuses(q, psi):
    with pytest.raises(ValueError, match="kl_inverse needs"):
        kl_inverse(q, psi)


@pytest.mark.parametrize(("k", "level"), [(-1, -1.0), (11, -1.0), (1, math.nan)])
def test_binomial_inverse_refuses(k, level):
    with pytest.raises(ValueError, match="binomial_inverse needs"):
        binomial_inverse(k, 10, level)
