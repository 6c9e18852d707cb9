"""Tells a bad setting from a bad node, by where faults happen.

A fault counts against its task until the task gets further, and against its node until something finishes there.
A node on which nothing has worked yet may itself be at fault, so a task gets many more of those.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from pbtune.store.records import Fault, FaultKind

# A task is spent on a node once its faults there weigh this much: an exception, three errors or hangs, six deaths.
_SPENT = 6
_WEIGHTS = {FaultKind.EXCEPTION: 6, FaultKind.ERROR: 2, FaultKind.HANG: 2, FaultKind.DEATH: 1, FaultKind.NODE: 0}
_NODES_TO_GIVE_UP = 2  # a task that is spent on this many nodes fails
_UNPROVEN_NODES_TO_GIVE_UP = 8  # the same, counting those on which nothing has worked
_TASKS_TO_SET_ASIDE = 3  # a node on which this many tasks in a row fail is set aside
_SUSPENSION = 600.0  # seconds
_PAUSES = {1: 5.0, 2: 20.0}  # seconds after a task's first and second error on a node, in which the cause may pass


@dataclass(frozen=True)
class Node:
    id: str
    name: str


@dataclass(frozen=True)
class _SetAside:
    reason: str
    until: float
    evidence: frozenset[str] = frozenset()  # the tasks whose faults are held against it


class Retries:
    """Keeps the faults of tasks and nodes, and decides which to give up.

    A task goes by the name that its queue blames. `nodes` is always those that are alive and fit a task.
    """

    def __init__(self, notify: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._notify, self._clock = notify, clock
        self._faults: dict[str, list[tuple[Node, Fault]]] = defaultdict(list)
        self._failing_on: dict[Node, set[str]] = defaultdict(set)
        self._aside: dict[Node, _SetAside] = {}
        self._given_up: set[str] = set()
        self._proven: set[Node] = set()
        self._paused_until: dict[str, float] = {}

    def usable(self, nodes: Collection[Node]) -> list[Node]:
        """Return the nodes that are not set aside. If there are none, return those that are only suspected."""
        now = self._clock()
        self._aside = {node: each for node, each in self._aside.items() if each.until > now}
        possible = [node for node in nodes if self.refusal(node) is None]
        return [node for node in possible if node not in self._aside] or possible

    def refusal(self, node: Node) -> str | None:
        aside = self._aside.get(node)
        return aside.reason if aside and aside.until == math.inf else None

    def refuse(self, node: Node, reason: str) -> None:
        """Set aside for good a node that has failed its own check."""
        if self.refusal(node) is None:
            self._set_aside(node, _SetAside(reason, math.inf))
            for faults in self._faults.values():
                faults[:] = [each for each in faults if each[0] != node]

    def is_spent(self, task: str, node: Node) -> bool:
        return _weight(each for each in self._faults.get(task, ()) if each[0] == node) >= _SPENT

    def hangs(self, task: str) -> int:
        return sum(fault.kind is FaultKind.HANG for _, fault in self._faults.get(task, ()))

    def pause_left(self, task: str) -> float:
        """Return the seconds for which the task should still wait before its next try."""
        return max(0.0, self._paused_until.get(task, -math.inf) - self._clock())

    def last_fault(self, task: str) -> Fault | None:
        return self._faults[task][-1][1] if self._faults.get(task) else None

    def fault(self, task: str, node: Node, fault: Fault, nodes: Collection[Node]) -> None:
        if not _WEIGHTS[fault.kind]:
            return
        self._faults[task].append((node, fault))
        if fault.kind is FaultKind.ERROR:
            errors = sum(where == node and each.kind is FaultKind.ERROR for where, each in self._faults[task])
            self._paused_until[task] = self._clock() + _PAUSES.get(errors, 0.0)
        if task not in self._given_up:
            self._failing_on[node].add(task)
        if len(self._failing_on[node]) >= _TASKS_TO_SET_ASIDE and set(self.usable(nodes)) - {node}:
            evidence = frozenset(self._failing_on.pop(node))
            reason = f"{len(evidence)} trials in a row failed there, the last with {fault.message}"
            if node not in self._aside:
                self._set_aside(node, _SetAside(reason, self._clock() + _SUSPENSION, evidence))

    def is_hopeless(self, task: str, nodes: Collection[Node]) -> bool:
        """Say whether the faults follow the task from node to node."""
        faults, usable = self._faults.get(task, []), self.usable(nodes)
        if faults and task in self._given_up:  # a prior that has failed one trial gets a single try from each other
            return True
        if usable and all(self.is_spent(task, node) for node in usable):
            return True
        telling = [(node, fault) for node, fault in faults if node in self._proven or node not in nodes]
        spent = {node for node, _ in telling if self.is_spent(task, node) and (node in usable or node not in nodes)}
        # In all, too: nodes that die with the task never see it twice, and those set aside come back.
        return (
            len(spent) >= _NODES_TO_GIVE_UP
            or _weight(telling) >= _SPENT * (_NODES_TO_GIVE_UP + 1)
            or _weight(faults) >= _SPENT * _UNPROVEN_NODES_TO_GIVE_UP
        )

    def got_further(self, task: str, node: Node) -> None:
        self._faults.pop(task, None)
        self._given_up.discard(task)
        self._proven.add(node)

    def finished(self, task: str, node: Node) -> None:
        self.got_further(task, node)
        self._failing_on.pop(node, None)

    def gave_up(self, task: str) -> None:
        """Note that the task itself was at fault, so that it is no longer evidence against a node."""
        self._faults.pop(task, None)
        self._paused_until.pop(task, None)
        self._given_up.add(task)
        for tasks in self._failing_on.values():
            tasks.discard(task)
        for node in [node for node, each in self._aside.items() if task in each.evidence]:
            del self._aside[node]
            self._notify(f"The node {node.name} is used again: what failed there has failed elsewhere too.")

    def _set_aside(self, node: Node, aside: _SetAside) -> None:
        self._aside[node] = aside
        length = "" if aside.until == math.inf else f" for {_SUSPENSION / 60:.0f} minutes"
        self._notify(f"The node {node.name} is set aside{length}: {aside.reason}")


def _weight(faults: Iterable[tuple[Node, Fault]]) -> int:
    return sum(_WEIGHTS[fault.kind] for _, fault in faults)
