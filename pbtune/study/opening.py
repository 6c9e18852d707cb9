"""`unseal`: a study of one trial at a winner's settings, which is certified on the sealed rows.

Its prior rows are all the open rows. Everything about it is fixed before a sealed row is read, so it pays for no
search.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.certificate.current import intact_result
from pbtune.certification.assessment import require_enough_rows
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.checks.findings import examine
from pbtune.common.atomic import writing
from pbtune.common.caveats import AFRESH
from pbtune.common.hashing import file_digest
from pbtune.common.usercode import UserCallable
from pbtune.config.document import overridden
from pbtune.config.spec import Spec, read_spec
from pbtune.data.seal import Sides
from pbtune.data.split import partition, share_of
from pbtune.errors import DamagedFileError, InputError, with_error_prefix
from pbtune.report.plan_text import opening_text
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.code_files import CodeHashes
from pbtune.store.disk import scratch_folder
from pbtune.store.locations import open_storage
from pbtune.store.records import Params, StudyState, TrialState
from pbtune.store.study_store import StudyStore, studies_in
from pbtune.store.tensors import copy_tensors
from pbtune.study.admission import Admission, admit_opening
from pbtune.study.beginning import begin
from pbtune.study.best_trial import best_trial
from pbtune.study.driver import Session
from pbtune.study.dry_run import try_schedules
from pbtune.study.extension import failed_trials
from pbtune.study.freeze import Draft, require_free
from pbtune.study.known_rows import open_ledger
from pbtune.study.plan import Plan, StudyFile
from pbtune.study.results import Study
from pbtune.study.resume_guard import check_copies, check_settings, find_base, with_moves
from pbtune.study.resuming import Request, resume_study
from pbtune.study.sealed_sample import limits_of_opening
from pbtune.study.seen_rows import refuse_chosen_rows
from pbtune.study.sessions import open_session
from pbtune.training.model_sources import ModelSources


@dataclass(frozen=True)
class Winner:
    """The network whose settings an opening takes.

    Attributes:
        risk: What was measured of it on the open rows, in the loss's units.
        drawn_in: The round that drew it, if it is a drawn network. It is then certified as it is.
    """

    trial: int
    params: Params
    prior_epoch: int
    risk: float
    drawn_in: int | None = None


def unseal(
    path: str | Path,
    *,
    trial: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
    in_process: bool = False,
    mlflow: bool = True,
    retry_failed: bool = False,
) -> Study:
    """Train a study's winner on all open rows, and certify it on the sealed ones. That spends them, so do it once.

    Args:
        path: A finished study's folder, or `s3://BUCKET/PREFIX/NAME`.
        trial: The trial whose settings to take. Default: the best.
        overrides: Where the data is now, and what resources the trial gets.
        address, tracking_uri, wait, verbose, in_process, mlflow: As for `run`.
        retry_failed: Whether to run the opening's own trial again, if it has failed.

    Returns:
        The opening, which is the study NAME-final. If that was interrupted, it is finished instead.

    Example:
        >>> pbtune.unseal("runs/wide").certificate["bound"]
    """
    parent = StudyStore.open(path)
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow) as session:
        return open_seal(parent, session, trial, Request(overrides=overrides or {}, retry_failed=retry_failed))


def open_seal(parent: StudyStore, session: Session, trial: int | None, request: Request) -> Study:
    """Begin an opening, or go on with the one that was interrupted."""
    unfinished = [each for each in openings_of(parent) if each.progress().state is not StudyState.COMPLETE]
    if unfinished:
        session.progress.notice(f"Going on with {unfinished[0].location}, whose settings are fixed.")
        return resume_study(unfinished[0], session, request)
    if request.retry_failed and failed_trials(parent):  # the user may expect them to compete, and a seal opens once
        raise InputError(
            f"--retry-failed: {parent.location} has failed trials, which `unseal` does not run. Run them first with "
            "`pbtune resume --retry-failed`, or unseal without this option"
        )
    if session.mlflow and session.tracking_uri is None:
        session = replace(session, tracking_uri=parent.progress().tracking_uri)

    def make_draft(staged: Path, scratch: Path) -> Draft:
        draft, winner = _draft(parent, trial, request.overrides, scratch)
        with with_error_prefix(parent.location):
            session.executor.check(draft.plan.spec.resources)
        _copy_files(parent, winner, staged)
        is_inline = draft.file.base == parent.storage.local_root()
        return replace(draft, file=replace(draft.file, base=staged)) if is_inline else draft

    return begin(parent.workspace, session, make_draft)


def forecast(path: str | Path, trial: int | None, overrides: Mapping[str, Any]) -> str:
    """Say what `unseal` would certify, and spend nothing."""
    with scratch_folder() as scratch:
        return _draft(StudyStore.open(path), trial, overrides, scratch)[0].summary


def openings_of(parent: StudyStore) -> list[StudyStore]:
    """Return the openings that a study's workspace holds of it."""
    start = f"{parent.folder_name}-final"
    named = (each for each in studies_in(parent.workspace) if each.folder_name.startswith(start))
    return [each for each in named if each.manifest.parent == parent.manifest.id]


