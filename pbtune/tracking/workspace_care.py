"""What `pbtune ui` does for all the studies of a workspace: it lists them, and saves what users add to them."""

import logging
from collections.abc import Callable

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from pbtune.certificate.overview import current_result
from pbtune.errors import PbtuneError
from pbtune.store import layout
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore
from pbtune.tracking.kept_versions import review_versions
from pbtune.tracking.notes import all_runs, keep_notes, notes_of_experiment, notes_of_runs
from pbtune.tracking.overview import find_overview, open_overview, rows_of, write_row
from pbtune.tracking.runs import CERTIFICATE_TAG, FOLDER_TAG, STUDY_TAG

_log = logging.getLogger(__name__)


def complete_overview(client: MlflowClient, workspace: Storage) -> str | None:
    """Give a row to each study that an earlier release copied to MLflow. Return the table's experiment."""
    overview = None

    def add_row(store: StudyStore, experiment: Experiment) -> None:
        nonlocal overview
        overview = overview or open_overview(client, store)
        if overview and not rows_of(store, all_runs(client, overview, ViewType.ALL)):
            write_row(client, overview, experiment.experiment_id, store, store.state(), current_result(store))

    _for_each_study(client, workspace, add_row, "%s has no row among all studies: %s")
    return overview


def keep_workspace_notes(client: MlflowClient, workspace: Storage) -> None:
    """Store the users' notes on each study in its folder, and the names of its registered versions."""

    def keep(store: StudyStore, experiment: Experiment) -> None:
        runs = all_runs(client, experiment.experiment_id, ViewType.ACTIVE_ONLY)
        if overview := find_overview(client, store):
            runs += rows_of(store, all_runs(client, overview.experiment_id, ViewType.ACTIVE_ONLY))
        keep_notes(store, [notes_of_experiment(experiment), *notes_of_runs(store, runs)])
        certificates = [each.info.run_id for each in runs if CERTIFICATE_TAG in each.data.tags]
        for notice in review_versions(client, store, experiment, certificates):
            _log.warning("%s: %s", store.folder_name, notice)

    _for_each_study(client, workspace, keep, "The notes on %s were not saved: %s")


def _for_each_study(
    client: MlflowClient, workspace: Storage, work: Callable[[StudyStore, Experiment], None], failure: str
) -> None:
    """Work on every study that is both in the workspace and in this MLflow. A damaged one only gives a warning."""
    folders = workspace.children("")
    for experiment in client.search_experiments():
        folder = experiment.tags.get(FOLDER_TAG, experiment.name)
        if folder not in folders or not workspace.below(folder).exists(layout.MANIFEST):
            continue
        try:
            store = StudyStore(workspace.below(folder))
            if store.manifest.id == experiment.tags.get(STUDY_TAG):
                work(store, experiment)
        except PbtuneError as error:
            _log.warning(failure, folder, error)
