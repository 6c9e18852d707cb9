"""The nodes of a Ray cluster that fit a trial: their slots, whether they have this pbtune, and what is left on them."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pbtune import __version__
from pbtune.config.sections import ResourceSettings
from pbtune.execution.retries import Node

_LOOK_EVERY = 1.0  # seconds
_CLEAN_UP_WITHIN = 5.0
_UNPACKED_WITHIN = 120.0


def slots_on(node: Mapping[str, float], resources: ResourceSettings) -> int:
    """Count the trials that fit on a node at once. A trial's share of a GPU lies on one card."""
    by_cpus = math.floor(node.get("CPU", 0) / resources.cpus + 1e-9)
    by_gpus = math.floor(node.get("GPU", 0)) * math.floor(1 / resources.gpus + 1e-9) if resources.gpus else by_cpus
    return min(by_cpus, by_gpus)


class Nodes:
    def __init__(self, resources: ResourceSettings, *, probe: bool) -> None:
        self._resources, self._probe = resources, probe
        self._slots: dict[Node, int] = {}
        self._probes: dict[Node, Any] = {}  # None once it has answered
        self._looked = -math.inf

    def named(self, identifier: str) -> Node:
        return next(_node(each) for each in ray.nodes() if each["NodeID"] == identifier)

    def slots(self, refuse: Callable[[Node, str], None]) -> dict[Node, int]:
        """Return the slots of each node that fits a trial. `refuse` hears of a new node that lacks this pbtune."""
        if time.monotonic() > self._looked + _LOOK_EVERY:
            self._looked, alive = time.monotonic(), (each for each in ray.nodes() if each["Alive"])
            counts = {_node(each): slots_on(each["Resources"], self._resources) for each in alive}
            self._slots = {node: count for node, count in counts.items() if count}
            for node in self._slots if self._probe else ():
                if node not in self._probes:
                    self._probes[node] = _run_on(node, _version_check(), __version__)
                elif self._probes[node] and ray.wait([self._probes[node]], timeout=0)[0]:
                    with suppress(ray.exceptions.RayError):  # it has just died, and will get no trial
                        if problem := ray.get(self._probes[node]):
                            refuse(node, problem)
                    self._probes[node] = None
        return self._slots


def wait_for_working_folder(here: Path) -> None:
    """Wait until other nodes on the driver's host have unpacked a submitted job's working folder in its place."""
    if "runtime_resources" in here.parts:
        tasks = [_run_on(_node(each), lambda _: None, "") for each in ray.nodes() if each["Alive"]]
        ray.wait(tasks, num_returns=len(tasks), timeout=_UNPACKED_WITHIN)
        os.chdir(here)


def remove_copies(copies: Mapping[Node, str]) -> None:
    """Remove the study's data and code from the nodes."""

    def remove(folder: str) -> None:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)

    if tasks := [_run_on(node, remove, folder) for node, folder in copies.items()]:
        ray.wait(tasks, num_returns=len(tasks), timeout=_CLEAN_UP_WITHIN)


def _version_check() -> Callable[[str], str | None]:
    # Nested, so that it travels by value to a node that lacks pbtune.
    def check(version: str) -> str | None:
        try:
            import pbtune

            if pbtune.__version__ != version:
                return f"it has pbtune {pbtune.__version__}; install {version} there"
            import pbtune.execution.ray_worker
        except Exception as error:
            return f"{type(error).__name__}: {error}; install pbtune {version} there"
        return None

    return check


def _run_on(node: Node, function: Callable[[str], Any], argument: str) -> Any:
    there = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(function).remote(argument)


def _node(entry: Mapping[str, Any]) -> Node:
    return Node(entry["NodeID"], f"{entry['NodeManagerHostname']} ({entry['NodeManagerAddress']})")
