"""Defines each built-in metric by a row's loss and the rows that count. The table of metrics names them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pbtune.certification.decisions import ABSTAINED, Answers
from pbtune.certification.metrics import BY_CLASS, Measurement, Metric, Sample, is_wrong
from pbtune.certification.tasks import Task
from pbtune.certification.user_metric import FunctionLoader, UserLoss
from pbtune.data.dataset import NO_PREDICTION
from pbtune.errors import SettingError

if TYPE_CHECKING:
    from pbtune.certification.claims import Claim


@dataclass(frozen=True)
class MetricContext:
    """This is all that a metric's definition may depend on. None of it is taken from the rows that are measured."""

    claim: "Claim"
    task: Task
    load: FunctionLoader | None = None  # finds a user's function
    label: int | None = None  # the class in question, for a metric `of_a_class`
    pools_classes: bool = False  # as the accounting says, and only for independent rows


def recall(context: MetricContext) -> Metric:
    assert context.label is not None
    return Metric(is_wrong).of_class(context.label)


def precision(context: MetricContext) -> Metric:
    return Metric(is_wrong, (lambda answers, sample: answers.decisions == context.label,))


def false_positive_rate(context: MetricContext) -> Metric:
    label = context.label
    assert label is not None
    return Metric(
        lambda answers, sample: _may_claim(answers, label),
        (lambda answers, sample: sample.targets != label,),
        true_class=1 - label if len(context.task.classes) == 2 else None,
    )


def _may_claim(answers: Answers, label: int | None) -> np.ndarray:
    """Mark the rows that are given the class, or that count as the worst case because they have no prediction."""
    return (answers.decisions == label) | (answers.decisions == NO_PREDICTION)


def f1(context: MetricContext) -> Metric:
    """Define F1 by the error among the rows that have the class or are given it, which is 1 minus Jaccard's index."""
    label = context.label
    return Metric(
        is_wrong, (lambda answers, sample: _may_claim(answers, label) | (sample.targets == label),), link="f1"
    )


def macro_f1(context: MetricContext) -> Metric:
    parts = (
        replace(f1(replace(context, label=label)), name="f1", side="lower", where={BY_CLASS: name})
        for label, name in enumerate(context.task.classes)
    )
    return Metric(is_wrong, parts=tuple(parts))


def balanced_error(context: MetricContext) -> Metric:
    classes = context.task.classes
    if not context.pools_classes:
        parts = (Metric(is_wrong, where={BY_CLASS: name}).of_class(label) for label, name in enumerate(classes))
        return Metric(is_wrong, parts=tuple(parts))

    def summary(answers: Answers, sample: Sample, counted: np.ndarray) -> Measurement:
        targets = sample.targets[counted]
        rows = np.bincount(targets, minlength=len(classes))
        errors = np.bincount(targets, is_wrong(answers, sample)[counted], len(classes))
        risk = float(np.where(rows, errors / np.maximum(rows, 1), 1).mean())
        return Measurement(risk, len(targets), class_rows=dict(zip(classes, rows.tolist(), strict=True)))

    return Metric(is_wrong, summary=summary)


def auroc(context: MetricContext) -> Metric:
    """Define AUROC by the pairs of a positive and another row that are ranked wrongly, with a tie as half.

    Their mean has the tail of as many independent pairs as the rarer side has rows (Hoeffding, 1963, section 5b).
    """
    label = context.label
    assert label is not None

    def summary(answers: Answers, sample: Sample, counted: np.ndarray) -> Measurement:
        by_class, is_positive = answers.class_scores, sample.targets == label
        scores = by_class.of_class(label) + np.where(is_positive, by_class.leeway, -by_class.leeway)
        is_usable = answers.decisions != NO_PREDICTION  # any pair with another row counts as wrong
        positives, others = (
            scores[counted & is_usable & is_positive],
            np.sort(scores[counted & is_usable & ~is_positive]),
        )
        sizes = [int(np.sum(counted & side)) for side in (is_positive, ~is_positive)]
        if not min(sizes):
            return Measurement(1.0, 0)
        halves = int(others.searchsorted(positives, "left").sum() + others.searchsorted(positives, "right").sum())
        return Measurement(1 - halves / (2 * sizes[0] * sizes[1]), min(sizes))

    return Metric(is_wrong, summary=summary, reads="scores")


def top_k_error(context: MetricContext) -> Metric:
    k, count = context.claim.k or 1, len(context.task.classes)
    if k >= count:
        raise SettingError("claims.k", k, f"it must be below the number of classes, which is {count}")

    def is_outside(answers: Answers, sample: Sample) -> np.ndarray:
        by_class, rows = answers.class_scores, np.arange(len(sample))
        rivals = by_class.values >= (by_class.values[rows, sample.targets] + by_class.leeway)[:, None]  # ties are wrong
        rivals[rows, sample.targets] = False
        return (rivals.sum(1) >= k) | (answers.decisions == NO_PREDICTION)

    return Metric(is_outside, reads="scores")


def coverage(context: MetricContext) -> Metric:
    def is_outside_set(answers: Answers, sample: Sample) -> np.ndarray:
        return ~answers.sets()[np.arange(len(sample)), sample.targets]

    def is_outside_interval(answers: Answers, sample: Sample) -> np.ndarray:
        lower, upper = answers.intervals()
        return ~((lower <= sample.targets) & (sample.targets <= upper))

    return Metric(is_outside_set if context.task.loss.zero_one else is_outside_interval, reads="sets")


def set_size(context: MetricContext) -> Metric:
    count = len(context.task.classes)

    def share_of_classes(answers: Answers, sample: Sample) -> np.ndarray:
        return np.where(answers.decisions == NO_PREDICTION, 1.0, answers.sets().sum(1) / count)

    return Metric(share_of_classes, zero_one=False, range=(0.0, float(count)), reads="sets", has_few_values=True)


def answered_error(context: MetricContext) -> Metric:
    return Metric(is_wrong, (lambda answers, sample: answers.decisions != ABSTAINED,))


def abstention(context: MetricContext) -> Metric:
    return Metric(lambda answers, sample: answers.decisions < 0)


def miss(context: MetricContext) -> Metric:
    tolerance = context.claim.tolerance or 0.0

    def is_beyond(answers: Answers, sample: Sample) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return ~(np.abs(answers.decisions - sample.targets) <= tolerance)

    return Metric(is_beyond)


def difference(context: MetricContext) -> Metric:
    """Define the model's error less the baseline's, row by row, so that the rows on which they agree cost little."""
    error = context.task.error()

    def halfway(answers: Answers, sample: Sample) -> np.ndarray:
        assert sample.baseline is not None
        own, other = (error.loss(each, sample).astype(np.float64) for each in (answers, Answers(sample.baseline)))
        return (own - other + 1) / 2

    return Metric(halfway, zero_one=False, range=(-error.range[1], error.range[1]), has_few_values=error.zero_one)


def users_own(context: MetricContext) -> Metric:
    assert context.load is not None
    return UserLoss(context.claim, context.task, context.load).metric()
