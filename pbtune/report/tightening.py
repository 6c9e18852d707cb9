"""Estimates of what would tighten a bound: its own formula, with one input changed. None of them is certified."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR

from pbtune.certificate.wording import rounded_up
from pbtune.certification.statements import Statement
from pbtune.common.spelling import counted
from pbtune.report.terminal import short
from pbtune.store.certificates import Certificate


@dataclass(frozen=True)
class Estimate:
    remedy: str
    change: str
    value: float  # in the metric's units
    gains: bool
    text: str


@dataclass(frozen=True)
class Tightening:
    statement: Statement
    estimates: list[Estimate]  # the largest gain first


def tightening_of(certificate: Certificate) -> Tightening | None:
    """Estimate what would tighten the best network's weakest bound.

    That is the bound on a requirement that it misses, or else on the goal. Return None if that bound has no rows.
    """
    network = certificate.networks[certificate.best]
    leading = network.assessment.unmet or [each for each in network.claims if each.goal]
    statement = max(leading, key=lambda each: each.cost_of(each.bound))
    if not statement.rows:
        return None

    def estimate(remedy: str, change: str, changed: Callable[[Statement], Statement]) -> Estimate:
        value = replace(changed(statement), parts=tuple(map(changed, statement.parts))).recomputed()
        gains = statement.cost_of(value) < statement.cost_of(statement.bound) * (1 - 1e-6)
        shown = rounded_up(value, 3, ROUND_CEILING if statement.side == "upper" else ROUND_FLOOR)
        return Estimate(remedy, change, value, gains, f"about {shown}" if gains else "no gain")

    unit = statement.unit
    measured, halved = short(statement.value_of(statement.risk)), short(statement.value_of(statement.risk / 2))
    better = f"half as far from perfect: {halved} in place of {measured}" if statement.risk else "it made no mistake"
    estimates = [
        estimate(f"more {unit}s", f"twice the bound {unit}s: {2 * network.m:,}", _with_twice_the_rows),
        estimate("a better model", better, _with_half_the_loss),
    ]
    if network.candidates > 1:
        change = f"one setting and epoch, not {certificate.priors:,}, on {counted(network.m, f'fresh {unit}')}"
        # What is left of `candidates` pays for the threshold, which a smaller grid of settings still needs.
        estimates.append(
            estimate("a smaller grid", change, lambda own: replace(own, candidates=own.candidates / network.candidates))
        )
    return Tightening(statement, sorted(estimates, key=lambda each: statement.cost_of(each.value)))


def _with_twice_the_rows(statement: Statement) -> Statement:
    return replace(statement, rows=2 * statement.rows)


def _with_half_the_loss(statement: Statement) -> Statement:
    histogram = statement.histogram and tuple((loss / 2, share) for loss, share in statement.histogram)
    return replace(statement, risk=statement.risk / 2, histogram=histogram)
