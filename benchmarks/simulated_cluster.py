"""Runs the real scheduler and supervisor on simulated time, with workers that only say what a trial would."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pbtune.config.spec import read_spec
from pbtune.errors import Dismissed
from pbtune.execution.executor import Job
from pbtune.execution.retries import Node, Retries
from pbtune.execution.supervisor import Supervisor
from pbtune.search.dispatch import Dispatcher
from pbtune.search.scheduler import Scheduler
from pbtune.store.records import Epoch, Fault, FaultKind, Outcome, Phase, TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.trial.events import Failure


@dataclass
class _Worker:
    avoided: frozenset[Node]
    node: Node | None = None
    life: Iterator[None] | None = None


@dataclass
class SimulatedCluster:
    """A cluster that runs on simulated time.

    Times are whole seconds. `mishap` may give an epoch `error`, `exception`, `hang`, `death` or `no PACKAGE`.
    """

    store: StudyStore
    nodes: dict[Node, int]
    start_up: int = 10
    prior_epoch: int = 20
    posterior_epoch: int = 20
    mishap: Callable[[TrialRecord, Node], str | None] = lambda trial, node: None
    each_second: Callable[["SimulatedCluster"], None] = lambda cluster: None
    now: int = 0
    notices: list[str] = field(default_factory=list)
    trainings: Counter[tuple[str, int]] = field(default_factory=Counter)  # of each prior's epoch
    workers: dict[str, _Worker] = field(default_factory=dict)

    def run(self, longest: int = 100_000) -> int:
        """Run the search, and return the seconds that it took."""
        self.spec, clock, names = read_spec(self.store.settings()), lambda: float(self.now), itertools.count()
        scheduler = Scheduler(Dispatcher(self.store, self.spec, self.spec.budget, self), self.store, self.spec, clock)
        job = Job(
            queue=scheduler,
            store=self.store,
            spec=self.spec,
            notify=self.notice,
            poll=lambda: None,
            trial_seconds=self.spec.search.trial_seconds,
        )
        self.supervisor = Supervisor(job, Retries(self.notice, clock), wait=False, clock=clock)
        while not self.supervisor.finished:
            assert self.now < longest, "the study stalls"
            missing, stopped = self.supervisor.tick(self.nodes, 1000)
            for name in stopped:
                self.workers.pop(name, None)
            for name in map(str, itertools.islice(names, missing)):
                self.supervisor.requested(name)
                self.workers[name] = _Worker(self.supervisor.avoided)
            for name, worker in list(self.workers.items()):
                self._advance(name, worker)
            self.each_second(self)
            self.now += 1
        return self.now

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def trial_changed(self, record: TrialRecord) -> None:
        """Show nothing."""

    def _advance(self, name: str, worker: _Worker) -> None:
        if worker.life is None:
            used = Counter(each.node for each in self.workers.values())
            free = (node for node, slots in self.nodes.items() if used[node] < slots and node not in worker.avoided)
            if (node := next(free, None)) is None:
                return
            worker.node, worker.life = node, self._live(lambda *call: self.supervisor.answer(name, *call), node)
        try:
            if worker.node not in self.nodes:
                raise StopIteration
            next(worker.life)
        except (StopIteration, Dismissed):
            del self.workers[name]
            self.supervisor.ended(name, "it was killed")

    def _live(self, ask: Callable[..., Any], node: Node) -> Iterator[None]:
        ask("join", node)
        yield from itertools.repeat(None, self.start_up)
        while trial := ask("take", "cpu"):
            prior, posterior = self.spec.settings_at(trial.params)
            epochs = [(Phase.PRIOR, each, prior.epochs) for each in prior.stored_epochs]
            epochs += [(Phase.POSTERIOR, each + 1, posterior.epochs) for each in range(posterior.epochs)]
            for phase, epoch, last in epochs:
                is_prior, stored = phase is Phase.PRIOR, (prior.training_key, epoch)
                if not (self.trainings[stored] if is_prior else _has(self.store, trial, phase, epoch)):
                    if (mishap := self.mishap(trial, node)) == "error":
                        ask("fault", Fault(kind=FaultKind.ERROR, message="CUBLAS_STATUS_ALLOC_FAILED"))
                    if mishap and (package := mishap.removeprefix("no ")) != mishap:
                        fault = Fault(kind=FaultKind.ERROR, message=f"No module named {package!r}")
                        ask("lacks_package", package, fault)
                    if mishap == "exception":
                        ask("report", [Failure("AttributeError: no such thing", "its traceback")])
                        break
                    while mishap == "hang":
                        yield ask("heartbeat", "its stack")
                    if mishap:
                        return
                    for _ in range(self.prior_epoch if is_prior else self.posterior_epoch):
                        yield ask("heartbeat", None)
                    self.trainings[stored] += is_prior
                ask("report", [Epoch(phase=phase, epoch=epoch, epochs=last, metrics={"risk": 0.1, "bound": 0.2})])
            else:
                ask("report", [Outcome(metrics={"score": 0.2 + trial.number / 1000}, prior_epoch=prior.epochs)])


def _has(store: StudyStore, trial: TrialRecord, phase: Phase, epoch: int) -> bool:
    return any((each.phase, each.epoch) == (phase, epoch) for each in (store.trial(trial.number) or trial).curve)
