"""The bounds as docs/recompute.md prints them, written with scipy and none of pbtune's code."""

from math import ceil, exp, floor, log, log2, sqrt
from statistics import fmean

import numpy as np
from scipy import optimize, special, stats


def root(excess, low):
    return optimize.brentq(excess, low, 1 - 1e-15, xtol=1e-14) if excess(low) < 0 < excess(1 - 1e-15) else 1.0


def klinv(q, psi):
    return root(lambda p: special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - psi, q)


def bininv(k, m, level):
    return stats.beta.isf(level, round(k) + 1, m - round(k)) if round(k) < m else 1.0


def betting(histogram, m, level):
    stakes = [1 / (1 + 2**j) for j in range(-3, ceil(log2(m) / 2) + 1)]

    def excess(p):
        logs = [m * sum(share * log(1 + stake * (p - x) / (1 - p)) for x, share in histogram) for stake in stakes]
        return special.logsumexp(logs) - np.log(len(stakes)) - level

    return root(excess, 0)


def unit_bound(claim):
    r, m, delta, k = claim["risk"], claim["rows"], claim["delta"], claim["candidates"]
    d, alpha, size = claim["divergence"], claim.get("alpha"), floor(sqrt(2 * sqrt(m) - 1))

    def chernoff(exponent):
        if not (sizes := list(claim.get("class_rows", {}).values())):
            return klinv(r, exponent / m)
        by_weights = r + sqrt(exponent * sum(1 / each for each in sizes) / 2) / len(sizes)
        return min(klinv(r, exponent / (len(sizes) * min(sizes))), by_weights)

    formulas = {
        "holdout-kl": lambda: chernoff(log(k / delta)),
        "hammer-kl": lambda: chernoff(log(3 * k / delta) + max(d, 0) + 1.5 * log(1 + max(d, 0))),
        "holdout": lambda: bininv(r * m, m, delta / k),
        "hammer": lambda: bininv(r * m, m, delta / (3 * k) * exp(-max(d, 0)) * (1 + max(d, 0)) ** -1.5),
        "betting": lambda: betting(claim.get("histogram", [(0, 1 - r), (1, r)]), m, d + log(k / delta)),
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
    return formulas[claim["method"]]()


def bound_of(claim):
    """The bound of one entry of a network's `claims` in certificate.json, before a fixed sequence caps it."""
    if "parts" in claim:
        return fmean(map(bound_of, claim["parts"]))
    (low, high), unit = claim["range"], unit_bound(claim) if claim["rows"] else 1
    if claim.get("link") == "f1":
        return 2 * (1 - unit) / (2 - unit)
    return low + unit * (high - low) if claim["side"] == "upper" else high - unit * (high - low)
