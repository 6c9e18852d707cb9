"""This module finds what a column of losses says about its own tail. Every figure is an estimate, never a guarantee."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pbtune.errors import InputError
from pbtune.theory.arguments import as_losses, require
from pbtune.theory.subordinators import Gamma, Stable, fit_distance
from pbtune.theory.tails import Empirical, eps_at, log_delta_n

HEAVY_TAIL_WARNING = "The losses look heavy-tailed: the unclipped risk may be far larger than their mean, or infinite."

_FEWEST_TAIL_ROWS = 10
_ABSURD = 1e12


@dataclass(frozen=True, kw_only=True)
class TailAnalysis:
    """`delta_n` estimates the chance that the mean of `n` losses misses the risk by `eps` or more.

    It falls to 1 - `confidence` at `eps_at_confidence`. A distance is Kolmogorov's, so smaller is a better
    fit. `tail_index` is Hill's: moments of that order and above look infinite. What the losses do not
    support (a fit to constant or negative losses, an index from a few rows) is None.
    """

    n: int
    mean: float
    eps: float
    delta_n: float
    confidence: float
    eps_at_confidence: float
    gamma: Gamma | None
    gamma_delta_n: float | None
    gamma_distance: float | None
    stable: Stable | None
    stable_distance: float | None
    tail_index: float | None
    heavy_tailed: bool

    def metrics(self) -> dict[str, float]:
        """Return the figures that exist, by name; all are finite."""
        figures = {name: value for name, value in vars(self).items() if name not in ("gamma", "stable")}
        for name, fit in (("gamma", self.gamma), ("stable", self.stable)):
            if fit:
                figures |= {f"{name}_{key}": value for key, value in vars(fit).items()}
        return {name: float(v) for name, v in figures.items() if v is not None and math.isfinite(v)}


def analyse(
    losses: np.ndarray, *, eps: float | None = None, confidence: float = 0.95, lattice: float | None = None
) -> TailAnalysis:
    """Analyse two or more finite losses. `eps` defaults to two standard errors of their mean."""
    values = np.sort(as_losses(losses))
    n = values.size
    require("the number of losses", n, n >= 2, "at least 2 for a tail estimate")
    require("eps", eps, eps is None or 0 < eps < math.inf, "above 0 and finite")
    require("confidence", confidence, 0 < 1 - confidence < 1, "between 0 and 1")
    law = Empirical(values)
    if eps is None:
        eps = 2 * law.std / math.sqrt(n - 1)
    delta_n = math.exp(log_delta_n(law, eps=eps, n=n, lattice=lattice))
    gamma = stable = None
    with suppress(InputError):
        gamma = Gamma.fit(values)
    with suppress(InputError):
        stable = Stable.fit(values)
    tail_index, heavy_tailed = _upper_tail(values)
    return TailAnalysis(
        n=n,
        mean=law.mean,
        eps=eps,
        # The default eps of constant losses is 0, and they miss their mean by nothing.
        delta_n=delta_n if law.std else 0.0,
        confidence=confidence,
        eps_at_confidence=eps_at(law, delta=1 - confidence, n=n, lattice=lattice),
        gamma=gamma,
        gamma_delta_n=math.exp(log_delta_n(gamma, eps=eps, n=n)) if gamma else None,
        gamma_distance=fit_distance(gamma, values) if gamma else None,
        stable=stable,
        stable_distance=fit_distance(stable, values) if stable else None,
        tail_index=tail_index,
        heavy_tailed=heavy_tailed,
    )


def _upper_tail(ordered: np.ndarray) -> tuple[float | None, bool]:
    """Return Hill's (1975) index from the largest sqrt(n) losses, and whether they look heavy-tailed.

    An index below 2 means an infinite variance. That alone would flag every good classifier, whose
    cross-entropy is near zero on most rows. So a second estimate of 1/index, which ignores where zero lies,
    must roughly agree: the excesses' generalised Pareto shape (Hosking and Wallis, 1987), which is 0 for an
    exponential tail and never above 1.
    """
    k = math.isqrt(ordered.size)
    threshold, top = ordered[-k - 1], ordered[-k:]
    if k < _FEWEST_TAIL_ROWS or threshold <= 0:
        return None, False
    log_excess = float((np.log(top) - np.log(threshold)).mean())
    if log_excess <= 0:
        return None, False
    excess = top - threshold
    scatter = float(excess @ np.linspace(-1, 1, k))
    shape = 2 - float(excess.sum()) / scatter if scatter > 0 else -math.inf
    # A few absurd losses hardly move a mean of logarithms, yet they are the whole risk.
    dominated = top[-1] > (ordered.size if shape > 0.9 else _ABSURD) * threshold
    power_law = log_excess > 1 / 2 and shape > min(max(log_excess / 2, 0.3), 0.9)
    return 1 / log_excess, bool(dominated or power_law)
