"""What users write in MLflow outlives a sync, a move and a rebuilt store, and a sync says what it did."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from mlflow import MlflowClient

import pbtune
from benchmarks.probed_study import check_mlflow
from pbtune.common.caveats import Caveat, WarningId
from pbtune.store.records import TrialState
from pbtune.tracking.address import embedded_uri
from pbtune.tracking.descriptions import NOTE_TAG
from pbtune.tracking.experiment import Change, Changes
from pbtune.tracking.mirror import Mirror
from pbtune.tracking.model_registry import register
from pbtune.tracking.relocation import workspace_folder
from pbtune.tracking.workspace_care import complete_overview
from tests.support import ROOT, Study, blobs, customers, invoke, resume, run, tiny

RATE = 1.3436495412345678e-05
RELEASES = {
    "format 1": ("641da71", "format-1/runs/stored", "StudyFolder.open"),
    "format 2": ("efb78f1", "format-2/runs/claims", "StudyStore.open"),
}


def client_of(study):
    return MlflowClient(embedded_uri(study.path.parent))


def copied(study):
    """A pass in this process, and what it changed."""
    list(Mirror(study.store, None, changes := Changes()).update())
    return dict(+changes)


def runs_of(study):
    """The first trial's run and the latest certificate's, found as the manual says."""
    [trial] = client_of(study).search_runs(["1"], "tags.`pbtune.trial` = '0'")
    [certificate] = client_of(study).search_runs(["1"], "tags.`pbtune.kind` = 'certificate'")
    return trial, certificate


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def artifacts_of(run):
    return Path(url2pathname(urlparse(run.info.artifact_uri).path))


def register_as_the_button_does(client, run):
    client.create_registered_model("m")
    client.create_model_version("m", f"{run.info.artifact_uri}/certificate", run.info.run_id)


def write_notes(study):
    client, (trial, certificate) = client_of(study), runs_of(study)
    client.set_experiment_tag("1", NOTE_TAG, f"Ours first.\n\n{client.get_experiment('1').tags[NOTE_TAG]}\n\nAnd last.")
    client.set_experiment_tag("1", "owner", "Ada")
    client.set_tag(trial.info.run_id, NOTE_TAG, "In place of it all.")
    client.update_run(trial.info.run_id, name="the good one")
    client.set_tag(
        certificate.info.run_id, NOTE_TAG, certificate.data.tags[NOTE_TAG].replace("With", "Signed off. With")
    )
    client.set_tag(certificate.info.run_id, "reviewed", "yes")


def assert_has_notes(study):
    experiment, (trial, certificate) = client_of(study).get_experiment("1").tags, runs_of(study)
    assert experiment["owner"] == "Ada"
    assert experiment[NOTE_TAG].startswith("Ours first.") and experiment[NOTE_TAG].endswith("And last.")
    assert experiment[NOTE_TAG].count("used to choose") == 1
    assert (trial.info.run_name, trial.data.tags[NOTE_TAG]) == ("the good one", "In place of it all.")
    note = certificate.data.tags[NOTE_TAG]
    assert (certificate.data.tags["reviewed"], note.count("Signed off."), note.count("% confidence")) == ("yes", 1, 1)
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


def test_notes_outlive_a_new_warning_and_a_new_name(study):
    assert float(runs_of(study)[0].data.params["posterior.lr"]) == RATE
    study.store.update_progress(later_warnings=[Caveat(WarningId.MISREAD_TABLE, "![](x) <img src=x>")])
    client_of(study).rename_experiment("1", "for the paper")
    assert Change.EXPERIMENT_MADE not in copied(study)
    assert_has_notes(study)
    trial, certificate = runs_of(study)
    assert "<img src=x>" in trial.data.tags["pbtune.warning"]
    assert certificate.data.tags[NOTE_TAG].count(r"![]\(x) &lt;img") == 1
    assert "Uploaded" in invoke("sync", study.path)
    assert "img src=x" in (artifacts_of(certificate) / "report.html").read_text()
    reworded = certificate.data.tags[NOTE_TAG].replace("img", "image")
    client_of(study).set_tag(certificate.info.run_id, NOTE_TAG, reworded)
    assert copied(study) == {}


def test_a_version_from_the_button_gets_its_bound_and_stays_the_same_when_the_study_is_extended(study):
    client, first, bound = client_of(study), runs_of(study)[1], study.certificate["bound"]
    register_as_the_button_does(client, first)
    before = files_of(artifacts_of(first))
    resume(study.path, trials=2)
    changes = copied(study)
    assert (changes[Change.CERTIFICATE_KEPT], changes[Change.VERSION_DESCRIBED]) == (1, 1)
    assert files_of(artifacts_of(first)) == before
    earlier, second = client.get_run(first.info.run_id), runs_of(study)[1]
    assert (earlier.data.metrics, earlier.data.tags[NOTE_TAG]) == (first.data.metrics, first.data.tags[NOTE_TAG])
    assert files_of(artifacts_of(second) / "certificate") == files_of(study.bundle)
    assert second.info.run_id != first.info.run_id
    assert "reviewed" not in second.data.tags and "Signed off" not in second.data.tags[NOTE_TAG]
    version = client.get_model_version("m", "1")
    assert float(version.tags["pbtune.bound"]) == bound
    assert version.description == first.data.tags[NOTE_TAG]
    client.update_model_version("m", "1", "Mine.")
    assert copied(study) == {}
    assert client.get_model_version("m", "1").description == "Mine."
    check_mlflow(study.store)


@mock.patch.dict(os.environ)  # `register` sets MLflow's variables
def test_a_requirement_that_is_not_met_is_not_registered(empty_database, tmp_path):
    shutil.copy(empty_database, tmp_path)
    study = run(tiny(data__target="outcome", claims=[{"metric": "error", "at_most": 0.001}]), tmp_path, customers())
    with pytest.raises(pbtune.PbtuneError, match="requirement"):
        invoke("register", study.path, "m")
    assert not client_of(study).search_registered_models()


def test_mlflow_gets_no_path_of_this_machine_and_no_value_of_a_row(empty_database, tmp_path):
    (home := tmp_path / "ada lovelace").mkdir()
    table = customers(300).assign(email=[f"user{each}@example.org" for each in range(300)])
    table.assign(salary=np.linspace(10_000.37, 99_999, 300).round(2)).to_csv(home / "rows.csv", index=False)
    (home / "net.py").write_text(
        "from torch import nn\ndef build(input_shape, notes): return nn.Linear(input_shape[0], 2)"
    )
    settings = tiny(data__source=str(home / "rows.csv"), data__target="outcome", prior__model=f"{home}/net.py:build")
    settings["prior"]["model_args"] = {"notes": "/srv/babbage/notes.txt"}  # the folder keeps it, for her code
    study = run(settings, tmp_path / "runs")
    failed = study.store.trial(0).model_copy(update={"number": 1})
    failed.finish(TrialState.FAILED, f"KeyError: 'user7@example.org' in {home}/net.py")
    study.store.add_trial(failed)
    shutil.copy(empty_database, study.path.parent)
    invoke("sync", study.path)
    client = client_of(study)
    written = [
        str(client.get_experiment("1").tags),
        *(str(each.data.to_dictionary()) for each in client.search_runs(["1"])),
    ]
    assert "KeyError" in "".join(written) and "babbage" not in "".join(written)
    files = files_of(artifacts_of(runs_of(study)[1])) | {"runs": "".join(written).encode()}
    secrets = (b"lovelace", str(tmp_path).encode(), b"@example.org", b"10000.37")
    assert [(str(name), secret) for name, content in files.items() for secret in secrets if secret in content] == []


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_workspace_keeps_its_runs_its_artifacts_and_its_registered_models(study, tmp_path, move):
    client, run_id = client_of(study), runs_of(study)[1].info.run_id
    client.log_text(run_id, "mine", "review.txt")
    register_as_the_button_does(client, client.get_run(run_id))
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


@mock.patch.dict(os.environ)  # `register` sets MLflow's variables
def test_a_new_store_names_the_versions_that_it_lacks_and_gets_the_notes_on_a_row(study, empty_database, tmp_path):
    client = client_of(study)
    register_as_the_button_does(client, runs_of(study)[1])
    client.set_registered_model_alias("m", "champion", "1")
    invoke("register", study.path, "m")
    invoke("register", study.path, "given-up")
    client.set_tag(client.search_runs(["2"])[0].info.run_id, "verdict", "keep")
    copied(study)
    client.delete_registered_model("given-up")
    copied(study)
    alone = Study(shutil.copytree(study.path, tmp_path / "elsewhere" / "s"))
    shutil.copy(empty_database, alone.path.parent)
    [notice] = [each for each in alone.sync() if "could not be restored" in each]
    assert "version 1 of 'm' (alias 'champion')" in notice and "version 2 of 'm'" in notice and "given-up" not in notice
    assert client_of(alone).search_runs(["2"])[0].data.tags["verdict"] == "keep"
    list((again := Mirror(alone.store, None)).update())
    assert again.notices == []


def test_a_run_that_holds_a_withdrawn_bound_is_replaced_and_hands_on_its_notes(study):
    client, old = client_of(study), runs_of(study)[1].info.run_id
    for metric, is_replaced in (("my_own", False), ("certificate/unclipped_bound", True)):
        client.log_metric(old, metric, 0.1)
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


@pytest.fixture(scope="module", params=["format 1", "format 2"])
def released_workspace(request, empty_database, tmp_path_factory):
    """A workspace whose MLflow store the release of that format has filled."""
    home = tmp_path_factory.mktemp("released")
    commit, stored, opening = RELEASES[request.param]
    archive = subprocess.run(["git", "archive", commit, "pbtune"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(home, filter="data")
    stored = ROOT / "tests" / "released" / stored
    shutil.copytree(stored.parents[1], home / "work", ignore=shutil.ignore_patterns("runs"))
    shutil.copytree(stored, home / "work" / "runs" / "stored")
    for wheel in stored.parents[1].glob("*.whl"):  # the repository keeps one for all of its folders
        shutil.copy(wheel, home / "work" / "runs" / "stored" / "certificate")
    shutil.copy(empty_database, home / "work" / "runs")
    program = f"from pbtune.tracking.mirror import *; list(Mirror({opening}('work/runs/stored'), None).update())"
    subprocess.run([sys.executable, "-c", program], cwd=home, check=True)
    return home / "work"


@pytest.fixture
def released(released_workspace, tmp_path):
    return Study(shutil.copytree(released_workspace, tmp_path / "work") / "runs" / "stored")


def test_a_store_of_a_release_keeps_its_runs_and_the_users_edits(released):
    before = runs_of(released)
    write_notes(released)
    table = complete_overview(client_of(released), released.store.workspace)  # as `pbtune ui` does
    [row] = client_of(released).search_runs([table])
    assert row.data.metrics["certified_bound"] == released.certificate["bound"]
    assert "by an earlier release" in row.data.tags["pbtune.standing"]
    assert not {Change.RUN_ADDED, Change.RUN_DELETED} & set(copied(released))
    assert_has_notes(released)
    for old, new in zip(before, runs_of(released), strict=True):
        assert old.info.run_id == new.info.run_id
        assert old.data.params.items() <= new.data.params.items()
        assert old.data.metrics.items() <= new.data.metrics.items()
    kept = json.loads((released.path / "mlflow-notes.json").read_text())["notes"]
    assert len(kept) == 3, "a description that the release wrote was taken for the user's"
    assert copied(released) == {}
    check_mlflow(released.store)


def test_a_version_in_a_store_of_a_release_stays_the_same_when_the_study_is_extended(released):
    client, first, certificate = client_of(released), runs_of(released)[1], released.certificate
    register_as_the_button_does(client, first)
    before = files_of(artifacts_of(first))
    resume(released.path, trials=certificate["trials"] + 1, overrides={"posterior.lr": [1e-4, 3e-4]})
    assert copied(released)[Change.CERTIFICATE_KEPT] == 1
    assert files_of(artifacts_of(client.get_run(first.info.run_id))) == before
    assert files_of(artifacts_of(runs_of(released)[1]) / "certificate") == files_of(released.bundle)
    assert float(client.get_model_version("m", "1").tags["pbtune.bound"]) == certificate["bound"]


def test_the_lines_that_format_2_saved_go_below_the_description_in_a_new_store(finished, empty_database, tmp_path):
    study = Study(shutil.copytree(finished.path, tmp_path / "s"))
    notes = [{"about": about, "holder": about, "tags": {NOTE_TAG: "Mine."}} for about in ("0", "certificate")]
    (study.path / "mlflow-notes.json").write_text(json.dumps({"format": 2, "notes": notes}))
    shutil.copy(empty_database, tmp_path)
    assert copied(study)[Change.NOTES_RESTORED] == 2
    trial, certificate = (each.data.tags[NOTE_TAG] for each in runs_of(study))
    assert "not a certificate" in trial and "% confidence" in certificate
    assert trial.endswith("Mine.") and certificate.endswith("Mine.")
