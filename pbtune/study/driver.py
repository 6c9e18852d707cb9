"""Takes a study from whatever state it is in to a certificate, on any executor. Running and resuming end here."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pbtune import __version__
from pbtune.certificate.rounds import open_round
from pbtune.certificate.write import write_folder
from pbtune.config.spec import Spec
from pbtune.errors import PbtuneError, StorageError
from pbtune.execution.executor import Executor, Job, TaskQueue, has_gpus
from pbtune.execution.tasks import EncodingQueue, RoundQueue
from pbtune.report.progress import Progress
from pbtune.search.dispatch import Dispatcher
from pbtune.search.scheduler import Scheduler
from pbtune.store import layout
from pbtune.store.records import StudyState, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.study.extension import failed_trials, needs_round
from pbtune.study.interrupts import Interrupts
from pbtune.study.lost_priors import restore_prior_hashes
from pbtune.study.results import store_figures
from pbtune.study.spent_epochs import drop_spent_epochs
from pbtune.tracking.sync_client import SyncClient

_TEXTS_FOR_A_GPU = 50_000  # fewer are encoded before another worker has started
_SYNC_ON_INTERRUPT = 2.5  # seconds that an interrupted study waits for MLflow


@dataclass(frozen=True, kw_only=True)
class Session:
    """One call of `run` or `resume`: where its work runs, and where it reports."""

    executor: Executor
    interrupts: Interrupts
    progress: Progress
    mlflow: bool
    tracking_uri: str | None = None
    verbose: bool = False


def drive(store: StudyStore, spec: Spec, session: Session, budget: int, *, search: bool = True) -> None:
    """Search, certify, and write the certificate. The caller holds the study's lease, and has cached its data."""
    store.update_progress(state=StudyState.RUNNING, budget=budget, driver=__version__)
    with _copying_to_mlflow(store, session):
        restore_prior_hashes(store, spec)
        _close_open_round(store, spec, session)
        dispatcher = Dispatcher(store, spec, budget, session.progress)
        if search:
            _search(store, spec, session, dispatcher, budget)
        _refuse_without_a_complete_trial(store)
        if needs_round(store):
            open_round(store)
            _close_open_round(store, spec, session)
        write_folder(store, spec)
        store.storage.remove(layout.FIGURES)
        if session.mlflow:
            store_figures(store)
        store.update_progress(state=StudyState.COMPLETE, search_seconds=0)
        drop_spent_epochs(store, spec)
        store.clean_up()


def _search(store: StudyStore, spec: Spec, session: Session, dispatcher: Dispatcher, budget: int) -> None:
    scheduler = Scheduler(dispatcher, store, spec)
    if not scheduler.finished:
        _encode_texts(store, spec, session)
        job = replace(_job(scheduler, store, spec, session), trial_seconds=spec.search.trial_seconds)
        with session.progress.showing(budget, store.trials()):
            session.executor.run_trials(job)
    if dispatcher.remaining:
        session.progress.notice(
            f"search.timeout has passed with {dispatcher.remaining} of {budget} trials unfinished. The others are "
            f"certified. To run the rest, in a new round: pbtune resume {shlex.quote(store.location)} --trials {budget}"
        )


def _encode_texts(store: StudyStore, spec: Spec, session: Session) -> None:
    """Compute a frozen encoder's features on GPUs, which the trials then do not hold. Without any, the trials do it."""
    resources = replace(spec.resources, gpus=spec.resources.encoder_gpus)
    if spec.data.text and resources.gpus and not spec.resources.gpus and has_gpus(session.executor, resources):
        queue = EncodingQueue(1 + store.manifest.data.training_rows // _TEXTS_FOR_A_GPU)
        session.executor.run_trials(_job(queue, store, replace(spec, resources=resources), session))


def _close_open_round(store: StudyStore, spec: Spec, session: Session) -> None:
    rounds, result = store.rounds(), store.result()
    if result and result.rounds > len(rounds):
        raise StorageError(
            f"{store.describe(layout.ROUNDS)} lacks a round that was certified. Drawing it again would spend its "
            "share of delta twice; restore it from a copy."
        )
    if rounds and rounds[-1].results is None:
        record = rounds[-1]
        session.progress.notice(f"Round {record.round}: drawing from trial {record.drawn.trial}.")
        queue = RoundQueue(record)
        session.executor.run_round(_job(queue, store, spec, session))
        store.save_round(queue.round)


def _job(queue: TaskQueue, store: StudyStore, spec: Spec, session: Session) -> Job:
    return Job(queue=queue, store=store, spec=spec, notify=session.progress.notice, poll=session.interrupts.poll)


def _refuse_without_a_complete_trial(store: StudyStore) -> None:
    if any(record.state is TrialState.COMPLETE for record in store.trials()):
        return
    store.update_progress(state=StudyState.FAILED)
    store.clean_up()
    first = failed_trials(store)[0]
    error = PbtuneError(
        f"no trial completed, so there is no certificate. The first to fail was trial {first.number}: {first.reason}"
    )
    error.add_note(f"For its traceback: pbtune logs {shlex.quote(store.location)}")
    if store.manifest.originals and not store.has_read_bound_rows():
        error.add_note("No bound row has been read, so you may mend your code and resume.")
    raise error


@contextmanager
def _copying_to_mlflow(store: StudyStore, session: Session) -> Iterator[None]:
    if not session.mlflow:
        yield
        return
    client = SyncClient(store.location, session.tracking_uri, session.progress.notice, verbose=session.verbose)
    try:
        yield
    except BaseException as error:
        session.executor.stop()
        store.release()  # so that MLflow's last pass sees that nothing is running
        client.finish(within=_SYNC_ON_INTERRUPT if isinstance(error, KeyboardInterrupt) else 20)
        raise
    if not client.finish():
        session.progress.notice(f"MLflow is not up to date. To mend that: pbtune sync {shlex.quote(store.location)}")
