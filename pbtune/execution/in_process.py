"""Runs a study's work in this process, one trial at a time: for a debugger, a notebook or a machine without Ray."""

import signal
import socket
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from types import FrameType

import torch

from pbtune.common.heartbeat import beats
from pbtune.config.sections import ResourceSettings
from pbtune.errors import DeviceError, SettingError, StorageError
from pbtune.execution.attempts import Attempt, Attempts
from pbtune.execution.executor import Job
from pbtune.execution.output import OutputCopy
from pbtune.execution.resources import MemoryRelease, claim_device, device_name, release_gpu_memory, threads_for
from pbtune.execution.retries import Node, Retries
from pbtune.execution.tasks import fault_of, run_task
from pbtune.store.records import Fault
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Failure
from pbtune.trial.failures import is_transient

_LOOK_EVERY = 0.5  # seconds


class _CutShort(BaseException):
    """Leaves a trial from wherever it is, past any handler in the user's code."""

    def __init__(self, why: Failure | Fault | None) -> None:
        self.why = why


class InProcessExecutor:
    @property
    def options(self) -> list[str]:
        return ["--in-process"]

    def check(self, resources: ResourceSettings) -> None:
        try:
            claim_device(resources, alone=True)
        except DeviceError as error:
            raise SettingError("resources.gpus", resources.gpus, f"{error}; or set it to 0") from error

    def run_trials(self, job: Job) -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(threads_for(job.spec.resources))  # as on a worker, since sums depend on it
        try:
            _Runner(job).run()
        finally:
            torch.set_num_threads(threads)
        release_gpu_memory()

    run_round = run_trials

    def stop(self) -> None:
        """Do nothing, since this executor starts no process."""


class _Runner:
    def __init__(self, job: Job) -> None:
        self._job, self._attempts, self._output = job, Attempts(job, Retries(job.notify)), OutputCopy()
        self._context = TrialContext.open(job.store, claim_device(job.spec.resources, alone=True))
        self._node = Node("", socket.gethostname())
        self._looked, self._beats = monotonic(), beats()

    def run(self) -> None:
        memory = MemoryRelease()
        while runnable := self._job.queue.runnable(1):
            task = min(runnable, key=self._attempts.pause_left)
            sleep(self._attempts.pause_left(task))
            attempt = self._attempts.start(task, self._node, device_name(self._context.device))
            try:
                self._run(attempt)
            except _CutShort as cut:
                self._attempts.report(attempt, self._output.take(), [self._node])
                self._attempts.cut_short(attempt, cut.why, [self._node])
            memory.after_task()

    def _run(self, attempt: Attempt) -> None:
        reports, self._looked = run_task(self._context, attempt.task), monotonic()
        while True:
            try:
                with self._output.recording(), self._watching(attempt):
                    events = next(reports)
            except torch.AcceleratorError as error:  # the device is of no more use to this process
                raise DeviceError(f"the GPU failed in {attempt.name}: {error}") from error
            except Exception as error:
                if isinstance(error, StorageError) or not is_transient(error):
                    raise
                raise _CutShort(fault_of(error)) from None
            self._job.poll()
            if self._attempts.report(attempt, [*self._output.take(), *events], [self._node]):
                return
            self._job.queue.demand(1)  # which notes the time spent
            self._check_progress(attempt, None)

    @contextmanager
    def _watching(self, attempt: Attempt) -> Iterator[None]:
        """Check the time limits in mid-epoch, by a signal. That cannot end a hang inside a library's compiled code."""
        has_limit = self._job.trial_seconds or self._job.spec.search.seconds
        if not has_limit or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGALRM, lambda number, frame: self._check_progress(attempt, frame))
        timer = signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY, _LOOK_EVERY)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, *timer)

    def _check_progress(self, attempt: Attempt, frame: FrameType | None) -> None:
        """Cut the attempt short if it is out of time or hangs. There is no frame if the trial has just reported."""
        elapsed, progressed = monotonic() - self._looked, frame is None or beats() != self._beats
        self._looked, self._beats = monotonic(), beats()
        if self._job.store.in_outage:
            return
        self._attempts.pass_time(attempt, elapsed, progressed=progressed)
        attempt.stack = "" if progressed else "".join(traceback.format_stack(frame))
        if (why := attempt.reason_to_stop()) or self._job.queue.finished:
            raise _CutShort(why)
