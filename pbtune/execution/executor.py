"""What the driver needs of a place to run work, and what that place needs of the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pbtune.config.sections import ResourceSettings
from pbtune.config.spec import Spec
from pbtune.errors import DeviceError, SettingError
from pbtune.execution.resources import claim_device
from pbtune.execution.tasks import Task
from pbtune.store.records import Fault
from pbtune.store.study_store import StudyStore


class TaskQueue(Protocol):
    """Hands out tasks of one kind, and hears what they report. `slots` is how many fit on the nodes there are."""

    @property
    def finished(self) -> bool:
        """Say whether the work is over. Tasks that still run then are stopped and put back."""
        ...

    def runnable(self, slots: int) -> Sequence[Task]: ...

    def demand(self, slots: int, paused: int = 0) -> int:
        """Count the tasks that could be running, including those that are. `paused` runnable ones must still wait."""
        ...

    def blame(self, task: Any) -> str:
        """Name what a fault of the task counts against just now: itself, or work that it does for others too."""
        ...

    def start(self, task: Any, node: str, device: str) -> None: ...

    def report(self, task: Any, events: Sequence[Any]) -> bool:
        """Record the task's events. Return whether the task is over."""
        ...

    def put_back(self, task: Any, fault: Fault | None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Job:
    """A queue of one study's tasks, to be run until it is finished."""

    queue: TaskQueue
    store: StudyStore
    spec: Spec
    notify: Callable[[str], None]
    poll: Callable[[], None]  # to be called often; it may raise KeyboardInterrupt
    trial_seconds: float | None = None  # the time that one task may take


class Executor(Protocol):
    @property
    def options(self) -> list[str]:
        """Return the command-line options that choose this executor again."""
        ...

    def check(self, resources: ResourceSettings) -> None:
        """Raise InputError if a trial could never run here."""
        ...

    def run_trials(self, job: Job) -> None: ...

    def run_round(self, job: Job) -> None:
        """Measure a round, on the kind of device that the trials had."""
        ...

    def stop(self) -> None:
        """End all that this executor started."""
        ...


def has_gpus(executor: Executor, resources: ResourceSettings) -> bool:
    """Tell whether the executor could give a task these resources, among which is a GPU."""
    try:
        executor.check(resources)
        if "--address" not in executor.options:  # the driver may list a card that torch cannot use
            claim_device(resources, alone=True)
    except (SettingError, DeviceError):
        return False
    return True
