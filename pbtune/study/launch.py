"""`run` and `resume`: they choose an executor, make or check the study, and hand it to the driver."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pbtune.certificate.siblings import record_siblings
from pbtune.common.credentials import public_form
from pbtune.errors import InputError, with_error_prefix
from pbtune.report.plan_text import plan_summary
from pbtune.report.terminal import warning_lines
from pbtune.store import layout
from pbtune.store.disk import scratch_folder
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore
from pbtune.study.backbone_defaults import on_gpus_if_any
from pbtune.study.driver import Session, drive
from pbtune.study.freeze import freeze, staging
from pbtune.study.inline import with_inline_objects
from pbtune.study.plan import StudyFile, make_plan
from pbtune.study.results import Study
from pbtune.study.resume_guard import check_originals
from pbtune.study.resuming import Request, resume_study
from pbtune.study.sessions import open_session, open_workspace, resumable
from pbtune.trial.cached_data import cache_dataset


@dataclass(frozen=True)
class SeedSet:
    """The studies of one `run --seeds`."""

    names: list[str]
    fixed_in_advance: bool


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
    """Run a study in `workspace`/NAME, and certify its best networks.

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
    file, place = StudyFile.read({} if study is None else study, overrides or {}), open_workspace(workspace)
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow) as session:
        return start(file, place, session, data=data, model=model)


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
    """Finish an interrupted study, or extend one and certify a new round.

    Args:
        path: The study's folder, or `s3://BUCKET/PREFIX/NAME`.
        trials: The total to extend it to.
        overrides: Where the data is now, what resources a trial gets, the time limits, and the posterior-side
            settings of the trials that are yet to be proposed. Nothing else can change.
        address, tracking_uri, wait, verbose, in_process, mlflow: As for `run`. They may differ from the last time.
        finish: Whether to start no more trials, and certify those that have finished. `trials` can go on later.

    Returns:
        The finished study.

    Example:
        >>> pbtune.resume("runs/digits", trials=20).certificate["rounds"]
        2
    """
    store, request = StudyStore.open(path), Request(trials=trials, overrides=overrides or {}, finish=finish)
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow) as session:
        return resume_study(store, session, request)


def run_or_resume(study: str | Path, *, workspace: str | Path, overrides: Mapping[str, Any], **options: Any) -> Study:
    """Run a study file, or resume its study if that exists: the one line of a job that may be started again."""
    file, place = StudyFile.read(study, overrides), open_workspace(workspace)
    with open_session(**options) as session:
        return start(file, place, session, resume=True)


def start(
    file: StudyFile,
    workspace: Storage,
    session: Session,
    *,
    data: Any = None,
    model: Any = None,
    seed_set: SeedSet | None = None,
    resume: bool = False,
) -> Study:
    """Make a new study, and drive it to its certificate. With `resume`, one that exists goes on instead."""
    if resume and workspace.is_taken(file.name):
        store = StudyStore.open(workspace.below(file.name).location)
        return resume_study(store, session, _request_of(store, file, data, model))
    with ExitStack() as held:
        with staging(workspace, file.name) as staged:
            file = with_inline_objects(file, staged, data, model)
            file = replace(file, document=on_gpus_if_any(file.document, file.spec(), session.executor))
            resources = file.spec().resources
            with with_error_prefix(file.label):
                session.executor.check(resources)
            plan = make_plan(file, staged / layout.CACHE)
            store = freeze(workspace, staged, file, plan, session.tracking_uri and public_form(session.tracking_uri))
            held.enter_context(store.driving(session.progress.notice))
        spec = plan.spec
        if seed_set:  # now, so that the first certificate too names the seeds that come after it
            others = [name for name in seed_set.names if name != spec.name]
            store.update_progress(siblings=others, seed_studies=seed_set.names if seed_set.fixed_in_advance else [])
        session.progress.show(plan_summary(spec, plan.dataset, plan.rows, plan.findings, plan.hints, store.location))
        for line in warning_lines([each.text for each in record_siblings(store)]):
            session.progress.show(line)
        with resumable(store, session):
            cache_dataset(store, plan.dataset)
            del plan
            drive(store, spec, session, spec.budget)
    return Study(store.location)


def _request_of(store: StudyStore, file: StudyFile, data: Any, model: Any) -> Request:
    """Return the resume that a study file asks for. Refuse a file, data or model that is not this study's."""
    with scratch_folder() as folder:
        request = Request.of_file(store, with_inline_objects(file, folder, data, model))
        if model is not None and check_originals(store, folder):
            raise InputError(f"{store.location} has another model, and has measured nothing; delete it, and run again")
    return request
