"""Opens an MLflow store, and finds or makes a study's experiment in it."""

import os
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from enum import Enum
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.exceptions import MlflowException

from pbtune.common.atomic import flush, place_unless_taken
from pbtune.common.spelling import counted
from pbtune.errors import InputError
from pbtune.store.disk import locked
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import (
    ARTIFACTS,
    DATABASE,
    embedded_uri,
    is_database,
    is_managed,
    longest_tag,
    require_support,
    scheme_of,
    sqlite_file,
)
from pbtune.tracking.descriptions import NOTE_TAG, description_tags
from pbtune.tracking.notes import EXPERIMENT, identity_of, keep_notes, latest_notes, notes_of_experiment
from pbtune.tracking.relocation import follow_workspace, relocate, workspace_folder
from pbtune.tracking.runs import FOLDER_TAG, STUDY_TAG
from pbtune.tracking.saved_view import VIEW_TAG, links


class Change(Enum):
    EXPERIMENT_MADE = "Made the experiment."
    EXPERIMENT_RESTORED = "Restored the experiment, which had been deleted."
    EXPERIMENT_DESCRIBED = "Updated the experiment's description and saved view."
    ROW_UPDATED = "Updated the study's row in the table of all studies."
    MOVED = "The study has moved: told MLflow where its artifacts are now."
    RUN_ADDED = "Added {runs}."
    RUN_RESTORED = "Restored {runs} that had been deleted."
    RUN_UPDATED = "Updated {runs}."
    RUN_DELETED = "Moved {runs} that no longer matched the study to MLflow's deleted runs."
    CERTIFICATE_KEPT = "Kept {runs} of an earlier certificate, with the files as they were."
    VERSION_DESCRIBED = "Put the bound and its warnings on {versions} in the model registry."
    NOTES_RESTORED = "Put your notes and tags back in {places}."
    UPLOADED = "Uploaded {files} of the certificate's run."


Changes = Counter[Change]


def sentences(changes: Changes) -> list[str]:
    return [
        each.value.format(**{f"{noun}s": counted(changes[each], noun) for noun in ("run", "place", "file", "version")})
        for each in Change
        if changes[each]
    ]


TRAINING_TAGS = {"mlflow.experimentKind": "custom_model_development"}

_FOLDER_VARIABLE = "PBTUNE_DATABRICKS_FOLDER"
_SCRATCH = ".mlflow.new"
_ABANDONED_AFTER = 24 * 3600  # seconds


def _ensure_database(uri: str) -> None:
    """Make a new SQLite store aside and move it in: two processes that migrate one, or a kill, would ruin it.

    The lock only saves work. Without it each process makes a store of its own, and all use the first that is done.
    """
    database = sqlite_file(uri)
    folder = database.parent
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".mlflow.lock"):
        if database.exists():
            return
        for leftover in folder.glob(f"{_SCRATCH}*"):
            with suppress(OSError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder, ignore_cleanup_errors=True) as scratch:
            MlflowClient(embedded_uri(Path(scratch))).search_experiments()
            flush(Path(scratch, DATABASE))
            place_unless_taken(Path(scratch, DATABASE), database)


def open_client(uri: str) -> MlflowClient:
    require_support(uri)
    if uri.startswith("sqlite"):
        _ensure_database(uri)
    if is_managed(uri):
        mlflow.set_tracking_uri(uri)  # plugins sign their requests for this address, not for the client's
    return MlflowClient(uri)


def open_experiment(store: StudyStore, uri: str | None, changes: Changes | None = None) -> tuple[MlflowClient, str]:
    """Find or make the study's experiment. It has the folder's name, and the study's id too if that is taken."""
    workspace, changes = store.storage.local_root().parent, Changes() if changes is None else changes
    uri = uri or embedded_uri(workspace)
    client, name = open_client(uri), experiment_name(uri, store.folder_name)
    # A server keeps artifacts where it likes. A bare database would put them under the current folder.
    own_folder = workspace / ARTIFACTS / f"{store.manifest.id}-{store.folder_name}"
    artifacts = own_folder.as_uri() if is_database(uri) else None
    try:
        found = _find_or_make(client, store, name, artifacts, changes)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        found = _find_or_make(client, store, name, artifacts, changes)  # another sync took the name meanwhile
    keep_notes(store, [notes_of_experiment(found)])
    if found.lifecycle_stage != "active":
        client.restore_experiment(found.experiment_id)
        changes[Change.EXPERIMENT_RESTORED] += 1
    if FOLDER_TAG not in found.tags:
        client.set_experiment_tag(found.experiment_id, FOLDER_TAG, store.folder_name)
    if artifacts and workspace_folder(found.artifact_location) not in (None, own_folder):
        relocate(uri, found.artifact_location, own_folder)
        if uri == embedded_uri(workspace):  # its registered models have moved too
            follow_workspace(client, workspace)
        changes[Change.MOVED] += 1
    return client, found.experiment_id


