"""The divergence between two Bernoulli laws, and its inverse, are computed in float64.

Rounding errors are bounded and always resolved upwards, so an inverse is never below the true one.
"""

import math
import sys
from collections.abc import Callable

EPSILON = sys.float_info.epsilon


def kl(q: float, p: float) -> float:
    """Return kl(q||p) = q ln(q/p) + (1-q) ln((1-q)/(1-p)); Viallard et al. (2023), equation 4."""
    return max(0.0, sum(_terms(q, p)))


def kl_inverse(q: float, psi: float) -> float:
    """Return max{p : kl(q||p) <= psi}, rounded up. A negative `psi` proves nothing and gives 1."""
    if not 0 <= q <= 1 or math.isnan(psi):
        raise ValueError(f"kl_inverse needs q in [0, 1] and a number psi; got {q} and {psi}")
    if psi < 0:
        return 1.0
    if psi == 0:
        return q

    def surely_beyond(p: float) -> bool:
        first, second = _terms(q, p)
        rounding = 8 * EPSILON * (abs(first) + abs(second)) + sys.float_info.min
        return first + second - rounding > psi

    return upper_end(surely_beyond, q)


def upper_end(surely_beyond: Callable[[float], bool], low: float) -> float:
    """Bisect [low, 1] and return 1, or a point at which `surely_beyond` was true."""
    high = 1.0
    while high - low > 2 * EPSILON * high and low < (middle := (low + high) / 2) < high:
        if surely_beyond(middle):
            high = middle
        else:
            low = middle
    return high


def _terms(q: float, p: float) -> tuple[float, float]:
    return _term(q, p, q - p), _term(1 - q, 1 - p, p - q)


def _term(a: float, b: float, difference: float) -> float:
    """Return a ln(a/b). Where a is near b, their exact `difference` keeps the digits that a/b loses."""
    if a == 0:
        return 0.0
    if b == 0:
        return math.inf
    if abs(difference) < b / 2:
        return a * math.log1p(difference / b)
    ratio = a / b
    return a * (math.log(ratio) if 1e-300 < ratio < 1e300 else math.log(a) - math.log(b))
