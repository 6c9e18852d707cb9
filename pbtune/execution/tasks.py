"""The kinds of work that get a slot: the encoding of texts, a trial, and the measuring of a round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pbtune.certificate.rounds import measure_round
from pbtune.errors import InterruptedWorkError, PbtuneError
from pbtune.store.certificates import Round
from pbtune.store.records import Fault, FaultKind, TrialRecord
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Event, Failure
from pbtune.trial.failures import failure_of, is_transient
from pbtune.trial.run import report_trial


@dataclass(frozen=True)
class Encoding:
    """One worker's part in computing the features of a study's texts. The workers share out the rows by themselves."""

    number: int


Task = TrialRecord | Round | Encoding
Report = Sequence[Event | Round | Encoding]  # a round reports itself, with its results, and so does an encoding


def name_of(task: Task) -> str:
    if isinstance(task, Encoding):
        return "the encoding of the texts"
    return f"round {task.round}" if isinstance(task, Round) else f"trial {task.number}"


def run_task(context: TrialContext, task: Task) -> Iterator[Report]:
    """Run a task, and yield its reports.

    A PbtuneError stops the study. After an error that `is_transient`, the task is tried again.
    """
    if isinstance(task, TrialRecord):
        yield from report_trial(context, task.number, task.params)
        return
    try:
        if isinstance(task, Encoding):
            context.encode_texts()
        report: Report = [measure_round(context, task) if isinstance(task, Round) else task]
    except Exception as error:
        if isinstance(error, PbtuneError) or is_transient(error):
            raise
        report = [failure_of(error)]
    yield report


def fault_of(error: BaseException) -> Fault:
    failure = failure_of(error)
    return Fault(kind=FaultKind.ERROR, message=failure.reason, traceback=failure.traceback)


class EncodingQueue:
    """Has up to `most` workers encode the texts. It is finished once one of them has all the features, or has failed.

    The trials compute whatever is then lacking, and report its errors.
    """

    def __init__(self, most: int) -> None:
        self._most, self._running, self.finished = most, set[Encoding](), False

    def runnable(self, slots: int) -> list[Encoding]:
        return [each for each in map(Encoding, range(self.demand(slots))) if each not in self._running]

    def demand(self, slots: int, paused: int = 0) -> int:
        return 0 if self.finished or paused else max(1, min(slots, self._most))

    def blame(self, task: Encoding) -> str:
        return name_of(task)

    def start(self, task: Encoding, node: str, device: str) -> None:
        self._running.add(task)

    def report(self, task: Encoding, events: Report) -> bool:
        self.finished |= any(isinstance(each, Encoding | Failure) for each in events)
        return self.finished

    def put_back(self, task: Encoding, fault: Fault | None) -> None:
        self._running.discard(task)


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
