"""This module holds claims as users declare them, and the checks that need no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbtune.certification.metric_table import METRICS, MetricEntry, entry_of
from pbtune.certification.metrics import BY_CLASS, DIFFERENCE, ERROR, Side
from pbtune.certification.tasks import Task
from pbtune.common.fields import setting
from pbtune.common.usercode import is_reference
from pbtune.errors import SettingError

MAX_CLAIMS = 100


@dataclass(frozen=True, kw_only=True)
class Claim:
    metric: str = setting(ERROR, "What is bounded.", choices=METRICS, or_code=True)
    at_least: float | None = setting(None, "Makes it the requirement, for a metric of which more is better.")
    at_most: float | None = setting(None, "Makes it the requirement, for a metric of which less is better.")
    by: str | None = setting(None, "One statement for each value of this column, or for each `class`.")
    tolerance: float | None = setting(None, "`miss`: how far a prediction may be from its target.", ge=0)
    k: int | None = setting(None, "`top_k_error`: among how many classes the true one must be.", ge=1)
    range: list[float] | None = setting(None, "Your own metric: `[lowest, highest]` of its values.")
    zero_one: bool = setting(False, "Your own metric: it is only ever 0 or 1, which gives a tighter bound.")
    higher_is_better: bool = setting(False, "Your own metric: bound it from below.")

    @property
    def entry(self) -> MetricEntry:
        return entry_of(self.metric)

    @property
    def required(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def side(self) -> Side:
        return "lower" if self.higher_is_better else self.entry.side

    @property
    def limits(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.range is None else (self.range[0], self.range[1])

    @property
    def is_plain_error(self) -> bool:
        return self.metric == ERROR and self.by is None

    @property
    def sets_threshold(self) -> bool:
        return self.required is not None and self.entry.threshold_on is not None

    @property
    def sets_coverage(self) -> bool:
        """Tell whether its threshold makes prediction sets or intervals, and leaves the predictions as they are."""
        return self.required is not None and self.entry.threshold_on == "sets"

    @property
    def moves_decisions(self) -> bool:
        return self.sets_threshold and not self.sets_coverage


def subgroup_columns(claims: Sequence[Claim], task: Task) -> tuple[str, ...]:
    """Return the columns that claims are by. In a regression, `class` can only be a column's name."""
    return tuple(dict.fromkeys(each.by for each in claims if each.by and not task.is_by_class(each.by)))


def check_claims(claims: Sequence[Claim], task: Task) -> None:
    """Raise SettingError at a claim that the task does not allow, or that does not fit the others."""
    if len(claims) > MAX_CLAIMS:
        raise SettingError("claims", None, f"there are {len(claims)}, and the limit is {MAX_CLAIMS}")
    requirements = [each.metric for each in claims if each.required is not None]
    if len(requirements) > 1:
        problem = (
            f"{' and '.join(requirements)} are each a requirement, but one threshold can serve only one; "
            "keep at_least or at_most on one claim, and the others are bounded at its threshold"
        )
        raise SettingError("claims", None, problem)
    for position, claim in enumerate(claims):
        if fault := _problem_with(claim, task):
            raise SettingError(f"claims[{position}].metric", claim.metric, fault)
        if claim in claims[:position] or (claim.is_plain_error and any(c.is_plain_error for c in claims[:position])):
            raise SettingError(f"claims[{position}].metric", claim.metric, "this claim is listed twice; remove one")
    abstains = any(each.sets_threshold and each.entry.abstains for each in claims)
    if not abstains and (idle := [each.metric for each in claims if each.entry.abstains]):
        problem = "the network abstains only to meet a requirement, such as {metric: answered_error, at_most: 0.05}"
        raise SettingError("claims.metric", idle[0], problem)
    if not task.loss.zero_one and sum(each.metric == "coverage" for each in claims) > 1:
        problem = "an interval's margin is chosen for one claim on coverage, and proves no second; remove one"
        raise SettingError("claims.metric", "coverage", problem)
    if not any(each.sets_coverage for each in claims):
        for idle_metric in {"coverage", "set_size"}.intersection(each.metric for each in claims):
            problem = (
                "sets and intervals are made only to meet a requirement, such as {metric: coverage, at_least: 0.9}"
            )
            raise SettingError("claims.metric", idle_metric, problem)


def refuse_without_baseline(claims: Sequence[Claim]) -> None:
    if any(each.metric == DIFFERENCE for each in claims):
        raise SettingError("claims.metric", DIFFERENCE, "it compares two models; use `pbtune certify --baseline`")


def _problem_with(claim: Claim, task: Task) -> str | None:
    is_own = is_reference(claim.metric)
    wanted, wrong = ("at_least", "at_most") if claim.side == "lower" else ("at_most", "at_least")
    if not isinstance(task, claim.entry.tasks):
        return task.other_metrics
    for key, hint in claim.entry.needs.items():
        if getattr(claim, key) is None:
            return f"it needs a `{key}`, {hint}"
    for key in (key for entry in METRICS.values() for key in entry.needs):
        if key not in claim.entry.needs and getattr(claim, key) is not None:
            return f"it takes no `{key}`"
    if not is_own and claim != replace(claim, range=None, zero_one=False, higher_is_better=False):
        return "`range`, `zero_one` and `higher_is_better` describe a metric of your own"
    if is_own and (claim.range is None) != claim.zero_one:
        return "declare either its `range`, as [lowest, highest], or `zero_one: true`"
    if claim.range is not None and not (len(claim.range) == 2 and 0 < claim.range[1] - claim.range[0] < 1e150):
        return "its `range` must be [lowest, highest]"
    if getattr(claim, wrong) is not None:
        return f"{'more' if claim.side == 'lower' else 'less'} of it is better, so it takes {wanted}, not {wrong}"
    low, high = task.error_limits if claim.metric in (ERROR, DIFFERENCE) else claim.limits
    if claim.metric == DIFFERENCE:
        low = -high
    if claim.required is not None and not low < claim.required < high:
        return f"{wanted} must lie strictly between {low:g} and {high:g}, not at {claim.required:g}"
    if claim.by is not None and not claim.by.strip():
        return "its `by` is empty; name a column, or remove it"
    if claim.by == BY_CLASS and claim.entry.over_classes:
        return "it is the mean over the classes already; use `error` or `f1` with `by: class`"
    return None
