"""A metric is one entry in one table."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from pbtune.certificate.wording import subject
from pbtune.certification.checks import check_arithmetic
from pbtune.certification.decisions import Predictions
from pbtune.certification.metric_table import METRICS, MetricEntry
from pbtune.certification.metrics import Metric, Sample, is_wrong
from pbtune.certification.undrawn import certify_given, given_budget
from pbtune.errors import SettingError
from pbtune.theory.losses import Loss
from tests.certification.cases import claims_of

NAME = "negative_predictive_value"


@pytest.fixture
def added(monkeypatch):
    entry = MetricEntry(
        define=lambda context: Metric(is_wrong, (lambda answers, sample: answers.decisions != context.label,)),
        words="negative predictive value for {label}",
        side="lower",
        of_a_class=True,
    )
    monkeypatch.setitem(METRICS, NAME, entry)


def test_a_metric_without_an_entry_is_refused():
    with pytest.raises(SettingError, match="one of"):
        claims_of(NAME)


@pytest.mark.parametrize(
    ("claim", "loss", "cause"),
    [
        ({"at_most": 0.5}, None, "at_least"),
        ({"tolerance": 1.0}, None, "tolerance"),
        ({}, Loss("squared", 1.0), "for classifiers"),
    ],
)
def test_an_added_metric_is_validated(added, claim, loss, cause):
    with pytest.raises(SettingError, match=cause):
        claims_of({"metric": NAME, **claim}, loss=loss)


def test_an_added_metric_is_bounded_and_worded(added):
    decisions, targets = np.repeat([0, 0, 1], [90, 10, 50]), np.repeat([0, 1, 1], [90, 10, 50])
    claims = claims_of({"metric": NAME, "at_least": 0.8})

    stated = certify_given(Predictions(decisions), Sample(targets), claims, 0.05)

    check_arithmetic("given", stated, claims, given_budget(0.05))
    own = stated.statements[1]
    assert (own.metric, own.side, own.rows, own.met) == (NAME, "lower", 100, True)
    assert own.bound == pytest.approx(stats.beta.ppf(0.025, 90, 11))  # Clopper and Pearson, at half of delta
    certificate = SimpleNamespace(certified_task=claims.task, positive="1")
    assert subject(certificate, own) == "negative predictive value for '1'"
