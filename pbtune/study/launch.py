"""`run` and `resume`: they choose an executor, make or check the study, and hand it to the driver."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.common.caveats import AFRESH
from pbtune.errors import InputError, with_error_prefix
from pbtune.report.plan_text import outlook_text, plan_summary
from pbtune.store import layout
from pbtune.store.disk import scratch_folder
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore
from pbtune.study.admission import Company, OvertakenError
from pbtune.study.backbone_defaults import on_gpus_if_any
from pbtune.study.beginning import begin, plan_new_study
from pbtune.study.driver import Session
from pbtune.study.freeze import Draft, copy_files, require_free
from pbtune.study.inline import with_inline_objects
from pbtune.study.known_rows import open_ledger
from pbtune.study.opening import open_seal, openings_of
from pbtune.study.plan import StudyFile
from pbtune.study.results import Study
from pbtune.study.resume_guard import check_originals
from pbtune.study.resuming import Request, resume_study
from pbtune.study.sessions import open_session, open_workspace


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
    resume: bool = False,
    unseal: bool = False,
    break_seal: bool = False,
) -> Study:
    """Run a study in `workspace`/NAME. The first on its rows ends with a certificate, and later ones with an estimate.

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
        resume: Whether to go on with the study, and with its opening, if they exist.
        unseal: Whether to open the seal for this study's winner straight away, as `pbtune.unseal` does.
        break_seal: Whether the study may read sealed rows, which then give only estimates.

    Returns:
        The finished study; or with `unseal`, its opening.

    Example:
        >>> study = pbtune.run({"name": "digits", "data": {"source": "digits"}}, in_process=True)
        >>> study.certificate["bound"]
    """
    file, place = StudyFile.read(study, overrides), open_workspace(workspace)
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow, several_studies=unseal) as session:
        ended = start(
            file, place, session, data=data, model=model, resume=resume, break_seal=break_seal, will_unseal=unseal
        )
        if not unseal:
            return ended
        parent = StudyStore.open(ended.path)
        if openings := openings_of(parent):
            return resume_study(openings[-1], session, Request())
        return open_seal(parent, session, None, Request())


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
    retry_failed: bool = False,
) -> Study:
    """Finish an interrupted study, or extend one and certify a new round.

    Args:
        path: The study's folder, or `s3://BUCKET/PREFIX/NAME`.
        trials: The total to extend it to.
        overrides: Where the data is now, what resources a trial gets, the time limits, and the posterior-side
            settings of the trials that are yet to be proposed. Nothing else can change.
        address, tracking_uri, wait, verbose, in_process, mlflow: As for `run`. They may differ from the last time.
        finish: Whether to start no more trials, and certify those that have finished. `trials` can go on later.
        retry_failed: Whether to run the failed trials again. If one then succeeds, a finished study gets a new round.

    Returns:
        The finished study.

    Example:
        >>> pbtune.resume("runs/digits", trials=20).certificate["rounds"]
        2
    """
    store = StudyStore.open(path)
    request = Request(trials=trials, overrides=overrides or {}, finish=finish, retry_failed=retry_failed)
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow) as session:
        return resume_study(store, session, request)


def start(
    file: StudyFile,
    workspace: Storage,
    session: Session,
    *,
    data: Any = None,
    model: Any = None,
    company: Company | None = None,
    resume: bool = False,
    break_seal: bool = False,
    will_unseal: bool = False,
) -> Study:
    """Make a new study, and drive it to its end. With `resume`, one that exists goes on instead."""
    if resume and workspace.is_taken(file.name):
        store = StudyStore.open(workspace.below(file.name).location)
        return resume_study(store, session, _request_of(store, file, data, model))
    require_free(workspace, file.name)

    def make_draft(staged: Path, scratch: Path) -> Draft:
        own = with_inline_objects(file, staged, data, model)
        own = replace(own, document=on_gpus_if_any(own.document, own.spec(), session.executor))
        spec, ledger = own.spec(), open_ledger(workspace)
        with with_error_prefix(own.label):
            session.executor.check(spec.resources)
        # Decoded images are kept for a resume, unless some of them may be sealed.
        scratch = scratch if spec.data.sealed else staged / layout.CACHE
        plan, admission = plan_new_study(own, ledger, scratch, company, break_seal=break_seal)
        if will_unseal and not plan.sealed_rows:
            raise InputError(f"--unseal: none of these rows is sealed, so there is nothing to open. {AFRESH}")
        location = workspace.below(spec.name).location
        outlook = outlook_text(plan.spec, plan.sealed_rows, len(plan.rows.training), admission.reason)
        summary = plan_summary(plan.spec, plan.dataset, plan.rows, plan.findings, plan.hints, location, outlook)
        return Draft(own, plan, admission, copy_files(staged, own, plan), summary, company.names if company else ())

    while True:
        with suppress(OvertakenError):  # another driver began on these rows meanwhile, so this study is planned anew
            return begin(workspace, session, make_draft)


def _request_of(store: StudyStore, file: StudyFile, data: Any, model: Any) -> Request:
    """Return the resume that a study file asks for. Refuse a file, data or model that is not this study's."""
    with scratch_folder() as folder:
        request = Request.of_file(store, with_inline_objects(file, folder, data, model))
        if model is not None and check_originals(store, folder):
            raise InputError(f"{store.location} has another model, and has measured nothing; delete it, and run again")
    return request
