"""Opens an MLflow store, and finds or makes a study's experiment in it."""

import json
import shutil
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pbtune.atomic import place_unless_taken
from pbtune.store.disk import locked
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import ARTIFACTS, DATABASE, VIEW, embedded_uri, is_database, is_managed, require_support
from pbtune.tracking.managed import experiment_name
from pbtune.tracking.runs import NOTE_TAG, description

_SCRATCH = ".mlflow.new"
_ABANDONED_AFTER = 24 * 3600  # seconds
_STUDY_TAG = "pbtune.study_id"
_DESCRIPTION = (
    "Each trial's `score` and `bound/*` were used to choose among trials, so none is a certificate. "
    "The certificate is in the run named `certificate`."
)


def _ensure_database(uri: str) -> None:
    """Makes a new SQLite store aside and moves it in: two processes that migrate one, or a kill, would ruin it.

    The lock only saves work. Without it each process makes a store of its own, and all use the first that is done.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from sqlalchemy import make_url

    database = Path(make_url(uri).database or "").absolute()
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
            SqlAlchemyStore(embedded_uri(Path(scratch)), (folder / ARTIFACTS).as_uri()).engine.dispose()
            place_unless_taken(Path(scratch, DATABASE), database)


def open_experiment(store: StudyStore, uri: str | None) -> tuple[MlflowClient, str]:
    """The experiment has the folder's name; where another study has that, the study's id is added."""
    workspace = store.storage.local_root().parent
    uri = uri or embedded_uri(workspace)
    require_support(uri)
    if uri.startswith("sqlite"):
        _ensure_database(uri)
    if is_managed(uri):
        mlflow.set_tracking_uri(uri)  # plugins sign their requests for this address, not for the client's
    client, name = MlflowClient(uri), experiment_name(uri, store.folder_name)
    # A server keeps artifacts where it likes. A bare database would put them under the current folder.
    own_folder = workspace / ARTIFACTS / f"{store.manifest.id}-{store.folder_name}"
    artifacts = own_folder.as_uri() if is_database(uri) else None
    try:
        return client, _find_or_make(client, store, name, artifacts)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return client, _find_or_make(client, store, name, artifacts)  # another sync took the name meanwhile


def _find_or_make(client: MlflowClient, store: StudyStore, wanted: str, artifacts: str | None) -> str:
    study = store.manifest.id
    for name in (wanted, f"{wanted}-{study[:8]}"):
        found = client.get_experiment_by_name(name)
        if found is not None and found.tags.get(_STUDY_TAG) != study:
            continue
        if found is not None and found.lifecycle_stage != "active":
            client.restore_experiment(found.experiment_id)
        if found is not None and artifacts in (None, found.artifact_location):
            return found.experiment_id
        if found is not None:  # the workspace has moved, and MLflow cannot change where artifacts go
            client.rename_experiment(found.experiment_id, f"{name}-moved-{uuid.uuid4().hex[:8]}")
            client.delete_experiment(found.experiment_id)
        tags = {
            _STUDY_TAG: study,
            "mlflow.experimentKind": "custom_model_development",
            NOTE_TAG: description(_DESCRIPTION, store.manifest, store.manifest.warnings),
            f"mlflow.sharedViewState.{VIEW}": json.dumps(_view(store)),
        }
        return client.create_experiment(name, artifacts, tags)
    raise RuntimeError(f"the experiment {name} belongs to another study; rename one of them")


def _view(store: StudyStore) -> dict[str, object]:
    """A saved view of the runs table, since MLflow's own shows no metric."""
    metrics = ("score", "certificate/bound", "risk/bound_rows", "risk/test", "divergence/kl")
    settings = store.manifest.settings
    searched = [
        f"{side}.{key}"
        for side in ("prior", "posterior")
        for key, value in settings[side].items()
        if isinstance(value, dict) and value
    ]
    columns = [f"metrics.`{key}`" for key in metrics] + [f"params.`{key}`" for key in searched]
    return {"orderByKey": "metrics.`score`", "orderByAsc": True, "selectedColumns": columns}
