"""What `run` and `resume` set up around the driver: a workspace, an executor, and the way back after a stop."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pbtune.common.logs import note_once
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

_UV_HOOK = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_NOT_UPLOADED = (
    "`ray job submit --working-dir` leaves out the files that .gitignore or .rayignore names. Submit with "
    "RAY_RUNTIME_ENV_IGNORE_GITIGNORE=1, or give the absolute path of a copy on the head node."
)


def open_workspace(given: str | Path) -> Storage:
    workspace = open_storage(given)
    place = workspace.local_root()
    if _is_in_uploaded_folder(place):
        raise InputError("Ray deletes a job's working folder, and the study with it; give an absolute --workspace")
    if place.exists() and not place.is_dir():
        raise InputError(f"the workspace {place} is a file; give a folder")
    return workspace


def _is_in_uploaded_folder(path: Path) -> bool:
    """Tell whether the path lies in Ray's copy of a submitted job's working folder."""
    return "runtime_resources" in path.parts and "working_dir_files" in path.parts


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
        except InputError as error:
            if re.search("there is no (such )?file", str(error)) and _is_in_uploaded_folder(Path.cwd()):
                error.add_note(_NOT_UPLOADED)
            raise
        finally:
            executor.stop()


def _executor(address: str | None, wait: bool, verbose: bool, in_process: bool, keep: bool) -> Executor:
    if in_process:
        if address or wait:
            raise InputError("--in-process uses no cluster, so it takes neither --address nor --wait")
        return InProcessExecutor()
    _switch_off_rays_uv_hook()
    try:
        from pbtune.execution.ray_executor import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(f"Ray cannot be imported ({error}); install ray[tune], or pass --in-process") from error
    return RayExecutor(address, wait=wait, verbose=verbose, keep=keep)


def _switch_off_rays_uv_hook() -> None:
    """Keep Ray, under `uv run`, from uploading the current folder and building an environment for each worker.

    Ray reads the variable when it is first imported. A value that the user has given stays.
    """
    if _UV_HOOK not in os.environ and "ray" in sys.modules and "UV_RUN_RECURSION_DEPTH" in os.environ:
        note_once(
            f"under `uv run`, Ray uploads this folder and builds its environment anew; set {_UV_HOOK}=0 to stop it"
        )
    os.environ.setdefault(_UV_HOOK, "0")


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
