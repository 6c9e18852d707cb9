"""What runs on Ray's workers."""

import socket
from collections.abc import Iterator
from typing import Any

import torch
from ray import tune

from pbtune import __version__
from pbtune.bundle.rounds import measure_round
from pbtune.config.spec import read_spec
from pbtune.errors import PbtuneError, StorageError
from pbtune.execution.ray_environment import SHARED_WORKSPACE, restore_home
from pbtune.execution.resources import device_for, release_gpu_memory, threads_for
from pbtune.startup import keep_freed_memory
from pbtune.store import layout
from pbtune.store.certificates import Round
from pbtune.store.records import Outcome, StudyState
from pbtune.store.storage import open_storage
from pbtune.store.study_store import StudyStore
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Event, Failure, Notice
from pbtune.trial.run import report_trial


def worker_context(location: str) -> TrialContext:
    restore_home()
    keep_freed_memory()
    store, node = StudyStore(open_storage(location)), f"the node {socket.gethostname()}"
    if not store.storage.exists(layout.MANIFEST):
        raise StorageError(f"{node} cannot see {location}. {SHARED_WORKSPACE}")
    # A node that joined late was not asked at the start. Without shared locks, two could train one prior.
    if store.state() is not StudyState.RUNNING:
        raise StorageError(f"{node} does not see the driver's lock. {SHARED_WORKSPACE}")
    if (version := store.progress().driver) != __version__:
        raise StorageError(f"{node} has pbtune {__version__}; install {version} there")
    resources = read_spec(store.settings()).resources
    torch.set_num_threads(threads_for(resources))
    return TrialContext.open(store, device_for(resources))


def measure_round_on_worker(location: str, record: Round) -> Round | PbtuneError:
    try:
        return measure_round(worker_context(location), record)
    except PbtuneError as error:
        return error


class TrialActor(tune.Trainable):
    """Runs one trial after another. It needs no checkpoint of Tune's: a trial resumes from the study's store."""

    def setup(self, config: dict[str, Any]) -> None:
        self._context: TrialContext | None = None
        self._reports = self._run(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._reports = self._run(new_config)
        release_gpu_memory()
        return True

    def step(self) -> dict[str, Any]:
        try:
            events = next(self._reports, [])
        except PbtuneError as error:
            return {"events": [], "fatal": error}
        if events and isinstance(events[-1], Outcome | Failure):
            self._reports = iter(())
            release_gpu_memory()
        return {"events": events}

    def _run(self, config: dict[str, Any]) -> Iterator[list[Event]]:
        if self._context is None:
            self._context = worker_context(config["location"])
            if self._context.spec.resources.gpus and self._context.device.type == "cpu":
                yield [Notice(f"torch can use no GPU on {socket.gethostname()}, so trials there run on the CPU")]
        record = self._context.store.trial(config["number"])
        if record is None:
            raise StorageError(f"{socket.gethostname()} cannot see trial {config['number']}. {SHARED_WORKSPACE}")
        yield from report_trial(self._context, record.number, record.params)