def experiment_name(uri: str, study: str) -> str:
    """Return the name under which the service at `uri` accepts a study."""
    if scheme_of(uri) == "databricks":
        return f"{_databricks_folder(uri).rstrip('/')}/{study}"
    if scheme_of(uri) == "azureml":
        return re.sub(r"[^A-Za-z0-9_-]", "_", study)
    return study


def experiment_links(client: MlflowClient, experiment: str, overview: str | None) -> list[str]:
    """Return the paragraph of links for a description, or none on a managed service, whose pages are elsewhere."""
    return [] if is_managed(client.tracking_uri) else [links(experiment, overview)]


def update_experiment(client: MlflowClient, experiment: str, paragraphs: list[str], view: str) -> bool:
    """Set the saved view, and the description unless the user has edited it. Return whether either has changed."""
    held, longest = client.get_experiment(experiment).tags, longest_tag(client.tracking_uri)
    wanted = description_tags(paragraphs, held, longest)
    if len(view) <= longest:
        wanted[VIEW_TAG] = view
    changed = {key: value for key, value in wanted.items() if held.get(key) != value}
    for key, value in changed.items():
        client.set_experiment_tag(experiment, key, value)
    return bool(changed)


def _find_or_make(
    client: MlflowClient, store: StudyStore, wanted: str, artifacts: str | None, changes: Changes
) -> Experiment:
    study, free = store.manifest.id, []
    for name in (wanted, f"{wanted}-{study[:8]}"):
        if (found := client.get_experiment_by_name(name)) is None:
            free.append(name)
        elif found.tags.get(STUDY_TAG) == study:
            return found
    if found := _renamed(client, store):
        return found
    if not free:
        raise RuntimeError(f"the experiment {name} belongs to another study; rename one of them")
    tags = {STUDY_TAG: study, FOLDER_TAG: store.folder_name, **TRAINING_TAGS}
    experiment = client.create_experiment(free[0], artifacts, tags)
    changes[Change.EXPERIMENT_MADE] += 1
    return client.get_experiment(experiment)


def restore_notes(client: MlflowClient, store: StudyStore, experiment: str, paragraphs: list[str]) -> bool:
    """Give an experiment that has no description yet the user's notes from another store. Return whether it got any."""
    notes, found = latest_notes(store, client.tracking_uri).get(EXPERIMENT), client.get_experiment(experiment)
    if notes is None or NOTE_TAG in found.tags or notes.holder == identity_of(found):
        return False
    for key, value in notes.restored(paragraphs, longest_tag(client.tracking_uri)).items():
        client.set_experiment_tag(experiment, key, value)
    keep_notes(store, [notes_of_experiment(client.get_experiment(experiment))], in_place_of=notes)
    return True


def find_experiment(client: MlflowClient, store: StudyStore) -> Experiment | None:
    """Find the study's experiment, if it has one that is not deleted."""
    wanted, study = experiment_name(client.tracking_uri, store.folder_name), store.manifest.id
    for name in (wanted, f"{wanted}-{study[:8]}"):
        found = client.get_experiment_by_name(name)
        if found and found.tags.get(STUDY_TAG) == study and found.lifecycle_stage == "active":
            return found
    return _renamed(client, store)


def _renamed(client: MlflowClient, store: StudyStore) -> Experiment | None:
    """Find the study's experiment under a name that the user gave it. Not every managed service searches by tags."""
    if is_managed(client.tracking_uri):
        return None
    found = client.search_experiments(ViewType.ACTIVE_ONLY, filter_string=f"tags.`{STUDY_TAG}` = '{store.manifest.id}'")
    return next((each for each in found if each.tags.get(FOLDER_TAG) == store.folder_name), None)


def _databricks_folder(uri: str) -> str:
    """Return the folder for experiments: by default the user's own, since /Shared would show them to everyone."""
    if folder := os.environ.get(_FOLDER_VARIABLE):
        if not folder.startswith("/"):
            raise InputError(f"{_FOLDER_VARIABLE} must be an absolute path in the workspace, such as /Shared/studies")
        return folder
    from databricks.sdk import WorkspaceClient  # MLflow requires it

    try:
        user = WorkspaceClient(profile=uri.partition("://")[2] or None).current_user.me()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Databricks does not say who you are ({type(error).__name__}); check your credentials, or set "
            f"{_FOLDER_VARIABLE} to a folder of the workspace"
        ) from error
    return f"/Users/{user.user_name}"
