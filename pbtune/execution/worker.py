"""A worker's life: check this node, then take tasks from the supervisor for as long as it has one that can run."""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from pbtune.common.heartbeat import beats
from pbtune.common.usercode import is_reference
from pbtune.config.spec import read_spec
from pbtune.errors import DamagedFileError, NodeError, PbtuneError, StorageError
from pbtune.execution.file_transfer import FileClient, StudyAddress
from pbtune.execution.output import OutputCopy
from pbtune.execution.resources import MemoryRelease, claim_device, device_name, threads_for
from pbtune.execution.tasks import Report, Task, fault_of, run_task
from pbtune.store.records import Fault, FaultKind
from pbtune.store.study_store import StudyStore
from pbtune.trial.cached_data import pull_dataset
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Failure
from pbtune.trial.failures import is_transient, is_transient_here, missing_package, reason_of

_BEAT_EVERY = 1.0  # seconds


def work(ask: Callable[..., Any], address: StudyAddress) -> None:
    """Run tasks until there is none left for this worker.

    `ask` calls a method of the supervisor by name. It raises a BaseException once this worker is dismissed.
    """
    worker, done = _Worker(ask, address), threading.Event()
    threading.Thread(target=worker.send_heartbeats, args=(threading.get_ident(), done), daemon=True).start()
    try:
        worker.run()
    finally:
        done.set()


class _Worker:
    def __init__(self, ask: Callable[..., Any], address: StudyAddress) -> None:
        self._ask, self._address, self._output = ask, address, OutputCopy()
        self._reporting, self._has_copy = threading.Lock(), False

    def run(self) -> None:
        try:
            context = self._open()
        except Exception as error:
            if isinstance(error, DamagedFileError):
                self._ask("stop_study", error)
            else:
                self._ask("cannot_start" if is_transient_here(error) else "refuse_node", reason_of(error))
            return
        memory = MemoryRelease()
        while (task := self._ask("take", device_name(context.device))) and self._run(context, task):
            memory.after_task()

    def send_heartbeats(self, main_thread: int, done: threading.Event) -> None:
        seen = beats()
        with suppress(BaseException):  # the main thread hears of a dismissal, or a dead driver, by itself
            while not done.wait(_BEAT_EVERY):
                frame = sys._current_frames().get(main_thread) if beats() == seen else None  # noqa: SLF001
                seen, stack = beats(), frame and "".join(traceback.format_stack(frame))
                del frame
                self._ask("heartbeat", stack)
                self._report([])

    def _open(self) -> TrialContext:
        """Do all that could fail for this node alone, before any trial depends on it."""
        files = FileClient(self._address, partial(self._ask, "files"))
        if files.is_copy:
            self._has_copy = True
            self._ask("keeps_copy", str(files.root))
        store = StudyStore(files.storage)
        spec = read_spec(store.settings())
        resources = self._ask("resources")
        torch.set_num_threads(threads_for(resources))
        device = claim_device(resources)
        pull_dataset(store)
        context = TrialContext.open(store, device)
        models = (*spec.prior.values("model"), *spec.prior.values("backbone"))
        for reference in (*models, *(each for named in spec.user_functions.values() for each in named)):
            if reference and is_reference(reference):
                context.sources.user_callable(reference)
        return context

    def _run(self, context: TrialContext, task: Task) -> bool:
        """Run a task. Return whether this process can be trusted with another."""
        try:
            with self._output.recording():
                for events in run_task(context, task):
                    if isinstance(events[-1], Failure) and self._has_copy:
                        _check_copy(context)
                    if self._report(events):
                        break
            return True
        except Exception as error:
            self._report([])
            # The driver's own storage errors never come here, so this is the node's disk.
            is_own_disk = isinstance(error, StorageError) and not isinstance(error, DamagedFileError)
            if isinstance(error, NodeError) or (is_own_disk and self._has_copy):
                self._ask("refuse_node", str(error))
            elif isinstance(error, StorageError) or (isinstance(error, PbtuneError) and not is_transient(error)):
                self._ask("stop_study", error)
            elif package := missing_package(error):
                self._ask("lacks_package", package, fault_of(error))
            else:
                self._ask("fault", fault_of(error))
        except SystemExit as error:
            self._ask("fault", Fault(kind=FaultKind.ERROR, message=f"the trial called exit({error.code!r})"))
        return False

    def _report(self, events: Report) -> bool:
        with self._reporting:
            events = [*self._output.take(), *events]
            return bool(events and self._ask("report", events))


def _check_copy(context: TrialContext) -> None:
    """Raise if something has cleared the node's copy. That is no trial's fault, and a new worker fills it again."""
    for name in context.store.manifest.files:
        if not (context.sources.base / name).is_file():
            raise FileNotFoundError(f"the node's copy of {name} has vanished")
