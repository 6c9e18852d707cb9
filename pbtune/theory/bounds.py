"""These are the upper bounds on the true risk, for a loss in [0, 1].

Notation: `risk` is measured on the `m` bound rows; `priors` is K, the number of priors paid for; each
bound fails with probability at most `delta`. Q is the posterior, P the prior, h the drawn network,
and l = ln Q(h)/P(h). [V] is Viallard, Germain, Habrard and Morvant (2023).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pbtune.errors import InputError
from pbtune.theory.arguments import require
from pbtune.theory.betting import Histogram, betting_inverse
from pbtune.theory.binomial import binomial_inverse
from pbtune.theory.kl import EPSILON, kl_inverse

CATONI_GRID = tuple(10.0**power for power in range(-3, 4))
BINOMIAL_GRID = tuple(2**power for power in range(11))
MAX_ROWS = 10**12

DivergenceName = Literal["renyi2", "renyi-alpha", "log-ratio", "kl"]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """This is what a bound is computed from. `divergence` is the bound's own."""

    risk: float
    m: int
    priors: float
    delta: float
    divergence: float = 0.0
    alpha: float = 2.0
    samples: int = 1
    histogram: Histogram | None = None  # of the losses, which only `betting` reads
    strata: tuple[int, ...] = ()  # each class's rows, for a mean over classes, which only the Chernoff bounds read

    def __post_init__(self) -> None:
        rules = (
            ("risk", 0 <= self.risk <= 1, "between 0 and 1"),
            ("m", 1 <= self.m <= MAX_ROWS, f"between 1 and {MAX_ROWS:,}"),
            ("priors", self.priors >= 1, "at least 1"),
            ("delta", 0 < self.delta <= 1, "above 0 and at most 1"),
            ("divergence", self.divergence > -math.inf, "a number"),
            ("alpha", 1 < self.alpha < math.inf, "above 1 and finite"),
            ("samples", self.samples >= 1, "at least 1"),
            ("histogram", _is_histogram(self.histogram), "losses in [0, 1], each with a share; and these sum to 1"),
        )
        for name, holds, rule in rules:
            require(name, getattr(self, name), holds, rule)

    @property
    def union(self) -> float:
        """Return ln(K/delta)."""
        return math.log(self.priors) - math.log(self.delta)

    @property
    def maurer(self) -> float:
        """Return ln(2 K sqrt(m)/delta): E exp(m kl) is at most 2 sqrt(m) (Maurer, 2004)."""
        return self.union + math.log(2 * math.sqrt(self.m))

    @property
    def errors(self) -> int:
        """Return the count behind a 0-1 risk. A risk between two counts takes the larger."""
        return math.ceil((self.risk - 4 * EPSILON) * self.m)


def _is_histogram(pairs: Histogram | None) -> bool:
    if pairs is None:
        return True
    in_range = all(0 <= loss <= 1 and share >= 0 for loss, share in pairs)
    return in_range and math.isclose(math.fsum(share for _, share in pairs), 1)


def renyi(e: Evidence) -> float:
    """Bound the risk by [V] Corollary 6, with the Rényi divergence of order 2."""
    return renyi_alpha(replace(e, alpha=2.0))


def renyi_alpha(e: Evidence) -> float:
    """Bound the risk by [V] Theorem 2', with the divergence of order alpha. Alpha must be fixed before the draw."""
    disintegration = e.alpha / (e.alpha - 1) * (math.log(2) - math.log(e.delta))
    return kl_inverse(e.risk, (e.divergence + disintegration + math.log(2) + e.maurer) / e.m)


def rivasplata(e: Evidence) -> float:
    """Bound the risk by [V] equation 7, after Rivasplata et al. (2020), with l."""
    return kl_inverse(e.risk, (e.divergence + e.maurer) / e.m)


def blanchard_grid_size(m: int) -> int:
    return math.floor(math.sqrt(2 * math.sqrt(m) - 1))


def blanchard(e: Evidence) -> float:
    """Bound the risk by [V] equation 8, after Blanchard and Fleuret (2007), with l."""
    return kl_inverse(e.risk, _blanchard_fleuret(e, tuple(range(1, blanchard_grid_size(e.m) + 1))) / e.m)


