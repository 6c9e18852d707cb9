"""The two kinds of work that get a slot: a trial, and the measuring of a round."""

from collections.abc import Iterator, Sequence

from pbtune.certificate.rounds import measure_round
from pbtune.errors import InterruptedWorkError, PbtuneError
from pbtune.store.certificates import Round
from pbtune.store.records import Fault, FaultKind, TrialRecord
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Event, Failure
from pbtune.trial.failures import failure_of, is_transient
from pbtune.trial.run import report_trial

Task = TrialRecord | Round
Report = Sequence[Event | Round]  # a round reports itself, with its results


def name_of(task: Task) -> str:
    return f"round {task.round}" if isinstance(task, Round) else f"trial {task.number}"


def run_task(context: TrialContext, task: Task) -> Iterator[Report]:
    """Run a task, and yield its reports.

    A PbtuneError stops the study. After an error that `is_transient`, the task is tried again.
    """
    if isinstance(task, TrialRecord):
        yield from report_trial(context, task.number, task.params)
        return
    try:
        report: Report = [measure_round(context, task)]
    except Exception as error:
        if isinstance(error, PbtuneError) or is_transient(error):
            raise
        report = [failure_of(error)]
    yield report


def fault_of(error: BaseException) -> Fault:
    failure = failure_of(error)
    return Fault(kind=FaultKind.ERROR, message=failure.reason, traceback=failure.traceback)


class RoundQueue:
    """A queue of one open round. Once it is finished, `round` has its results."""

    def __init__(self, record: Round) -> None:
        self.round, self._is_running = record, False

    @property
    def finished(self) -> bool:
        return self.round.results is not None

    def runnable(self, slots: int) -> list[Round]:
        return [] if self._is_running or self.finished else [self.round]

    def demand(self, slots: int, paused: int = 0) -> int:
        return 0 if self.finished or paused else 1

    def blame(self, task: Round) -> str:
        return name_of(task)

    def start(self, task: Round, node: str, device: str) -> None:
        self._is_running = True

    def report(self, task: Round, events: Report) -> bool:
        for event in events:
            if isinstance(event, Failure):
                raise InterruptedWorkError(f"{name_of(task)} failed with {event.reason}")
            if isinstance(event, Round):
                self.round = event
        return self.finished

    def put_back(self, task: Round, fault: Fault | None) -> None:
        self._is_running = False
