"""Refuses settings that are each valid, and do not go together."""

from typing import TYPE_CHECKING

from pbtune.config.durations import seconds_of
from pbtune.config.keys import suggestion
from pbtune.config.sections import MAX_TRIALS
from pbtune.errors import SettingError
from pbtune.models.registry import MODELS
from pbtune.theory.bounds import BOUNDS, bounds_for_one_draw
from pbtune.theory.surrogates import UNBOUNDED_SURROGATE
from pbtune.usercode import is_reference, name_in

if TYPE_CHECKING:
    from pbtune.config.spec import Spec


def check_combinations(spec: "Spec") -> None:
    _check_data(spec)
    _check_search(spec)
    _check_methods(spec)
    _check_logged_bounds(spec)


def _check_data(spec: "Spec") -> None:
    test = spec.data.test
    if not spec.data.source:
        raise SettingError("data.source", None, "it is required; try `data: {source: digits}`")
    if isinstance(test, float) and not 0 <= test < 1:
        raise SettingError("data.test", test, "it must be a fraction below 1, or a path")
    if spec.data.group is not None and not spec.data.group.strip():
        raise SettingError("data.group", spec.data.group, "it is empty; name a column, or remove the key")
    if spec.loss is None and spec.data.target in spec.subgroup_columns:
        raise SettingError("claims.by", spec.data.target, "it is the target; write `by: class`")


def _check_search(spec: "Spec") -> None:
    for key in ("timeout", "trial_timeout"):
        seconds_of(f"search.{key}", getattr(spec.search, key))
    if spec.points > MAX_TRIALS and spec.search.sampler == "grid":  # which reads `start_with` too
        problem = f"the grid has over {MAX_TRIALS:,} points; narrow it, or use tpe or random"
        raise SettingError("search.sampler", "grid", problem)


def _check_methods(spec: "Spec") -> None:
    allowed = bounds_for_one_draw(zero_one=spec.zero_one)
    if spec.method not in allowed:
        raise SettingError(
            "certificate.bound",
            spec.method,
            f"it needs the 0-1 loss on rows without groups; use one of {', '.join(allowed)}",
        )
    if spec.versions.accounting == 1 and (spec.claims or spec.data.group):
        raise SettingError("versions.accounting", 1, "it knows neither claims nor groups; remove it")
    for model in spec.prior.values("model"):
        if model not in MODELS and not is_reference(model):
            remedy = f"{suggestion(model, MODELS)}it must be one of {', '.join(MODELS)}, or file.py:factory"
            raise SettingError("prior.model", model, remedy)
    if UNBOUNDED_SURROGATE in spec.posterior.values("surrogate") and spec.needs_bounded_surrogate:
        problem = "a bound needs a loss in [0, 1]; use bounded-cross-entropy, or objective: gibbs"
        raise SettingError("posterior.surrogate", UNBOUNDED_SURROGATE, problem)
    if any(spec.prior.values("backbone")) and set(spec.prior.values("features")) != {"none"}:
        raise SettingError("prior.features", spec.prior.values("features"), "use features or a backbone, not both")


def _check_logged_bounds(spec: "Spec") -> None:
    taken = set(BOUNDS)
    for reference in spec.certificate.also_log:
        if not is_reference(reference):
            raise SettingError("certificate.also_log", reference, "write it as file.py:name; ours are always logged")
        if (name := name_in(reference)) in taken:
            raise SettingError("certificate.also_log", reference, f"bound/{name} is taken; rename the function")
        taken.add(name)
