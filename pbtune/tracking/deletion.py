"""Removes a study's runs from MLflow, but for those that a registered version is served from."""

import shutil

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from pbtune.errors import PbtuneError
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import is_database, is_managed
from pbtune.tracking.experiment import find_experiment, open_client
from pbtune.tracking.notes import all_runs
from pbtune.tracking.overview import describe_overview, find_overview, rows_of
from pbtune.tracking.problems import problem_text
from pbtune.tracking.relocation import workspace_folder
from pbtune.tracking.runs import CERTIFICATE_TAG


def delete_runs(store: StudyStore, uri: str) -> None:
    try:
        client = open_client(uri)
        if experiment := find_experiment(client, store):
            _delete(client, experiment, store.manifest.id)
        if (overview := find_overview(client, store)) and overview.lifecycle_stage == "active":
            for row in rows_of(store, all_runs(client, overview.experiment_id, ViewType.ACTIVE_ONLY)):
                client.delete_run(row.info.run_id)
            describe_overview(client, overview.experiment_id)
    except Exception as error:
        problem = f"MLflow did not delete the study's runs, so the study is kept: {problem_text(error, uri)}"
        raise PbtuneError(problem) from None


def _delete(client: MlflowClient, experiment: Experiment, study: str) -> None:
    runs = all_runs(client, experiment.experiment_id, ViewType.ACTIVE_ONLY)
    certificates = [each.info.run_id for each in runs if CERTIFICATE_TAG in each.data.tags]
    # The registries of managed services cannot all be searched by run.
    is_searchable = not is_managed(client.tracking_uri)
    kept = [run for run in certificates if not is_searchable or client.search_model_versions(f"run_id = '{run}'")]
    # MLflow keeps a deleted experiment's name, which a new study may want.
    client.rename_experiment(
        experiment.experiment_id, f"{experiment.name.partition('-deleted-')[0]}-deleted-{study[:8]}"
    )
    for run in runs:
        if run.info.run_id not in kept:
            client.delete_run(run.info.run_id)
    if not kept:
        client.delete_experiment(experiment.experiment_id)
        if is_database(client.tracking_uri) and (folder := workspace_folder(experiment.artifact_location)):
            shutil.rmtree(folder, ignore_errors=True)
