"""Asks each node of a cluster whether it shares the workspace, its locks and this version of pbtune."""

import uuid
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pbtune import __version__
from pbtune.errors import InputError
from pbtune.execution.ray_environment import SHARED_WORKSPACE
from pbtune.store.disk import locked


def check_nodes(nodes: list[dict[str, Any]], workspace: Path) -> None:
    # Nested, so that it travels by value to a node that lacks pbtune.
    def look(marker: str, version: str, remedy: str) -> str | None:
        try:
            from filelock import FileLock, Timeout

            import pbtune
        except ImportError:
            return f"has no pbtune. Install version {version} there."
        if pbtune.__version__ != version:
            return f"has pbtune {pbtune.__version__}. Install version {version} there."
        if not Path(marker).exists():
            return f"cannot see the workspace {Path(marker).parent}. {remedy}"
        try:
            with FileLock(marker, timeout=0):
                return f"does not see the driver's locks in {Path(marker).parent}. {remedy}"
        except Timeout:
            return None
        except OSError as error:
            return f"cannot write to {Path(marker).parent} ({error.strerror}). {remedy}"

    marker = workspace / f".probe-{uuid.uuid4().hex}"
    task = ray.remote(num_cpus=0)(look)
    try:
        with locked(marker):
            answers = [
                task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                    str(marker), __version__, SHARED_WORKSPACE
                )
                for node in nodes
            ]
            for node, answer in zip(nodes, answers, strict=True):
                try:
                    problem = ray.get(answer)
                except ray.exceptions.RayError:
                    continue  # it has just died, and will get no trial
                if problem:
                    raise InputError(f"the node {node['NodeManagerAddress']} {problem}")
    finally:
        marker.unlink(missing_ok=True)
