"""`run` and `resume`: they choose an executor, make or check the study, and hand it to the driver."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.bundle.siblings import record_siblings
from pbtune.bundle.write import restore_bundle
from pbtune.config.sections import MAX_TRIALS
from pbtune.config.spec import Spec, read_spec
from pbtune.errors import InputError, InterruptedWorkError, StorageError, with_error_prefix
from pbtune.execution.executor import Executor
from pbtune.execution.in_process import InProcessExecutor
from pbtune.execution.resources import changes_rounding
from pbtune.report.plan_text import plan_summary
from pbtune.report.progress import Progress
from pbtune.report.terminal import warning_lines
from pbtune.store import layout
from pbtune.store.records import StudyState, TrialRecord, TrialState
from pbtune.store.storage import Storage, is_bucket, open_storage
from pbtune.store.study_store import StudyStore
from pbtune.study.driver import Session, drive
from pbtune.study.freeze import freeze, staging
from pbtune.study.inline import with_inline_objects
from pbtune.study.interrupts import Interrupts
from pbtune.study.mending import mending_notice, take_mended_code
from pbtune.study.plan import StudyFile, make_plan
from pbtune.study.results import Study, copy_to_mlflow, remembered_uri
from pbtune.study.resume_guard import (
    check_copies,
    check_originals,
    check_same_study,
    check_settings,
    find_base,
    reload_data,
    with_moves,
)
from pbtune.tracking.address import checked_uri, mlflow_is_installed, public_form
from pbtune.trial.cached_data import cache_dataset


def run(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    model: Any = None,
    workspace: str | Path = "runs",
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
    in_process: bool = False,
    mlflow: bool = True,
) -> Study:
    """Runs a study in `workspace`/NAME, and certifies its best networks.

    Args:
        study: A study file, or its content as a mapping.
        data: A DataFrame, or arrays as (inputs, targets) or (inputs, targets, groups), in place of `data.source`.
            It is copied into the study's folder.
        model: A factory, in place of `prior.model`. It is stored as source code.
        workspace: The folder that holds the studies and their MLflow store, or `s3://BUCKET/PREFIX`.
        overrides: Values by dotted key, such as `{"prior.epochs": 5}`.
        address: A Ray cluster: `auto` or HOST:PORT. By default, $RAY_ADDRESS or an embedded Ray.
        tracking_uri: An MLflow server or database. By default, $MLFLOW_TRACKING_URI or the workspace's store.
        wait: Whether to wait for a cluster to grow a node that fits a trial.
        verbose: Whether to show Ray's and MLflow's own output.
        in_process: Whether to run the trials in this process, one at a time and without Ray.
        mlflow: Whether to copy the study to MLflow, if that is installed.

    Returns:
        The finished study.

    Example:
        >>> study = pbtune.run({"name": "digits", "data": {"source": "digits"}}, in_process=True)
        >>> study.certificate["bound"]
    """
    file, place = StudyFile.read({} if study is None else study, overrides or {}), _workspace(workspace)
    with _session(address, tracking_uri, wait, verbose, in_process, mlflow) as session, ExitStack() as held:
        with staging(place, file.name) as staged:
            file = with_inline_objects(file, staged, data, model)
            resources = file.spec().resources
            with with_error_prefix(file.label):
                session.executor.check(resources)
            plan = make_plan(file, staged / layout.CACHE)
            store = freeze(place, staged, file, plan, session.tracking_uri and public_form(session.tracking_uri))
            held.enter_context(store.driving(session.progress.notice))
        spec = plan.spec
        session.progress.show(plan_summary(spec, plan.dataset, plan.rows, plan.hints, store.location))
        for line in warning_lines([each.text for each in record_siblings(store)]):
            session.progress.show(line)
        with _resumable(store, session):
            cache_dataset(store, plan.dataset)
            del plan
            drive(store, spec, session, spec.budget)
    return Study(store.location)


def resume(
    path: str | Path,
    *,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
    in_process: bool = False,
    mlflow: bool = True,
    finish: bool = False,
) -> Study:
    """Finishes an interrupted study, or extends one and certifies a new round.

    Args:
        path: The study's folder, or `s3://BUCKET/PREFIX/NAME`.
        trials: The total to extend it to.
        overrides: Where the data is now, what resources a trial gets, and the time limits. Nothing else can change.
        address, tracking_uri, wait, verbose, in_process, mlflow: As for `run`. They may differ from the last time.
        finish: Whether to start no more trials, and certify those that have finished. `trials` can go on later.

    Returns:
        The finished study.

    Example:
        >>> pbtune.resume("runs/digits", trials=20).certificate["rounds"]
        2
    """
    store = StudyStore.open(path)
    path = store.location if is_bucket(path) else path
    if finish and trials is not None:
        raise InputError("--finish starts no more trials, so it takes no --trials")
    with (
        _session(address, tracking_uri, wait, verbose, in_process, mlflow) as session,
        store.driving(session.progress.notice),
    ):
        check_settings(store)
        spec, moved = with_moves(store, overrides or {})
        budget, progress = _budget(store, spec, trials), store.progress()
        session = replace(session, tracking_uri=remembered_uri(store, session.tracking_uri))
        certificate = restore_bundle(store, spec, session.progress.notice)
        if progress.state is StudyState.COMPLETE and certificate and (trials or 0) <= certificate.trials:
            check_copies(store)
            if certificate.trials < budget:
                session.progress.notice(f"This study was finished early. To run the rest: resume --trials {budget}")
            if session.mlflow:
                copy_to_mlflow(store, session.tracking_uri, session.progress.notice)
            return Study(store.location)
        if finish and not any(record.state is TrialState.COMPLETE for record in store.trials()):
            raise InputError(
                f"no trial of {path} has completed, so there is nothing to certify; resume without --finish"
            )
        with with_error_prefix(str(path)):
            session.executor.check(spec.resources)
        with _resumable(store, session, *(["--finish"] if finish else [f"--trials={trials}"] if trials else [])):
            if check_originals(store, base := find_base(store, spec)):
                take_mended_code(store, spec, base)
                session.progress.notice(mending_notice(spec))
            check_copies(store)
            reload_data(store, spec, base)
            if changes_rounding(read_spec(store.settings()).resources, spec.resources):
                session.progress.notice(
                    "With these resources, sums are rounded differently. The certificate will be as valid, but its "
                    "figures may differ from those of an uninterrupted study."
                )
            store.update_progress(moved=moved)
            if progress.state is StudyState.FAILED:  # the cause may be gone, as with a larger share of a GPU
                for record in store.trials():
                    store.add_trial(TrialRecord(number=record.number, params=record.params))
            drive(store, spec, session, budget, search=not finish)
    return Study(store.location)


def run_or_resume(study: str | Path, *, workspace: str | Path, overrides: Mapping[str, Any], **options: Any) -> Study:
    """Runs a study file, or resumes its study if that exists: the one line of a job that may be started again."""
    file, place = StudyFile.read(study, overrides), _workspace(workspace)
    if not place.is_taken(file.name):
        return run(study, workspace=workspace, overrides=overrides, **options)
    location = place.below(file.name).location
    return resume(location, overrides=check_same_study(StudyStore.open(location), file), **options)


def _workspace(given: str | Path) -> Storage:
    workspace = open_storage(given)
    place = workspace.local_root()
    if "runtime_resources" in place.parts and "working_dir_files" in place.parts:
        raise InputError("Ray deletes a job's working folder, and the study with it; give an absolute --workspace")
    if place.exists() and not place.is_dir():
        raise InputError(f"the workspace {place} is a file; give a folder")
    return workspace


@contextmanager
def _session(
    address: str | None, tracking_uri: str | None, wait: bool, verbose: bool, in_process: bool, mlflow: bool
) -> Iterator[Session]:
    if tracking_uri and not mlflow:
        raise InputError("--tracking-uri names an MLflow, and --no-mlflow switches MLflow off; give one of them")
    progress = Progress(live=not in_process)  # a live display would garble a debugger's prompt
    if mlflow and not mlflow_is_installed():
        progress.notice("MLflow is not installed, so nothing is logged to it. `pbtune sync` can do that later.")
        mlflow = False
    executor = _executor(address, wait, verbose, in_process)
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


def _executor(address: str | None, wait: bool, verbose: bool, in_process: bool) -> Executor:
    if in_process:
        if address or wait:
            raise InputError("--in-process uses no cluster, so it takes neither --address nor --wait")
        return InProcessExecutor()
    try:
        from pbtune.execution.ray_executor import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(f"Ray cannot be imported ({error}); install ray[tune], or pass --in-process") from error
    return RayExecutor(address, wait=wait, verbose=verbose)


@contextmanager
def _resumable(store: StudyStore, session: Session, *options: str) -> Iterator[None]:
    """Adds the command that resumes to whatever stops the study short."""
    try:
        with session.interrupts.insisting():
            yield
    except (KeyboardInterrupt, StorageError, InterruptedWorkError) as error:
        options = (*options, *session.executor.options, *([] if session.mlflow else ["--no-mlflow"]))
        error.add_note(f"To go on: {shlex.join(['pbtune', 'resume', store.location, *options])}")
        raise


def _budget(store: StudyStore, spec: Spec, trials: int | None) -> int:
    budget = store.progress().budget
    most = int(spec.points) if spec.search.sampler == "grid" else MAX_TRIALS
    if trials is not None and not budget <= trials <= most:
        limit = "the size of its grid" if spec.search.sampler == "grid" else "the limit"
        raise InputError(f"--trials {trials}: give the total, from the study's {budget} up to {limit}, {most}")
    return trials or budget
