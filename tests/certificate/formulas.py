"""The bounds as docs/guarantee.md prints them, written with scipy and none of pbtune's code."""

from math import exp, floor, log, sqrt

from scipy import optimize, special, stats


def klinv(q, psi):
    def excess(p):
        return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - psi

    return optimize.brentq(excess, q, 1 - 1e-15, xtol=1e-14) if excess(1 - 1e-15) > 0 else 1.0


def bininv(k, m, level):
    return stats.beta.isf(level, round(k) + 1, m - round(k)) if round(k) < m else 1.0


def bound_of(network, priors):
    """The bound of one network of certificate.json."""
    r, m, delta, k = network["empirical_risk"], network["m"], network["delta"], priors
    d, alpha, size = network.get("divergence", 0), network.get("alpha", 2), floor(sqrt(2 * sqrt(m) - 1))
    formulas = {
        "holdout": lambda: bininv(r * m, m, delta / k),
        "binomial": lambda: min(
            bininv(r * m, m, delta * exp(-(1 + 1 / b) * max(d, 0)) / (11 * k * (b + 1)))
            for b in (2**power for power in range(11))
        ),
        "rivasplata": lambda: klinv(r, (d + log(2 * k * sqrt(m) / delta)) / m),
        "blanchard": lambda: min(
            klinv(r, ((1 + 1 / b) * max(d, 0) + log((b + 1) * k * size / delta)) / m) for b in range(1, size + 1)
        ),
        "catoni": lambda: min(
            (1 - exp(-c * r - (d + log(7 * k / delta)) / m)) / (1 - exp(-c))
            for c in (10.0**power for power in range(-3, 4))
        ),
        "renyi": lambda: klinv(r, (d + log(16 * k * sqrt(m) / delta**3)) / m),
        "renyi-alpha": lambda: klinv(r, (d + alpha / (alpha - 1) * log(2 / delta) + log(4 * k * sqrt(m) / delta)) / m),
    }
    return formulas[network["method"]]()
