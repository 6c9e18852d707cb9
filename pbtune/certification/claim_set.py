"""Declared claims are resolved against the data's classes and subgroups into the metrics that are bounded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pbtune.certification.claims import Claim
from pbtune.certification.decisions import THRESHOLDS, WIDEST, Answers, Predictions, Rule
from pbtune.certification.metric_losses import MetricContext
from pbtune.certification.metric_table import METRICS
from pbtune.certification.metrics import BY_CLASS, Metric, Sample
from pbtune.certification.tasks import Task, task_of_classes, task_of_loss
from pbtune.certification.user_metric import FunctionLoader, UserLoss
from pbtune.data.annotations import MAX_SUBGROUPS
from pbtune.errors import SettingError
from pbtune.theory.accounting import NEWEST_RULES, Rules, Shares
from pbtune.theory.losses import Loss


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """Claims speak of these names in the data, which are part of its schema."""

    classes: tuple[str, ...] | None
    positive: str | None = None  # the class that `recall` and its kin are about, where one is needed
    group: str | None = None  # what names a row's group, if rows have groups
    subgroups: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class ResolvedClaim:
    """A resolved claim has one metric for each of its `by` values."""

    declared: Claim
    metrics: tuple[Metric, ...]


@dataclass(frozen=True, kw_only=True)
class ClaimSet:
    """A claim set holds all that is claimed of each network. The first claim is the error."""

    claims: tuple[ResolvedClaim, ...]
    vocabulary: Vocabulary
    task: Task
    goal: int = 0  # the position of the claim that networks are ranked by
    rule: Rule | None = None  # how the requirement's threshold decides, if it changes decisions
    thresholds: np.ndarray = field(default_factory=lambda: THRESHOLDS)

    @property
    def error(self) -> Metric:
        return self.claims[0].metrics[0]

    @property
    def requirement(self) -> Claim | None:
        return next((each.declared for each in self.claims if each.declared.required is not None), None)

    @property
    def covers(self) -> bool:
        """Tell whether the network has a threshold for prediction sets, or a margin for intervals."""
        return any(each.declared.sets_coverage for each in self.claims)

    @property
    def has_threshold(self) -> bool:
        return self.rule is not None or self.covers

    @property
    def has_intervals(self) -> bool:
        return self.covers and not self.task.loss.zero_one

    @property
    def reads_scores(self) -> bool:
        return any(each.declared.entry.reads_scores for each in self.claims)

    def needed_of(self, predictions: Predictions) -> Predictions:
        """Return the predictions without the classes' scores, which are large, unless a claim reads them."""
        return predictions if self.reads_scores else replace(predictions, by_class=None)

    @property
    def is_plain(self) -> bool:
        """Tell whether nothing is claimed but the error, over independent rows."""
        return len(self.claims) == 1 and self.requirement is None and self.vocabulary.group is None

    @property
    def weighs_classes(self) -> bool:
        """Tell whether the goal or the requirement gives a rare class as much say as a common one."""
        steering = (self.claims[self.goal].declared, self.requirement or Claim())
        return any(
            each.entry.of_a_class or each.entry.over_classes or self.task.is_by_class(each.by) for each in steering
        )


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The terms say what is claimed and how it is paid for. All of it is fixed before a bound row is read."""

    claims: ClaimSet
    shares: Shares
    draw_method: str  # for the draw's error, and for each claim with the same kind of loss


def positive_class(declared: object, classes: tuple[str, ...] | None, claims: Sequence[Claim]) -> str | None:
    """Return the class that the user calls positive. Of two, it is by default the second, if any claim needs one."""
    task = task_of_classes(classes)
    if declared is not None:
        return task.positive_class(declared)
    is_needed = any(each.entry.of_a_class for each in claims)
    return task.classes[1] if is_needed and len(task.classes) == 2 else None


def resolve(
    declared: Sequence[Claim],
    vocabulary: Vocabulary,
    loss: Loss,
    load: FunctionLoader | None = None,
    rules: Rules = NEWEST_RULES,
) -> ClaimSet:
    """Resolve claims that have passed `check_claims`. `load` finds a user's metric when it is first measured."""
    task = task_of_loss(loss, vocabulary.classes)
    error = next((each for each in declared if each.is_plain_error), Claim())
    ordered = [error, *(each for each in declared if each is not error)]
    goal = next((each for each in declared if each.required is None), error)
    context = partial(MetricContext, task=task, load=load, pools_classes=rules.pools_classes and not vocabulary.group)
    claims = ClaimSet(
        claims=tuple(ResolvedClaim(each, _metrics_of(context(each), vocabulary)) for each in ordered),
        task=task,
        vocabulary=vocabulary,
        goal=ordered.index(goal),
        rule=next((_rule_of(each, vocabulary) for each in declared if each.moves_decisions), None),
    )
    return replace(claims, thresholds=np.array([WIDEST])) if claims.has_intervals else claims


