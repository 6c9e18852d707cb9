"""An assessment shares one network's delta among its claims, chooses its threshold, and bounds each claim there."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import numpy as np

from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.claims import Claim
from pbtune.certification.decisions import WIDEST, Answers, Predictions, answer
from pbtune.certification.metrics import BY_CLASS, Measurement, Metric, Sample
from pbtune.certification.statements import Assessment, BoundArguments, Statement, score_of
from pbtune.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A budget is what one network may spend: its whole share of delta, and its bound for each kind of loss."""

    zero_one: BoundArguments  # for a 0-1 loss on independent rows
    bounded: BoundArguments  # for any loss in [0, 1], and so for a group's mean
    chernoff: BoundArguments  # for a metric that is no mean over independent rows
    drawn: bool = False

    @property
    def delta(self) -> float:
        return self.bounded.delta

    @property
    def candidates(self) -> float:
        return self.bounded.candidates

    def for_metric(self, metric: Metric, *, grouped: bool) -> BoundArguments:
        if metric.summary:
            return self.chernoff
        return self.zero_one if metric.zero_one and not grouped else self.bounded


@dataclass(frozen=True, kw_only=True)
class PlannedStatement:
    """A planned statement says, before any row is read, what it is about, and what it pays."""

    claim: Claim
    metric: Metric
    arguments: BoundArguments
    grouped: bool
    goal: bool = False
    in_sequence: bool = False
    parts: tuple["PlannedStatement", ...] = ()

    def measure(self, answers: Answers, sample: Sample) -> Statement:
        if self.parts:
            return self.of_parts([part.measure(answers, sample) for part in self.parts])
        return self.of_measurement(self.metric.measure(answers, sample))

    def of_measurement(self, measured: Measurement) -> Statement:
        return self._statement(
            measured,
            self.metric.value_of(self.arguments.unit_bound(measured)),
            measured.rows > 0 and 0 not in (measured.class_rows or {}).values(),
        )

    def of_parts(self, parts: Sequence[Statement]) -> Statement:
        measured = Measurement(
            self.metric.risk_of(fmean(part.value_of(part.risk) for part in parts)), sum(part.rows for part in parts)
        )
        whole = self._statement(measured, fmean(part.bound for part in parts), all(part.rows for part in parts))
        return replace(whole, parts=tuple(parts))

    def _statement(self, measured: Measurement, bound: float, estimated: bool) -> Statement:
        metric, required = self.metric, self.claim.required
        met = None if required is None else metric.cost_of(bound) <= metric.cost_of(required)
        return Statement(
            **asdict(self.arguments),
            metric=metric.name,
            where=metric.where or None,
            side=metric.side,
            range=metric.range,
            link=metric.link,
            # A fixed sequence proves the required value, and nothing tighter.
            bound=required if met and self.in_sequence and required is not None else bound,
            estimate=metric.value_of(measured.risk) if estimated else None,
            risk=measured.risk,
            rows=measured.rows,
            unit="group" if self.grouped else "row",
            goal=self.goal,
            required=required,
            met=met,
            tolerance=self.claim.tolerance,
            k=self.claim.k,
            histogram=measured.histogram,
            class_rows=measured.class_rows,
        )


def plan(claims: ClaimSet, budget: Budget) -> list[PlannedStatement]:
    """Divide delta equally among the claims, then among each one's `by` values, then among a mean's parts."""
    grouped, sequence = claims.vocabulary.group is not None, _fixed_sequence(claims)
    # Given the labels, rows of the other class are independent of a threshold that one class's rows chose. That
    # fails where one group has rows of both, and for a draw, whose level depends on all the rows.
    independent = sequence is not None and not claims.covers and not grouped and not budget.drawn
    chosen_by = next((each.metrics[0].true_class for each in claims.claims if each.declared is sequence), None)

    def planned(claim: Claim, metric: Metric, delta: float) -> PlannedStatement:
        apart = independent and metric.true_class not in (None, chosen_by)
        is_moved = metric.reads == "sets" or (metric.reads == "decisions" and claims.rule is not None)
        grid = len(claims.thresholds) if is_moved and claim is not sequence and not apart else 1
        own = budget.for_metric(metric, grouped=grouped)
        return PlannedStatement(
            claim=claim,
            metric=metric,
            arguments=replace(own, delta=delta, candidates=float(own.candidates * grid)),
            grouped=grouped,
            in_sequence=claim is sequence,
            parts=tuple(planned(Claim(), part, delta / len(metric.parts)) for part in metric.parts),
        )

    return [
        replace(
            planned(claim.declared, metric, budget.delta / len(claims.claims) / len(claim.metrics)),
            goal=position == claims.goal,
        )
        for position, claim in enumerate(claims.claims)
        for metric in claim.metrics
    ]


