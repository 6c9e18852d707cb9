"""Puts a space to Optuna. It sees a finite key as a position in its list, so a proposal cannot be off the grid."""

from typing import Any

import optuna

from pbtune.config.dimensions import Choice, Dimension, Dimensions, Range, size_of
from pbtune.config.document import plain
from pbtune.search.trial_spaces import TrialSpace
from pbtune.store.records import Params

_BRANCH = "one_of"


def suggested_point(trial: optuna.Trial, space: TrialSpace) -> Params:
    """Have Optuna choose a branch, and then a value for each of its keys."""
    count = len(space.branches)
    branch = trial.suggest_categorical(_BRANCH, range(count)) if count > 1 else 0
    assert isinstance(branch, int)
    return {
        name: _suggested(trial, label_of(name, branch, space), each) for name, each in space.branches[branch].items()
    }


def adopted_trial(study: optuna.Study, space: TrialSpace, point: Params, *, replays: bool) -> optuna.Trial:
    """Add a trial whose point is given. Of one from another space, Optuna is told the values that fit.

    With `replays`, the sampler also samples for it, which moves one such as CMA-ES or QMC on as it did the first time.
    """

    def fitting(branch: Dimensions) -> list[str]:
        return [name for name, each in branch.items() if name in point and point[name] in each]

    misfits = [len(each.keys() | point.keys()) - len(fitting(each)) for each in space.branches]
    branch = misfits.index(min(misfits))
    dimensions = {name: space.branches[branch][name] for name in fitting(space.branches[branch])}
    asked = {
        label_of(name, branch, space): each.position(point[name]) if isinstance(each, Choice) else point[name]
        for name, each in dimensions.items()
        if size_of(each) > 1
    }
    study.enqueue_trial(asked | ({_BRANCH: branch} if len(misfits) > 1 else {}))
    trial = study.ask()
    if replays:
        trial.relative_params  # noqa: B018
    if len(misfits) > 1:
        trial.suggest_categorical(_BRANCH, range(len(misfits)))
    for name, each in dimensions.items():
        _suggested(trial, label_of(name, branch, space), each)
    return trial


def label_of(name: str, branch: int, space: TrialSpace) -> str:
    """Return Optuna's name for a key. Branches share it only if they give it the same values."""
    own = space.branches[branch][name]
    return name if all(each.get(name, own) == own for each in space.branches) else f"{name} in branch {branch}"


def _suggested(trial: optuna.Trial, label: str, dimension: Dimension) -> Any:
    if isinstance(dimension, Range):
        if dimension.whole:
            return trial.suggest_int(label, int(dimension.low), int(dimension.high), log=dimension.log)
        value = trial.suggest_float(label, dimension.low, dimension.high, log=dimension.log)
        return min(max(value, dimension.low), dimension.high)
    values = list(dimension.values)
    if len(values) == 1:
        return plain(values[0])
    if len(values) > 2 and all(type(value) in (int, float) for value in values) and values == sorted(values):
        return values[trial.suggest_int(label, 0, len(values) - 1)]
    position = trial.suggest_categorical(label, range(len(values)))
    assert isinstance(position, int)
    return plain(values[position])
