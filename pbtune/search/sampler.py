"""Optuna proposes and prunes trials. Its study lives in memory, and is rebuilt from the trials' records."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GridSampler, RandomSampler, TPESampler
from optuna.trial import TrialState as OptunaState

from pbtune.common.hashing import digest, seed_of
from pbtune.common.logs import quiet_loggers
from pbtune.config.document import plain
from pbtune.config.space import Choice, Dimension, Range, size_of
from pbtune.config.spec import Spec
from pbtune.search.trial_spaces import TrialSpace, TrialSpaces
from pbtune.store.records import Extension, Params, TrialRecord, TrialState

_ATTEMPTS_AT_A_NEW_POINT = 20
_REDUCTION = 3


class Sampler:
    """Proposes and prunes trials with Optuna.

    Optuna sees a finite key as a position in its list, so a proposal cannot be off the grid.

    Its study has the newest space. Of a trial from another, it is told the score and the values that fit.
    """

    @quiet_loggers("optuna")
    def __init__(self, spec: Spec, extensions: Sequence[Extension] = ()) -> None:
        self._spec, self._spaces = spec, TrialSpaces(spec, extensions)
        self._space = self._spaces.last
        self._distributions = _distributions(self._space)
        pruner = optuna.pruners.SuccessiveHalvingPruner(spec.search.grace_epochs, _REDUCTION)
        self._study = optuna.create_study(direction="minimize", pruner=pruner, sampler=RandomSampler())
        self._open: dict[int, optuna.Trial] = {}
        self._seen: set[str] = set()  # the points of that space that trials have
        self._grid = self._spaces.grid(self._shuffled_grid)
        self._grid_points: list[Params] = []

    @quiet_loggers("optuna")
    def restore(self, record: TrialRecord) -> None:
        self._adopt(record.number, self._spaces.frozen.point(record.params))
        if self._spec.search.pruning != "none":
            for step, point in enumerate(record.curve, start=1):
                self.should_prune(record.number, step, point.score)
        if record.finished:
            self.finish(record)

    @quiet_loggers("optuna")
    def propose(self, number: int) -> Params:
        """Propose a trial's params. With `grid` and `random`, the result depends on no score and no timing."""
        if self._spec.search.sampler == "grid":
            self._adopt(number, point := self._grid_point(number))
        elif (space := self._spaces.of(number)) is not self._space:
            study = optuna.create_study(sampler=RandomSampler(self._seed(number, 0)))
            self._adopt(number, point := _point(space, study.ask(_distributions(space))))
        else:
            point = self._ask(number)
        return self._spaces.params(number, point)

    @quiet_loggers("optuna")
    def grid_size(self) -> int:
        """Count the trials that a grid can have in all."""
        earlier = map(self._grid_point, range(self._space.first_trial))
        return int(self._space.size) + sum(point not in self._space for point in earlier)

    def should_prune(self, number: int, step: int, bound: float) -> bool:
        self._open[number].report(bound, step)
        return self._open[number].should_prune()

    def finish(self, record: TrialRecord) -> None:
        trial = self._open.pop(record.number)
        if record.state is TrialState.PRUNED:
            self._study.tell(trial, state=OptunaState.PRUNED)
        else:  # Optuna ignores a failed trial, so its settings would look unexplored. It gets the worst score instead.
            self._study.tell(trial, math.inf if record.score is None else record.score)

    @quiet_loggers("optuna")
    def importances(self) -> dict[str, float]:
        """Estimate each key's importance.

        The result is empty where the finished trials are too few, or too alike, to tell.
        """
        scores = {trial.value for trial in self._study.get_trials(False, (OptunaState.COMPLETE,))}
        if len(scores) < 3 or not self._distributions:
            return {}
        with warnings.catch_warnings(action="ignore"):
            # The evaluator compares the best trials with all. Its usual tenth of a few trials says nothing.
            best = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=min(0.5, max(0.1, 4 / len(scores))))
            return optuna.importance.get_param_importances(self._study, evaluator=best)

    def _ask(self, number: int) -> Params:
        for attempt in range(_ATTEMPTS_AT_A_NEW_POINT):
            self._study.sampler = self._seeded_sampler(number, attempt)
            trial = self._study.ask(self._distributions)
            point = _point(self._space, trial)
            last_chance = attempt == _ATTEMPTS_AT_A_NEW_POINT - 1 or len(self._seen) >= self._space.size
            if digest(point) not in self._seen or last_chance:
                break
            self._study.tell(trial, state=OptunaState.FAIL)
        self._open[number] = trial
        self._seen.add(digest(point))
        return point

    def _seed(self, number: int, attempt: int) -> int:
        # One seed for the study would repeat its first proposals after every resume.
        return seed_of(self._spec.seed, "sampler", number, attempt) % 2**32

    def _seeded_sampler(self, number: int, attempt: int) -> BaseSampler:
        seed = self._seed(number, attempt)
        if self._spec.search.sampler == "random" or attempt > 1:
            return RandomSampler(seed)
        random_trials = min(10, max(3, self._spec.budget // 3))
        with warnings.catch_warnings(action="ignore"):
            return TPESampler(seed=seed, n_startup_trials=random_trials, constant_liar=True)

    def _grid_point(self, number: int) -> Params:
        while len(self._grid_points) <= number:
            self._grid_points.append(next(self._grid))
        return self._grid_points[number]

    def _shuffled_grid(self, space: TrialSpace) -> Iterator[Params]:
        axes = {name: range(int(size_of(each))) for name, each in space.searched.items()}
        grid = optuna.create_study(sampler=GridSampler(axes, seed=seed_of(self._spec.seed, "sampler") % 2**32))
        distributions = _distributions(space)
        return (_point(space, grid.ask(distributions)) for _ in range(int(space.size)))

    def _adopt(self, number: int, point: Params) -> None:
        fitting = {
            name: each.position(point[name]) if isinstance(each, Choice) else point[name]
            for name, each in self._space.searched.items()
            if point[name] in each
        }
        self._study.enqueue_trial(fitting)
        self._open[number] = self._study.ask({name: self._distributions[name] for name in fitting})
        if point in self._space:
            self._seen.add(digest(point))


def importances(spec: Spec, trials: Iterable[TrialRecord]) -> dict[str, float]:
    """Estimate each key's importance from the trials' records.

    A posterior-side key that trials took beyond the frozen space counts with the values that they had.
    """
    frozen, dimensions = TrialSpace(0, spec.dimensions), dict(spec.posterior.dimensions)
    records = [
        record.model_copy(update={"params": frozen.point(record.params)})
        for record in trials
        if record.state is not TrialState.FAILED
    ]
    for name, each in dimensions.items():
        values = list(dict.fromkeys(record.params[name] for record in records))
        if not all(value in each for value in values):
            dimensions[name] = Choice(tuple(values if None in values else sorted(values)))
    sampler = Sampler(replace(spec, posterior=replace(spec.posterior, dimensions=dimensions)))
    for record in records:
        sampler.restore(record)
    return sampler.importances()


def _point(space: TrialSpace, proposed: optuna.Trial) -> Params:
    asked = proposed.params
    return space.point(
        {
            name: plain(each.values[asked[name]])
            if isinstance(each, Choice)
            else min(max(asked[name], each.low), each.high)
            for name, each in space.searched.items()
        }
    )


def _distributions(space: TrialSpace) -> dict[str, BaseDistribution]:
    return {name: _distribution(each) for name, each in space.searched.items()}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Range):
        if dimension.whole:
            return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    values = list(dimension.values)
    ordered = len(values) > 2 and all(type(value) in (int, float) for value in values) and values == sorted(values)
    return IntDistribution(0, len(values) - 1) if ordered else CategoricalDistribution(range(len(values)))
