"""Stated claims are checked against their own entries, and against predictions that were made again."""

import math
from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from pbtune.certification.assessment import Budget, PlannedStatement, choose_threshold, fixed_walk, plan
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import WIDEST, Answers, Repredicted
from pbtune.certification.metrics import Metric, Sample
from pbtune.certification.statements import Assessment, Statement
from pbtune.certification.tasks import ClassRecall
from pbtune.errors import VerificationError
from pbtune.theory.betting import HISTOGRAM_GRID, Histogram


def expect(what: str, stated: object, computed: object, slack: float = 0.0) -> None:
    """Raise VerificationError unless an entry is what it works out as, up to rounding or `slack`."""
    if isinstance(computed, int | float) and isinstance(stated, int | float) and (slack or type(computed) is float):
        agree = math.isclose(stated, computed, rel_tol=1e-9, abs_tol=slack)
    else:
        agree = stated == computed
    if not agree:
        raise VerificationError(f"{what} is stated as {stated!r}, and works out as {computed!r}")


def check_arithmetic(name: str, stated: Assessment, claims: ClaimSet, budget: Budget) -> None:
    """Check that the statements are the ones claimed, and that each bound follows from its own measurement."""
    is_margin = claims.has_intervals and 0 <= (stated.threshold or 0) <= WIDEST
    if (stated.threshold is None) == claims.has_threshold or not (
        is_margin or stated.threshold in (None, *claims.thresholds)
    ):
        raise VerificationError(f"{name}.threshold is not one that the certificate paid for")
    expect(f"{name}.delta", stated.delta, budget.delta)
    expect(f"{name}.candidates", stated.candidates, float(budget.candidates))
    _check_each(f"{name}.claims", stated.statements, plan(claims, budget))
    # Elsewhere, the bound of a requirement that is not met would have to pay for the grid.
    if stated.unmet and (walk := fixed_walk(claims)) is not None and stated.threshold != walk[0]:
        raise VerificationError(f"{name}.threshold must be {walk[0]:g}, the safe end, where the requirement is not met")


def check_measurements(
    name: str, stated: Assessment, again: Repredicted, sample: Sample, claims: ClaimSet, budget: Budget
) -> None:
    """Check that the threshold is the one that these rows choose, and each estimate the one that they give."""
    planned = plan(claims, budget)
    # A fixed sequence ends between its extremes. The best point of a grid can jump anywhere if one row crosses a
    # threshold, and every point of it is paid for.
    if stated.threshold is not None and (fixed_walk(claims) is not None or not again.may_cross(claims.thresholds)):
        chosen = [choose_threshold(each, sample, claims, planned) or 0.0 for each in again]
        # Rounding moves each row its own way, so an interval's margin can move as far as any row does.
        moved = np.nan_to_num(again.upper.values - again.found.values).max() if claims.has_intervals else 0.0
        if not min(chosen) - moved <= stated.threshold <= max(chosen) + moved:
            expect(f"{name}.threshold", stated.threshold, chosen[0])
    answers = again.answers(claims.rule, stated.threshold)
    for position, (statement, own) in enumerate(zip(stated.statements, planned, strict=True)):
        for part, planned_part in zip(statement.parts or [statement], own.parts or [own], strict=True):
            what = f"{name}.claims[{position}]" if position else f"{name}.empirical_risk: {name}.claims[0]"
            _check_measurement(what, part, planned_part.metric, answers, sample)


def check_recall(
    name: str, stated: Sequence[ClassRecall], decisions: Sequence[np.ndarray], sample: Sample, claims: ClaimSet
) -> None:
    found = claims.task.recall_by_class(decisions[0], sample.targets) or ()
    unsure = int(np.any([each != decisions[0] for each in decisions], axis=0).sum())
    expect(f"the number of {name}.measured_recall", len(stated), len(found))
    for own, again in zip(stated, found, strict=True):
        expect(f"{name}.measured_recall", (own.label, own.rows), (again.label, again.rows))
        expect(f"{name}.measured_recall of {own.label!r}", own.recall, again.recall, unsure / max(1, again.rows))


def slack_of(metric: Metric, answers: Sequence[Answers], sample: Sample) -> tuple[float, int]:
    """Return how far rounding could move a metric's risk, and its count of rows."""
    if metric.summary and metric.reads == "scores":
        found, *others = (metric.measure(each, sample).risk for each in answers)
        return max(abs(each - found) for each in others) * (1 + 1e-9), 0
    (losses, counted), *extremes = (metric.rows(each, sample) for each in answers)
    flipped = np.any([counts != counted for _, counts in extremes], axis=0)
    moved = np.max([np.where(counted & counts, np.abs(other - losses), 0) for other, counts in extremes], axis=0)
    if sample.groups is not None:  # a row moves its group's mean by its own part only
        moved = moved / np.maximum(1, np.bincount(sample.groups, counted & ~flipped))[sample.groups]
    measured = metric.measure(answers[0], sample)
    if sizes := list((measured.class_rows or {}).values()):  # a row weighs more in a smaller class
        return float((moved / np.maximum(1, sizes)[sample.targets]).sum()) / len(sizes) * (1 + 1e-9), 0
    rows = max(1, measured.rows - int(flipped.sum()))
    return (float(moved.sum()) + 2 * int(flipped.sum())) / rows * (1 + 1e-9), int(flipped.sum())


def _check_each(name: str, stated: Sequence[Statement], planned: Sequence[PlannedStatement]) -> None:
    expect(f"the number of {name}", len(stated), len(planned))
    for position, (statement, own) in enumerate(zip(stated, planned, strict=True)):
        what = f"{name}[{position}]"
        _check_each(f"{what}.parts", statement.parts, own.parts)
        if statement.histogram is not None:
            losses, shares = np.array(statement.histogram).T
            expect(f"the sum of {what}.histogram", float(shares.sum()), 1.0)
            expect(f"the mean of {what}.histogram", float(losses @ shares), statement.risk, 1e-12)
        expected = own.of_parts(statement.parts) if own.parts else own.of_measurement(statement.measured)
        for key in (each.name for each in fields(Statement)):
            expect(f"{what}.{key}", getattr(statement, key), getattr(expected, key), 1e-9 * (key == "divergence"))


def _check_measurement(
    what: str, stated: Statement, metric: Metric, answers: Sequence[Answers], sample: Sample
) -> None:
    measured, (slack, rows) = metric.measure(answers[0], sample), slack_of(metric, answers, sample)
    expect(f"{what}.class_rows", stated.class_rows, measured.class_rows)
    expect(f"{what}.rows", stated.rows, measured.rows, rows)
    expect(f"{what}.risk", stated.risk, measured.risk, slack)
    if stated.histogram and _distance(stated.histogram, measured.histogram or ()) > slack + 1e-9:
        raise VerificationError(f"{what}.histogram is not that of the losses")


def _distance(first: Histogram, second: Histogram) -> float:
    """Return how far the losses of one histogram must move, on average, to give the other."""
    points = np.union1d(HISTOGRAM_GRID, [loss for loss, _ in (*first, *second)])
    below = [sum((share * (points >= loss) for loss, share in each), np.zeros(len(points))) for each in (first, second)]
    return float(np.abs(below[0] - below[1])[:-1] @ np.diff(points))
