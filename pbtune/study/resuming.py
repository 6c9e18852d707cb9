"""Goes on with a study that exists: checks what is asked against what it began with, and hands it to the driver."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pbtune.certificate.write import restore_folder
from pbtune.common.atomic import writing
from pbtune.common.spelling import listed
from pbtune.config.spec import Spec, read_spec
from pbtune.errors import InputError, StorageError, with_error_prefix
from pbtune.execution.resources import changes_rounding
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.disk import staging
from pbtune.store.locations import open_storage
from pbtune.store.records import StudyState, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.study.admission import other_readers
from pbtune.study.driver import Session, drive
from pbtune.study.extension import (
    Outlook,
    asked_by_file,
    failed_trials,
    is_posterior_side,
    plan_extension,
    record_extension,
    repeats_notice,
    run_again,
)
from pbtune.study.freeze import copy_code, hashes_of_copies
from pbtune.study.plan import StudyFile, make_plan
from pbtune.study.results import Study, copy_to_mlflow, remembered_uri
from pbtune.study.resume_guard import (
    check_copies,
    check_data,
    check_originals,
    check_other_copies,
    check_same_study,
    check_settings,
    check_study_file,
    find_base,
    moves_to,
    reading_folder,
    reload_data,
    with_moves,
)
from pbtune.study.sessions import resumable


def take_mended_code(store: StudyStore, spec: Spec, base: Path) -> None:
    """Take mended code into the study, after checking it as `run` would.

    The manifest changes last, so after a crash all of this is done again.
    """
    manifest, root = store.manifest, store.storage.local_root()
    file = StudyFile(store.location, base, spec.written())
    with reading_folder(store, keep=True) as scratch, staging(root) as staged:
        sides = spec.reread(base, scratch, manifest.data.sha256, manifest.data.row_schema)
        check_data(store, spec, sides.rows)
        if spec.standing.certified and (others := other_readers(store, sides.source)):
            raise InputError(
                f"the code has changed, and {others[0]} has read this study's rows, so the change may owe something to "
                "them. Undo it, or run the new code as a new study"
            )
        plan = make_plan(file, sides)
        with writing(staged):
            (staged / layout.CODE).mkdir()
            if (weights := store.storage.local_root(layout.WEIGHTS) / layout.WEIGHTS).is_dir():
                shutil.copytree(weights, staged / layout.WEIGHTS)
        code = copy_code(ArtifactStore(open_storage(staged)), file, plan)
        copies = {name: each for name, each in hashes_of_copies(staged).items() if not _is_weights(name)}
        for folder in (layout.TRIALS, layout.PRIORS):
            _remove_whole(store, folder)
        store.storage.publish(staged / layout.CODE, layout.CODE)
    mended = {
        "files": copies | {name: each for name, each in manifest.files.items() if _is_weights(name)},
        "originals": code.originals | {n: each for n, each in manifest.originals.items() if not n.endswith(".py")},
        "installed": code.installed,
        "pretrained": manifest.pretrained or plan.pretrained,
    }
    store.replace_manifest(manifest.model_copy(update=mended))


def mending_notice(spec: Spec) -> str:
    text = "The code has changed before any bound row was read: the study starts anew."
    if len(set(spec.prior.values("split"))) > 1:
        text += (
            " A larger split's prior rows are bound rows of a smaller one, so an edit that was guided by their values "
            "voids the certificate."
        )
    return text


def _is_weights(name: str) -> bool:
    return name.startswith(f"{layout.WEIGHTS}/")


def _remove_whole(store: StudyStore, folder: str) -> None:
    store.storage.remove(folder)
    if store.storage.exists(folder):
        raise StorageError(f"{store.describe(folder)} is of the earlier code, and cannot be removed; remove it")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a resume is asked to do. `file` is the study file that asked, once it is known to describe the study."""

    trials: int | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    finish: bool = False
    retry_failed: bool = False
    file: StudyFile | None = None

    @classmethod
    def of_file(cls, store: StudyStore, file: StudyFile) -> "Request":
        restated = check_same_study(store, file)
        posterior, trials = asked_by_file(store, restated)
        return cls(trials=trials, overrides=moves_to(store, restated) | posterior, file=file)


