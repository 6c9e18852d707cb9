"""Optuna proposes and prunes trials. Its study lives in memory, and is rebuilt by replaying the trials' records."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

import optuna
from optuna.pruners import BasePruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, BruteForceSampler, GPSampler, GridSampler, RandomSampler, TPESampler
from optuna.trial import TrialState as OptunaState

from pbtune.common.hashing import digest, seed_of
from pbtune.common.logs import quiet_loggers
from pbtune.common.usercode import call_with_offered, is_reference, reporting_errors
from pbtune.config.dimensions import size_of
from pbtune.config.sections import SearchSettings
from pbtune.config.spec import Spec
from pbtune.errors import InputError, as_setting_error
from pbtune.search.suggestions import adopted_trial, suggested_point
from pbtune.search.trial_spaces import TrialSpace, TrialSpaces
from pbtune.store.records import Extension, Params, TrialRecord, TrialState
from pbtune.training.model_sources import ModelSources

_ATTEMPTS_AT_A_NEW_POINT = 20
_REDUCTION = 3
_TRIED_TRIALS = 3
_WITHOUT_STATE = (GPSampler, RandomSampler, TPESampler)  # they read the finished trials anew for each proposal

Part = TypeVar("Part")


@contextmanager
def _quietly() -> Iterator[None]:
    with quiet_loggers("optuna"), warnings.catch_warnings(action="ignore"):
        yield


class Sampler:
    """Proposes and prunes trials with Optuna. Its study has the newest space."""

    @_quietly()
    def __init__(self, spec: Spec, extensions: Sequence[Extension] = (), sources: ModelSources | None = None) -> None:
        self._spec, self._spaces = spec, TrialSpaces(spec, extensions)
        self._sources, self._space = sources or ModelSources(Path(), frozen=False), self._spaces.last
        self._study = optuna.create_study(direction="minimize", pruner=NopPruner(), sampler=RandomSampler())
        self._open: dict[int, optuna.Trial] = {}
        self._judged: dict[int, optuna.Trial] = {}
        self._seen: set[str] = set()  # the points of that space that trials have
        self._grid = self._spaces.grid(self._shuffled_grid)
        self._grid_points: list[Params] = []
        self._own_sampler: BaseSampler | None = None

    @cached_property
    def _judge(self) -> optuna.Study:
        """Return the study that prunes. It has the trials' own numbers, from which Hyperband takes their brackets."""
        pruner: BasePruner = SuccessiveHalvingPruner(self._spec.search.grace_epochs, _REDUCTION)
        if is_reference(self._spec.search.pruning):
            pruner = self._built("pruning", BasePruner, {})  # type: ignore[type-abstract]
        return optuna.create_study(study_name="pbtune", direction="minimize", pruner=pruner, sampler=RandomSampler())

    @_quietly()
    def restore(self, records: Sequence[TrialRecord]) -> None:
        """Replay the trials of an earlier driver, in their order. Call it once, before any proposal."""
        if is_reference(self._spec.search.sampler):
            self._study.sampler = self._sampler_for(len(records), 0)
        for record in records:
            has_state = not isinstance(self._study.sampler, _WITHOUT_STATE)
            was_asked = self._spaces.of(record.number) is self._space
            self._adopt(record.number, self._spaces.point(record.params), replays=has_state and was_asked)
            self._enrol(record.number)
            for step, point in enumerate(record.curve, start=1):
                self.should_prune(record.number, step, point.score)
            if record.finished:
                self.finish(record)

    @_quietly()
    def propose(self, number: int) -> Params:
        """Propose a trial's params. With `grid` and `random`, the result depends on no score and no timing."""
        if self._spec.search.sampler == "grid":
            self._adopt(number, point := self._grid_point(number))
        elif (space := self._spaces.of(number)) is not self._space:
            study = optuna.create_study(sampler=RandomSampler(self._seed(number, 0)))
            self._adopt(number, point := suggested_point(study.ask(), space))
        else:
            point = self._ask(number)
        self._enrol(number)
        return self._spaces.params(number, point)

    @_quietly()
    def grid_size(self) -> int:
        """Count the trials that a grid can have in all."""
        earlier = map(self._grid_point, range(self._space.first_trial))
        return int(self._space.size) + sum(point not in self._space for point in earlier)

    def should_prune(self, number: int, step: int, bound: float) -> bool:
        if number not in self._judged:
            return False
        with _quietly():
            self._open[number].report(bound, step)
            self._judged[number].report(bound, step)
            return self._judged[number].should_prune()

    @_quietly()
    def finish(self, record: TrialRecord) -> None:
        for trial in filter(None, (self._open.pop(record.number), self._judged.pop(record.number, None))):
            if record.state is TrialState.PRUNED:
                trial.study.tell(trial, state=OptunaState.PRUNED)
            else:  # Optuna ignores a failed trial, whose settings would look unexplored. It gets the worst score.
                trial.study.tell(trial, math.inf if record.score is None else record.score)

    def _ask(self, number: int) -> Params:
        for attempt in range(_ATTEMPTS_AT_A_NEW_POINT):
            self._study.sampler = self._sampler_for(number, attempt)
            point = suggested_point(trial := self._study.ask(), self._space)
            last_chance = attempt == _ATTEMPTS_AT_A_NEW_POINT - 1 or len(self._seen) >= self._space.size
            if digest(point) not in self._seen or last_chance:
                break
            self._study.tell(trial, state=OptunaState.FAIL)
        self._study.sampler = self._own_sampler or self._study.sampler  # which is told how the trial ends
        self._open[number] = trial
        self._seen.add(digest(point))
        return point

    def _seed(self, number: int, attempt: int) -> int:
        # One seed for the study would repeat its first proposals after every resume.
        return seed_of(self._spec.seed, "sampler", number, attempt) % 2**32

    def _sampler_for(self, number: int, attempt: int) -> BaseSampler:
        seed, name = self._seed(number, attempt), self._spec.search.sampler
        if name == "random" or attempt > 1:
            return RandomSampler(seed)
        if name == "tpe":
            random_trials = min(10, max(3, self._spec.budget // 3))
            return TPESampler(seed=seed, n_startup_trials=random_trials, constant_liar=True)
        if self._own_sampler is None:
            self._own_sampler = self._built("sampler", BaseSampler, {"seed": seed})  # type: ignore[type-abstract]
        return self._own_sampler

    def _built(self, key: str, kind: type[Part], offered: dict[str, Any]) -> Part:
        """Build the sampler or the pruner that the user has named."""
        name, arguments = getattr(self._spec.search, key), getattr(self._spec.search, f"{key}_args")
        with as_setting_error(f"search.{key}", name), reporting_errors():
            built = call_with_offered(self._sources.user_callable(name), (), offered, arguments)
            if not isinstance(built, kind):
                raise InputError(f"it gave a {type(built).__name__}, and not an Optuna {kind.__name__}")
            if isinstance(built, GridSampler | BruteForceSampler):
                raise InputError("it ends Optuna's own loop, which pbtune does not run; use `grid`")
            return built

    def _enrol(self, number: int) -> None:
        if self._spec.search.pruning != "none":
            self._judged[number] = self._judge.ask()

    def _grid_point(self, number: int) -> Params:
        while len(self._grid_points) <= number:
            self._grid_points.append(next(self._grid))
        return self._grid_points[number]

    def _shuffled_grid(self, space: TrialSpace) -> Iterator[Params]:
        """Yield a grid's points, from each branch in turn."""
        in_turn = zip_longest(*(self._grid_of(replace(space, branches=[each])) for each in space.branches))
        return (point for points in in_turn for point in points if point is not None)

    def _grid_of(self, space: TrialSpace) -> Iterator[Params]:
        axes = {name: range(int(size_of(each))) for name, each in space.branches[0].items() if size_of(each) > 1}
        grid = optuna.create_study(sampler=GridSampler(axes, seed=seed_of(self._spec.seed, "sampler") % 2**32))
        return (suggested_point(grid.ask(), space) for _ in range(int(space.size)))

    def _adopt(self, number: int, point: Params, *, replays: bool = False) -> None:
        self._open[number] = adopted_trial(self._study, self._space, point, replays=replays)
        if point in self._space:
            self._seen.add(digest(point))


def try_search(spec: Spec, sources: ModelSources) -> None:
    """Run the user's sampler and pruner on made-up scores, and again after a resume, to refuse now what would fail."""
    for key in ("sampler", "pruning"):
        if is_reference(name := getattr(spec.search, key)):
            alone = {key: name, f"{key}_args": getattr(spec.search, f"{key}_args")}
            with as_setting_error(f"search.{key}", name), reporting_errors():
                _try_trials(replace(spec, search=SearchSettings(**alone)), sources)


def _try_trials(spec: Spec, sources: ModelSources) -> None:
    records: list[TrialRecord] = []
    for number in range(_TRIED_TRIALS):
        (sampler := Sampler(spec, (), sources)).restore(records)
        params, score = sampler.propose(number), 1 / (number + 2)
        sampler.should_prune(number, 1, score)
        records.append(TrialRecord(number=number, params=params, state=TrialState.COMPLETE, metrics={"score": score}))
        sampler.finish(records[-1])
