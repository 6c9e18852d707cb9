"""In the table of metrics, one entry says how a metric is claimed, measured, paid for and put into words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from pbtune.certification.decisions import ABSTAINED
from pbtune.certification.metrics import BY_CLASS, ERROR, Metric, Sample, Side, is_wrong
from pbtune.certification.statements import Statement
from pbtune.certification.tasks import Classification, Regression, Task
from pbtune.certification.user_metric import FunctionLoader, UserLoss
from pbtune.common.spelling import listed, quoted
from pbtune.data.dataset import NO_PREDICTION

if TYPE_CHECKING:
    from pbtune.certification.claims import Claim

_MOST_NAMED_CLASSES = 12


@dataclass(frozen=True)
class MetricContext:
    """This is all that a metric's definition may depend on. None of it is taken from the rows that are measured."""

    claim: "Claim"
    task: Task
    load: FunctionLoader | None = None  # finds a user's function
    label: int | None = None  # the class in question, for a metric `of_a_class`


@dataclass(frozen=True, kw_only=True)
class MetricEntry:
    """An entry describes one metric that users can claim.

    Attributes:
        define: Returns each row's loss and the conditions that pick the rows. The table supplies name and side.
        words: Its name in a sentence. It may hold `{label}`, `{classes}`, `{error}`, `{name}` and the keys of `needs`.
        tasks: The tasks that it can be claimed for.
        side: `lower` if more of it is better, so that it is bounded from below.
        needs: The keys of a claim that it cannot do without, each with a hint at its value.
        of_a_class: Whether it is about one class: the positive one, or each in turn under `by: class`.
        over_classes: Whether it is a mean over the classes, in which a rare one counts as much as a common one.
        threshold_on: What a requirement on it sets a threshold on: the positive class's score, or the confidence
            that a row needs to be answered.
        safe_end: The end of the thresholds from which its true value can only get worse. A requirement is then tested
            in a fixed sequence and does not pay for the grid, so **a wrong entry here gives false certificates**.
    """

    define: Callable[[MetricContext], Metric]
    words: str
    tasks: tuple[type[Task], ...] = (Classification,)
    side: Side = "upper"
    needs: Mapping[str, str] = field(default_factory=dict)
    of_a_class: bool = False
    over_classes: bool = False
    threshold_on: Literal["score", "confidence"] | None = None
    safe_end: Literal["lowest", "highest"] | None = None

    @property
    def abstains(self) -> bool:
        """Tell whether it speaks of a network that leaves some rows unanswered."""
        return self.threshold_on == "confidence"


def _recall(context: MetricContext) -> Metric:
    assert context.label is not None
    return Metric(is_wrong).of_class(context.label)


def _precision(context: MetricContext) -> Metric:
    return Metric(is_wrong, (lambda decisions, sample: decisions == context.label,))


def _false_positive_rate(context: MetricContext) -> Metric:
    label = context.label
    assert label is not None
    return Metric(
        lambda decisions, sample: (decisions == label) | (decisions == NO_PREDICTION),
        (lambda decisions, sample: sample.targets != label,),
        true_class=1 - label if len(context.task.classes) == 2 else None,
    )


def _balanced_error(context: MetricContext) -> Metric:
    classes = enumerate(context.task.classes)
    parts = tuple(Metric(is_wrong, where={BY_CLASS: name}).of_class(label) for label, name in classes)
    return Metric(is_wrong, parts=parts)


def _miss(context: MetricContext) -> Metric:
    tolerance = context.claim.tolerance or 0.0

    def is_beyond(decisions: np.ndarray, sample: Sample) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return ~(np.abs(decisions - sample.targets) <= tolerance)

    return Metric(is_beyond)


def _users_own(context: MetricContext) -> Metric:
    assert context.load is not None
    return UserLoss(context.claim, context.task, context.load).metric()


METRICS: dict[str, MetricEntry] = {
    ERROR: MetricEntry(
        define=lambda context: context.task.error(),
        words="{error}",
        tasks=(Classification, Regression),
    ),
    "recall": MetricEntry(
        define=_recall,
        words="recall of {label}",
        side="lower",
        of_a_class=True,
        threshold_on="score",
        safe_end="lowest",
    ),
    "precision": MetricEntry(
        define=_precision,
        words="precision of {label}",
        side="lower",
        of_a_class=True,
        threshold_on="score",
    ),
    "false_positive_rate": MetricEntry(
        define=_false_positive_rate,
        words="false-positive rate of {label}",
        of_a_class=True,
        threshold_on="score",
        safe_end="highest",
    ),
    "balanced_error": MetricEntry(
        define=_balanced_error,
        words="balanced error over the classes {classes}",  # they are named, since a rare one may be in no row
        over_classes=True,
    ),
    "answered_error": MetricEntry(
        define=lambda context: Metric(is_wrong, (lambda decisions, sample: decisions != ABSTAINED,)),
        words="error on the rows that it answers",
        threshold_on="confidence",
    ),
    "abstention": MetricEntry(
        define=lambda context: Metric(lambda decisions, sample: decisions < 0),
        words="rate of abstaining",
        threshold_on="confidence",
    ),
    "miss": MetricEntry(
        define=_miss,
        words="rate of missing by more than {tolerance:.15g}",
        tasks=(Regression,),
        needs={"tolerance": "in the target's units"},
    ),
}

_USERS_OWN = MetricEntry(define=_users_own, words="{name}", tasks=(Classification, Regression))


def entry_of(metric: str) -> MetricEntry:
    """Return a metric's entry. A name that the table lacks is that of a user's function."""
    return METRICS.get(metric, _USERS_OWN)


def subject_of(statement: Statement, task: Task, positive: str | None) -> str:
    """Say what a statement is about, such as `recall of 'relapse' where sex is 'F'`."""
    entry = entry_of(statement.metric)
    where = dict(statement.where or {})
    label = where.pop(BY_CLASS, None) if task.is_by_class(BY_CLASS) else None
    classes = [(part.where or {})[BY_CLASS] for part in statement.parts]
    words = entry.words.format(
        name=statement.metric,
        error=task.error_words,
        label=quoted(label or positive or ""),
        classes=listed(classes, _MOST_NAMED_CLASSES),
        **{key: getattr(statement, key) for key in entry.needs},
    )
    if label is not None and not entry.of_a_class:
        words += f" on the class {quoted(label)}"
    return words + "".join(f" where {column} is {quoted(value)}" for column, value in where.items())
