"""Declared claims, resolved against the data's classes and subgroups into the metrics that are bounded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pbtune.certification import metrics
from pbtune.certification.claims import OF_A_CLASS, OF_ABSTAINING, Claim
from pbtune.certification.decisions import THRESHOLDS, Rule
from pbtune.certification.metrics import BY_CLASS, ERROR, Metric
from pbtune.certification.sample import Sample
from pbtune.certification.user_metric import FunctionLoader, UserLoss
from pbtune.common.spelling import canonical, listed, tidy
from pbtune.common.usercode import is_reference
from pbtune.data.annotations import MAX_SUBGROUPS
from pbtune.errors import SettingError
from pbtune.theory.losses import Loss


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The names in the data that claims speak of. They are part of its schema."""

    classes: tuple[str, ...] | None
    positive: str | None = None  # the class that `recall` and its kin are about, where one is needed
    group: str | None = None  # what names a row's group, if rows have groups
    subgroups: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class ResolvedClaim:
    """A claim, with one metric for each of its `by` values."""

    declared: Claim
    metrics: tuple[Metric, ...]


@dataclass(frozen=True, kw_only=True)
class ClaimSet:
    """All that is claimed of each network. The first claim is the error."""

    claims: tuple[ResolvedClaim, ...]
    vocabulary: Vocabulary
    goal: int = 0  # the position of the claim that networks are ranked by
    rule: Rule | None = None  # how the requirement's threshold decides, if it sets one
    thresholds: np.ndarray = field(default_factory=lambda: THRESHOLDS)

    @property
    def error(self) -> Metric:
        return self.claims[0].metrics[0]

    @property
    def requirement(self) -> Claim | None:
        return next((each.declared for each in self.claims if each.declared.required is not None), None)

    @property
    def is_plain(self) -> bool:
        """Whether nothing is claimed but the error, over independent rows."""
        return len(self.claims) == 1 and self.requirement is None and self.vocabulary.group is None

    @property
    def weighs_classes(self) -> bool:
        """Whether the goal or the requirement gives a rare class as much say as a common one."""
        steering = (self.claims[self.goal].declared, self.requirement or Claim())
        by_class = (each.metric in (*OF_A_CLASS, "balanced_error") or each.by == BY_CLASS for each in steering)
        return self.vocabulary.classes is not None and any(by_class)


def positive_class(declared: object, classes: tuple[str, ...] | None, claims: Sequence[Claim]) -> str | None:
    """The class that the user calls positive. Of two, it is by default the second, if any claim needs one."""
    if declared is None:
        needed = any(each.metric in OF_A_CLASS for each in claims)
        return classes[1] if needed and classes and len(classes) == 2 else None
    if classes is None:
        raise SettingError("data.positive", declared, "a regression has no classes; remove it")
    text = tidy(str(declared))
    matches = [text] if text in classes else [name for name in classes if canonical(name) == canonical(text)]
    if len(matches) != 1:
        raise SettingError("data.positive", declared, f"there is no such label; the labels are {listed(classes, 20)}")
    return matches[0]


def resolve(
    declared: Sequence[Claim], vocabulary: Vocabulary, loss: Loss, load: FunctionLoader | None = None
) -> ClaimSet:
    """`declared` has passed `check_claims`. `load` finds a user's metric when it is first measured."""
    error = next((each for each in declared if each.is_plain_error), Claim())
    ordered = [error, *(each for each in declared if each is not error)]
    goal = next((each for each in declared if each.required is None), error)
    return ClaimSet(
        claims=tuple(ResolvedClaim(each, _metrics_of(each, vocabulary, loss, load)) for each in ordered),
        vocabulary=vocabulary,
        goal=ordered.index(goal),
        rule=next((_rule_of(each, vocabulary) for each in declared if each.sets_threshold), None),
    )


def try_user_metrics(claims: ClaimSet, targets: np.ndarray) -> None:
    for claim in claims.claims:
        if isinstance(loss := claim.metrics[0].loss, UserLoss):
            loss.try_out(targets)


def _rule_of(claim: Claim, vocabulary: Vocabulary) -> Rule:
    if claim.metric in OF_ABSTAINING:
        return Rule()
    classes = vocabulary.classes or ()
    if len(classes) != 2:
        problem = (
            f"a requirement on it sets a threshold, which needs two classes, and there are {len(classes)}; "
            "claim it without at_least or at_most, or require answered_error"
        )
        raise SettingError("claims.metric", claim.metric, problem)
    return Rule(classes.index(str(vocabulary.positive)))


def _metrics_of(claim: Claim, vocabulary: Vocabulary, loss: Loss, load: FunctionLoader | None) -> tuple[Metric, ...]:
    classes = vocabulary.classes
    if claim.sets_threshold:
        _rule_of(claim, vocabulary)  # its refusal says more than one about the positive class would
    if claim.by == BY_CLASS and classes is not None:
        if len(classes) > 10 * MAX_SUBGROUPS:
            raise SettingError("claims.by", claim.by, f"{len(classes):,} classes are too many for a statement each")
        whole = None if claim.metric in OF_A_CLASS else _metric_of(claim, vocabulary, loss, load)
        return tuple(
            replace(whole.of_class(label) if whole else _of_a_class(claim, label, classes), where={BY_CLASS: name})
            for label, name in enumerate(classes)
        )
    metric = _metric_of(claim, vocabulary, loss, load)
    if claim.by is None:
        return (metric,)
    values = enumerate(vocabulary.subgroups[claim.by])
    return tuple(metric.among(claim.by, name, partial(_has_value, claim.by, code)) for code, name in values)


def _has_value(column: str, code: int, decisions: np.ndarray, sample: Sample) -> np.ndarray:
    return sample.subgroups[column] == code


def _metric_of(claim: Claim, vocabulary: Vocabulary, loss: Loss, load: FunctionLoader | None) -> Metric:
    classes = vocabulary.classes or ()
    if is_reference(claim.metric):
        assert load is not None
        return UserLoss(claim, vocabulary.classes, load).metric()
    if claim.metric in OF_A_CLASS:
        if vocabulary.positive is None:
            problem = f"of {len(classes)} classes, say which it is about: add `by: class`, or set data.positive"
            raise SettingError("claims.metric", claim.metric, problem)
        return _of_a_class(claim, classes.index(vocabulary.positive), classes)
    return {
        ERROR: lambda: metrics.error(loss),
        "balanced_error": lambda: metrics.balanced_error(classes),
        "answered_error": metrics.answered_error,
        "abstention": metrics.abstention,
        "miss": lambda: metrics.miss(claim.tolerance or 0.0),
    }[claim.metric]()


def _of_a_class(claim: Claim, label: int, classes: tuple[str, ...]) -> Metric:
    if claim.metric == "false_positive_rate":
        return metrics.false_positive_rate(label, len(classes))
    return metrics.recall(label) if claim.metric == "recall" else metrics.precision(label)
