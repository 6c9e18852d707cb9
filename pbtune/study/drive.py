"""Takes a study folder from whatever state it is in to a certificate. Running and resuming both end here."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pbtune import __version__
from pbtune.certificate.bundle import write_bundle
from pbtune.certificate.rounds import open_round
from pbtune.config.spec import Spec
from pbtune.errors import InterruptedWorkError, PbtuneError, StorageError
from pbtune.report.progress import Progress
from pbtune.search.cluster import Cluster
from pbtune.search.dispatch import Dispatcher
from pbtune.search.tuner import run_trials
from pbtune.store.folder import StudyFolder
from pbtune.study.interrupts import Interrupts
from pbtune.study.results import Study
from pbtune.tracking.follower import Follower

_FAREWELL = 2.5  # seconds that an interrupted study waits for MLflow


@dataclass(frozen=True)
class Session:
    cluster: Cluster
    interrupts: Interrupts
    progress: Progress
    tracking_uri: str | None
    verbose: bool


def drive(folder: StudyFolder, spec: Spec, session: Session, budget: int) -> None:
    """The caller holds the folder's lock, and has put the data in its cache."""
    folder.update_progress(state="running", budget=budget, driver=__version__)
    with _following(folder, session):
        _close_open_round(folder, spec, session)
        dispatcher = Dispatcher(folder, spec, budget, session.progress)
        if dispatcher.remaining:
            session.cluster.start()
            with session.progress.showing(budget, folder.trials()):
                run_trials(dispatcher, spec, folder.path, poll=session.interrupts.poll, verbose=session.verbose)
        _refuse_without_a_complete_trial(folder)
        rounds = folder.rounds()
        if not rounds or rounds[-1]["trials"] < budget:
            open_round(folder)
            _close_open_round(folder, spec, session)
        write_bundle(folder, spec)
        Study(folder.path).save_figures(folder.figures)
        folder.update_progress(state="complete")
        folder.tidy()


def _close_open_round(folder: StudyFolder, spec: Spec, session: Session) -> None:
    rounds, certificate = folder.rounds(), folder.certificate()
    if certificate and certificate["rounds"] > len(rounds):
        raise StorageError(
            f"{folder.path / 'rounds'} lacks a round that was certified. Drawing it again would spend its share of "
            "delta twice; restore it from a copy."
        )
    if rounds and not rounds[-1]["closed"]:
        record = rounds[-1]
        session.progress.notice(f"Round {record['round']}: drawing from trial {record['drawn']['trial']}.")
        try:
            closed = session.cluster.certify(folder, spec.resources, record)
        except PbtuneError:
            raise
        except Exception as error:
            raise InterruptedWorkError(
                f"round {record['round']} failed with {type(error).__name__}: {error}"
            ) from error
        folder.save_round(closed)


def _refuse_without_a_complete_trial(folder: StudyFolder) -> None:
    reasons = []
    for record in folder.trials():
        if record.state == "complete":
            return
        reasons += [f"trial {record.number}: {record.reason}"] if record.state == "failed" else []
    folder.update_progress(state="failed")
    folder.tidy()
    raise PbtuneError(f"no trial completed, so there is no certificate. The first to fail was {reasons[0]}")


@contextmanager
def _following(folder: StudyFolder, session: Session) -> Iterator[None]:
    follower = Follower(folder.path, session.tracking_uri, session.progress.notice, verbose=session.verbose)
    try:
        yield
    except BaseException as error:
        session.cluster.stop()
        folder.release()  # so that MLflow's last pass sees that nothing is running
        follower.finish(within=_FAREWELL if isinstance(error, KeyboardInterrupt) else 20)
        raise
    if not follower.finish():
        session.progress.notice(f"MLflow is not up to date. To mend that: pbtune sync {shlex.quote(str(folder.path))}")
