"""The process behind `pbtune ui`: MLflow's own server, fitted to a workspace.

It finds the artifacts of a workspace that has moved, opens every study on its sorted trials, and keeps each note that
a user writes in the study's folder at once.
"""

import logging
import os
import sys
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from pbtune.errors import PbtuneError
from pbtune.store import layout
from pbtune.store.storage import Storage, open_storage
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import ARTIFACTS, embedded_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

_WRITES_NOTES = ("/set-tag", "/delete-tag", "/set-experiment-tag", "/delete-experiment-tag", "/runs/update")


def keep_written_notes(client: "MlflowClient", workspace: Storage, request: dict[str, Any]) -> None:
    """Of the run or the experiment that a request has changed, if it is of a study in this workspace."""
    from pbtune.tracking.experiment import FOLDER_TAG, STUDY_TAG
    from pbtune.tracking.notes import keep_notes, notes_of_experiment, notes_of_run

    run = client.get_run(name) if (name := request.get("run_id") or request.get("run_uuid")) else None
    experiment = client.get_experiment(run.info.experiment_id if run else request["experiment_id"])
    if (folder := experiment.tags.get(FOLDER_TAG, experiment.name)) not in workspace.children(""):
        return
    store = StudyStore(workspace.below(folder))
    if store.storage.exists(layout.MANIFEST) and store.manifest.id == experiment.tags.get(STUDY_TAG):
        notes = notes_of_run(store, run) if run else notes_of_experiment(experiment)
        keep_notes(store, [notes] if notes else [])


def run_server(workspace: Storage, host: str, port: int) -> None:
    uri, artifacts = embedded_uri(workspace.local_root()), (workspace.local_root() / ARTIFACTS).as_uri()
    # As `mlflow server` tells its workers. They are read when the server's module is imported.
    os.environ.update(_MLFLOW_SERVER_FILE_STORE=uri, _MLFLOW_SERVER_ARTIFACT_ROOT=artifacts)
    import uvicorn
    from flask import Response, request
    from mlflow import MlflowClient
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    from pbtune.tracking.relocation import follow_workspace

    client = MlflowClient(uri)
    follow_workspace(client, workspace.local_root())
    defaults = files("pbtune.tracking").joinpath("ui_defaults.html").read_bytes()

    @pages.after_request
    def fitted(response: Response) -> Response:
        if request.path == "/" and response.status_code == 200:
            response.direct_passthrough = False
            return Response(response.get_data().replace(b"<head>", b"<head>" + defaults, 1), mimetype="text/html")
        if request.path.endswith(_WRITES_NOTES) and response.status_code == 200:
            try:
                keep_written_notes(client, workspace, request.get_json(force=True))
            except PbtuneError as error:  # MLflow has the note, and the next `sync` says what is wrong
                logging.getLogger(__name__).warning("%s", error)
        return response

    # MLflow's start-up tasks are for its jobs and its assistant.
    uvicorn.run(app, host=host, port=port, lifespan="off", access_log=False)


if __name__ == "__main__":
    run_server(open_storage(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
