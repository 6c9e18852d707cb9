"""What users write in MLflow outlives a sync, a move and a rebuilt store, and a sync says what it did."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from mlflow import MlflowClient

import pbtune
from benchmarks.probed_study import check_mlflow
from pbtune.tracking.address import embedded_uri
from pbtune.tracking.changes import Change, Changes
from pbtune.tracking.descriptions import NOTE_TAG, as_text, described, users_part
from pbtune.tracking.mirror import Mirror
from pbtune.tracking.model_registry import register
from pbtune.tracking.relocation import workspace_folder
from tests.support import ROOT, Study, blobs, invoke, resume, run, tiny

RATE = 1.3436495412345678e-05


def client_of(study):
    return MlflowClient(embedded_uri(study.path.parent))


def copied(study):
    """A pass in this process, and what it changed."""
    list(Mirror(study.store, None, changes := Changes()).update())
    return dict(+changes)


def runs_of(study):
    """The first trial's run and the certificate's."""
    runs = {each.data.tags.get("pbtune.trial"): each for each in client_of(study).search_runs(["1"])}
    return runs["0"], runs[None]


def write_notes(study):
    client, (trial, certificate) = client_of(study), runs_of(study)
    client.set_experiment_tag("1", NOTE_TAG, f"Ours first.\n\n{client.get_experiment('1').tags[NOTE_TAG]}\n\nAnd last.")
    client.set_experiment_tag("1", "owner", "Ada")
    client.set_tag(trial.info.run_id, NOTE_TAG, "In place of it all.")
    client.update_run(trial.info.run_id, name="the good one")
    client.set_tag(certificate.info.run_id, NOTE_TAG, f"{certificate.data.tags[NOTE_TAG]}\nSigned off.")
    client.set_tag(certificate.info.run_id, "reviewed", "yes")


def assert_has_notes(study):
    experiment, (trial, certificate) = client_of(study).get_experiment("1").tags, runs_of(study)
    assert experiment["owner"] == "Ada"
    assert users_part(experiment[NOTE_TAG]).split() == ["Ours", "first.", "And", "last."]
    assert experiment[NOTE_TAG].startswith("[**Trials, best first**](#/experiments/1/")
    assert (trial.info.run_name, users_part(trial.data.tags[NOTE_TAG])) == ("the good one", "In place of it all.")
    assert trial.data.tags[NOTE_TAG].count("not a certificate") == 1
    note = certificate.data.tags[NOTE_TAG]
    assert (certificate.data.tags["reviewed"], users_part(note), note.count("% confidence")) == (
        "yes",
        "Signed off.",
        1,
    )
    assert certificate.info.run_name == f"certificate of {study.path.name}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    document = tiny(name="s", posterior__lr=RATE, prior__lr=[0.02, 0.01], search={"sampler": "grid", "trials": 1})
    return run(document, tmp_path_factory.mktemp("runs"), blobs())


@pytest.fixture
def study(finished, empty_database, tmp_path):
    study = Study(shutil.copytree(finished.path, tmp_path / "runs" / "s"))
    shutil.copy(empty_database, study.path.parent)
    assert copied(study)[Change.RUN_ADDED] == 2
    write_notes(study)
    return study


def test_notes_outlive_a_new_warning_a_new_round_and_a_new_name(study):
    assert float(runs_of(study)[0].data.params["posterior.lr"]) == RATE
    study.store.update_progress(siblings=["![](x) <img src=x>"])
    resume(study.path, trials=2)
    client_of(study).rename_experiment("1", "for the paper")
    assert Change.EXPERIMENT_MADE not in copied(study)
    assert_has_notes(study)
    assert all(r"![]\(x) &lt;img" in each.data.tags[NOTE_TAG] for each in runs_of(study))
    assert copied(study) == {}


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_workspace_keeps_its_runs_its_artifacts_and_its_registered_models(study, tmp_path, move):
    client, run_id = client_of(study), runs_of(study)[1].info.run_id
    client.log_text(run_id, "mine", "review.txt")
    client.create_registered_model("m")
    client.create_model_version("m", f"{client.get_run(run_id).info.artifact_uri}/certificate", run_id)
    register(study.bundle, study.store.certificate(), "m", client.tracking_uri, study.path.parent)
    unused = client.create_experiment("unused", (study.path.parent / "mlartifacts" / "7").as_uri())
    theirs = client.create_experiment("theirs", away := (tmp_path / "unmounted" / "mlartifacts" / "8").as_uri())
    moved = Study(Path(move(study.path.parent, tmp_path / "100% é_moved")) / "s")
    assert (changes := copied(moved))[Change.MOVED] == 1
    assert Change.UPLOADED not in changes
    shutil.rmtree(study.path.parent, ignore_errors=True)
    assert_has_notes(moved)
    client = client_of(moved)
    assert {"review.txt", "certificate.zip"} <= {each.path for each in client.list_artifacts(run_id)}
    places = [client.get_model_version_download_uri("m", version) for version in "12"]
    places.append(client.get_experiment(unused).artifact_location)
    assert all(each.startswith(moved.path.parent.as_uri()) for each in places)
    assert client.get_experiment(theirs).artifact_location == away
    assert copied(moved) == {}


@mock.patch.dict(os.environ)  # `register` sets MLflow's variables
def test_registering_in_a_copied_workspace_leaves_the_original_as_it_was(finished, empty_database, tmp_path):
    def files_of(workspace):
        return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    original = Study(shutil.copytree(finished.path, tmp_path / "runs" / "s"))
    shutil.copy(empty_database, original.path.parent)
    assert invoke("register", original.path, "m").startswith("models:/m/1\n")
    copy, before = Study(shutil.copytree(tmp_path / "runs", tmp_path / "copy") / "s"), files_of(tmp_path / "runs")
    assert invoke("register", copy.path, "m").startswith("models:/m/2\n")
    assert files_of(tmp_path / "runs") == before
    shutil.rmtree(tmp_path / "runs")
    for version in "12":
        place = client_of(copy).get_model_version_download_uri("m", version)
        assert place.startswith(f"{copy.path.parent.as_uri()}/")
        assert pbtune.load(url2pathname(urlparse(place).path)).bound == copy.certificate["bound"]


def test_a_new_store_gets_the_notes_but_not_one_that_was_removed(study, empty_database, tmp_path):
    client, trial = client_of(study), runs_of(study)[0].info.run_id
    client.set_tag(trial, "doubt", "yes")
    copied(study)
    client.delete_tag(trial, "doubt")
    copied(study)
    alone = Study(shutil.copytree(study.path, tmp_path / "elsewhere" / "s"))
    shutil.copy(empty_database, alone.path.parent)
    assert copied(alone)[Change.NOTES_RESTORED] == 3
    assert_has_notes(alone)
    assert "doubt" not in runs_of(alone)[0].data.tags


def test_a_run_that_holds_a_withdrawn_bound_is_replaced_and_hands_on_its_notes(study):
    client, old = client_of(study), runs_of(study)[1].info.run_id
    for metric, is_replaced in (("my_own", False), ("certificate/unclipped_bound", True)):
        client.log_metric(old, metric, 0.1)
        study.store.update_progress(siblings=[metric])  # a new warning, so that the run is looked at again
        assert (Change.RUN_DELETED in copied(study)) == is_replaced
    new = runs_of(study)[1]
    assert "certificate/unclipped_bound" not in new.data.metrics
    client.delete_experiment("1")  # restoring it brings back the replaced run too
    copied(study)
    assert runs_of(study)[1].info.run_id == new.info.run_id
    assert_has_notes(study)
    assert copied(study) == {}


def test_sync_brings_back_what_was_deleted_and_says_so(study):
    assert "Uploaded" in invoke("sync", study.path)  # the report and the figures, which `copied` does not draw
    client, (trial, certificate) = client_of(study), runs_of(study)
    folder = workspace_folder(client.get_experiment("1").artifact_location) / certificate.info.run_id / "artifacts"
    (folder / "certificate" / "holdout.json").unlink()
    (folder / "certificate.zip").write_bytes(b"cut short")
    client.delete_run(trial.info.run_id)
    assert invoke("sync", study.path).splitlines() == [
        "Restored 1 run that had been deleted.",
        "Uploaded 2 files of the certificate's run.",
        "MLflow is up to date.",
    ]
    client.delete_experiment("1")
    shutil.rmtree(study.path.parent / "mlartifacts")
    assert set(copied(study)) == {Change.EXPERIMENT_RESTORED, Change.UPLOADED}
    for each in ("certificate", "certificate.zip"):
        assert pbtune.verify(folder / each, data=study.path / "given" / "data.npz").risks_measured
    assert_has_notes(study)
    check_mlflow(study.store)


def test_a_store_of_the_release_is_brought_up_to_date(empty_database, tmp_path):
    archive = subprocess.run(["git", "archive", "641da71", "pbtune"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    study = Study(shutil.copytree(ROOT / "tests/released/format-1/runs/stored", tmp_path / "runs" / "stored"))
    shutil.copy(empty_database, study.path.parent)
    imports = "from pbtune.tracking.mirror import Mirror, StudyFolder"
    program = f"{imports}; list(Mirror(StudyFolder.open('runs/stored'), None).update())"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    before = runs_of(study)
    assert before[1].info.run_name == "certificate"
    write_notes(study)
    assert set(copied(study)) == {Change.EXPERIMENT_DESCRIBED, Change.RUN_UPDATED, Change.UPLOADED}
    assert_has_notes(study)
    for old, new in zip(before, runs_of(study), strict=True):
        assert old.info.run_id == new.info.run_id
        assert old.data.params.items() <= new.data.params.items()
        assert old.data.metrics.items() <= new.data.metrics.items()
    check_mlflow(study.store)


@pytest.mark.parametrize("theirs", ["", "A line.\n\n    and code", "x" * 3000, "x" * 7000])
def test_a_description_is_stable_and_ours_gives_way_to_the_users(theirs):
    first = described(["Bound 0.2", "Warning: " + "w" * 3000], theirs)
    second = described(paragraphs := ["Bound 0.1", as_text("Warning: <!-- " + "w" * 3000)], first)
    assert (users_part(second), "0.2" in second, described(paragraphs, second)) == (theirs, False, second)
    assert len(second) <= max(5000, len(theirs))
    assert ("Bound 0.1" in second) == (len(theirs) < 5000)
    assert ("Bound 0.2, I think" in described(paragraphs, first.replace("0.2", "0.2, I think"))) == (len(theirs) < 5000)