def _draft(parent: StudyStore, trial: int | None, overrides: Mapping[str, Any], scratch: Path) -> tuple[Draft, Winner]:
    check_settings(parent)
    check_copies(parent)
    spec, _ = with_moves(parent, overrides)
    ledger = open_ledger(parent.workspace)
    if spec.standing.opening:
        raise InputError(f"{parent.location} is an opening itself; name the study whose winner you want certified")
    seal = next((each.seal for each in ledger.entries if each.id == parent.manifest.id), None)
    if seal is None:
        raise InputError(
            f"{parent.location} read all its rows, so none is sealed. `pbtune certify` on fresh rows certifies its "
            f"network. {AFRESH}"
        )
    winner, base = _winner(parent, spec, trial), find_base(parent, spec)
    with with_error_prefix(parent.location):
        source = spec.read_source(base, scratch)
        admission = admit_opening(ledger, source, seal, spec.certificate.delta)
        refuse_chosen_rows(spec.chosen_on, source.inventory, source.group_names, scratch)  # some may have been appended
        own = _spec_of(spec, parent.folder_name, winner, admission)
        require_free(parent.workspace, own.name)
        plan = _plan(parent, own, admission.sides, winner)
        limits = limits_of_opening(ledger, seal, admission.sides, own.data)
        plan.findings.limits += [each for each in limits if each not in (plan.findings.population or "")]
    installed = {name: list(map(file_digest, UserCallable(name, base).files)) for name in parent.manifest.installed}
    last = parent.rounds()[-1].results
    assert last is not None
    summary = opening_text(own, plan.dataset, plan.rows, plan.findings, winner.trial, winner.risk, last.holdout)
    file, code = StudyFile(parent.location, base, own.written()), CodeHashes({}, {}, installed)
    return Draft(file, plan, admission, code, summary, parent=parent.manifest.id), winner


def _winner(parent: StudyStore, spec: Spec, number: int | None) -> Winner:
    result = intact_result(parent)
    if result is None or parent.progress().state is not StudyState.COMPLETE:
        raise InputError(f"{parent.location} has not finished, so it has no winner yet; `pbtune resume` finishes it")
    best = result.networks[result.best]
    if result.best is NetworkKind.DRAWN and number in (None, best.trial):
        rounds = {each.round: each.results.drawn for each in parent.rounds() if each.results}
        drawn_in = min(rounds, key=lambda each: rounds[each].assessment.score)
        return Winner(best.trial, rounds[drawn_in].params, best.prior_epoch, best.empirical_risk, drawn_in)
    if number is None:
        return Winner(*best_trial(parent, spec, result), best.prior_epoch, best.empirical_risk)
    record = parent.trial(number) if number in parent.trial_numbers() else None
    if record is None or record.state is not TrialState.COMPLETE or record.prior_epoch is None:
        raise InputError(f"--trial {number}: {parent.location} has no such trial that completed; see `pbtune status`")
    return Winner(number, record.params, record.prior_epoch, record.metrics["risk/prior_mean"])


