"""In the table of metrics, one entry says how a metric is claimed, measured, paid for and put into words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pbtune.certification import metric_losses as losses
from pbtune.certification.metric_losses import MetricContext
from pbtune.certification.metrics import BY_CLASS, DIFFERENCE, ERROR, Metric, Side
from pbtune.certification.statements import Statement
from pbtune.certification.tasks import Classification, Regression, Task
from pbtune.common.spelling import listed, quoted

_MOST_NAMED_CLASSES = 12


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
        threshold_on: What a requirement on it sets a threshold on: the positive class's score, the confidence
            that a row needs to be answered, or what goes into a prediction set or interval.
        safe_end: The end of the thresholds from which its true value can only get worse. A requirement is then tested
            in a fixed sequence and does not pay for the grid, so **a wrong entry here gives false certificates**.
        reads_scores: Whether a classifier's labels are not enough for it.
        allows_groups: Whether it is a mean over rows, which can be taken over groups instead.
        is_of_pairs: Whether it compares rows with each other, so that a subgroup's value misses the pairs across.
        without_a_class: The metric that it stands for where there are many classes, and none is positive.
    """

    define: Callable[[MetricContext], Metric]
    words: str
    tasks: tuple[type[Task], ...] = (Classification,)
    side: Side = "upper"
    needs: Mapping[str, str] = field(default_factory=dict)
    of_a_class: bool = False
    over_classes: bool = False
    threshold_on: Literal["score", "confidence", "sets"] | None = None
    safe_end: Literal["lowest", "highest"] | None = None
    reads_scores: bool = False
    allows_groups: bool = True
    is_of_pairs: bool = False
    without_a_class: str | None = None

    @property
    def abstains(self) -> bool:
        """Tell whether it speaks of a network that leaves some rows unanswered."""
        return self.threshold_on == "confidence"


METRICS: dict[str, MetricEntry] = {
    ERROR: MetricEntry(
        define=lambda context: context.task.error(),
        words="{error}",
        tasks=(Classification, Regression),
    ),
    "recall": MetricEntry(
        define=losses.recall,
        words="recall of {label}",
        side="lower",
        of_a_class=True,
        threshold_on="score",
        safe_end="lowest",
    ),
    "precision": MetricEntry(
        define=losses.precision,
        words="precision of {label}",
        side="lower",
        of_a_class=True,
        threshold_on="score",
    ),
    "false_positive_rate": MetricEntry(
        define=losses.false_positive_rate,
        words="false-positive rate of {label}",
        of_a_class=True,
        threshold_on="score",
        safe_end="highest",
    ),
    "balanced_error": MetricEntry(
        define=losses.balanced_error,
        words="balanced error over the classes {classes}",  # they are named, since a rare one may be in no row
        over_classes=True,
    ),
    "auroc": MetricEntry(
        define=losses.auroc,
        words="AUROC for {label}",
        side="lower",
        of_a_class=True,
        reads_scores=True,
        allows_groups=False,
        is_of_pairs=True,
    ),
    "f1": MetricEntry(
        define=losses.f1,
        words="F1 score of {label}",
        side="lower",
        of_a_class=True,
        allows_groups=False,
        without_a_class="macro_f1",
    ),
    "macro_f1": MetricEntry(
        define=losses.macro_f1,
        words="macro F1 score over the classes {classes}",
        side="lower",
        over_classes=True,
        allows_groups=False,
    ),
    "top_k_error": MetricEntry(
        define=losses.top_k_error,
        words="top-{k} error",
        needs={"k": "the number of classes among which the true one must be"},
        reads_scores=True,
    ),
    "coverage": MetricEntry(
        define=losses.coverage,
        words="coverage",
        tasks=(Classification, Regression),
        side="lower",
        threshold_on="sets",
        safe_end="lowest",
        reads_scores=True,
        allows_groups=False,
    ),
    "set_size": MetricEntry(
        define=losses.set_size,
        words="mean number of classes in a prediction set",
        reads_scores=True,
        allows_groups=False,
    ),
    "answered_error": MetricEntry(
        define=losses.answered_error,
        words="error on the rows that it answers",
        threshold_on="confidence",
    ),
    "abstention": MetricEntry(
        define=losses.abstention,
        words="rate of abstaining",
        threshold_on="confidence",
    ),
    "miss": MetricEntry(
        define=losses.miss,
        words="rate of missing by more than {tolerance:.15g}",
        tasks=(Regression,),
        needs={"tolerance": "in the target's units"},
    ),
    DIFFERENCE: MetricEntry(
        define=losses.difference,
        words="{error} less that of the baseline",
        tasks=(Classification, Regression),
    ),
}

_USERS_OWN = MetricEntry(define=losses.users_own, words="{name}", tasks=(Classification, Regression))


def entry_of(metric: str) -> MetricEntry:
    """Return a metric's entry. A name that the table lacks is that of a user's function."""
    return METRICS.get(metric, _USERS_OWN)


def subject_of(statement: Statement, task: Task, positive: str | None) -> str:
    """Say what a statement is about, such as `recall of 'relapse' where sex is 'F'`."""
    entry = entry_of(statement.metric)
    if statement.parts and entry.without_a_class:
        entry = METRICS[entry.without_a_class]
    where = dict(statement.where or {})
    label = where.pop(BY_CLASS, None) if task.is_by_class(BY_CLASS) else None
    classes = [*(statement.class_rows or ())] or [(part.where or {})[BY_CLASS] for part in statement.parts]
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
