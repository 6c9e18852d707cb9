"""Runs a queue's trials with Ray Tune.

Every launch is a fresh Tuner, and Tune's folder is scratch: `Tuner.restore` loses or repeats trials after
a kill, and can neither follow a moved folder nor raise a budget.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from pbtune.config.spec import Spec
from pbtune.errors import InterruptedWorkError, PbtuneError
from pbtune.execution.executor import TrialQueue
from pbtune.execution.ray_environment import environment
from pbtune.execution.ray_worker import TrialActor
from pbtune.trial.events import Failure

_RESTARTS = 5  # of a trial whose worker or node died


class _Abort(BaseException):
    """Leaves Tune at once. It catches an Exception, and then waits for running epochs to end."""


class _SharedState:
    """What Tune's three hooks share. Tune copies and pickles its hooks; this stays itself, and is not stored."""

    def __init__(self, queue: TrialQueue, location: str, poll: Callable[[], None]) -> None:
        self.queue, self.location, self.poll = queue, location, poll
        self.numbers: dict[str, int] = {}

    def __deepcopy__(self, memo: object) -> "_SharedState":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except PbtuneError as error:
            raise _Abort from error


class _Searcher(tune.search.Searcher):
    def __init__(self, shared: _SharedState) -> None:
        super().__init__()
        self._shared = shared

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        record = self._shared.call(self._shared.queue.next_trial)
        if record is None:
            return self.FINISHED
        self._shared.numbers[trial_id] = record.number
        return {"location": self._shared.location, "number": record.number}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self._shared.numbers.pop(trial_id, None)
        if error and number is not None:
            failure = Failure(f"its worker died {_RESTARTS + 1} times; it may run out of memory, or crash")
            self._shared.call(self._shared.queue.report, number, [failure])

    def save(self, checkpoint_path: str) -> None:
        """The study folder holds all the state."""


class _Recorder(tune.Stopper):
    """The one hook that sees every result and can end its trial."""

    def __init__(self, shared: _SharedState) -> None:
        self._shared = shared

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        # Popped, because Tune keeps each trial's last result for good.
        over = self._shared.call(self._shared.queue.report, self._shared.numbers[trial_id], result.pop("events", []))
        if "fatal" in result:
            raise _Abort from result["fatal"]
        return bool(over)

    def stop_all(self) -> bool:
        self._shared.poll()
        return False


class _Starts(tune.Callback):
    def __init__(self, shared: _SharedState) -> None:
        self._shared = shared

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._shared.call(self._shared.queue.started, trial.config["number"])


def run_trials(queue: TrialQueue, spec: Spec, location: str, *, poll: Callable[[], None], verbose: bool) -> None:
    """`poll` is called several times a second, and may raise KeyboardInterrupt."""
    shared, resources = _SharedState(queue, location, poll), {"cpu": spec.resources.cpus, "gpu": spec.resources.gpus}
    with tempfile.TemporaryDirectory(prefix="pbtune-tune-") as scratch, environment(_lookahead(spec)):
        tuner = tune.Tuner(
            tune.with_resources(TrialActor, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(shared),
                num_samples=-1,
                reuse_actors=True,
                max_concurrent_trials=spec.search.parallel,
                trial_dirname_creator=lambda trial: "trial",
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                stop=_Recorder(shared),
                callbacks=[_Starts(shared)],
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=int(verbose),
            ),
        )
        try:
            tuner.fit()
        except _Abort as abort:
            raise abort.__cause__ or abort from None
    if queue.remaining:
        raise InterruptedWorkError(f"Ray Tune ended with {queue.remaining} trials to go; --verbose shows its log")


def _lookahead(spec: Spec) -> dict[str, str]:
    """Waiting trials start workers side by side and call an autoscaler, but TPE proposes them blind."""
    total = ray.cluster_resources()
    slots = (
        total.get("GPU", 0) / spec.resources.gpus if spec.resources.gpus else total.get("CPU", 0) / spec.resources.cpus
    )
    # With one, a worker that is starting loses its trial to one that has just finished, and is dropped.
    waiting = max(2, int(slots) // 4) if spec.search.sampler == "tpe" else max(2, min(int(slots), 64))
    return {"TUNE_MAX_PENDING_TRIALS_PG": str(waiting)}
