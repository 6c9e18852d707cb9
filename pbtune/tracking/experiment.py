"""Opens an MLflow store, and finds or makes a study's experiment in it."""

import json
import shutil
import uuid
from pathlib import Path

from mlflow import MlflowClient

from pbtune.store.disk import locked
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import ARTIFACTS, DATABASE, VIEW, embedded_uri

_STUDY_TAG = "pbtune.study_id"
_DESCRIPTION = (
    "Each trial's `score` and `bound/*` were used to choose among trials, so none is a certificate. "
    "The certificate is in the run named `certificate`."
)


def _ensure_database(uri: str) -> None:
    """Makes a new SQLite store aside and moves it in: two processes that migrate one, or a kill, would ruin it."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from sqlalchemy import make_url

    database = Path(make_url(uri).database or "").absolute()
    with locked(database.parent / ".mlflow.lock"):
        if database.exists():
            return
        scratch = database.parent / ".mlflow.new"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        SqlAlchemyStore(embedded_uri(scratch), (database.parent / ARTIFACTS).as_uri()).engine.dispose()
        (scratch / DATABASE).replace(database)
        shutil.rmtree(scratch)


def open_experiment(store: StudyStore, uri: str | None) -> tuple[MlflowClient, str]:
    """The experiment has the folder's name; where another study has that, the study's id is added."""
    workspace, study = store.storage.local_root().parent, store.manifest.id
    uri = uri or embedded_uri(workspace)
    if uri.startswith("sqlite"):
        _ensure_database(uri)
    client = MlflowClient(uri)
    # A server keeps artifacts where it likes. A bare database would put them under the current folder.
    served = uri.startswith(("http", "databricks"))
    artifacts = None if served else (workspace / ARTIFACTS / f"{study}-{store.folder_name}").as_uri()
    for name in (store.folder_name, f"{store.folder_name}-{study[:8]}"):
        found = client.get_experiment_by_name(name)
        if found is not None and found.tags.get(_STUDY_TAG) != study:
            continue
        if found is not None and found.lifecycle_stage != "active":
            client.restore_experiment(found.experiment_id)
        if found is not None and artifacts in (None, found.artifact_location):
            return client, found.experiment_id
        if found is not None:  # the workspace has moved, and MLflow cannot change where artifacts go
            client.rename_experiment(found.experiment_id, f"{name}-moved-{uuid.uuid4().hex[:8]}")
            client.delete_experiment(found.experiment_id)
        tags = {
            _STUDY_TAG: study,
            "mlflow.experimentKind": "custom_model_development",
            "mlflow.note.content": _DESCRIPTION,
            f"mlflow.sharedViewState.{VIEW}": json.dumps(_view(store)),
        }
        return client, client.create_experiment(name, artifacts, tags)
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
