"""Studies in a real S3 bucket."""

import os
import shutil
import signal
import subprocess
import sys
import uuid

import boto3
import pytest
from botocore.exceptions import ClientError

import pbtune
from benchmarks import probed_study
from pbtune.errors import OutageError, StorageError
from pbtune.store import bucket, layout
from pbtune.store.disk import staging
from pbtune.store.lease import Lease, Timing
from pbtune.store.locations import open_storage
from pbtune.store.study_store import StudyStore
from tests.stack.bucket_server import bucket_server
from tests.stack.services import kill_tree, wait_for
from tests.support import command, customers, invoke, run, tiny

IN_PROCESS = {"in_process": True, "mlflow": False}


@pytest.fixture(scope="module")
def server():
    with bucket_server() as started:
        yield started


@pytest.fixture
def workspace(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    yield f"s3://studies/{uuid.uuid4().hex[:8]}/my runs"
    server.proxy.down = server.proxy.deaf = False


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a driver a host name of its own needs root")
def test_a_study_outlives_an_outage_and_its_head_node(server, workspace, tmp_path, uninterrupted):
    head, probe, location = tmp_path / "head", probed_study.Probe(tmp_path / "probe"), f"{workspace}/study"
    probed_study.write_inputs(head)
    elsewhere = ["unshare", "--uts", "sh", "-c", 'hostname old-head && exec "$@"', "sh"]
    probe.hold_after(5)
    with (log := tmp_path / "log").open("w") as output:
        driver = subprocess.Popen(
            [*elsewhere, sys.executable, "-m", "pbtune", "run", "study.yaml", "--workspace", workspace, "--no-mlflow"],
            cwd=head,
            env=os.environ | probe.environment | {"XDG_CACHE_HOME": str(head / "cache")},
            stderr=output,
        )

    def outages():
        return log.read_text().count("Waiting, for up to")

    try:
        wait_for(probe.held, "training", process=driver)
        with pytest.raises(pbtune.InputError, match="another pbtune is running.*on old-head"):
            pbtune.resume(location, **IN_PROCESS)
        for times, outage in enumerate(("down", "deaf"), start=1):
            before = outages()
            setattr(server.proxy, outage, True)
            probe.hold_after(5 + 10 * times)
            wait_for(lambda n=before: outages() > n, "the outage", process=driver)
            setattr(server.proxy, outage, False)
            wait_for(lambda n=times: probe.steps >= 5 + 10 * n, "training to go on", process=driver)
            # One worker can make those steps while the other's call still waits for its next try.
            wait_for(lambda: outages() == log.read_text().count("answers again"), "its end", process=driver)
        assert pbtune.Study(location).status()["state"] == "running"
    finally:
        kill_tree(driver)
    assert driver.returncode == -signal.SIGKILL
    shutil.rmtree(head)

    probe.release()
    (empty := tmp_path / "empty").mkdir()
    done = command("resume", location, cwd=empty, env=os.environ | probe.environment)
    assert (done.returncode, "on old-head, gives no sign of life" in done.stderr) == (0, True), done.stderr
    store = StudyStore.open(location)
    assert probed_study.results(store) == uninterrupted
    assert (
        probed_study.STEPS <= probe.steps <= probed_study.STEPS + probed_study.PARALLEL * probed_study.STEPS_PER_EPOCH
    )
    assert ([each for each in empty.rglob("*") if each.is_file()], store.storage.exists(layout.CACHE)) == ([], False)
    probed_study.check_mlflow(store)
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    texts = [*server.objects().values(), *kept, (done.stdout + done.stderr).encode()]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert not any(server.environment[name].encode() in each for each in texts)


def test_every_command_takes_a_study_in_a_bucket(workspace, tmp_path, monkeypatch):
    document, table = tiny(data={"target": "outcome"}, posterior__lr=[1e-4, 1e-3], search__trials=1), customers()
    expected = run(document, tmp_path / "folder", table)
    location = pbtune.run(document, data=table, workspace=workspace, **IN_PROCESS).path
    assert location == f"{workspace}/study"
    assert pbtune.Study(location).certificate == expected.certificate
    with pytest.raises(pbtune.InputError, match="exists already"):
        pbtune.run(document, data=table, workspace=workspace, **IN_PROCESS)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    customers(300, seed=1).to_csv("fresh.csv", index=False)
    assert "risks were measured again" in invoke("verify", location)
    assert f"Files: {location}/certificate" in invoke("resume", location, "--trials", 2, "--in-process", "--no-mlflow")
    assert "2 of 2 trials finished" in invoke("status", f"{location}/")
    assert "trial 1: complete" in invoke("logs", location)
    assert "risks were measured again" in invoke("verify", f"{location}/certificate")
    invoke("report", location)
    invoke("export", location, "--csv", "trials.csv")
    invoke("predict", location, "fresh.csv", "--out", "predicted.csv")
    invoke("certify", "fresh.csv", "--model", location, "--out", "final")
    made = {"report.html", "trials.csv", "predicted.csv", "final", ".pbtune-paths"}
    assert {path.name for path in tmp_path.iterdir()} == made | {"cache", "another machine", "folder", "fresh.csv"}
    assert (pbtune.Study(location).load().predict(table) == pbtune.load(location).predict(table)).all()


def test_a_bucket_keeps_the_ledger_and_knows_damage(workspace, tmp_path, monkeypatch):
    options = {"data": customers(), "workspace": workspace} | IN_PROCESS
    data = {"target": "outcome", "sealed": 0.3}
    first = pbtune.run(tiny(name="one", data=data), **options)
    assert first.certificate["seal"] == {"share": 0.3, "opening": 0}
    pbtune.delete(first.path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    later = pbtune.run(tiny(name="two", data=data), **options)
    assert [(each["name"], each["bound"]) for each in pbtune.list_studies(workspace)] == [("two", None)]
    second = pbtune.unseal(later.path, **IN_PROCESS)
    assert pbtune.verify(second.path).risks_measured
    with pytest.raises(pbtune.InputError, match="opened already"):
        pbtune.unseal(later.path, **IN_PROCESS)
    stated = second.certificate
    open_storage(second.path).write("certificate/drawn.safetensors", b"other weights")
    with pytest.raises(StorageError, match="is damaged"):
        pbtune.Study(second.path).status()
    assert pbtune.resume(second.path, **IN_PROCESS).certificate == stated


@pytest.mark.parametrize(
    ("change", "location", "message"),
    [
        ({}, "s3://absent/runs/study", "no such bucket"),
        ({}, "s3://studies/runs/absent", "s3://studies/runs/absent is not a study"),
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, "s3://studies/a", "check the credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "", "AWS_ACCESS_KEY_ID": ""}, "s3://studies/a", "no credentials"),
        ({"AWS_PROFILE": "absent"}, "s3://studies/a", "AWS_\\* variables"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_explained(workspace, monkeypatch, change, location, message):
    for name, value in change.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(pbtune.InputError, match=message) as caught:
        invoke("status", location)
    assert "hunter2" not in str(caught.value)


def test_a_bucket_keeps_the_promises_of_a_storage(server, workspace):
    storage = open_storage(workspace)
    assert [storage.create("a/b", each) for each in (b"first", b"second")] == [True, False]
    storage.write("a.json", b"neighbour")
    storage.write("ab/c", b"neighbour")
    assert (storage.children(""), storage.read("a/b"), storage.read("b")) == (["a", "a.json", "ab"], b"first", None)
    assert (storage.local_root("a") / "a/b").read_bytes() == b"first"
    storage.remove("a")
    assert (storage.children(""), storage.exists("a")) == (["a.json", "ab"], False)
    assert not (storage.local_root("a") / "a/b").exists()
    server.proxy.cuts_at = b"a new text"
    with pytest.raises(OutageError):
        storage.write("a.json", b"a new text")
    server.proxy.cuts_at = b""
    assert storage.read("a.json") == b"neighbour"


def test_a_start_that_was_killed_is_replaced_and_anything_else_is_not(workspace):
    storage = open_storage(workspace)
    for name in ("killed/.uploading", "killed/code/old.py", "theirs/photo.jpg"):
        storage.write(name, b"")
    with staging(storage.local_root()) as staged:
        (staged / layout.MANIFEST).write_text("{}")
        assert [storage.publish_new(staged, each) for each in ("killed", "killed", "theirs")] == [True, False, False]
    assert (storage.children("killed"), storage.children("theirs")) == (["locks", "study.json"], ["photo.jpg"])


def test_a_large_file_goes_in_parts_and_is_still_created_only_once(server, workspace, monkeypatch):
    monkeypatch.setattr(bucket, "_PART", 5 << 20)  # the least that S3 takes
    storage, client = open_storage(workspace), boto3.session.Session().client("s3")
    first, second = (os.urandom((5 << 20) + 9) for _ in range(2))
    assert [storage.create("large", each) for each in (first, second)] == [True, False]
    assert storage.read("large") == first
    storage.write("large", second)
    stored = client.get_object(Bucket="studies", Key=f"{workspace.removeprefix('s3://studies/')}/large")
    assert (stored["ETag"].endswith('-2"'), stored["Body"].read() == second) == (True, True)
    assert not client.list_multipart_uploads(Bucket="studies").get("Uploads")


@pytest.fixture
def versioned(workspace):
    """A client, and the name of a new bucket that keeps versions."""
    client, name = boto3.session.Session().client("s3"), uuid.uuid4().hex
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return client, name


def versions_in(client, name):
    listed = client.list_object_versions(Bucket=name)
    return sorted(each["Key"] for kind in ("Versions", "DeleteMarkers") for each in listed.get(kind, ()))


def test_a_versioned_bucket_keeps_no_deleted_row_and_one_version_of_the_lease(versioned):
    client, name = versioned
    storage = open_storage(f"s3://{name}/study")
    for file in ("cache/rows", "cache/rows", "cache/hidden", "cache.json"):
        storage.write(file, b"rows")
    client.delete_object(Bucket=name, Key="study/cache/hidden")  # as an earlier release did
    with Lease(storage, timing=Timing(renewal=1000, trust=0)) as lease:
        for _ in range(3):
            lease.confirm()
        storage.remove("cache")
        assert versions_in(client, name) == ["study/cache.json", "study/locks/lease/000000000003"]


@pytest.mark.parametrize("refused", ["ListObjectVersions", "DeleteObject"])
def test_without_the_right_to_versions_a_file_is_still_removed_and_the_user_is_told(versioned, caplog, refused):
    def refuse(params, **others):
        if refused != "DeleteObject" or "VersionId" in params:
            raise ClientError({"Error": {"Code": "AccessDenied"}, "ResponseMetadata": {"HTTPStatusCode": 403}}, refused)

    client, name = versioned
    client.meta.events.register(f"provide-client-params.s3.{refused}", refuse)
    (storage := bucket.BucketStorage(client, name, "study")).write("rows", b"rows")
    storage.remove("rows")
    assert (storage.exists("rows"), "allow s3:ListBucketVersions" in caplog.text) == (False, True)
