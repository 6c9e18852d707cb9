"""Starts an embedded Ray or joins a cluster, checks that it can run the study, and leaves nothing behind."""

import logging
import os
import signal
import socket
import threading
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.placement_group import PlacementGroup

from pbtune.common.logs import quiet_loggers, restoring_logger
from pbtune.config.sections import ResourceSettings
from pbtune.errors import InputError, InterruptedWorkError, LockedError, SettingError
from pbtune.execution import embedded_ray
from pbtune.execution.executor import Job
from pbtune.execution.in_process import InProcessExecutor
from pbtune.execution.ray_nodes import Nodes, remove_copies, slots_on, wait_for_working_folder
from pbtune.execution.ray_tune import run_workers
from pbtune.execution.retries import Retries
from pbtune.execution.supervisor import Supervisor

_START_ATTEMPTS = 2


class RayExecutor:
    """Runs work with Ray Tune. Ray is started on first need; one that the caller started is left running.

    An embedded Ray ends with a study's search, unless `keep` says that other studies follow.
    """

    def __init__(self, address: str | None, *, wait: bool = False, verbose: bool = False, keep: bool = False) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS") or None
        self.embedded = self.address in (None, "local") and not ray.is_initialized()
        self._wait, self._verbose, self._started = wait, verbose, False
        self._cleanup = ExitStack()
        self._keep = keep
        self._retries: dict[str, Retries] = {}  # by study, since each numbers its own trials

    @property
    def options(self) -> list[str]:
        return [] if self.embedded else ["--address", self.address or "auto", *(["--wait"] if self._wait else [])]

    def stop(self) -> None:
        self._cleanup.close()
        self._started = False

    def check(self, resources: ResourceSettings) -> None:
        """Refuse resources that no node has, since Tune would wait for them for ever."""
        if self.embedded:
            nodes = [{"CPU": embedded_ray.own_cpus(), "GPU": torch.cuda.device_count() if resources.gpus else 0}]
        else:
            here = Path.cwd()
            self._start()
            wait_for_working_folder(here)
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if any(slots_on(node, resources) for node in nodes) or (self._wait and not self.embedded):
            return
        gpus = max(node.get("GPU", 0) for node in nodes)
        key, asked, unit = ("gpus", resources.gpus, "GPU") if resources.gpus > gpus else ("cpus", resources.cpus, "CPU")
        most = max(node.get(unit, 0) for node in nodes if key == "gpus" or node.get("GPU", 0) >= resources.gpus)
        where, remedy = (
            ("this machine", "give a cluster's --address")
            if self.embedded
            else ("the largest node", "pass --wait to let an autoscaler add one")
        )
        raise SettingError(f"resources.{key}", asked, f"{where} has {most:g} {unit}s; ask for less, or {remedy}")

    def _start(self) -> None:
        if self._started:
            return
        self._started = True
        self._cleanup.enter_context(embedded_ray.environment(embedded_ray.NO_STATISTICS))
        if not self._verbose:
            self._cleanup.enter_context(warnings.catch_warnings(action="ignore"))
            self._cleanup.enter_context(quiet_loggers("ray", "ray.tune", "ray.train"))
        if ray.is_initialized():
            self._cleanup.callback(_remove_own_placement_groups, set(ray.util.placement_group_table()))
        elif self.embedded:
            self._start_embedded()
        else:
            self._join(str(self.address))

    def run_trials(self, job: Job) -> None:
        self._start()
        # A node that was set aside gets no round either.
        retries = self._retries.setdefault(job.store.location, Retries(job.notify))
        supervisor = Supervisor(job, retries, wait=self._wait)
        self._cleanup.callback(remove_copies, supervisor.copies)
        nodes = Nodes(job.spec.resources, probe=not self.embedded)
        try:
            run_workers(job, supervisor, nodes, may_grow=not self.embedded, verbose=self._verbose)
        except LockedError:
            supervisor.copies.clear()  # the new driver's workers use them
            raise

    def run_round(self, job: Job) -> None:
        # This process would keep GPU memory that the next study's trials need.
        if not self.embedded or (self._keep and job.spec.resources.gpus):
            self.run_trials(job)
            return
        if not self._keep:
            self.stop()
        InProcessExecutor().run_round(job)

    def _start_embedded(self) -> None:
        """Try twice. Ray gives its node 30 seconds, which a busy machine can miss, and then raises a bare Exception."""
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            try:
                self._cleanup.enter_context(embedded_ray.running(self._init))
                return
            except Exception as error:
                if not attempts_left:
                    raise InterruptedWorkError(
                        f"Ray did not start in {_START_ATTEMPTS} attempts ({' '.join(str(error).split())[:200]}). "
                        "The machine may be too busy; --in-process needs no Ray."
                    ) from error

    def _join(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if address != "auto" and ("/" in address or "@" in address or not port.isdecimal()):
            raise InputError(
                "--address must be `auto` or the head's HOST:PORT. The driver runs on a node of the cluster; "
                "from elsewhere, use `ray job submit`."
            )
        self._cleanup.callback(ray.shutdown)
        try:
            if address != "auto":
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            self._init(address=address)
        except (OSError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"the Ray cluster at {address} cannot be joined: {error}") from error

    def _init(self, **options: Any) -> None:
        on_term = signal.getsignal(signal.SIGTERM)
        # With configure_logging=False, Ray would remove its logger's handlers, the host program's too.
        self._cleanup.enter_context(restoring_logger("ray"))
        level = logging.INFO if self._verbose else logging.CRITICAL
        try:
            ray.init(log_to_driver=self._verbose, logging_level=level, **options)
        except SystemExit as error:  # from Ray's own handler, which stands in for ours meanwhile
            raise KeyboardInterrupt from error
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_term)


def _remove_own_placement_groups(earlier: set[str]) -> None:
    """End the trials that an interrupted study leaves on a Ray that goes on."""
    job = ray.get_runtime_context().get_job_id()
    for key, group in ray.util.placement_group_table().items():
        if key not in earlier and group.get("creator_job_id") == job and group["state"] != "REMOVED":
            identifier = ray.PlacementGroupID.from_hex(key)
            ray.util.remove_placement_group(PlacementGroup(identifier))
