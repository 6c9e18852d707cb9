"""MLflow where it is managed, slow, dead, or on a disk without locks. Every service here is a stand-in on loopback."""

import json
import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient

import pbtune
from pbtune.tracking import experiment, sync_client
from pbtune.tracking.address import checked_uri, embedded_uri
from tests.support import blobs, run, tiny

SAGEMAKER = "arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/team"
AZURE = "azureml://region.invalid/mlflow/v1.0/subscriptions/1/resourceGroups/g/workspaces/w"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tiny(name="v1.2"), tmp_path_factory.mktemp("runs"), blobs())


@pytest.fixture
def study(finished, tmp_path):
    return pbtune.Study(shutil.copytree(finished.path, tmp_path / "runs" / finished.path.name))


@pytest.fixture
def service(tmp_path, monkeypatch, empty_database):
    """Installs the plugin for this process's children, and returns a client of the database behind it."""
    metadata = tmp_path / "site" / "stand_in-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: stand-in\nVersion: 1\n")
    schemes = "".join(f"{scheme} = tracking_plugin:open_service\n" for scheme in ("databricks", "arn", "azureml"))
    (metadata / "entry_points.txt").write_text(f"[mlflow.tracking_store]\n{schemes}")
    shutil.copy(Path(__file__).with_name("tracking_plugin.py"), metadata.parent)
    shutil.copy(empty_database, tmp_path)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setenv("PYTHONPATH", str(metadata.parent), prepend=os.pathsep)
    monkeypatch.setenv("SERVICE_HOME", str(tmp_path))
    return MlflowClient(embedded_uri(tmp_path))


@contextmanager
def serving(respond):
    """A server whose `respond(request)` gives a status and a document."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, document = respond(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        do_GET = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def who_am_i(request):
    known = request.path.endswith("/scim/v2/Me") and request.headers["Authorization"] == "Bearer a-token"
    return (200, {"userName": "ada@example.org"}) if known else (404, {})


@pytest.mark.parametrize(
    ("uri", "folder", "name"),
    [
        ("databricks", "", "/Users/ada@example.org/v1.2"),
        ("databricks://team", "/Shared/studies/", "/Shared/studies/v1.2"),
        (SAGEMAKER, "", "v1.2"),
        (AZURE, "", "v1_2"),
    ],
)
def test_a_managed_service_gets_the_study_and_keeps_the_artifacts(
    study, service, tmp_path, monkeypatch, uri, folder, name
):
    with serving(who_am_i) as host:
        settings = {"HOST": host, "TOKEN": "a-token", "AUTH_TYPE": "pat", "CONFIG_FILE": str(tmp_path / "none")}
        for key, value in settings.items():
            monkeypatch.setenv(f"DATABRICKS_{key}", value)
        monkeypatch.setenv("PBTUNE_DATABRICKS_FOLDER", folder)
        study.sync(uri)
    runs = service.search_runs([service.get_experiment_by_name(name).experiment_id])
    assert sorted(each.data.tags["pbtune.kind"] for each in runs) == ["certificate", "trial"]
    assert len(list(tmp_path.glob("service-artifacts/**/artifacts/certificate/certificate.json"))) == 1
    assert not (tmp_path / "runs" / "mlartifacts").exists()


@pytest.mark.parametrize(("uri", "package"), [(SAGEMAKER, "sagemaker-mlflow"), (AZURE, "azureml-mlflow")])
def test_a_missing_plugin_is_named(uri, package, monkeypatch):
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(pbtune.InputError, match=f"pip install {package}$"):
        checked_uri(uri)


@contextmanager
def uploads_to(respond, study, service, monkeypatch):
    """Gives the study an experiment whose artifacts go to a server, and the driver 4 s of patience once they do."""

    def shortening(request):
        if request.command != "PUT":
            return 200, {}  # no artifacts yet
        monkeypatch.setattr(sync_client, "_STALL_TIMEOUT", 4.0)
        return respond(request)

    with serving(shortening) as host:
        tags = {"pbtune.study_id": json.loads((study.path / "study.json").read_text())["id"]}
        service.create_experiment("v1.2", f"{host}/api/2.0/mlflow-artifacts/artifacts/1", tags)
        yield


def test_a_large_upload_outlasts_the_drivers_patience_and_the_timeout_of_a_call(study, service, monkeypatch):
    (study.path / "certificate" / "large").write_bytes(bytes(60_000_000))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "4")
    received = {}

    def slowly(request):
        time.sleep(8 if request.path.endswith("large") else 0)
        received[request.path.partition("/artifacts/certificate/")[2]] = request.body
        return 200, {}

    with uploads_to(slowly, study, service, monkeypatch):
        study.sync(SAGEMAKER)
    bundle = {path.name: path.read_bytes() for path in (study.path / "certificate").iterdir()}
    assert [name for name, content in bundle.items() if received.get(name) != content] == []


def test_a_server_that_hangs_in_an_upload_is_given_up(study, service, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100000")
    reached, over = threading.Event(), threading.Event()

    def never(request):
        reached.set()
        over.wait()
        return 500, {}

    with uploads_to(never, study, service, monkeypatch):
        try:
            with pytest.raises(pbtune.PbtuneError, match="did not answer"):
                study.sync(SAGEMAKER)
        finally:
            over.set()
    assert reached.is_set()


@pytest.mark.parametrize("hard_links", [True, False])
def test_without_locks_the_slower_sync_uses_the_store_that_the_faster_has_filled(
    finished, tmp_path, monkeypatch, hard_links
):
    uri, link, other = embedded_uri(tmp_path), os.link, run(tiny(name="other"), tmp_path / "runs", blobs())
    overtakers = [other]

    def overtaken(new, place):
        if overtakers:
            experiment.open_experiment(overtakers.pop().store, uri)
        if not hard_links:
            raise PermissionError
        link(new, place)

    monkeypatch.setattr(experiment, "locked", lambda path: nullcontext())
    monkeypatch.setattr(os, "link", overtaken)
    experiment.open_experiment(finished.store, uri)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert {name for [name] in database.execute("SELECT name FROM experiments")} == {"Default", "other", "v1.2"}
    assert not list(tmp_path.glob(".mlflow.new*"))
