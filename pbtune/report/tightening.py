"""Estimates of what would tighten a bound: its own formula, with one input changed. None of them is certified."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from statistics import fmean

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
        value = _changed(statement, changed).recomputed()
        gains = statement.cost_of(value) < statement.cost_of(statement.bound) * (1 - 1e-6)
        shown = rounded_up(value, 3, ROUND_CEILING if statement.side == "upper" else ROUND_FLOOR)
        return Estimate(remedy, change, value, gains, f"about {shown}" if gains else "no gain")

    unit = statement.unit
    measured, halved = _measured(statement), _measured(_changed(statement, _half_as_far_from_perfect))
    better = f"half as far from perfect: {short(halved)} in place of {short(measured)}"
    if math.isclose(measured, halved):
        better = f"it is perfect already, at {short(measured)}" if statement.risk else "it made no mistake"
    estimates = [
        estimate(f"more {unit}s", f"twice the bound {unit}s: {2 * network.m:,}", _with_twice_the_rows),
        estimate("a better model", better, _half_as_far_from_perfect),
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


def _half_as_far_from_perfect(statement: Statement) -> Statement:
    """Halve the way to the best value, in the metric's own units. A perfect prediction set still holds one class."""
    perfect = min(statement.risk, statement.risk_of(1)) if statement.metric == "set_size" else 0.0
    if perfect == statement.risk:
        return statement

    def halfway(loss: float) -> float:
        if not statement.link:
            return (loss + perfect) / 2
        return statement.risk_of((statement.value_of(loss) + statement.value_of(perfect)) / 2)

    histogram = statement.histogram and tuple((halfway(loss), share) for loss, share in statement.histogram)
    return replace(statement, risk=halfway(statement.risk), histogram=histogram)


def _changed(statement: Statement, change: Callable[[Statement], Statement]) -> Statement:
    return replace(change(statement), parts=tuple(map(change, statement.parts)))


def _measured(statement: Statement) -> float:
    return fmean(each.value_of(each.risk) for each in statement.parts or [statement])