def resume_study(store: StudyStore, session: Session, request: Request) -> Study:
    """Finish the study or extend it. One that has all that is asked is only copied to MLflow."""
    notice = session.progress.notice
    posterior = {key: value for key, value in request.overrides.items() if is_posterior_side(key)}
    if request.finish and (request.trials is not None or request.retry_failed or posterior):
        raise InputError(
            "--finish starts no more trials, so it takes no --trials, --retry-failed or posterior-side setting"
        )
    if store.manifest.standing.get("opening") and (request.trials not in (None, 1) or posterior):
        raise InputError(f"{store.location} is an opening, which has one trial and one round, and cannot be extended")
    with store.driving(notice):
        check_settings(store)
        spec, moved = with_moves(store, {k: v for k, v in request.overrides.items() if k not in posterior})
        outlook, progress = plan_extension(store, spec, posterior, request.trials), store.progress()
        session = replace(session, tracking_uri=remembered_uri(store, session.tracking_uri))
        result = restore_folder(store, spec, notice)
        if request.retry_failed and not failed_trials(store):
            notice("No trial has failed, so none is run again.")
        if progress.state is StudyState.COMPLETE and result and not _asks_for_more(store, request, outlook):
            check_copies(store)
            _accept_file(store, request.file)
            if result.trials < outlook.budget:
                notice(f"This study was finished early. To run the rest: resume --trials {outlook.budget}")
            if session.mlflow:
                copy_to_mlflow(store, session.tracking_uri, notice)
            return Study(store.location)
        if request.finish and not any(record.state is TrialState.COMPLETE for record in store.trials()):
            raise InputError(
                f"no trial of {store.location} has completed, so there is nothing to certify; resume without --finish"
            )
        if result:
            _refuse_foreign_files(store, result.files)
        if spec.standing.certified:
            check_other_copies(store)
        with with_error_prefix(store.location):
            session.executor.check(spec.resources)
        with resumable(store, session, *_options(request, outlook)):
            _prepare(store, spec, session, request, outlook)
            store.update_progress(moved=moved)
            if progress.state is StudyState.FAILED:  # the cause may be gone, as with a larger share of a GPU
                run_again(store, list(store.trials()))
            elif request.retry_failed:
                run_again(store, failed_trials(store))
            drive(store, spec, session, outlook.budget, search=not request.finish)
    return Study(store.location)


def _refuse_foreign_files(store: StudyStore, own: Iterable[str]) -> None:
    """Refuse to go on while the result's folder, which the next round replaces, holds files of the user's."""
    known = {layout.CERTIFICATE, layout.ESTIMATE, "__pycache__", *(name.partition("/")[0] for name in own)}
    names = [name for name in store.storage.children(store.result_folder) if not (name in known or name[0] == ".")]
    if names:
        folder = store.describe(store.result_folder)
        raise InputError(f"the new result replaces {folder}, so first move {listed(names)} out of it")


def _asks_for_more(store: StudyStore, request: Request, outlook: Outlook) -> bool:
    """Tell whether the request gives a complete study any trial to run."""
    if outlook.changes or (request.retry_failed and failed_trials(store)):
        return True
    return request.trials is not None and request.trials > sum(record.finished for record in store.trials())


def _prepare(store: StudyStore, spec: Spec, session: Session, request: Request, outlook: Outlook) -> None:
    """Check the user's files, cache the data, and store what has changed."""
    base, notice = find_base(store, spec), session.progress.notice
    if request.file is None:
        check_study_file(store, base)
    if check_originals(store, base):
        take_mended_code(store, spec, base)
        notice(mending_notice(spec))
    check_copies(store)
    reload_data(store, spec, base)
    if changes_rounding(read_spec(store.settings()).resources, spec.resources):
        notice(
            "With these resources, sums are rounded differently. The certificate will be as valid, but its "
            "figures may differ from those of an uninterrupted study."
        )
    if repeats := repeats_notice(store, spec, outlook):
        notice(repeats)
    record_extension(store, spec, outlook, base)
    _accept_file(store, request.file)
    if outlook.changes:
        notice(outlook.notice)


def _accept_file(store: StudyStore, file: StudyFile | None) -> None:
    """Record the study file, so that from now on a plain `resume` takes it as it is."""
    if file and file.origin and (first := store.manifest.study_file) and file.origin.name == first.name:
        store.update_progress(edited_file=None if file.origin == first else file.origin)


def _options(request: Request, outlook: Outlook) -> list[str]:
    """Return the command-line options that ask for the same again."""
    asked = {
        "--finish": request.finish,
        f"--trials={request.trials}": request.trials,
        "--retry-failed": request.retry_failed,
    }
    options = [option for option, is_given in asked.items() if is_given]
    return options + [f"--set={key}={json.dumps(value)}" for key, value in outlook.changes.items()]
