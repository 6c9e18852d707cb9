"""Each metric's value, condition and side, on rows that can be counted by hand."""

import math

import numpy as np
import pytest

from pbtune.certification.decisions import ABSTAINED, Answers, Rule, decide
from pbtune.certification.metrics import Sample
from pbtune.certification.tasks import Classification
from pbtune.certification.undrawn import certify_given
from pbtune.data.dataset import NO_PREDICTION
from pbtune.errors import SettingError
from pbtune.theory.losses import Loss
from tests.certification.cases import claims_of

ABSTAINING = {"metric": "abstention", "at_most": 0.5}
DECISIONS = np.array([1, 1, 0, ABSTAINED, NO_PREDICTION, 1, 0, 0, 0, 2, ABSTAINED, NO_PREDICTION])
TARGETS = np.array([1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 2])
SAMPLE = Sample(TARGETS, subgroups={"site": np.arange(12) % 2})


def measured(claim, sample=SAMPLE, **more):
    """The value, rows and side of each of a claim's statements."""
    claims = claims_of(
        *([] if claim == ABSTAINING else [ABSTAINING]), claim, classes=("0", "1", "2"), sites="ab", **more
    )
    metrics = claims.claims[0 if claim == "error" else -1].metrics
    found = [
        (each, each.measure(Answers(DECISIONS), sample)) for metric in metrics for each in metric.parts or [metric]
    ]
    return [(pytest.approx(each.value_of(one.risk)), one.rows, each.side) for each, one in found]


@pytest.mark.parametrize(
    ("claim", "side", "expected"),
    [
        ("error", "upper", [(7 / 12, 12)]),
        ("recall", "lower", [(2 / 5, 5)]),
        ("precision", "lower", [(2 / 3, 3)]),
        ("false_positive_rate", "upper", [(2 / 7, 7)]),  # an output that is not finite counts, an abstention not
        ("balanced_error", "upper", [(3 / 6, 6), (3 / 5, 5), (1, 1)]),
        ("answered_error", "upper", [(5 / 10, 10)]),
        (ABSTAINING, "upper", [(4 / 12, 12)]),
        ({"metric": "recall", "by": "site"}, "lower", [(1 / 3, 3), (1 / 2, 2)]),
        ({"metric": "recall", "by": "class"}, "lower", [(3 / 6, 6), (2 / 5, 5), (0, 1)]),
        ({"metric": "precision", "by": "class"}, "lower", [(3 / 4, 4), (2 / 3, 3), (0, 1)]),
        ({"metric": "false_positive_rate", "by": "class"}, "upper", [(3 / 6, 6), (2 / 7, 7), (2 / 11, 11)]),
        ({"metric": "answered_error", "by": "class"}, "upper", [(2 / 5, 5), (2 / 4, 4), (1, 1)]),
    ],
)
def test_a_classifiers_metrics(claim, side, expected):
    assert measured(claim) == [(*each, side) for each in expected]


def test_each_group_counts_once_and_one_without_such_a_row_drops_out():
    sample = Sample(TARGETS, np.array([0, 3, 3, 3, 3, 3, 5, 5, 5, 5, 5, 5]))
    assert measured("recall", sample, grouped=True) == [((1 + 1 / 4) / 2, 2, "lower")]
    assert measured("error", sample, grouped=True) == [((0 + 4 / 5 + 3 / 6) / 3, 3, "upper")]


def test_a_users_metric_sees_labels_may_leave_rows_out_and_gets_the_worst_for_no_output():
    def gain(prediction, target):
        return None if target == "0" else 0 if prediction is None else 3 if prediction == target else -1

    claim = {"metric": "my.py:gain", "range": [-2, 3], "higher_is_better": True}
    assert measured(claim, function=gain) == [((3 + 3 - 1 + 0 - 2 - 2) / 6, 6, "lower")]


@pytest.mark.parametrize(
    ("declared", "value"), [({"range": [0, 1]}, 1.01), ({"range": [0, 1]}, math.nan), ({"zero_one": True}, 0.5)]
)
def test_a_users_value_outside_what_was_declared_is_refused(declared, value):
    with pytest.raises(SettingError, match="was declared"):
        measured({"metric": "my.py:f", **declared}, function=lambda prediction, target: value)


def test_a_regressions_metrics():
    claims = claims_of({"metric": "miss", "tolerance": 1}, loss=Loss("squared", clip=4))
    outputs = np.array([0, -1, 1.5, 3, 1e200, np.nan, -np.inf])
    error, miss = certify_given(claims.task.predictions(outputs), Sample(np.zeros(7)), claims, 0.05).statements
    assert (error.estimate, miss.estimate) == pytest.approx(((1 + 2.25 + 4 * 4) / 7, 5 / 7))
    assert error.estimate < error.bound < 4
    assert miss.estimate < miss.bound < 1


def test_without_a_row_a_bound_is_vacuous_and_an_absent_class_counts_one():
    claims = claims_of("recall", "precision", "balanced_error")
    predictions, sample = Classification().predictions(np.tile([1.0, 0], (50, 1))), Sample(np.zeros(50, int))
    _, recall, precision, balanced = certify_given(predictions, sample, claims, 0.08).statements
    assert [(each.bound, each.estimate, each.rows) for each in (recall, precision)] == [(0, None, 0)] * 2
    assert (balanced.bound, balanced.estimate) == (pytest.approx((1 - 0.01 ** (1 / 50) + 1) / 2), None)


@pytest.mark.parametrize(
    ("rule", "threshold", "expected"),
    [
        (None, None, ["b", "b", "a", None, None]),
        (Rule(positive=1), 1.0, ["b", "a", "a", None, None]),
        (Rule(positive=1), -20.0, ["b", "b", "b", None, None]),
        (Rule(positive=0), -1.0, ["b", "b", "a", None, None]),
        (Rule(positive=0), -1.1, ["b", "a", "a", None, None]),
        (Rule(), 1.0, ["b", None, "a", None, None]),
    ],
)
def test_a_score_must_be_above_the_threshold_and_an_output_finite(rule, threshold, expected):
    logits = np.float32([[0, 2], [1, 2], [3, 0], [0, np.inf], [np.nan, 0]])
    task = Classification(("a", "b"))
    assert task.answers(decide(task.predictions(logits, rule), rule, threshold)).tolist() == expected


def test_confidence_is_the_log_odds_of_the_likeliest_class():
    assert Rule().scores(np.log([[0.1, 0.6, 0.3]])) == pytest.approx([math.log(0.6 / 0.4)])
