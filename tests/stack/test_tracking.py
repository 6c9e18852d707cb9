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

import numpy as np
import pytest
import sqlalchemy
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import pbtune
from pbtune.common.caveats import Caveat, WarningId
from pbtune.study.results import store_figures
from pbtune.tracking import experiment, sync_client
from pbtune.tracking.address import checked_uri, embedded_uri
from pbtune.tracking.descriptions import NOTE_TAG, is_edited, later_warning_tags
from pbtune.tracking.metric_names import trial_names
from pbtune.tracking.problems import problem_text
from tests.support import blobs, command, customers, invoke, run, tiny

SAGEMAKER = "arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/team"
AZURE = "azureml://region.invalid/mlflow/v1.0/subscriptions/1/resourceGroups/g/workspaces/w"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = run(tiny(name="v1.2"), tmp_path_factory.mktemp("runs"), blobs())
    store_figures(study.store)  # once, and not at each copy's sync
    return study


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
    registry = "[mlflow.model_registry_store]\ndatabricks-uc = tracking_plugin:open_unity_catalog\n"
    (metadata / "entry_points.txt").write_text(f"[mlflow.tracking_store]\n{schemes}{registry}")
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
    [table] = [each for each in service.search_experiments() if "pbtune.workspace" in each.tags]
    [row] = service.search_runs([table.experiment_id])
    assert row.data.metrics["certified_bound"] == study.certificate["bound"]
    assert len(list(tmp_path.glob("service-artifacts/**/artifacts/certificate/certificate.json"))) == 1
    assert not (tmp_path / "runs" / "mlartifacts").exists()


def test_azure_gets_a_study_of_many_claims_and_curves_within_its_limits(service, tmp_path):
    table = customers(600).assign(ward=np.arange(600) % 30)
    data = {"target": "outcome", "ignore": ["ward"], "sealed": 0}
    study = run(tiny(name="v1.2", data=data, claims=[{"metric": "error", "by": "ward"}]), tmp_path / "runs", table)
    record, own = study.store.trial(0), {f"own/m{each}": 0.5 for each in range(60)}
    curve = [record.curve[0].model_copy(update={"epoch": 10 + each, "metrics": own}) for each in range(30)]
    study.store.save_trial(record := record.model_copy(update={"curve": curve + record.curve}))
    study.store.update_progress(later_warnings=[warning := Caveat(WarningId.HEAVY_TAIL, "Long. " * 200)])
    study.sync(AZURE)
    runs = service.search_runs([service.get_experiment_by_name("v1_2").experiment_id])
    certificate, trial = (each.data for each in sorted(runs, key=lambda each: each.data.tags["pbtune.kind"]))
    assert {"score", "bound/hammer", "risk/bound_rows", "posterior/kl", "prior/own/m0"} <= set(trial.metrics)
    best = study.certificate["best"]
    assert certificate.metrics["certificate/bound"] == study.certificate["bound"]
    assert sum(name.startswith(f"certificate/{best}/claim/") for name in certificate.metrics) >= 30
    assert [(len(each.metrics), "pbtune.left_out" in each.tags) for each in (trial, certificate)] == [(50, True)] * 2
    assert certificate.tags[NOTE_TAG].endswith("with every warning.") and not is_edited(certificate.tags)
    assert later_warning_tags([warning.text], certificate.tags, 1000) == {}
    for points in range(len(record.curve)):  # what a running trial was given has a place in the end
        running = record.model_copy(update={"curve": record.curve[:points], "metrics": {}})
        assert trial_names(running, "hammer")[0] <= set(trial.metrics)


def test_a_plain_trial_logs_few_metrics_and_its_record_keeps_them_all(finished):
    names, left_out = trial_names(finished.store.trial(0), "hammer")
    assert (len(names) <= 35, left_out) == (True, 0)
    assert {"bound/catoni", "bound_std/hammer", "paper_bound/renyi", "before/score", "prior/loss"} <= names
    assert "paper_bound_std/catoni" in set(finished.dataframe()) - names


def test_unity_catalog_gets_a_name_of_three_parts_and_tags_without_dots(study, service, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"PBTUNE_DATABRICKS_FOLDER": "/Shared"})
    with pytest.raises(pbtune.InputError, match="CATALOG.SCHEMA.NAME"):
        invoke("register", study.path, "churn", "--tracking-uri", "databricks")
    done = command("register", study.path, "main.risk.churn", "--tracking-uri", "databricks", env=os.environ)
    assert done.stdout.startswith("models:/main.risk.churn/1"), done.stderr
    assert service.get_model_version("main.risk.churn", 1).tags["pbtune_bound"] == repr(study.certificate["bound"])


def test_a_full_database_is_told_in_plain_words_and_no_error_shows_sql(empty_database, tmp_path):
    def fill(connection):
        connection.exec_driver_sql("PRAGMA max_page_count = 1")

    shutil.copy(empty_database, tmp_path)
    client = MlflowClient(uri := embedded_uri(tmp_path))
    with pytest.raises(MlflowException, match="SQL: INSERT") as taken:
        client.create_experiment("Default")
    assert "already exists" in problem_text(taken.value, uri) and "INSERT" not in problem_text(taken.value, uri)
    sqlalchemy.event.listen(sqlalchemy.Engine, "begin", fill)
    try:
        with pytest.raises(MlflowException, match="SQL: INSERT") as full:
            client.set_experiment_tag("0", "note", "x" * 5000)
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "begin", fill)
    assert problem_text(full.value, uri) == "its disk is full; free some space there"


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
        time.sleep(6 if request.path.endswith("large") else 0)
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
    finished, tmp_path, monkeypatch, empty_database, hard_links
):
    uri, link, other = embedded_uri(tmp_path), os.link, run(tiny(name="other"), tmp_path / "runs", blobs())
    overtakers = [other]

    def overtaken(new, place):
        if overtakers:
            experiment.open_experiment(overtakers.pop().store, uri)
        if not hard_links:
            raise PermissionError
        link(new, place)

    def quickly_made(folder):
        shutil.copy(empty_database, folder)  # in place of MLflow's migrations, which take seconds
        return embedded_uri(folder)

    monkeypatch.setattr(experiment, "embedded_uri", lambda at: quickly_made(at) if at.name.startswith(".") else uri)
    monkeypatch.setattr(experiment, "locked", lambda path: nullcontext())
    monkeypatch.setattr(os, "link", overtaken)
    experiment.open_experiment(finished.store, uri)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert {name for [name] in database.execute("SELECT name FROM experiments")} == {"Default", "other", "v1.2"}
    assert not list(tmp_path.glob(".mlflow.new*"))
