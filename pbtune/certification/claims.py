"""Claims as users declare them, and the checks that need no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbtune.certification.metrics import BY_CLASS, ERROR, Side
from pbtune.common.fields import setting
from pbtune.common.usercode import is_reference
from pbtune.errors import SettingError

MAX_CLAIMS = 100

OF_A_CLASS = ("recall", "precision", "false_positive_rate")  # a requirement on one of these sets the threshold
IN_SEQUENCE = ("recall", "false_positive_rate")  # these only get worse as it moves away from one end
OF_ABSTAINING = ("answered_error", "abstention")  # a requirement on one of these sets the confidence for answering
_OF_CLASSIFIERS = (*OF_A_CLASS, "balanced_error", *OF_ABSTAINING)
_MORE_IS_BETTER = ("recall", "precision")


@dataclass(frozen=True, kw_only=True)
class Claim:
    metric: str = setting(ERROR, "What is bounded.", choices=(ERROR, *_OF_CLASSIFIERS, "miss"), or_code=True)
    at_least: float | None = setting(None, "Makes it the requirement, for a metric of which more is better.")
    at_most: float | None = setting(None, "Makes it the requirement, for a metric of which less is better.")
    by: str | None = setting(None, "One statement for each value of this column, or for each `class`.")
    tolerance: float | None = setting(None, "`miss`: how far a prediction may be from its target.", ge=0)
    range: list[float] | None = setting(None, "Your own metric: `[lowest, highest]` of its values.")
    zero_one: bool = setting(False, "Your own metric: it is only ever 0 or 1, which gives a tighter bound.")
    higher_is_better: bool = setting(False, "Your own metric: bound it from below.")

    @property
    def required(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def side(self) -> Side:
        return "lower" if self.metric in _MORE_IS_BETTER or self.higher_is_better else "upper"

    @property
    def limits(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.range is None else (self.range[0], self.range[1])

    @property
    def is_plain_error(self) -> bool:
        return self.metric == ERROR and self.by is None

    @property
    def sets_threshold(self) -> bool:
        return self.required is not None and self.metric in (*OF_A_CLASS, *OF_ABSTAINING)


def subgroup_columns(claims: Sequence[Claim], *, regression: bool) -> tuple[str, ...]:
    """The columns that claims are by. In a regression, `class` can only be a column's name."""
    return tuple(dict.fromkeys(each.by for each in claims if each.by and (regression or each.by != BY_CLASS)))


def check_claims(claims: Sequence[Claim], *, regression: bool) -> None:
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
        if fault := _problem_with(claim, regression):
            raise SettingError(f"claims[{position}].metric", claim.metric, fault)
        if claim in claims[:position] or (claim.is_plain_error and any(c.is_plain_error for c in claims[:position])):
            raise SettingError(f"claims[{position}].metric", claim.metric, "this claim is listed twice; remove one")
    abstains = any(each.sets_threshold and each.metric in OF_ABSTAINING for each in claims)
    if not abstains and (idle := [each.metric for each in claims if each.metric in OF_ABSTAINING]):
        problem = "the network abstains only to meet a requirement, such as {metric: answered_error, at_most: 0.05}"
        raise SettingError("claims.metric", idle[0], problem)


def _problem_with(claim: Claim, regression: bool) -> str | None:
    is_own = is_reference(claim.metric)
    wanted, wrong = ("at_least", "at_most") if claim.side == "lower" else ("at_most", "at_least")
    if regression and claim.metric in _OF_CLASSIFIERS:
        return "it is for classifiers; a regression has `error` (its clipped loss), `miss` and metrics of your own"
    if claim.metric == "miss" and not regression:
        return "it is for regression; a classifier's misses are its `error`, or 1 minus its `recall`"
    if (claim.metric == "miss") != (claim.tolerance is not None):
        return "it needs a `tolerance`, in the target's units" if claim.metric == "miss" else "it takes no `tolerance`"
    if not is_own and claim != replace(claim, range=None, zero_one=False, higher_is_better=False):
        return "`range`, `zero_one` and `higher_is_better` describe a metric of your own"
    if is_own and (claim.range is None) != claim.zero_one:
        return "declare either its `range`, as [lowest, highest], or `zero_one: true`"
    if claim.range is not None and not (len(claim.range) == 2 and 0 < claim.range[1] - claim.range[0] < 1e150):
        return "its `range` must be [lowest, highest]"
    if getattr(claim, wrong) is not None:
        return f"{'more' if claim.side == 'lower' else 'less'} of it is better, so it takes {wanted}, not {wrong}"
    low, high = (0.0, float("inf")) if regression and claim.metric == ERROR else claim.limits
    if claim.required is not None and not low < claim.required < high:
        return f"{wanted} must lie strictly between {low:g} and {high:g}, not at {claim.required:g}"
    if claim.by is not None and not claim.by.strip():
        return "its `by` is empty; name a column, or remove it"
    if claim.by == BY_CLASS and claim.metric == "balanced_error":
        return "it is the mean over the classes already; use {metric: error, by: class}"
    return None
