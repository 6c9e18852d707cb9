"""Has Ray Tune start, place and stop the workers that the supervisor asks for.

One trial of Tune's is one worker, which runs tasks for as long as there is one that can run. A worker that waits for
a place is what an autoscaler sees. Every launch is a fresh Tuner, and Tune's folder is scratch: `Tuner.restore` loses
or repeats trials after a kill, and can neither follow a moved folder nor raise a budget.
"""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler

from pbtune import __version__
from pbtune.errors import InterruptedWorkError
from pbtune.execution.executor import Job
from pbtune.execution.ray_environment import environment
from pbtune.execution.ray_internals import without_counting_callbacks
from pbtune.execution.ray_nodes import Nodes
from pbtune.execution.ray_relay import serving
from pbtune.execution.ray_worker import Worker, placement
from pbtune.execution.supervisor import Supervisor

_MOST_UNPLACED = 256  # workers that wait for an autoscaler at a time
_SETTINGS = {"TUNE_MAX_PENDING_TRIALS_PG": "100000", "TUNE_FORCE_TRIAL_CLEANUP_S": "1"}


class _Abort(BaseException):
    """Leaves Tune at once. It catches an Exception, and then waits for its workers to end."""


class _HookState:
    """What Tune's hooks share. Tune copies and pickles its hooks; this stays itself, and is not stored."""

    def __init__(self, job: Job, supervisor: Supervisor, nodes: Nodes, relay: str, *, may_grow: bool) -> None:
        self.supervisor, self._job, self._nodes, self._relay, self._may_grow = supervisor, job, nodes, relay, may_grow
        self.to_stop: set[str] = set()

    def __deepcopy__(self, memo: object) -> "_HookState":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()

    def next_worker(self, name: str) -> dict[str, Any] | None:
        """Tune asks several times a second, also when it has no worker."""
        self._job.poll()
        slots = self._nodes.slots(self.supervisor.refuse)
        missing, stopped = self.supervisor.tick(slots, sum(slots.values()) + _MOST_UNPLACED * self._may_grow)
        self.to_stop.update(stopped)
        if not missing:
            return None
        self.supervisor.requested(name)
        avoided = ",".join(sorted(node.id for node in self.supervisor.avoided))
        return {"relay": self._relay, "version": __version__, "avoided": avoided}


def _aborting(method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except Exception as error:
        raise _Abort from error


class _Searcher(tune.search.Searcher):
    def __init__(self, state: _HookState) -> None:
        super().__init__()
        self._state = state

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        config = _aborting(self._state.next_worker, trial_id)
        return self.FINISHED if self._state.supervisor.finished else config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Endings` hears more."""

    def save(self, checkpoint_path: str) -> None:
        """The study's store holds all the state."""


class _Stops(FIFOScheduler):
    """The one hook that may stop a worker which is not reporting."""

    def __init__(self, state: _HookState) -> None:
        super().__init__()
        self._state = state

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if names := self._state.to_stop:
            for trial in [each for each in tune_controller.get_live_trials() if each.trial_id in names]:
                tune_controller.stop_trial(trial)
            names.clear()
        return super().choose_trial_to_run(tune_controller)


class _Endings(TrialProgressCallback):
    """Stands in for Tune's own, which prints a line for each worker that is stopped, however quiet Tune is."""

    def __init__(self, state: _HookState) -> None:
        super().__init__()
        self._state = state

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        _aborting(self._state.supervisor.ended, trial.trial_id, "it left")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        _aborting(self._state.supervisor.ended, trial.trial_id, _cause_of_death(trial.error_file))


def run_workers(job: Job, supervisor: Supervisor, nodes: Nodes, *, may_grow: bool, verbose: bool) -> None:
    def answer(name: str, call: str, *arguments: Any, **options: Any) -> Any:
        return supervisor.answer(name, call, *(map(nodes.named, arguments) if call == "join" else arguments), **options)

    with (
        serving(answer, supervisor.fail) as relay,
        tempfile.TemporaryDirectory(prefix="pbtune-tune-", ignore_cleanup_errors=True) as scratch,
        environment(_SETTINGS),
        without_counting_callbacks(),
    ):
        state = _HookState(job, supervisor, nodes, relay, may_grow=may_grow)
        tuner = tune.Tuner(
            tune.with_resources(Worker, partial(placement, job.spec.resources.cpus, job.spec.resources.gpus)),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(state),
                scheduler=_Stops(state),
                num_samples=-1,
                reuse_actors=False,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                callbacks=[_Endings(state)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=int(verbose),
            ),
        )
        try:
            tuner.fit()
        except _Abort as abort:
            raise abort.__cause__ or abort from None
    if not supervisor.finished:
        raise InterruptedWorkError("Ray Tune ended before the work did; --verbose shows its log")


def _cause_of_death(error_file: str | None) -> str:
    """Ray's own account runs to many lines."""
    try:
        error = Path(error_file or "").read_text(errors="replace")
    except OSError:
        return "Ray gives no cause"
    if re.search(r"running low on memory|OutOfMemoryError", error):
        return "Ray killed it, as its node ran out of memory"
    if re.search(r"node (has died|has been marked dead|was (terminated|preempted))|is unavailable", error):
        return "its node was lost, or cut off"
    if re.search(r"worker process has died", error):
        return "it crashed, or was killed, perhaps for want of memory"
    return " ".join(error.strip().rpartition("\n")[2].split())[:300]
