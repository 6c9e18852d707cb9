"""What `run` and `resume` set up around the driver: a workspace, an executor, and the way back after a stop."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pbtune.errors import InputError, InterruptedWorkError, StorageError
from pbtune.execution.executor import Executor
from pbtune.execution.in_process import InProcessExecutor
from pbtune.report.progress import Progress
from pbtune.store.locations import open_storage
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore
from pbtune.study.driver import Session
from pbtune.study.interrupts import Interrupts
from pbtune.tracking.address import checked_uri, mlflow_is_installed


def open_workspace(given: str | Path) -> Storage:
    workspace = open_storage(given)
    place = workspace.local_root()
    if "runtime_resources" in place.parts and "working_dir_files" in place.parts:
        raise InputError("Ray deletes a job's working folder, and the study with it; give an absolute --workspace")
    if place.exists() and not place.is_dir():
        raise InputError(f"the workspace {place} is a file; give a folder")
    return workspace


@contextmanager
def open_session(
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
    in_process: bool = False,
    mlflow: bool = True,
    *,
    several_studies: bool = False,
) -> Iterator[Session]:
    if tracking_uri and not mlflow:
        raise InputError("--tracking-uri names an MLflow, and --no-mlflow switches MLflow off; give one of them")
    progress = Progress(live=not in_process)  # a live display would garble a debugger's prompt
    if mlflow and not mlflow_is_installed():
        progress.notice("MLflow is not installed, so nothing is logged to it. `pbtune sync` can do that later.")
        mlflow = False
    executor = _executor(address, wait, verbose, in_process, several_studies)
    with Interrupts() as interrupts:
        try:
            yield Session(
                executor=executor,
                interrupts=interrupts,
                progress=progress,
                mlflow=mlflow,
                tracking_uri=checked_uri(tracking_uri) if mlflow else None,
                verbose=verbose,
            )
        finally:
            executor.stop()


def _executor(address: str | None, wait: bool, verbose: bool, in_process: bool, keep: bool) -> Executor:
    if in_process:
        if address or wait:
            raise InputError("--in-process uses no cluster, so it takes neither --address nor --wait")
        return InProcessExecutor()
    try:
        from pbtune.execution.ray_executor import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(f"Ray cannot be imported ({error}); install ray[tune], or pass --in-process") from error
    return RayExecutor(address, wait=wait, verbose=verbose, keep=keep)


@contextmanager
def resumable(store: StudyStore, session: Session, *options: str) -> Iterator[None]:
    """Add the command that resumes to whatever stops the study short."""
    try:
        with session.interrupts.insisting():
            yield
    except (KeyboardInterrupt, StorageError, InterruptedWorkError) as error:
        options = (*options, *session.executor.options, *([] if session.mlflow else ["--no-mlflow"]))
        error.add_note(f"To go on: {shlex.join(['pbtune', 'resume', store.location, *options])}")
        raise
