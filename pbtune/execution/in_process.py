"""Runs a study's work in this process, one trial at a time: for a debugger, a notebook or a machine without Ray."""

from collections.abc import Callable
from pathlib import Path

import torch

from pbtune.bundle.rounds import measure_round
from pbtune.config.sections import ResourceSettings
from pbtune.config.spec import Spec
from pbtune.errors import InterruptedWorkError, SettingError
from pbtune.execution.executor import TrialQueue
from pbtune.execution.resources import device_for, release_gpu_memory, threads_for
from pbtune.store.certificates import Round
from pbtune.store.records import TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Failure
from pbtune.trial.run import report_trial


class InProcessExecutor:
    @property
    def options(self) -> list[str]:
        return ["--in-process"]

    def check(self, resources: ResourceSettings, workspace: Path) -> None:
        if resources.gpus and not torch.cuda.is_available():
            raise SettingError("resources.gpus", resources.gpus, "torch can use no GPU on this machine; set it to 0")

    def run_trials(self, queue: TrialQueue, store: StudyStore, spec: Spec, poll: Callable[[], None]) -> None:
        context, threads = TrialContext.open(store, device_for(spec.resources)), torch.get_num_threads()
        torch.set_num_threads(threads_for(spec.resources))  # as on a worker, since sums depend on it
        try:
            while record := queue.next_trial():
                _run(context, queue, record, poll)
                release_gpu_memory()
        finally:
            torch.set_num_threads(threads)

    def measure_round(self, store: StudyStore, resources: ResourceSettings, record: Round) -> Round:
        return measure_round(TrialContext.open(store, device_for(resources)), record)

    def stop(self) -> None:
        """It starts nothing."""


def _run(context: TrialContext, queue: TrialQueue, record: TrialRecord, poll: Callable[[], None]) -> None:
    queue.started(record.number)
    try:
        for events in report_trial(context, record.number, record.params):
            poll()
            if queue.report(record.number, events):
                return
    except torch.OutOfMemoryError as error:  # no other trial holds memory, so it would happen again
        queue.report(record.number, [Failure(f"OutOfMemoryError: {error}")])
    except torch.AcceleratorError as error:  # the device is of no more use to this process
        raise InterruptedWorkError(f"the GPU failed in trial {record.number}: {error}") from error