def binomial(e: Evidence) -> float:
    """Bound the risk by Occam's hammer (Blanchard and Fleuret, 2007) on the exact binomial tail, with l."""
    return binomial_inverse(e.errors, e.m, -_blanchard_fleuret(e, BINOMIAL_GRID))


def _blanchard_fleuret(e: Evidence, grid: tuple[int, ...]) -> float:
    """Return the smallest complexity term, in nats, that Occam's hammer has for any b of the grid."""
    complexity = min((1 + 1 / b) * max(e.divergence, 0) + math.log(b + 1) for b in grid)
    return complexity + math.log(len(grid)) + e.union


def hammer(e: Evidence) -> float:
    """Bound the risk by Occam's hammer on the exact binomial tail, at a level that falls with l and needs no grid.

    A draw's p-value is below L(l) with probability at most the integral of L(l) e^l. For
    L(l) = e^-l+ (1 + l+)^(-3/2), that integral is 3.
    """
    return binomial_inverse(e.errors, e.m, -_hammer_exponent(e))


def hammer_kl(e: Evidence) -> float:
    """Bound the risk as `hammer` does, on Chernoff's tail, which also holds for AUROC and for a mean over classes."""
    return _chernoff(e, _hammer_exponent(e))


def _hammer_exponent(e: Evidence) -> float:
    excess = max(e.divergence, 0)
    return e.union + math.log(3) + excess + 1.5 * math.log1p(excess)


def _chernoff(e: Evidence, exponent: float) -> float:
    """Return the risk at which the measured one has a tail of e^-exponent (Hoeffding, 1963, Theorems 1 and 2).

    A mean over C classes has the tail of C times the smallest class's rows, and also Hoeffding's for unequal weights.
    Both bound one tail, so the smaller result is free. A class without rows counts 1.
    """
    if not e.strata:
        return kl_inverse(e.risk, exponent / e.m)
    sizes = [each * e.m / sum(e.strata) for each in e.strata if each]
    count, empty = len(sizes), len(e.strata) - len(sizes)
    risk = min(1.0, max(0.0, (e.risk * len(e.strata) - empty) / count))
    by_smallest = kl_inverse(risk, exponent / (count * min(sizes)))
    by_weights = risk + math.sqrt(exponent * sum(1 / each for each in sizes) / 2) / count
    return min(1.0, (count * min(by_smallest, by_weights) + empty) / len(e.strata) * (1 + 16 * EPSILON))


def betting(e: Evidence) -> float:
    """Bound the risk by betting, for any loss in [0, 1], with l; a network that was not drawn has l = 0.

    See `theory.betting`.

    Without a histogram, the losses are taken to be 0 or 1, which is the worst case at their mean.
    """
    return betting_inverse(e.histogram or ((0.0, 1 - e.risk), (1.0, e.risk)), e.m, e.divergence + e.union)


def catoni(e: Evidence) -> float:
    """Bound the risk by [V] equation 9, after Catoni (2007), with l.

    A negative complexity term proves nothing and gives 1.
    """
    psi = (e.divergence + e.union + math.log(len(CATONI_GRID))) / e.m
    if psi < 0:
        return 1.0
    best = min(math.expm1(-c * e.risk - psi) / math.expm1(-c) for c in CATONI_GRID)
    return min(1.0, best * (1 + 16 * EPSILON))


def stochastic(e: Evidence) -> float:
    """Bound the risk by [V] Corollary 8, with KL: the average over Q, from the mean risk of `samples` draws."""
    average = kl_inverse(e.risk, (math.log(4) - math.log(e.delta)) / e.samples)
    return kl_inverse(average, (e.divergence + math.log(2) + e.maurer) / e.m)


def holdout(e: Evidence) -> float:
    """Bound the risk as in Clopper and Pearson (1934), for a prior's mean under the 0-1 loss."""
    return binomial_inverse(e.errors, e.m, -e.union)


def holdout_kl(e: Evidence) -> float:
    """Return Chernoff's bound (Hoeffding, 1963, Theorem 1), for a prior's mean under any loss in [0, 1]."""
    return _chernoff(e, e.union)


