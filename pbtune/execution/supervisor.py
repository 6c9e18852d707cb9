"""The driver's side of its workers: it gives them tasks, answers them, and dismisses those that hang.

It knows nothing of Ray. Workers call it from many threads, through `answer`.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from pbtune.config.sections import ResourceSettings
from pbtune.errors import Dismissed, InterruptedWorkError
from pbtune.execution.attempts import Attempt, Attempts
from pbtune.execution.executor import Job
from pbtune.execution.file_transfer import FileServer, StudyAddress
from pbtune.execution.retries import Node, Retries
from pbtune.execution.tasks import Report, Task
from pbtune.store.records import Fault, FaultKind
from pbtune.trial.events import Failure

_LONGEST_TICK = 2.0  # seconds; a longer one means that the driver stood still, which is no worker's fault
_START_PATIENCE = 600.0
_TOLD_AFTER = 60.0
_FAILED_STARTS = 5  # for each slot, before a node is set aside or the study stops


@dataclass
class _Worker:
    node: Node | None = None  # None until it has joined
    attempt: Attempt | None = None
    progressed: bool = False
    idle: float = 0.0
    transfers: set[object] = field(default_factory=set)


class Supervisor:
    def __init__(self, job: Job, retries: Retries, *, wait: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._job, self._queue, self._retries, self._wait, self._clock = job, job.queue, retries, wait, clock
        self._attempts, self._files = Attempts(job, retries), FileServer(job.store)
        self._workers: dict[str, _Worker] = {}
        self._nodes: Mapping[Node, int] = {}
        self._mutex, self._ticked = threading.RLock(), clock()
        self._without_workers = 0.0  # seconds
        self._failed_starts: dict[Node | None, int] = {}
        self._fatal: BaseException | None = None
        self._to_stop: list[str] = []
        self.avoided: frozenset[Node] = frozenset()  # no new worker should be placed on these
        self.copies: dict[Node, str] = {}  # the folders in which nodes keep the study's files

    @property
    def finished(self) -> bool:
        return self._queue.finished and not self._workers

    @property
    def slots(self) -> int:
        return sum(self._nodes[node] for node in self._retries.usable(self._nodes))

    def tick(self, nodes: Mapping[Node, int], most: int) -> tuple[int, list[str]]:
        """Take the slots of each node that fits a task. Return how many workers to add, and which to stop."""
        with self._mutex:
            if self._fatal:
                raise self._fatal
            self._nodes, elapsed = nodes, min(self._clock() - self._ticked, _LONGEST_TICK)
            self._ticked = self._clock()
            if not self._job.store.in_outage:
                self._watch(elapsed)
            self._check_nodes(elapsed)
            paused = sum(self._attempts.pause_left(task) > 0 for task in self._queue.runnable(self.slots))
            wanted = min(self._queue.demand(self.slots, paused), most)
            unjoined = [name for name, worker in self._workers.items() if worker.node is None]
            surplus = unjoined[max(0, len(unjoined) + wanted - len(self._workers)) :]
            if self.avoided != (avoided := self._nodes_to_avoid()):
                self.avoided, surplus = avoided, unjoined
            for name in list(self._workers) if self._queue.finished else surplus:
                self._dismiss(name, None)
            stopped, self._to_stop = self._to_stop, []
            return max(0, wanted - len(self._workers)), stopped

    def requested(self, name: str) -> None:
        with self._mutex:
            self._workers[name] = _Worker()

    def ended(self, name: str, how: str) -> None:
        """Note that a worker's process is gone. One that left as it should is forgotten already."""
        with self._mutex:
            if (worker := self._workers.get(name)) is None:
                return
            if worker.attempt is None:
                self._failed_to_start(worker.node, how)
            self._remove(name, Fault(kind=FaultKind.DEATH, message=f"its worker died ({how})"))

    def refuse(self, node: Node, reason: str) -> None:
        with self._mutex:
            self._retries.refuse(node, reason)

    def fail(self, error: BaseException) -> None:
        self._fatal = self._fatal or error

    def answer(self, name: str, call: str, *arguments: Any, **options: Any) -> Any:
        """Answer a worker's call. Raise Dismissed for one that was given up, so that it can store nothing more."""
        try:
            if (worker := self._workers.get(name)) is None or self._fatal:
                raise Dismissed
            if call == "heartbeat":
                return self._heartbeat(worker, *arguments)
            if call == "files":
                return self._transfer(worker, *arguments, **options)
            with self._mutex:
                if name not in self._workers:
                    raise Dismissed
                return getattr(self, f"_on_{call}")(name, worker, *arguments)
        except Exception as error:
            self.fail(error)
            raise Dismissed from None

    def _heartbeat(self, worker: _Worker, stack: str | None) -> None:
        """Note a sign of life. It comes with a stack if the worker has made no step since its last one."""
        worker.progressed |= stack is None
        if attempt := worker.attempt:
            attempt.stack = stack or ""

    def _transfer(self, worker: _Worker, *arguments: Any, **options: Any) -> Any:
        worker.transfers.add(token := object())
        try:
            return self._files.answer(*arguments, **options)
        finally:
            worker.progressed = True
            worker.transfers.discard(token)

    def _on_join(self, name: str, worker: _Worker, node: Node) -> StudyAddress:
        worker.node, worker.idle = node, 0.0
        self._failed_starts.pop(None, None)
        return self._files.address

    def _on_resources(self, name: str, worker: _Worker) -> ResourceSettings:
        return self._job.spec.resources

    def _on_keeps_copy(self, name: str, worker: _Worker, folder: str) -> None:
        assert worker.node is not None
        self.copies[worker.node] = folder

    def _on_take(self, name: str, worker: _Worker, device: str) -> Task | None:
        assert worker.node is not None
        self._failed_starts.pop(node := worker.node, None)
        if node in self._retries.usable({*self._nodes, node}):
            for task in self._queue.runnable(self.slots):
                if self._attempts.may_run(task, node) and not self._attempts.pause_left(task):
                    worker.attempt = self._attempts.start(task, node, device)
                    return task
        del self._workers[name]
        return None

    def _on_report(self, name: str, worker: _Worker, events: Report) -> bool:
        if worker.attempt and self._attempts.report(worker.attempt, events, self._nodes):
            worker.attempt, worker.idle = None, 0.0
        return worker.attempt is None

    def _on_fault(self, name: str, worker: _Worker, fault: Fault) -> None:
        self._remove(name, fault)

    def _on_refuse_node(self, name: str, worker: _Worker, reason: str) -> None:
        assert worker.node is not None
        self._retries.refuse(worker.node, reason)
        self._remove(name, Fault(kind=FaultKind.NODE, message=reason))

    def _on_lacks_package(self, name: str, worker: _Worker, package: str, fault: Fault) -> None:
        """Blame the node if the driver has the package, and otherwise the code that asks for it."""
        if _is_installed(package):
            self._on_refuse_node(name, worker, fault.message)
        else:
            self._remove(name, fault)

    def _on_cannot_start(self, name: str, worker: _Worker, reason: str) -> None:
        self._failed_to_start(worker.node, reason)
        self._remove(name, None)

    def _on_stop_study(self, name: str, worker: _Worker, error: BaseException) -> None:
        self.fail(error)

    def _watch(self, elapsed: float) -> None:
        for name, worker in list(self._workers.items()):
            progressed, worker.progressed = worker.progressed or bool(worker.transfers), False
            if worker.attempt:
                self._attempts.pass_time(worker.attempt, elapsed, progressed=progressed)
                if why := worker.attempt.reason_to_stop():
                    self._dismiss(name, why)
                continue
            worker.idle = 0.0 if progressed else worker.idle + elapsed
            if worker.idle > _START_PATIENCE:
                if worker.node:
                    self._failed_to_start(worker.node, f"no progress for {_START_PATIENCE:.0f} s")
                self._dismiss(name, None)

    def _check_nodes(self, elapsed: float) -> None:
        if self._queue.finished:
            return
        refusals = [f"{node.name}: {reason}" for node in self._nodes if (reason := self._retries.refusal(node))]
        is_busy = any(worker.attempt for worker in self._workers.values())
        if refusals and not (self._retries.usable(self._nodes) or self._wait or is_busy):
            raise InterruptedWorkError("\n  ".join(["no node can run this study:", *refusals]))
        for task in self._queue.runnable(self.slots):  # the one node on which it was not spent may have gone
            self._attempts.give_up_if_hopeless(task, self._nodes)
        any_joined, before = any(worker.node for worker in self._workers.values()), self._without_workers
        self._without_workers = 0.0 if any_joined else before + elapsed
        if before < _TOLD_AFTER <= self._without_workers:
            self._job.notify("Waiting for a free slot." if self.slots else "Waiting for a node that fits a trial.")

    def _nodes_to_avoid(self) -> frozenset[Node]:
        usable, tasks = self._retries.usable(self._nodes), self._queue.runnable(self.slots)
        return frozenset(
            node
            for node in self._nodes
            if node not in usable or (tasks and not any(self._attempts.may_run(task, node) for task in tasks))
        )

    def _failed_to_start(self, node: Node | None, how: str) -> None:
        count = self._failed_starts[node] = self._failed_starts.get(node, 0) + 1
        if node is None and count >= _FAILED_STARTS * max(1, sum(self._nodes.values())):
            self.fail(InterruptedWorkError(f"{count} workers in a row did not start ({how})"))
        elif node is not None and count >= _FAILED_STARTS * self._nodes.get(node, 1):
            self._retries.refuse(node, f"{count} workers in a row did not start there ({how})")

    def _dismiss(self, name: str, why: Failure | Fault | None) -> None:
        self._to_stop.append(name)
        self._remove(name, why)

    def _remove(self, name: str, why: Failure | Fault | None) -> None:
        if attempt := self._workers.pop(name).attempt:
            self._attempts.cut_short(attempt, why, self._nodes)


def _is_installed(package: str) -> bool:
    """Say whether the driver has the package. Any plain folder on the path has a spec too, but no origin."""
    with suppress(ValueError):  # a module that was put in `sys.modules` by hand
        return bool((spec := find_spec(package)) and spec.origin)
    return False
