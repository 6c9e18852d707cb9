"""These functions estimate how far the mean of n losses strays from the risk. Their results are never guarantees.

[U] is "Non-Asymptotic PAC-Bayes Bounds on Generalization Error" (anonymous); docs/theory.md lists where
these formulas correct it. Notation: Lam is the cumulant function of the centred loss; for a signed
deviation e, the tilt t solves Lam'(t) = e, and the rate is the Legendre transform I = t e - Lam(t).
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx, logsumexp, ndtri_exp

from pbtune.theory.arguments import as_losses, require

Form = Literal["chernoff", "bahadur_rao", "smooth"]

_TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class Saddle:
    """A saddle holds the tilt t, the rate I and the spread |t| sqrt(Lam''(t)) at one deviation.

    At the end of a law's range the tilt is infinite; beyond it, the rate is too.
    """

    tilt: float
    rate: float
    spread: float = 0.0

    def log_tail(self, *, n: int, form: Form = "smooth", lattice: float | None = None) -> float:
        """Return ln P(the mean of n losses deviates this far, or farther), at most 0.

        `chernoff` is [U] equation 11 and `bahadur_rao` is equation 12, corrected. `smooth` keeps the
        Gaussian integral of which `bahadur_rao` takes the first term, so it stays finite as e -> 0.
        `lattice` is the spacing of the losses' values, if they have one.
        """
        require("n", n, 1 <= n < math.inf, "at least 1")
        require("form", form, form in get_args(Form), f"one of {', '.join(get_args(Form))}")
        require("lattice", lattice, lattice is None or 0 < lattice < math.inf, "above 0 and finite")
        exponent = -n * self.rate
        # At the end of the range all n losses must be the extreme one, and Chernoff's bound is exact.
        if form == "chernoff" or math.isinf(self.tilt) or math.isinf(exponent):
            return exponent
        u = self.spread * math.sqrt(n)
        if math.isinf(u):
            return -math.inf
        if span := abs(self.tilt) * (lattice or 0.0):
            exponent += math.log(span / -math.expm1(-span))
        if form == "smooth":
            return min(0.0, exponent + math.log(erfcx(u / math.sqrt(2)) / 2))
        return min(0.0, exponent - math.log(u) - math.log(2 * math.pi) / 2) if u > 0 else 0.0


class Law(Protocol):
    """A law models one loss, and has a mean and a standard deviation."""

    @property
    def std(self) -> float: ...

    def saddle(self, *, deviation: float) -> Saddle: ...


class Empirical:
    """This law gives each of the observed losses the same weight ([U] Theorem 1)."""

    def __init__(self, losses: ArrayLike) -> None:
        values = as_losses(losses)
        # Taking the minimum off first makes constant losses exactly zero, however large they are.
        shifted = values - values.min()
        # Differences this small would underflow in the standard deviation.
        shifted[shifted < 1e-290] = 0.0
        self._centred = shifted - shifted.mean()
        self.mean = float(values.min() + shifted.mean())
        width = float(shifted.max())
        self.std = width * float(np.std(shifted / width)) if width else 0.0

    def cumulant(self, *, t: float) -> float:
        """Return Lam(t) = ln mean exp(t (loss - mean loss))."""
        require("t", t, abs(t) <= 1e150, "a number within ±1e150")
        return max(0.0, float(logsumexp(t * self._centred)) - math.log(self._centred.size))

    def saddle(self, *, deviation: float) -> Saddle:
        """Return the Legendre transform of `cumulant` at a signed deviation, and where it is attained."""
        require("deviation", deviation, not math.isnan(deviation), "a number")
        sign = math.copysign(1.0, deviation)
        side = sign * self._centred
        reach = float(side.max())
        if abs(deviation) > reach * (1 + 1e-12):
            return Saddle(tilt=sign * math.inf, rate=math.inf)
        if abs(deviation) >= reach * (1 - 1e-12):
            return Saddle(tilt=sign * math.inf, rate=math.log(side.size / np.count_nonzero(side == reach)))
        share, variance = abs(deviation) / reach, (self.std / reach) ** 2
        if share < _TOLERANCE:
            # So near the mean, rounding swamps the equation for t, and Lam is a parabola.
            spread = abs(deviation) / self.std
            return Saddle(tilt=sign * spread / self.std, rate=spread**2 / 2, spread=spread)
        tilt, rate, variance = _solve(1 - side / reach, 1 - share, share / variance)
        return Saddle(tilt=sign * tilt / reach, rate=rate, spread=tilt * math.sqrt(variance))


def _solve(gaps: np.ndarray, target: float, guess: float) -> tuple[float, float, float]:
    """Return t, I and Lam''(t), where gaps of minimum 0 and mean 1 have the mean `target` under exp(-t gap).

    Newton's method inside a bracket: the weighted mean lies between exp(-t max gap) and ln(rows)/t.
    """
    low, high = -math.log(target) / float(gaps.max()), math.log(gaps.size) / target
    excess = gaps - target
    squares = excess**2
    proposal = guess
    for _ in range(200):
        tilt = proposal if low < proposal < high else math.sqrt(low * high)
        weights = np.exp(-tilt * gaps)
        total = float(weights.sum())
        miss = float(weights @ excess) / total
        variance = max(float(weights @ squares) / total - miss**2, 1e-300)
        low, high = (tilt, high) if miss > 0 else (low, tilt)
        proposal = tilt + miss / variance
        if min(abs(proposal - tilt), high - low) <= _TOLERANCE * tilt:
            break
    return tilt, max(0.0, -tilt * target - math.log(total / gaps.size)), variance


def log_delta_n(law: Law, *, eps: float, n: int, form: Form = "smooth", lattice: float | None = None) -> float:
    """Return ln min(1, upper tail + lower tail) at the distance `eps` from the mean ([U] equations 3 and 12)."""
    require("eps", eps, eps >= 0, "at least 0")
    upper, lower = (law.saddle(deviation=sign * eps).log_tail(n=n, form=form, lattice=lattice) for sign in (1.0, -1.0))
    return min(0.0, float(np.logaddexp(upper, lower)))


def eps_at(law: Law, *, delta: float, n: int, form: Form = "smooth", lattice: float | None = None) -> float:
    """Return the eps at which delta_n falls to `delta`: the inverse that [U] section 3.1 speaks of.

    Where delta_n jumps past `delta`, at the end of a sample's range, this is just beyond the jump.
    """
    from scipy.optimize import brentq  # slow to import, and needed nowhere else

    require("delta", delta, 0 < delta < 1, "between 0 and 1")
    require("n", n, 1 <= n < math.inf, "at least 1")
    if law.std == 0:
        return 0.0
    error = law.std / math.sqrt(n)
    goal = _normal_score(math.log(delta))

    # On the scale of normal scores delta_n is nearly a straight line, so few evaluations are needed.
    @cache
    def overshoot(errors: float) -> float:
        return _normal_score(log_delta_n(law, eps=errors * error, n=n, form=form, lattice=lattice)) - goal

    low, high = 0.0, goal
    while overshoot(high) <= 0:
        low, high = high, max(1.5 * high, _TOLERANCE)
    root = brentq(overshoot, low, high, xtol=1e-300, rtol=1e-7, maxiter=500, disp=False)
    return float(root) * (1 + 2e-7) * error


def _normal_score(log_delta: float) -> float:
    """Return the z with P(|Z| >= z) = delta, kept finite."""
    return -float(ndtri_exp(max(log_delta, -1e4) - math.log(2)))
