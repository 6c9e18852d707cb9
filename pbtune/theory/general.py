"""These are the general theorems of [V], Viallard, Germain, Habrard and Morvant (2023), for any positive phi(h, S).

S is the sample, P the prior, Q the posterior learned from S, and h a draw from Q. Unless it says otherwise,
a function returns an upper bound on ln phi(h, S) that fails with probability at most `delta` over S and h.
`log_moment` is ln E phi(h', S')^power, over a fresh sample S' and h' drawn from P, or any upper bound on
it; each function names its power. `information` computes the divergences for finite spaces.
"""

import math

import numpy as np

from pbtune.theory.arguments import require
from pbtune.theory.kl import kl_inverse


def average_kl_bound(*, kl: float, log_moment: float, delta: float) -> float:
    """Bound E_Q ln phi for all Q at once, by Theorem 1, equation 1 (Germain et al., 2009). The power is 1."""
    return _divergence(kl) + _number("log_moment", log_moment) + _price(delta)


def average_renyi_bound(*, renyi: float, alpha: float, log_moment: float, delta: float) -> float:
    """Bound ln E_Q phi for all Q, by Theorem 1, equation 2 (Bégin et al., 2016). The power is alpha/(alpha-1)."""
    return (_divergence(renyi) + _number("log_moment", log_moment) + _price(delta)) / _power(alpha)


def disintegrated_bound(*, renyi: float, alpha: float, log_moment: float, delta: float, priors: int = 1) -> float:
    """Apply Theorem 2, and Theorem 2' where P is chosen among several `priors`. The power is alpha/(alpha-1).

    At alpha = inf this is the second half of Corollary 3: the power is 1, and `renyi` is ln max Q/P.
    """
    require("priors", priors, priors >= 1, "at least 1")
    markov = math.log(2) + _price(delta)
    moment = _number("log_moment", log_moment) + markov + math.log(priors)
    return markov + (_divergence(renyi) + moment) / _power(alpha)


def disintegrated_limit_bound(*, log_supremum: float, delta: float) -> float:
    """Apply Corollary 3 as alpha -> 1, from the logarithm of phi's essential supremum."""
    return _number("log_supremum", log_supremum) + math.log(2) + _price(delta)


def parameterised_bound(*, renyi2: float, log_lambda: float, log_moment: float, delta: float) -> float:
    """Apply Theorem 4, for every lambda at once. The power is 2. Lambda is a logarithm, since e^renyi2 overflows."""
    require("log_lambda", log_lambda, math.isfinite(log_lambda), "finite")
    both = np.logaddexp(log_lambda + _divergence(renyi2), _paid_moment(log_moment, delta) - log_lambda)
    return float(both) - math.log(2)


def best_log_lambda(*, renyi2: float, log_moment: float, delta: float) -> float:
    """Return, by Proposition 5, the ln lambda at which Theorem 4 is least, and equals Theorem 2 with alpha = 2."""
    require("renyi2", renyi2, 0 <= renyi2 < math.inf, "at least 0 and finite")
    return (_paid_moment(log_moment, delta) - renyi2) / 2


def sibson_bound(*, information: float, alpha: float, log_moment: float, delta: float) -> float:
    """Apply Theorem 9, with Sibson's mutual information. The power is alpha/(alpha-1), under `optimal_prior`.

    At alpha = inf this is the second half of Corollary 15. The paper prints that moment under P, which
    makes it false; as in its proof, it must be under the optimal prior too.
    """
    return _price(delta) + (_divergence(information) + _number("log_moment", log_moment)) / _power(alpha)


def sibson_limit_bound(*, log_supremum: float, delta: float) -> float:
    """Apply Corollary 15 as alpha -> 1, from the logarithm of phi's essential supremum."""
    return _number("log_supremum", log_supremum) + _price(delta)


def sibson_risk_bound(
    *, risk: float, m: int, information: float, alpha: float, delta: float, pinsker: bool = False
) -> float:
    """Bound, by Corollary 16, the true risk of h, for a loss in [0, 1], by equation J17 or (`pinsker`) J18."""
    require("risk", risk, 0 <= risk <= 1, "between 0 and 1")
    require("m", m, 1 <= m < math.inf, "at least 1")
    psi = (_divergence(information) + math.log(2 * math.sqrt(m)) + _power(alpha) * _price(delta)) / m
    return min(1.0, risk + math.sqrt(psi / 2)) if pinsker else kl_inverse(risk, psi)


def shannon_bound(*, information: float, log_moment: float, delta: float) -> float:
    """Apply Theorem 13, with Shannon's mutual information, for phi >= 1. The power is 1, under `optimal_prior`."""
    require("log_moment", log_moment, log_moment >= 0, "at least 0, since Theorem 13 needs phi >= 1")
    _check_delta(delta)
    return (_divergence(information) + log_moment) / delta


def _paid_moment(log_moment: float, delta: float) -> float:
    """Return ln(8 E phi^2 / delta^3)."""
    return _number("log_moment", log_moment) + 3 * (math.log(2) + _price(delta))


def _price(delta: float) -> float:
    _check_delta(delta)
    return -math.log(delta)


def _check_delta(delta: float) -> None:
    require("delta", delta, 0 < delta <= 1, "above 0 and at most 1")


def _power(alpha: float) -> float:
    require("alpha", alpha, alpha > 1, "above 1")
    return alpha / (alpha - 1) if alpha < math.inf else 1.0


def _divergence(value: float) -> float:
    require("a divergence or a mutual information", value, value >= 0, "at least 0")
    return value


def _number(name: str, value: float) -> float:
    require(name, value, value > -math.inf, "a number")
    return value
