"""These are the Gamma and stable models of a loss ([U] sections 3.2 and 3.3; see `tails` for [U] and the notation).

A loss is modelled as the subordinator's value at time 1. Its Laplace exponent is -ln E exp(-s loss) for
s >= 0 ([U] equation 14), which governs the lower tail only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc

from pbtune.errors import InputError
from pbtune.theory.arguments import as_losses, require
from pbtune.theory.tails import Empirical, Saddle

_NODES = 512
_DECADES = 40
_PANELS_PER_DECADE = 128


@dataclass(frozen=True, kw_only=True)
class Gamma:
    """The Lévy density is shape e^(-rate x)/x, which models losses whose tail falls exponentially."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        require("shape", self.shape, 0 < self.shape < math.inf, "above 0 and finite")
        require("rate", self.rate, 0 < self.rate < math.inf, "above 0 and finite")

    @classmethod
    def fit(cls, losses: ArrayLike) -> Self:
        """Match the mean and the variance, which decide delta_n. Unlike a likelihood, it allows zeros."""
        sample = Empirical(_non_negative(losses))
        if sample.std == 0:
            raise InputError("a Gamma fit needs at least two different losses")
        ratio = sample.mean / sample.std
        return cls(shape=ratio**2, rate=ratio / sample.std)

    @property
    def mean(self) -> float:
        return self.shape / self.rate

    @property
    def std(self) -> float:
        return math.sqrt(self.shape) / self.rate

    def laplace_exponent(self, *, s: float) -> float:
        require("s", s, s >= 0, "at least 0")
        return self.shape * math.log1p(s / self.rate)

    def levy_density(self, x: np.ndarray) -> np.ndarray:
        return self.shape * np.exp(-self.rate * x) / x

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return gammainc(self.shape, self.rate * np.maximum(x, 0))

    def saddle(self, *, deviation: float) -> Saddle:
        """Return the saddle: at the level x = mean + deviation, I = rate x - shape - shape ln(rate x/shape)."""
        require("deviation", deviation, not math.isnan(deviation), "a number")
        step = deviation / self.mean
        if not -1 < step < math.inf:
            return Saddle(tilt=math.copysign(math.inf, step), rate=math.inf)
        # The difference cancels for a small step, where a large shape would magnify what is left.
        unit_rate = step**2 * (1 / 2 - step / 3) if abs(step) < 1e-5 else step - math.log1p(step)
        return Saddle(
            tilt=self.rate * (step / (1 + step)),
            rate=self.shape * unit_rate,
            spread=math.sqrt(self.shape) * abs(step),
        )


@dataclass(frozen=True, kw_only=True)
class Stable:
    """The Laplace exponent is scale s^index. The law has no mean, so no delta_n: a good fit is a warning."""

    index: float
    scale: float

    def __post_init__(self) -> None:
        require("index", self.index, 0 < self.index < 1, "between 0 and 1")
        require("scale", self.scale, 0 < self.scale < math.inf, "above 0 and finite")

    @classmethod
    def fit(cls, losses: ArrayLike) -> Self:
        """Match the mean and the variance of ln loss, over the losses above zero.

        With a the index, they are (1/a - 1) Euler's constant + ln(scale)/a, and (1/a^2 - 1) pi^2/6.
        """
        values = _non_negative(losses)
        logs = np.log(values[values > 0])
        index = 1 / math.sqrt(1 + 6 * float(logs.var()) / math.pi**2) if logs.size else 1.0
        if index == 1:
            raise InputError("a stable fit needs at least two clearly different losses above zero")
        return cls(index=index, scale=math.exp(index * float(logs.mean()) - (1 - index) * np.euler_gamma))

    def laplace_exponent(self, *, s: float) -> float:
        require("s", s, s >= 0, "at least 0")
        return self.scale * s**self.index

    def levy_density(self, x: np.ndarray) -> np.ndarray:
        return self.scale * self.index / math.gamma(1 - self.index) * x ** (-1 - self.index)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Compute Zolotarev's integral by the midpoint rule. The integrand is monotone: the error is under 0.002."""
        a = self.index
        angles = (np.arange(_NODES) + 0.5) * math.pi / _NODES
        kernel = np.log(np.sin(a * angles) ** a * np.sin((1 - a) * angles) ** (1 - a) / np.sin(angles))
        with np.errstate(divide="ignore", over="ignore"):
            levels = math.log(self.scale) - a * np.log(np.maximum(x, 0))
            return np.exp(-np.exp(np.add.outer(levels, kernel) / (1 - a))).mean(axis=-1)

    def lower_saddle(self, *, level: float) -> Saddle:
        """Return the saddle for the event that the mean is at most `level`: I = (1-a)/a (a scale/level^a)^(1/(1-a))."""
        require("level", level, math.isfinite(level), "finite")
        if level <= 0:
            return Saddle(tilt=-math.inf, rate=math.inf)
        a = self.index
        log_tilt = (math.log(a) + math.log(self.scale) - math.log(level)) / (1 - a)
        with np.errstate(over="ignore"):
            tilt, rate = np.exp([log_tilt, math.log1p(-a) + math.log(self.scale) + a * log_tilt]).tolist()
        return Saddle(tilt=-tilt, rate=rate, spread=math.sqrt(a * rate))