def assess(predictions: Predictions, sample: Sample, claims: ClaimSet, budget: Budget) -> Assessment:
    """Bound every claim about a network, from its predictions on the bound rows."""
    if (sample.groups is None) != (claims.vocabulary.group is None):  # the bound would count the wrong units
        raise ValueError("the rows must have groups if, and only if, the claims speak of groups")
    planned = plan(claims, budget)
    threshold = choose_threshold(predictions, sample, claims, planned)
    answers = answer(predictions, claims.rule, threshold)
    return Assessment(
        tuple(each.measure(answers, sample) for each in planned), threshold, budget.delta, budget.candidates
    )


def choose_threshold(
    predictions: Predictions, sample: Sample, claims: ClaimSet, planned: Sequence[PlannedStatement]
) -> float | None:
    if not claims.has_threshold:
        return None
    required = [each for each in planned if each.claim.required is not None]
    goals = [each for each in planned if each.goal]

    def score_at(threshold: float) -> float:
        answers = answer(predictions, claims.rule, threshold)
        return score_of([each.measure(answers, sample) for each in (*required, *goals)])

    def passes(threshold: float) -> bool:
        answers = answer(predictions, claims.rule, threshold)
        return all(each.measure(answers, sample).met for each in required)

    if claims.covers:
        # A fixed sequence too. Fewer rows are covered at each step, so bisection finds the last point that passes.
        steps = _margins(predictions, sample) if claims.has_intervals else claims.thresholds
        first_failure = bisect_left(steps, True, key=lambda step: not passes(float(step)))
        return float(steps[max(0, first_failure - 1)])
    if (walk := fixed_walk(claims)) is None:  # every statement pays for the grid, so any point may be taken
        return min((run[len(run) // 2] for run in _runs(predictions, claims.thresholds)), key=score_at)
    # A fixed sequence, from the safe end: a false claim needs the first point that truly fails to pass its test.
    chosen = float(walk[0])
    for run in _runs(predictions, walk):
        if not passes(run[0]):
            break
        chosen = run[-1]
    return chosen


def fixed_walk(claims: ClaimSet) -> np.ndarray | None:
    """Return the thresholds from the safe end on, if the requirement is tested in a fixed sequence."""
    if (sequence := _fixed_sequence(claims)) is None:
        return None
    return claims.thresholds if sequence.entry.safe_end == "lowest" else claims.thresholds[::-1]


def _fixed_sequence(claims: ClaimSet) -> Claim | None:
    """Return the requirement, if it is one that can only get worse as the threshold moves away from one end."""
    claim = claims.requirement
    return claim if claim and claim.entry.safe_end and (claim.sets_coverage or claim.by != BY_CLASS) else None


def _margins(predictions: Predictions, sample: Sample) -> np.ndarray:
    """Return the margins at which an interval's coverage changes, from the widest down.

    Each is a row's absolute error, and so much more that the interval's rounded ends still take in the row.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.maximum(np.abs(predictions.values), np.abs(sample.targets))
        margins = np.abs(predictions.values - sample.targets) + 4 * np.spacing(sizes)
    return np.append(WIDEST, np.unique(margins[margins < WIDEST])[::-1])


def require_enough_rows(claims: ClaimSet, sample: Sample, budget: Budget) -> None:
    """Refuse a coverage that these rows could not prove even if all were covered. It reads only how many they are."""
    for each in plan(claims, budget):
        if not each.claim.sets_coverage:
            continue
        unanswered = Answers(np.zeros(len(sample)))
        counted = np.all(
            [np.ones(len(sample)), *(meets(unanswered, sample) for meets in each.metric.conditions)], axis=0
        )
        rows = int(counted.sum())
        if not each.of_measurement(Measurement(0.0, rows)).met:
            needed = each.of_measurement(Measurement(0.0, max(1, rows))).rows_needed()
            where = "".join(f" where {column} is {value!r}" for column, value in each.metric.where.items())
            problem = f"proving it takes at least {needed or 0:,} bound rows{where}, and there are {rows:,}"
            raise SettingError("claims.at_least", each.claim.required, f"{problem}; require less, or give more rows")


def _runs(predictions: Predictions, thresholds: np.ndarray) -> Iterator[list[float]]:
    """Return the thresholds in order, in runs that decide every row alike."""
    assert predictions.scores is not None
    below = np.searchsorted(np.sort(predictions.scores), thresholds, side="right")
    return (run.tolist() for run in np.split(thresholds, np.flatnonzero(np.diff(below)) + 1))
