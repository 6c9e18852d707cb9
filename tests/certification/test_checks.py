"""Checking refuses statements that are wrong, and accepts right ones from a device that rounds otherwise."""

from dataclasses import replace

import numpy as np
import pytest

from pbtune.certification.assessment import plan
from pbtune.certification.checks import check_arithmetic, check_measurements
from pbtune.certification.decisions import Answers, decide
from pbtune.certification.metrics import Sample
from pbtune.certification.undrawn import certify_given, given_budget
from pbtune.errors import VerificationError
from pbtune.theory.losses import Loss
from tests.certification.cases import claims_of

BUDGET = given_budget(0.05)
SEQUENCE = claims_of({"metric": "recall", "at_least": 0.7}, "false_positive_rate", "balanced_error")
SAMPLE = Sample(np.arange(200) % 2)


def logits(scores):
    return np.column_stack([np.zeros(len(scores)), scores])


OUTPUTS = logits(np.random.default_rng(0).normal(2 * SAMPLE.targets - 1))


def certified(outputs, sample, claims):
    return certify_given(claims.task.predictions(outputs, claims.rule), sample, claims, 0.05)


def check(stated, outputs, sample, claims, **units):
    check_arithmetic("given", stated, claims, BUDGET)
    check_measurements("given", stated, claims.task.repredicted(outputs, claims.rule, **units), sample, claims, BUDGET)


def moved_to(threshold):
    """Statements that are measured and computed rightly, at a threshold that the sequence did not choose."""
    decisions = decide(SEQUENCE.task.predictions(OUTPUTS, SEQUENCE.rule), SEQUENCE.rule, threshold)
    statements = tuple(each.measure(Answers(decisions), SAMPLE) for each in plan(SEQUENCE, BUDGET))
    return replace(certified(OUTPUTS, SAMPLE, SEQUENCE), statements=statements, threshold=threshold)


@pytest.mark.parametrize(
    ("position", "change"),
    [
        (0, {"candidates": 1.0}),
        (0, {"method": "betting"}),
        (2, {"delta": 0.05}),
        (2, {"risk": 0.0}),
        (2, {"rows": 200}),
        (2, {"where": {"site": "a"}}),
        (2, {"unit": "group"}),
        (1, {}),  # the tight bound, where a sequence proves only the required value
    ],
)
def test_a_statement_that_pays_less_is_refused_though_its_bound_follows(position, change):
    stated = certified(OUTPUTS, SAMPLE, SEQUENCE)
    check(stated, OUTPUTS, SAMPLE, SEQUENCE)
    statements, wrong = list(stated.statements), replace(stated.statements[position], **change)
    statements[position] = replace(wrong, bound=wrong.recomputed(), estimate=wrong.value_of(wrong.risk))
    with pytest.raises(VerificationError, match=rf"claims\[{position}\]"):
        check(replace(stated, statements=tuple(statements)), OUTPUTS, SAMPLE, SEQUENCE)


@pytest.mark.parametrize("threshold", [-3.0, 0.123])
def test_another_threshold_is_refused(threshold):
    with pytest.raises(VerificationError, match="threshold"):
        check(moved_to(threshold), OUTPUTS, SAMPLE, SEQUENCE)


def test_a_sequence_that_is_not_met_away_from_its_safe_end_is_refused_without_the_rows():
    with pytest.raises(VerificationError, match="safe end"):
        check_arithmetic("given", moved_to(1.0), SEQUENCE, BUDGET)
    few = Sample(SAMPLE.targets[:6])
    stated = certified(OUTPUTS[:6], few, SEQUENCE)
    assert stated.unmet
    check(stated, OUTPUTS[:6], few, SEQUENCE)


def test_rounding_may_move_the_best_point_of_a_grid_anywhere():
    claims, sample = claims_of({"metric": "precision", "at_least": 0.5}), Sample(np.array([1, 0] * 51))
    here, there, clear = (logits([1 + by, 1 - by, *[5.05, -5.05] * 50]) for by in (1e-7, -1e-7, 0.01))
    stated = certified(here, sample, claims)
    assert stated.threshold == 1 != certified(there, sample, claims).threshold
    check(stated, there, sample, claims)
    with pytest.raises(VerificationError, match="threshold"):
        check(replace(stated, threshold=2.0), clear, sample, claims)


def test_a_distant_center_excuses_no_risk():
    claims, sample = claims_of(loss=Loss("squared", clip=4)), Sample(1e6 + np.random.default_rng(0).normal(size=100))
    outputs, units = np.full(100, 1e6), {"center": 1e6, "scale": 1.0}
    check(certified(outputs + 1e-6, sample, claims), outputs, sample, claims, **units)
    with pytest.raises(VerificationError, match="risk"):
        check(certified(sample.targets, sample, claims), outputs, sample, claims, **units)


def test_large_groups_excuse_no_more_than_rows_do():
    claims, sample = (
        claims_of(loss=Loss("absolute", clip=1), grouped=True),
        Sample(np.full(10_000, 9.5), np.arange(10_000) % 5),
    )
    outputs = np.full(10_000, 10.0)
    check(certified(outputs - 1e-5, sample, claims), outputs, sample, claims)
    with pytest.raises(VerificationError, match="risk"):
        check(certified(outputs - 0.1, sample, claims), outputs, sample, claims)


def test_a_histogram_with_the_right_mean_and_less_spread_is_refused():
    claims, sample, outputs = claims_of(loss=Loss("absolute", clip=1)), Sample(np.zeros(100)), np.tile([0.0, 0.5], 50)
    with pytest.raises(VerificationError, match="histogram"):
        check(certified(np.full(100, 0.25), sample, claims), outputs, sample, claims)