def fit_distance(law: Gamma | Stable, losses: ArrayLike) -> float:
    """Measure Kolmogorov's distance between the law and the losses, to within 0.004: 0 is a perfect fit, 1 none."""
    values = np.sort(as_losses(losses))
    ranks = np.linspace(0, values.size - 1, min(values.size, _NODES)).round().astype(int)
    fitted = law.cdf(values[ranks])
    return float(np.maximum(fitted - ranks / values.size, (ranks + 1) / values.size - fitted).max())


def levy_integral(density: Callable[[np.ndarray], np.ndarray], *, tau: float = 1.0) -> float:
    """Return the integral of min(tau, x) density(x) over x > 0. [U] condition 15 holds where it is finite.

    It is computed from tau/1e40 to tau*1e40. Beyond, the density must have died out or follow a power
    law, which is summed exactly; anything else cannot be decided from its values, and is an error.
    """
    require("tau", tau, 1e-100 <= tau <= 1e100, "between 1e-100 and 1e100")
    nodes, weights = np.polynomial.legendre.leggauss(4)
    panels = np.arange(-_DECADES * _PANELS_PER_DECADE, _DECADES * _PANELS_PER_DECADE)
    x = tau * 10 ** (np.add.outer(panels, (nodes + 1) / 2).ravel() / _PANELS_PER_DECADE)
    with np.errstate(all="ignore"):
        values = np.asarray(density(x), dtype=np.float64)
        if values.shape != x.shape or not (values >= 0).all():
            raise InputError("a Lévy density must map an array of x > 0 to as many numbers, each at least 0")
        areas = (np.minimum(tau, x) * values * x).reshape(-1, nodes.size) @ weights
        decades = areas.reshape(2 * _DECADES, -1).sum(axis=1) * math.log(10) / (2 * _PANELS_PER_DECADE)
    total = float(decades.sum())
    if math.isinf(total):
        return total
    rests = [_beyond(side, total) for side in (decades[_DECADES:], decades[_DECADES - 1 :: -1])]
    if math.inf in rests:
        return math.inf
    if any(map(math.isnan, rests)):
        raise InputError("condition 15 cannot be decided numerically: this density ends in no power law")
    return total + sum(rests)


def _beyond(decades: np.ndarray, total: float) -> float:
    """Return the sum that follows the last of these decades, or NaN where they do not tell."""
    if decades[-1] == 0:
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        earlier, last = np.log(decades[[-11, -2]]) - np.log(decades[[-10, -1]])
    if last < 1e-12:
        return math.inf
    if abs(last - earlier) < 1e-3 * last or decades[-1] < 1e-12 * last * total:
        return float(decades[-1] / np.expm1(last))
    return math.nan


def _non_negative(losses: ArrayLike) -> np.ndarray:
    values = as_losses(losses)
    require("the smallest loss", values.min(), values.min() >= 0, "at least 0 to fit a subordinator")
    return values
