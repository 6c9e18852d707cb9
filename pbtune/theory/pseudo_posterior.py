"""The consistency pseudo-prior and the Gibbs pseudo-posterior of [U] are computed exactly for a finite set of models.

Each array has one entry per model; `log_deltas` holds ln delta_n (see `tails`). The pseudo-prior has seen
the data, so it is never the prior of a certificate.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pbtune.errors import InputError
from pbtune.theory.arguments import as_array, as_losses, as_probabilities, require


def pseudo_prior(
    *, prior: ArrayLike, log_deltas: ArrayLike, gamma: float, lam: float, floor: float = 0.0
) -> np.ndarray:
    """Return the law that is proportional to prior * max(delta_n, floor)^(-gamma lam): [U] equation 9, with its gamma
    restored.
    """
    no_risks = np.zeros(as_array("prior", prior).size)
    return pseudo_posterior(prior=prior, risks=no_risks, log_deltas=log_deltas, gamma=gamma, lam=lam, floor=floor)


def pseudo_posterior(
    *, prior: ArrayLike, risks: ArrayLike, log_deltas: ArrayLike, gamma: float, lam: float, floor: float = 0.0
) -> np.ndarray:
    """Return the Q that minimises E_Q[risk + lam ln max(delta_n, floor)] + KL(Q||prior)/gamma: [U] equation 8."""
    require("gamma", gamma, 0 < gamma <= 1e100, "above 0 and at most 1e100")
    require("lam", lam, 0 <= lam <= 1e100, "between 0 and 1e100")
    require("floor", floor, 0 <= floor <= 1, "between 0 and 1")
    weights, costs = as_probabilities("prior", prior), as_losses(risks)
    logs = as_array("log_deltas", log_deltas)
    if not weights.size == costs.size == logs.size:
        raise InputError("prior, risks and log_deltas must have one entry for each model")
    require("every ln delta_n", logs.max(), logs.max() <= 0, "at most 0")

    support = weights > 0
    costs = costs[support] - costs[support].min()
    with np.errstate(over="ignore"):
        if lam > 0:
            costs = costs + lam * np.maximum(logs[support], math.log(floor) if floor else -math.inf)
        if np.isinf(costs).any():
            raise InputError("a model whose delta_n is 0 would get infinite weight; give a floor above 0")
        result = np.zeros(weights.size)
        result[support] = softmax(np.log(weights[support]) - gamma * (costs - costs.min()))
    return result
