"""What the driver needs of a place to run work, and what that place needs of the driver."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from pbtune.config.sections import ResourceSettings
from pbtune.config.spec import Spec
from pbtune.store.certificates import Round
from pbtune.store.records import TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.trial.events import Event


class TrialQueue(Protocol):
    """Hands out trials, and hears what they report."""

    @property
    def remaining(self) -> int: ...

    def next_trial(self) -> TrialRecord | None: ...

    def started(self, number: int) -> None: ...

    def report(self, number: int, events: Iterable[Event]) -> bool:
        """Returns whether the trial is over."""
        ...


class Executor(Protocol):
    @property
    def options(self) -> list[str]:
        """The command-line options that choose this executor again."""
        ...

    def check(self, resources: ResourceSettings, workspace: Path) -> None:
        """Raises InputError if a trial could never run here."""
        ...

    def run_trials(self, queue: TrialQueue, store: StudyStore, spec: Spec, poll: Callable[[], None]) -> None:
        """Runs trials until the queue is empty. It calls `poll` often, which may raise KeyboardInterrupt."""
        ...

    def measure_round(self, store: StudyStore, resources: ResourceSettings, record: Round) -> Round:
        """An open round with its results, measured where the trials' resources are."""
        ...

    def stop(self) -> None:
        """Ends all that it started."""
        ...