def try_user_metrics(claims: ClaimSet, targets: np.ndarray) -> None:
    for claim in claims.claims:
        if isinstance(loss := claim.metrics[0].loss, UserLoss):
            loss.try_out(targets)


def _rule_of(claim: Claim, vocabulary: Vocabulary) -> Rule:
    if claim.entry.abstains:
        return Rule()
    classes = vocabulary.classes or ()
    if len(classes) != 2:
        problem = (
            f"a requirement on it sets a threshold, which needs two classes, and there are {len(classes)}; "
            "claim it without at_least or at_most, or require answered_error"
        )
        raise SettingError("claims.metric", claim.metric, problem)
    return Rule(classes.index(str(vocabulary.positive)))


def _metrics_of(context: MetricContext, vocabulary: Vocabulary) -> tuple[Metric, ...]:
    """Return a claim's metric, or one for each of its `by` values."""
    claim, classes = context.claim, context.task.classes
    if vocabulary.group and not claim.entry.allows_groups:
        problem = "its bound needs independent rows, and these come in groups; claim `error`, `recall` or their kin"
        raise SettingError("claims.metric", claim.metric, problem)
    if claim.moves_decisions:
        _rule_of(claim, vocabulary)  # its refusal says more than one about the positive class would
    if context.task.is_by_class(claim.by):
        return _metrics_by_class(context)
    if claim.entry.of_a_class and not (vocabulary.positive is None and claim.entry.without_a_class):
        if vocabulary.positive is None:
            problem = f"of {len(classes)} classes, say which it is about: add `by: class`, or set data.positive"
            raise SettingError("claims.metric", claim.metric, problem)
        context = replace(context, label=classes.index(vocabulary.positive))
    metric = _defined(context)
    if claim.by is None:
        return (metric,)
    values = enumerate(vocabulary.subgroups[claim.by])
    return tuple(metric.among(claim.by, name, partial(_has_value, claim.by, code)) for code, name in values)


def _metrics_by_class(context: MetricContext) -> tuple[Metric, ...]:
    claim, classes = context.claim, context.task.classes
    if len(classes) > 10 * MAX_SUBGROUPS:
        raise SettingError("claims.by", claim.by, f"{len(classes):,} classes are too many for a statement each")
    if claim.entry.of_a_class:
        metrics = [_defined(replace(context, label=label)) for label in range(len(classes))]
    else:
        whole = _defined(context)
        metrics = [whole.of_class(label) for label in range(len(classes))]
    return tuple(replace(metric, where={BY_CLASS: name}) for metric, name in zip(metrics, classes, strict=True))


def _defined(context: MetricContext) -> Metric:
    claim, entry = context.claim, context.claim.entry
    if context.label is None and entry.without_a_class:
        entry = METRICS[entry.without_a_class]
    return replace(entry.define(context), name=claim.metric, side=claim.side)


def _has_value(column: str, code: int, answers: Answers, sample: Sample) -> np.ndarray:
    return sample.subgroups[column] == code
