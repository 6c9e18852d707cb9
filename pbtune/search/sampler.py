"""Optuna proposes and prunes trials. Its study lives in memory, and is rebuilt from the trials' records."""

import math
import warnings
from collections.abc import Iterable

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GridSampler, RandomSampler, TPESampler
from optuna.trial import TrialState as OptunaState

from pbtune.config.document import plain
from pbtune.config.space import Choice, Dimension, Range, size_of
from pbtune.config.spec import Spec
from pbtune.hashing import digest, seed_of
from pbtune.logs import quiet_loggers
from pbtune.store.records import Params, TrialRecord, TrialState

_ATTEMPTS_AT_A_NEW_POINT = 20
_REDUCTION = 3


class Sampler:
    """Optuna sees a finite key as a position in its list, so a proposal cannot be off the grid."""

    @quiet_loggers("optuna")
    def __init__(self, spec: Spec) -> None:
        self._spec, self._dimensions = spec, spec.searched
        self._distributions = {name: _distribution(each) for name, each in self._dimensions.items()}
        pruner = optuna.pruners.SuccessiveHalvingPruner(spec.search.grace_epochs, _REDUCTION)
        self._study = optuna.create_study(direction="minimize", pruner=pruner, sampler=RandomSampler())
        self._open: dict[int, optuna.Trial] = {}
        self._seen: set[str] = set()
        self._grid: optuna.Study | None = None
        self._grid_points: list[Params] = []

    @quiet_loggers("optuna")
    def restore(self, record: TrialRecord) -> None:
        self._adopt(record.number, record.params)
        if self._spec.search.pruning != "none":
            for step, point in enumerate(record.curve, start=1):
                self.should_prune(record.number, step, point.score)
        if record.finished:
            self.finish(record)

    @quiet_loggers("optuna")
    def propose(self, number: int) -> Params:
        """With `grid` and `random`, the result depends on no score and no timing."""
        if self._spec.search.sampler == "grid":
            params = self._grid_point(number)
            self._adopt(number, params)
            return params
        for attempt in range(_ATTEMPTS_AT_A_NEW_POINT):
            self._study.sampler = self._seeded_sampler(number, attempt)
            trial = self._study.ask(self._distributions)
            params = self._values(trial.params)
            last_chance = attempt == _ATTEMPTS_AT_A_NEW_POINT - 1 or len(self._seen) >= self._spec.points
            if digest(params) not in self._seen or last_chance:
                break
            self._study.tell(trial, state=OptunaState.FAIL)
        self._open[number] = trial
        self._seen.add(digest(params))
        return params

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
        """Empty where the finished trials are too few, or too alike, to tell."""
        scores = {trial.value for trial in self._study.get_trials(False, (OptunaState.COMPLETE,))}
        if len(scores) < 3 or not self._distributions:
            return {}
        with warnings.catch_warnings(action="ignore"):
            # The evaluator compares the best trials with all. Its usual tenth of a few trials says nothing.
            best = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=min(0.5, max(0.1, 4 / len(scores))))
            return optuna.importance.get_param_importances(self._study, evaluator=best)

    def _seeded_sampler(self, number: int, attempt: int) -> BaseSampler:
        # One seed for the study would repeat its first proposals after every resume.
        seed = seed_of(self._spec.seed, "sampler", number, attempt) % 2**32
        if self._spec.search.sampler == "random" or attempt > 1:
            return RandomSampler(seed)
        random_trials = min(10, max(3, self._spec.budget // 3))
        with warnings.catch_warnings(action="ignore"):
            return TPESampler(seed=seed, n_startup_trials=random_trials, constant_liar=True)

    def _grid_point(self, number: int) -> Params:
        if self._grid is None:
            axes = {name: range(int(size_of(each))) for name, each in self._dimensions.items()}
            sampler = GridSampler(axes, seed=seed_of(self._spec.seed, "sampler") % 2**32)
            self._grid = optuna.create_study(sampler=sampler)
        while len(self._grid_points) <= number:
            self._grid_points.append(self._grid.ask(self._distributions).params)
        return self._values(self._grid_points[number])

    def _adopt(self, number: int, params: Params) -> None:
        self._study.enqueue_trial(
            {
                name: each.position(params[name]) if isinstance(each, Choice) else params[name]
                for name, each in self._dimensions.items()
            }
        )
        self._open[number] = self._study.ask(self._distributions)
        self._seen.add(digest(params))

    def _values(self, proposed: Params) -> Params:
        return {
            name: plain(each.values[proposed[name]])
            if isinstance(each, Choice)
            else min(max(proposed[name], each.low), each.high)
            for name, each in self._dimensions.items()
        }


def importances(spec: Spec, trials: Iterable[TrialRecord]) -> dict[str, float]:
    sampler = Sampler(spec)
    for record in trials:
        if record.state is not TrialState.FAILED:
            sampler.restore(record)
    return sampler.importances()


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Range):
        if dimension.whole:
            return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    values = list(dimension.values)
    ordered = len(values) > 2 and all(type(value) in (int, float) for value in values) and values == sorted(values)
    return IntDistribution(0, len(values) - 1) if ordered else CategoricalDistribution(range(len(values)))
