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
from pbtune.execution.embedded_ray import environment
from pbtune.execution.executor import Job
from pbtune.execution.ray_nodes import Nodes
from pbtune.execution.ray_relay import serving
from pbtune.execution.ray_worker import Worker, placement
from pbtune.execution.supervisor import Supervisor

_MOST_UNPLACED = 256  # workers that wait for an autoscaler at a time
_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune's snapshots are never read, and each costs time in proportion to the trials so far.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    # Given a callback as an argument, Tune imports MLflow, Weights & Biases, Comet and Aim for its usage statistics.
    "RAY_TUNE_CALLBACKS": f"{__name__}.QuietProgress",
}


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
        """Return the config of one more worker, if one is needed. Tune asks several times a second."""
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
        """Do nothing, since `_Scheduler` hears of it too, and also learns the cause of a death."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since the study's store holds all the state."""


class _Scheduler(FIFOScheduler):
    """Tells the supervisor of workers that end. It is also the one hook that may stop a worker that is silent."""

    def __init__(self, state: _HookState) -> None:
        super().__init__()
        self._state = state

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if names := self._state.to_stop:
            for trial in [each for each in tune_controller.get_live_trials() if each.trial_id in names]:
                tune_controller.stop_trial(trial)
            names.clear()
        return super().choose_trial_to_run(tune_controller)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: Any) -> None:
        _aborting(self._state.supervisor.ended, trial.trial_id, "it left")

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        _aborting(self._state.supervisor.ended, trial.trial_id, "it left")

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        _aborting(self._state.supervisor.ended, trial.trial_id, _cause_of_death(trial.error_file))


class QuietProgress(TrialProgressCallback):
    """Stands in for Tune's own callback, which prints a line for each worker that is stopped, however quiet Tune is."""

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Print nothing."""


def run_workers(job: Job, supervisor: Supervisor, nodes: Nodes, *, may_grow: bool, verbose: bool) -> None:
    def answer(name: str, call: str, *arguments: Any, **options: Any) -> Any:
        return supervisor.answer(name, call, *(map(nodes.named, arguments) if call == "join" else arguments), **options)

    with (
        serving(answer, supervisor.fail) as relay,
        tempfile.TemporaryDirectory(prefix="pbtune-tune-", ignore_cleanup_errors=True) as scratch,
        environment(_SETTINGS),
    ):
        state = _HookState(job, supervisor, nodes, relay, may_grow=may_grow)
        tuner = tune.Tuner(
            tune.with_resources(Worker, partial(placement, job.spec.resources.cpus, job.spec.resources.gpus)),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(state),
                scheduler=_Scheduler(state),
                num_samples=-1,
                reuse_actors=False,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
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
    """Put Ray's own account, which runs to many lines, in a few words."""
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
