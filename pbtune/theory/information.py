"""These are divergences and mutual information on finite spaces, in nats, for the theorems in `general`.

A learner is described by `samples`, the probability of every possible sample S, and `posteriors`, whose
row S is the distribution Q_S over hypotheses. That takes the true data distribution and every sample it
can give, so mutual information cannot be computed for a network. Order 1 is Kullback's and Shannon's.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, rel_entr, softmax

from pbtune.errors import InputError
from pbtune.theory.arguments import as_probabilities, require


def divergence(*, posterior: ArrayLike, prior: ArrayLike, alpha: float = 1.0) -> float:
    """Return Rényi's D_alpha(Q||P), as in [V] Theorem 1: KL at alpha = 1, and ln max Q/P at alpha = inf."""
    require("alpha", alpha, alpha >= 1, "at least 1")
    q, p = as_probabilities("posterior", posterior), as_probabilities("prior", prior)
    if q.size != p.size:
        raise InputError(f"the posterior has {q.size} entries and the prior {p.size}; they must match")
    q, p = q[q > 0], p[q > 0]
    if (p == 0).any():
        return math.inf
    ratios = np.log(q) - np.log(p)
    if alpha == 1:
        return max(0.0, float(q @ ratios))
    return max(0.0, float(_log_power_mean(ratios, q, alpha - 1)))


def mutual_information(*, samples: ArrayLike, posteriors: ArrayLike, alpha: float = 1.0) -> float:
    """Return Sibson's I_alpha(h; S) ([V] equation 12); at alpha = 1, Shannon's ([V] Theorem 13)."""
    weights, rows = _learner(samples, posteriors, alpha)
    if alpha == 1:
        return max(0.0, float(weights @ rel_entr(rows, weights @ rows).sum(axis=1)))
    return max(0.0, float(logsumexp(_log_masses(weights, rows, alpha))) / (1 - 1 / alpha))


def optimal_prior(*, samples: ArrayLike, posteriors: ArrayLike, alpha: float = 1.0) -> np.ndarray:
    """Return the prior that attains `mutual_information`: proportional to (E_S Q_S^alpha)^(1/alpha) ([V] sec. 6)."""
    return softmax(_log_masses(*_learner(samples, posteriors, alpha), alpha))


def _learner(samples: ArrayLike, posteriors: ArrayLike, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    require("alpha", alpha, alpha >= 1, "at least 1")
    weights = as_probabilities("samples", samples)
    rows = as_probabilities("each row of posteriors", posteriors, dimensions=2)
    if len(rows) != weights.size:
        raise InputError(f"posteriors has {len(rows)} rows for {weights.size} samples; it needs one for each")
    return weights[weights > 0], rows[weights > 0]


def _log_masses(weights: np.ndarray, rows: np.ndarray, alpha: float) -> np.ndarray:
    masses = np.full(rows.shape[1], -math.inf)
    used = rows.any(axis=0)
    with np.errstate(divide="ignore"):
        masses[used] = _log_power_mean(np.log(rows[:, used]).T, weights, alpha)
    return masses


def _log_power_mean(logs: np.ndarray, weights: np.ndarray, power: float) -> np.ndarray:
    """Return ln (sum of weights * values^power)^(1/power) along the last axis, from the values' logarithms."""
    largest = logs.max(axis=-1)
    if power == math.inf:
        return largest
    with np.errstate(over="ignore"):
        return largest + logsumexp(power * (logs - largest[..., None]) + np.log(weights), axis=-1) / power
