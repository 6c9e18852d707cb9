"""The binomial tail is inverted in log space, since levels reach e^-5000."""

import math

import numpy as np
from scipy.special import betaincc

from pbtune.theory.kl import EPSILON, upper_end

_SMALLEST_DIRECT_TAIL = 1e-200
_SERIES_TERMS = 256


def binomial_inverse(k: int, m: int, log_level: float) -> float:
    """Return max{p : P(Binomial(m, p) <= k) >= e^log_level}, rounded up (Clopper and Pearson, 1934)."""
    if not 0 <= k <= m or math.isnan(log_level):
        raise ValueError(f"binomial_inverse needs 0 <= k <= m and a level; got {k}, {m}, {log_level}")
    if k == m or log_level == -math.inf:
        return 1.0
    # Covers the rounding of lgamma, whose terms are as large as m ln m, and of the beta function.
    rounding = 1e-11 + 16 * EPSILON * (m * math.log(m + 1) - log_level)
    return upper_end(lambda p: _log_tail(k, m, p) + rounding < log_level, 0.0)


def _log_tail(k: int, m: int, p: float) -> float:
    """Return ln P(Binomial(m, p) <= k); where the tail underflows, a very close upper bound on it."""
    direct = float(betaincc(k + 1, m - k, p))
    if direct > _SMALLEST_DIRECT_TAIL:
        return math.log(direct)
    log_choices = math.lgamma(m + 1) - math.lgamma(k + 1) - math.lgamma(m - k + 1)
    log_last = log_choices + k * math.log(p) + (m - k) * math.log1p(-p)
    if k == 0:
        return log_last
    # Going down from k, each term is the one before times a ratio that is below 1 and falling,
    # so a geometric series bounds the terms left out.
    counts = np.arange(k, max(k - _SERIES_TERMS, 0), -1)
    ratios = counts * (1 - p) / ((m - counts + 1) * p)
    terms = np.cumprod(ratios)
    rest = terms[-1] * ratios[-1] / (1 - ratios[-1]) if k > _SERIES_TERMS else 0.0
    return log_last + math.log1p(float(terms.sum() + rest))
