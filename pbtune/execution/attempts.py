"""One attempt at a task, from its start to its result or its fault. Both executors keep theirs here."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from pbtune.execution.executor import Job
from pbtune.execution.retries import Node, Retries
from pbtune.execution.tasks import Report, Task, name_of
from pbtune.store.records import Epoch, Fault, FaultKind
from pbtune.trial.events import Failure

_PATIENCE = 600.0  # seconds without a step; doubled after each of two hangs, in case the step is only slow
_TOLD_AFTER = 120.0


@dataclass
class Attempt:
    task: Task
    node: Node
    patience: float
    limit: float
    ran: float = 0.0
    silent: float = 0.0
    stack: str = ""  # where it stood when it was last seen silent

    @property
    def name(self) -> str:
        return name_of(self.task)

    def reason_to_stop(self) -> Failure | Fault | None:
        """Say why to stop it, if at all. Past its limit, a step shows that it is slow, and a silence that it hangs."""
        if self.ran > self.limit and not self.silent:
            return Failure(f"it took longer than search.trial_timeout, {self.limit:g} s")
        if self.silent > self.patience or (self.ran > self.limit and self.silent > self.limit / 2):
            message = f"it made no progress for {self.silent:.0f} s"
            return Fault(kind=FaultKind.HANG, message=message, traceback=self.stack)
        return None


class Attempts:
    """Starts attempts, and tells the queue and the retry rules how each goes."""

    def __init__(self, job: Job, retries: Retries) -> None:
        self._job, self._queue, self._retries = job, job.queue, retries
        self._reached: dict[str, set[tuple[str, int]]] = defaultdict(set)

    def start(self, task: Task, node: Node, device: str) -> Attempt:
        self._queue.start(task, node.name, device)
        patience = _PATIENCE * 2 ** min(2, self._retries.hangs(self._queue.blame(task)))
        return Attempt(task, node, patience, self._job.trial_seconds or math.inf)

    def may_run(self, task: Task, node: Node) -> bool:
        return not self._retries.is_spent(self._queue.blame(task), node)

    def pause_left(self, task: Task) -> float:
        return self._retries.pause_left(self._queue.blame(task))

    def pass_time(self, attempt: Attempt, seconds: float, *, progressed: bool) -> None:
        before, attempt.ran = attempt.silent, attempt.ran + seconds
        attempt.silent = 0.0 if progressed else before + seconds
        if before < _TOLD_AFTER <= attempt.silent:
            self._job.notify(f"{attempt.name} on {attempt.node.name} has made no progress for {_TOLD_AFTER:.0f} s.")

    def report(self, attempt: Attempt, events: Report, nodes: Collection[Node]) -> bool:
        """Pass the attempt's events on to the queue. Return whether the attempt is over."""
        last, blamed = events[-1] if events else None, self._queue.blame(attempt.task)
        if isinstance(last, Failure) and last.traceback and set(self._retries.usable(nodes)) - {attempt.node}:
            if not self.report(attempt, events[:-1], nodes):
                fault = Fault(kind=FaultKind.EXCEPTION, message=last.reason, traceback=last.traceback)
                self.cut_short(attempt, fault, nodes)
            return True
        points = {(each.phase, each.epoch) for each in events if isinstance(each, Epoch)}
        if points - self._reached[blamed]:  # a new attempt first repeats what is stored
            self._reached[blamed] |= points
            self._retries.got_further(blamed, attempt.node)
        if is_over := self._queue.report(attempt.task, events):
            self._retries.finished(blamed, attempt.node)
            self._reached.pop(attempt.name, None)
        return is_over

    def cut_short(self, attempt: Attempt, why: Failure | Fault | None, nodes: Collection[Node]) -> None:
        """End the attempt. After a Failure its task has failed for good; otherwise it may be tried again."""
        if isinstance(why, Failure):
            self._queue.report(attempt.task, [why])
            return
        fault = why and why.model_copy(update={"node": attempt.node.name})
        self._queue.put_back(attempt.task, fault)
        if fault is not None:
            self._retries.fault(self._queue.blame(attempt.task), attempt.node, fault, nodes)
            if not self.give_up_if_hopeless(attempt.task, nodes):
                pause = self.pause_left(attempt.task)
                when = f" in {pause:.0f} s" if pause else ""
                self._job.notify(f"{attempt.name} on {attempt.node.name} will be tried again{when}: {fault.message}")

    def give_up_if_hopeless(self, task: Task, nodes: Collection[Node]) -> bool:
        """Fail a waiting task whose faults follow it from node to node. Return whether it was failed."""
        name = self._queue.blame(task)
        if (fault := self._retries.last_fault(name)) is None or not self._retries.is_hopeless(name, nodes):
            return False
        self._retries.gave_up(name)
        self._queue.report(task, [Failure(fault.message, fault.traceback)])
        return True
