"""What runs on Ray's workers."""

import gc
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from ray import tune

from pbtune import __version__
from pbtune.certificate.rounds import Record, measure_round
from pbtune.errors import PbtuneError, StorageError
from pbtune.search.environment import SHARED_WORKSPACE, restore_home
from pbtune.startup import keep_freed_memory
from pbtune.store.bench import open_workbench
from pbtune.store.folder import MANIFEST, StudyFolder
from pbtune.trial.events import Event, Failure, Notice, Outcome
from pbtune.trial.run import run_trial
from pbtune.trial.workbench import Workbench

_REPORT_EVERY = 0.5  # seconds; quicker epochs share a round trip to the driver


def device_for(gpus: float) -> torch.device:
    return torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")


def worker_bench(path: str) -> Workbench:
    restore_home()
    keep_freed_memory()
    folder = StudyFolder(Path(path))
    if not (folder.path / MANIFEST).is_file():
        raise StorageError(f"the node {socket.gethostname()} cannot see {path}. {SHARED_WORKSPACE}")
    # A node that joined late was not asked at the start. Without shared locks, two could train one prior.
    if folder.state() != "running":
        raise StorageError(f"the node {socket.gethostname()} does not see the driver's lock. {SHARED_WORKSPACE}")
    if (version := folder.progress()["driver"]) != __version__:
        raise StorageError(f"the node {socket.gethostname()} has pbtune {__version__}; install {version} there")
    resources = folder.settings()["resources"]
    torch.set_num_threads(max(1, min(int(resources["cpus"]), os.cpu_count() or 1)))
    return open_workbench(folder, device_for(resources["gpus"]))


def certify_on_worker(path: str, record: Record) -> Record | PbtuneError:
    try:
        return measure_round(StudyFolder(Path(path)), worker_bench(path), record)
    except PbtuneError as error:
        return error


class TrialActor(tune.Trainable):
    """Runs one trial after another. It needs no checkpoint of Tune's: a trial resumes from the folder."""

    def setup(self, config: dict[str, Any]) -> None:
        self._bench: Workbench | None = None
        self._events = self._run(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events = self._run(new_config)
        self._release()
        return True

    def step(self) -> dict[str, Any]:
        events: list[Event] = []
        deadline = time.monotonic() + _REPORT_EVERY
        try:
            for event in self._events:
                events.append(event)
                if isinstance(event, Outcome | Failure):
                    self._events = iter(())
                    break
                if time.monotonic() > deadline or (self._bench and self._bench.spec.search.pruning != "none"):
                    return {"events": events}
        except PbtuneError as error:
            return {"events": events, "fatal": error}
        self._release()
        return {"events": events}

    def _run(self, config: dict[str, Any]) -> Iterator[Event]:
        if self._bench is None:
            self._bench = worker_bench(config["folder"])
            if self._bench.spec.resources.gpus and self._bench.device.type == "cpu":
                yield Notice(f"torch can use no GPU on {socket.gethostname()}, so trials there run on the CPU")
        record = StudyFolder(Path(config["folder"])).trial(config["number"])
        if record is None:
            raise StorageError(f"{socket.gethostname()} cannot see trial {config['number']}. {SHARED_WORKSPACE}")
        yield from run_trial(self._bench, record.number, record.params)

    def _release(self) -> None:
        """Trials that share a GPU need its memory back."""
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
