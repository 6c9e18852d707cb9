"""Refuses settings that are each allowed, and do not go together."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

from pbtune.certification.metrics import BY_CLASS
from pbtune.common.usercode import is_reference, name_in
from pbtune.config.dimensions import values_of
from pbtune.config.keys import seconds_of, suggestion
from pbtune.config.sections import MAX_TRIALS
from pbtune.config.space import Space
from pbtune.errors import SettingError
from pbtune.models.registry import MODELS
from pbtune.theory.bounds import BOUNDS, bounds_for_one_draw
from pbtune.theory.objectives import OBJECTIVES
from pbtune.theory.surrogates import UNBOUNDED_SURROGATE
from pbtune.training.hyperparameters import LIGHTNING_OPTIMIZER, LIGHTNING_STEP

if TYPE_CHECKING:
    from pbtune.config.spec import Spec


def check_combinations(spec: Spec) -> None:
    _check_data(spec)
    _check_search(spec)
    _check_methods(spec)
    _check_logged_bounds(spec)
    _check_arguments(spec)


def _check_data(spec: Spec) -> None:
    test = spec.data.test
    if not spec.data.source:
        raise SettingError("data.source", None, "it is required; try `data: {source: digits}`")
    if isinstance(test, float) and not 0 <= test < 1:
        raise SettingError("data.test", test, "it must be a fraction below 1, or a path")
    for key, column in (("data.group", spec.data.group), ("data.id", spec.data.id)):
        if column is not None and not column.strip():
            raise SettingError(key, column, "it is empty; name a column, or remove the key")
    if spec.task.is_by_class(BY_CLASS) and spec.data.target in spec.subgroup_columns:
        raise SettingError("claims.by", spec.data.target, "it is the target; write `by: class`")


def _check_search(spec: Spec) -> None:
    for key in ("timeout", "trial_timeout"):
        seconds_of(f"search.{key}", getattr(spec.search, key))
    if spec.points > MAX_TRIALS and spec.search.sampler == "grid":  # which reads `start_with` too
        problem = f"the grid has over {MAX_TRIALS:,} points; narrow it, or use tpe or random"
        raise SettingError("search.sampler", "grid", problem)
    for key in ("sampler", "pruning"):
        if (arguments := getattr(spec.search, f"{key}_args")) and not is_reference(getattr(spec.search, key)):
            raise SettingError(f"search.{key}_args", arguments, f"they need search.{key} as module:name")
    for side in spec.sides:
        if spec.search.sampler == "grid" and any(_overlap(*pair) for pair in combinations(side.leaves, 2)):
            raise SettingError(f"{side.side}.one_of", None, "two branches share a point, which a grid would run twice")


def _overlap(first: Space[Any], second: Space[Any]) -> bool:
    shares_a_value = (any(value in second.own[name] for value in values_of(each)) for name, each in first.own.items())
    return first.own.keys() == second.own.keys() and all(shares_a_value)


def _check_methods(spec: Spec) -> None:
    allowed = bounds_for_one_draw(zero_one=spec.zero_one)
    if spec.method not in allowed:
        raise SettingError(
            "certificate.bound",
            spec.method,
            f"it needs the 0-1 loss on rows without groups; use one of {', '.join(allowed)}",
        )
    for model in spec.prior.values("model"):
        if model not in MODELS and not is_reference(model):
            remedy = f"{suggestion(model, MODELS)}it must be one of {', '.join(MODELS)}, or file.py:factory"
            raise SettingError("prior.model", model, remedy)
    unbounded = [leaf for leaf in spec.posterior.leaves if UNBOUNDED_SURROGATE in leaf.values("surrogate")]
    if any(name in OBJECTIVES for leaf in unbounded for name in leaf.values("objective")):
        problem = "a bound needs a loss in [0, 1]; use bounded-cross-entropy, or objective: gibbs"
        raise SettingError("posterior.surrogate", UNBOUNDED_SURROGATE, problem)
    for leaf in spec.prior.leaves:
        if any(leaf.values("backbone")) and set(leaf.values("features")) != {"none"}:
            raise SettingError("prior.features", leaf.values("features"), "use features or a backbone, not both")


def _check_arguments(spec: Spec) -> None:
    """Refuse arguments that nothing would get."""
    for leaf in spec.prior.leaves:
        for key in ("augment", "step", "optimizer"):
            has_arguments = any(name.startswith(f"prior.{key}_args.") for name in leaf.own)
            if has_arguments and set(leaf.values(key)) <= {None, LIGHTNING_STEP, LIGHTNING_OPTIMIZER}:
                raise SettingError(f"prior.{key}_args", None, f"nothing gets them; name your code as prior.{key}")


def _check_logged_bounds(spec: Spec) -> None:
    taken = set(BOUNDS)
    for reference in spec.certificate.also_log:
        if not is_reference(reference):
            raise SettingError("certificate.also_log", reference, "write it as file.py:name; ours are always logged")
        if (name := name_in(reference)) in taken:
            raise SettingError("certificate.also_log", reference, f"bound/{name} is taken; rename the function")
        taken.add(name)