@dataclass(frozen=True)
class Bound:
    formula: Callable[[Evidence], float]
    holds_for: Literal["draw", "average", "mean"]
    divergence: DivergenceName | None
    zero_one_only: bool = False
    may_be_declared: bool = True  # as the bound on a draw's error

    def __call__(self, evidence: Evidence) -> float:
        # Only l can be negative. Any other negative divergence would make the bound false.
        if evidence.divergence < 0 and self.divergence != "log-ratio":
            raise InputError(f"this bound's divergence cannot be negative: {evidence.divergence}")
        return self.formula(evidence)


BOUNDS = {
    "renyi": Bound(renyi, "draw", "renyi2"),
    "renyi-alpha": Bound(renyi_alpha, "draw", "renyi-alpha"),
    "rivasplata": Bound(rivasplata, "draw", "log-ratio"),
    "blanchard": Bound(blanchard, "draw", "log-ratio"),
    "catoni": Bound(catoni, "draw", "log-ratio"),
    "binomial": Bound(binomial, "draw", "log-ratio", zero_one_only=True),
    "hammer": Bound(hammer, "draw", "log-ratio", zero_one_only=True),
    "hammer-kl": Bound(hammer_kl, "draw", "log-ratio", may_be_declared=False),
    "betting": Bound(betting, "draw", "log-ratio"),
    "stochastic": Bound(stochastic, "average", "kl"),
    "holdout": Bound(holdout, "mean", None, zero_one_only=True),
    "holdout-kl": Bound(holdout_kl, "mean", None),
}


def bounds_for_one_draw(*, zero_one: bool = True) -> list[str]:
    return [
        name
        for name, bound in BOUNDS.items()
        if bound.holds_for == "draw" and bound.may_be_declared and (zero_one or not bound.zero_one_only)
    ]


def rows_needed(method: str, evidence: Evidence, target: float) -> int:
    """Return the number of bound rows at which `method` reaches `target`, all else being as in `evidence`.

    Error counts are whole, so a bound is not quite monotone in m: the result reaches the target and
    one row fewer does not.
    """

    def reaches(m: int) -> bool:
        return BOUNDS[method](replace(evidence, m=m)) <= target

    if not evidence.risk < target < 1:
        raise InputError(f"the target must lie between the risk {evidence.risk} and 1, not {target}")
    low, high = 0, 1
    while not reaches(high):
        low, high = high, high * 2
        if high > MAX_ROWS:
            raise InputError(f"no number of rows brings {method} down to {target}; raise the target")
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high


def known_method(method: str) -> str:
    if method not in BOUNDS:
        raise InputError(f"there is no bound called {method!r}; use one of {', '.join(BOUNDS)}")
    return method


def bound(
    method: str,
    *,
    risk: float,
    m: int,
    priors: float = 1,
    delta: float = 0.05,
    divergence: float = 0.0,
    samples: int = 1,
    alpha: float = 2.0,
    histogram: Sequence[Sequence[float]] | None = None,
) -> float:
    """Compute one bound on the true risk, for a loss in [0, 1].

    Args:
        method: A name in BOUNDS, such as `holdout`.
        risk: The risk on the bound rows.
        m: The number of bound rows.
        priors: K, the number of priors paid for; or a statement's `candidates`, which need not be whole.
        delta: The chance that the bound is false.
        divergence: The method's own divergence.
        samples: For `stochastic`, the draws that the risk is the mean of.
        alpha: For `renyi-alpha`, the divergence's order.
        histogram: For `betting`, each loss with the share of the rows that have it. By default, losses of 0 or 1.

    Returns:
        The bound, rounded up.

    Example:
        >>> round(bound("holdout", risk=0.08, m=30_000, priors=1000), 5)
        0.08626
    """
    evidence = Evidence(
        risk=risk,
        m=m,
        priors=priors,
        delta=delta,
        divergence=divergence,
        samples=samples,
        alpha=alpha,
        histogram=None if histogram is None else tuple((loss, share) for loss, share in histogram),
    )
    return BOUNDS[known_method(method)](evidence)
