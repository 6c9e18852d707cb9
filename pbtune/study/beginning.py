"""Begins a new study or an opening: it is frozen, published, and entered in the ledger before it reads a row."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from pbtune.common.caveats import WarningId
from pbtune.common.credentials import public_form
from pbtune.common.spelling import listed
from pbtune.config.spec import read_spec
from pbtune.errors import InputError, with_error_prefix
from pbtune.store import disk
from pbtune.store.ledger import Ledger
from pbtune.store.storage import Storage
from pbtune.study.admission import Admission, Company, admit, enter
from pbtune.study.driver import Session, drive
from pbtune.study.freeze import Draft, freeze
from pbtune.study.plan import Plan, StudyFile, make_plan, with_reading_defaults
from pbtune.study.results import Study
from pbtune.study.seen_rows import refuse_chosen_rows
from pbtune.study.sessions import resumable
from pbtune.trial.cached_data import cache_dataset


def plan_new_study(
    file: StudyFile, ledger: Ledger, scratch: Path, company: Company | None = None, *, break_seal: bool
) -> tuple[Plan, Admission]:
    """Read a new study's data, ask the ledger which rows it may have, and plan it on those."""
    versions = file.spec().versions
    with with_error_prefix(file.label):
        versions.refuse_earlier()
        file = with_reading_defaults(file)
        spec = read_spec(file.document)
        source = spec.read_source(file.base, scratch)
        unknown = refuse_chosen_rows(spec.chosen_on, source.inventory, source.group_names, scratch, source.whole)
        admission = admit(ledger, source, spec, company, break_seal=break_seal)
    document = file.document | {"standing": asdict(admission.standing)}
    plan = make_plan(replace(file, document=document), admission.sides)
    if unknown:
        text = (
            f"These rows could not be compared with those of {listed(unknown)}, which chose the settings. Export the "
            "file again while that study and its data are at hand."
        )
        plan.findings.warn(WarningId.OVERLAP_NOT_CHECKED, text, "only if none of these rows chose the settings")
    return plan, admission


def begin(workspace: Storage, session: Session, make_draft: Callable[[Path, Path], Draft]) -> Study:
    """Make a study and drive it to its end.

    `make_draft` gets the folder that becomes the study, and one outside it in which to read the data. A study that the
    ledger turns away has read nothing, and leaves no trace.
    """
    with ExitStack() as held:
        with disk.staging(workspace.local_root()) as staged, disk.staging(workspace.local_root()) as scratch:
            draft = make_draft(staged, scratch)
            spec = draft.plan.spec
            store = freeze(workspace, staged, draft, session.tracking_uri and public_form(session.tracking_uri))
            held.enter_context(store.driving(session.progress.notice))
            try:
                enter(store, draft.admission.sides.source)
            except InputError:
                held.close()
                workspace.remove(spec.name)
                raise
            session.progress.show(draft.summary)
            with resumable(store, session):
                cache_dataset(store, draft.plan.dataset)
            del draft  # it holds the whole source
        with resumable(store, session):
            drive(store, spec, session, spec.budget)
    return Study(store.location)
