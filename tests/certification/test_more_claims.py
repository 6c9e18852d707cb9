"""The claims that are no plain mean of errors, against values that were worked out apart from this code."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import audit_claims
from pbtune.certification.assessment import Budget, assess, require_enough_rows
from pbtune.certification.checks import check_arithmetic, check_measurements
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import BoundArguments
from pbtune.certification.undrawn import given_budget
from pbtune.errors import InputError, SettingError, VerificationError
from pbtune.theory.losses import Loss
from tests.certification.cases import claims_of
from tests.support import invoke

FIVE = tuple("01234")
COVERAGE = {"metric": "coverage", "at_least": 0.9}
ABSOLUTE = Loss("absolute", 1.0)
DRAWS_LEVEL = 0.05 * math.exp(-5) * 6**-1.5 / 3


def budget_at(claims, is_draw):
    """Each statement gets a level of 0.05, or what the hammer leaves of that for a draw with l = 5."""
    delta = 0.05 * len(claims.claims)
    if not is_draw:
        return given_budget(delta)
    drawn = BoundArguments(method="hammer", delta=delta, candidates=1, divergence=5.0)
    bounded = replace(drawn, method="betting")
    return Budget(zero_one=drawn, bounded=bounded, chernoff=replace(drawn, method="hammer-kl"), drawn=True)


def stated(claims, outputs, sample, is_draw=False):
    budget = budget_at(claims, is_draw)
    if claims.claims[-1].metrics[0].has_few_values and is_draw:  # betting needs no hammer, so it is given that level
        budget = given_budget(DRAWS_LEVEL * len(claims.claims))
    found = assess(claims.task.predictions(outputs), sample, claims, budget)
    check_arithmetic("it", found, claims, budget)
    check_measurements("it", found, claims.task.repredicted(outputs, None), sample, claims, budget)
    return found


def logits_of(labels, count=2):
    return np.eye(count)[labels]


def auroc():
    scores = np.concatenate([np.repeat([2.0, 0.0], [160, 40]), np.zeros(800)])  # a fifth of the pairs are ties
    return claims_of("auroc"), np.column_stack([np.zeros(1000), scores]), Sample(np.repeat([1, 0], [200, 800]))


def f1():
    counts = [160, 30, 40, 500]
    return claims_of("f1"), logits_of(np.repeat([1, 1, 0, 0], counts)), Sample(np.repeat([1, 0, 1, 0], counts))


def balanced_error():
    counts = [10, 90, 20, 380, 5, 45]
    claims = claims_of("balanced_error", classes=tuple("012"), accounting=3)
    return claims, logits_of(np.repeat([1, 0, 0, 1, 0, 2], counts), 3), Sample(np.repeat([0, 0, 1, 1, 2, 2], counts))


def top_k_error():
    outputs = np.repeat([[1.0, 2, 1, 0, 0], [1, 2, 0, 0, 0]], [30, 970], axis=0)  # a tie for second place is wrong
    return claims_of({"metric": "top_k_error", "k": 2}, classes=FIVE), outputs, Sample(np.zeros(1000, int))


def set_size():
    sizes = np.repeat([1, 2, 3], [700, 200, 100])
    outputs = np.where(np.arange(10) < sizes[:, None], 0.0, -50.0)
    claims = claims_of({"metric": "coverage", "at_least": 0.95}, "set_size", classes=tuple("0123456789"))
    return claims, outputs, Sample(np.zeros(1000, int))


def difference():
    own, baseline = np.repeat([1, 0, 0], [20, 50, 930]), np.repeat([0, 1, 0], [20, 50, 930])
    return claims_of("difference"), logits_of(own), Sample(np.zeros(1000, int), baseline=baseline)


@pytest.mark.parametrize(
    ("case", "values"),
    [
        (auroc, (0.840257, 0.767566)),
        (f1, (0.781874, 0.713052)),
        (balanced_error, (0.149499, 0.229186)),
        (top_k_error, (0.040472, 0.060238)),
        (set_size, (1.527300, 1.613118)),
        (difference, (-0.005425, 0.014017)),
    ],
)
def test_each_bound_has_its_known_value(case, values):
    bounds = [stated(*case(), is_draw).statements[-1].bound for is_draw in (False, True)]
    assert bounds == pytest.approx(values, abs=2e-6)


@pytest.mark.parametrize(("is_draw", "misses"), [(False, 84), (True, 60)])
def test_an_interval_and_a_set_end_at_the_order_statistic(is_draw, misses):
    found = stated(claims_of(COVERAGE, loss=ABSOLUTE), np.arange(1.0, 1001), Sample(np.zeros(1000)), is_draw)
    assert (found.threshold, found.statements[1].bound) == (pytest.approx(1000 - misses, rel=1e-12), 0.9)
    odds = np.column_stack([np.zeros(1000), np.arange(1000).clip(max=150) / 10 - 9.95])
    found = stated(claims_of(COVERAGE), odds, Sample(np.ones(1000, int)), is_draw)
    assert (found.threshold, found.statements[1].risk) == pytest.approx((misses / 10 - 10, misses / 1000))


def test_an_interval_takes_in_every_row_on_its_margin_whatever_the_rounding():
    claims, targets = claims_of(COVERAGE, loss=ABSOLUTE), np.full(100, 0.9)
    assert 0.2 + abs(0.2 - 0.9) < 0.9
    assert stated(claims, np.full(100, 0.2), Sample(targets)).statements[1].estimate == 1


def test_a_coverage_needs_enough_rows():
    claims = claims_of(COVERAGE, loss=ABSOLUTE)
    require_enough_rows(claims, Sample(np.zeros(29)), budget_at(claims, False))
    with pytest.raises(SettingError, match="at least 29 bound rows, and there are 28"):
        require_enough_rows(claims, Sample(np.zeros(28)), budget_at(claims, False))
    assert stated(claims, np.zeros(28), Sample(np.zeros(28))).met is False


def test_f1_of_many_classes_is_their_mean_and_a_class_without_rows_counts_as_worst():
    claims, outputs, sample = balanced_error()
    vocabulary = replace(claims.vocabulary, classes=tuple("0123"), positive=None)
    declared = audit_claims.read_claims(["f1", "balanced_error"], claims.task)
    wider = np.pad(outputs, ((0, 0), (0, 1)))
    _, macro, balanced = stated(audit_claims.resolve(declared, vocabulary, Loss()), wider, sample).statements
    assert [part.estimate for part in macro.parts] == pytest.approx([180 / 215, 760 / 790, 90 / 95, None])
    assert macro.bound == pytest.approx(np.mean([part.bound for part in macro.parts]))
    assert (macro.parts[3].bound, balanced.bound) == (0, pytest.approx((3 * 0.149499 + 1) / 4, abs=1e-6))


def test_a_row_without_a_finite_output_counts_as_the_worst():
    outputs = np.array([[0, 1.0], [0, np.nan], [1, 0], [np.nan, 0]] * 50)
    claims = claims_of("auroc", {"metric": "top_k_error", "k": 1}, {"metric": "coverage", "at_least": 0.3}, "set_size")
    found = stated(claims, outputs, Sample(np.tile([1, 1, 0, 0], 50)))
    assert [each.estimate for each in found.statements[1:]] == [0.25, 0.5, 0.5, 1.5]


def test_only_the_size_of_the_sets_pays_for_their_threshold():
    _, outputs, sample = auroc()
    found = stated(claims_of("auroc", COVERAGE, "set_size", "recall"), outputs, sample)
    assert [each.candidates for each in found.statements] == [1, 1, 1, 401, 1]


def test_a_narrower_interval_does_not_verify():
    claims, outputs, sample = claims_of(COVERAGE, loss=ABSOLUTE), np.arange(1.0, 1001), Sample(np.zeros(1000))
    forged = replace(stated(claims, outputs, sample), threshold=900.0)
    with pytest.raises(VerificationError, match="threshold"):
        check_measurements(
            "it", forged, claims.task.repredicted(outputs, None), sample, claims, budget_at(claims, False)
        )


@pytest.mark.parametrize(
    ("declared", "options", "cause"),
    [
        (["auroc"], {"grouped": True}, "independent rows"),
        (["f1"], {"grouped": True}, "independent rows"),
        ([COVERAGE], {"grouped": True}, "independent rows"),
        (["auroc"], {"loss": ABSOLUTE}, "for classifiers"),
        ([COVERAGE, "set_size"], {"loss": ABSOLUTE}, "for classifiers"),
        ([COVERAGE, "coverage"], {"loss": ABSOLUTE}, "proves no second"),
        (["set_size"], {}, "only to meet a requirement"),
        (["coverage"], {}, "only to meet a requirement"),
        (["top_k_error"], {}, "needs a `k`"),
        ([{"metric": "top_k_error", "k": 2}], {}, "below the number of classes"),
    ],
)
def test_a_claim_that_cannot_hold_is_refused(declared, options, cause):
    with pytest.raises(SettingError, match=cause):
        claims_of(*declared, **options)


@pytest.mark.parametrize("name", audit_claims.CASES)
def test_a_claim_is_false_within_delta_and_its_control_is_not(name):
    own, control = audit_claims.audit(audit_claims.CASES[name], runs=80)
    assert own <= stats.binom.isf(0.01, 80, 0.05) < control


@pytest.mark.parametrize(
    ("method", "divergence", "expected"), [("holdout-kl", 0, 0.149499), ("hammer-kl", 5, 0.229186)]
)
def test_the_command_recomputes_a_balanced_error(method, divergence, expected):
    arguments = ["--risk", 0.25 / 3, "--divergence", divergence, "--class-rows"]
    assert float(invoke("bound", method, *arguments, "100,400,50")) == pytest.approx(expected, abs=1e-6)
    for wrong in (["100,-1"], ["0,0"], ["100,x"], ["100,400", "--m", 9]):
        with pytest.raises(InputError):
            invoke("bound", method, *arguments, *wrong)
    with pytest.raises(InputError, match="--class-rows"):
        invoke("bound", "betting", *arguments, "100,400,50")