def _spec_of(parent: Spec, name: str, winner: Winner, admission: Admission) -> Spec:
    """Fix every setting at the winner's. The prior trains for as many epochs as the winner's had, and ends there."""
    prior, number = parent.settings_at(winner.params)[0], admission.standing.opening
    fixed = replace(parent, prior=parent.prior.fixing(winner.params), posterior=parent.posterior.fixing(winner.params))
    epochs = winner.prior_epoch if prior.split else prior.epochs
    changes: Params = {
        "name": f"{name}-final" + (f"-{number}" if number > 1 else ""),
        "prior.split": _split_of(admission.sides),
        "prior.epochs": epochs,
        "prior.steps": prior.steps and max(1, prior.steps * epochs // max(1, prior.epochs)),
        "posterior.start": "last",
        "certificate.delta": admission.entry.delta,
        "search": {"trials": 1},
    }
    if isinstance(parent.data.test, float):  # those rows are open too
        changes["data.test"] = None
    if winner.drawn_in:
        changes |= {"prior.epochs": 0, "prior.steps": None, "posterior.epochs": 0}
    standing = replace(admission.standing, inherits=bool(winner.drawn_in))
    return read_spec(overridden(replace(fixed, standing=standing).written(), changes))


def _split_of(sides: Sides) -> float:
    """Return the shortest decimal at which the prior units are just the open ones."""
    open_units = partition(sides.open_rows, 0, None).units
    units = open_units + sides.sealed.units
    splits = (float(round(Fraction(2 * open_units + 1, 2 * units), digits)) for digits in range(1, 16))
    return next(each for each in splits if share_of(each, units) == open_units)


def _plan(parent: StudyStore, spec: Spec, sides: Sides, winner: Winner) -> Plan:
    """Check the open rows alone. Of the sealed ones, the plan takes only their number and their hash."""
    open_rows, schema = sides.open_rows, parent.manifest.data.row_schema
    if open_rows.schema != schema and (winner.drawn_in or open_rows.schema.shape != schema.shape):
        raise InputError("the data's columns or classes have changed since this study; run a new one, and unseal that")
    findings = examine(open_rows, spec.data)
    findings.refuse_dependent_rows()
    if (population := parent.manifest.population) and population not in (findings.population or ""):
        findings.limits = [population] if (findings.population or "") in population else [population, *findings.limits]
    training = partition(open_rows, spec.seed, None).training
    baseline = spec.task.baseline_risk(Sample.of(open_rows, training))
    rows = partition(sides.rows, spec.seed, spec.data.test)
    sources = ModelSources(parent.storage.local_root(layout.CODE, layout.WEIGHTS))
    try_schedules(spec, open_rows, rows, sources)
    terms = spec.terms(spec.vocabulary(open_rows), sources)
    as_many = np.resize(training, len(sides.sealed))
    require_enough_rows(terms.claims, Sample.of(open_rows, as_many), holdout_budget(terms, 1))
    return Plan(spec, sides.rows, rows, findings, baseline, parent.manifest.pretrained, [], 0)


def _copy_files(parent: StudyStore, winner: Winner, staged: Path) -> None:
    """Give the opening the parent's frozen code and weights, and any data that was passed from Python."""
    folders = (layout.CODE, layout.WEIGHTS, layout.GIVEN)
    root = parent.storage.local_root(*folders)
    with writing(staged):
        for name in folders:
            if (root / name).is_dir():
                shutil.copytree(root / name, staged / name, ignore=shutil.ignore_patterns("__pycache__"))
        if winner.drawn_in:
            (staged / layout.WEIGHTS).mkdir(exist_ok=True)
            drawn = f"{layout.round_folder(winner.drawn_in)}/{NetworkKind.DRAWN}"
            target = ArtifactStore(open_storage(staged))
            copy_tensors(parent, f"{drawn}.safetensors", target, f"{layout.INHERITED}.safetensors")
            if (description := parent.storage.read(f"{drawn}.json")) is None:
                raise DamagedFileError(parent.describe(f"{drawn}.json"), "it is missing")
            target.storage.write(f"{layout.INHERITED}.json", description)
