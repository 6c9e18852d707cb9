"""Studies that release 641da71, taken from git, stores on this machine, and what today's code makes of them.

They reach further than those in format-1/: images with fixed features, cuts inside a prior, and a second round.
"""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import pbtune
from tests.support import ROOT, resume

RELEASE = "641da71"
STUDIES = ("table", "regression", "images")
ACCOUNTING = ("delta", "extra_bits", "priors", "draws", "rounds", "trials", "loss", "clip")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    source, place = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")
    subprocess.run([sys.executable, Path(__file__).with_name("drive_release.py"), place], cwd=source, check=True)
    return place


def certificate_in(study):
    return json.loads((study / "certificate" / "certificate.json").read_text())


def stored_priors(study):
    return {file: file.read_bytes() for file in study.glob("priors/*/epoch-*.safetensors")}


def assert_same_accounting(found, released):
    assert {key: found[key] for key in ACCOUNTING} == {key: released[key] for key in ACCOUNTING}
    assert found["holdout"]["delta"] == released["holdout"]["delta"]
    for network in ("drawn", "holdout"):
        assert (found[network]["method"], found[network]["m"]) == (released[network]["method"], released[network]["m"])


@pytest.mark.parametrize("cut", ["prior", "posterior"])
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_that_was_cut_in_training_finishes_with_its_priors_and_its_accounting(home, name, cut):
    path, released = home / cut / name, certificate_in(home / "runs" / name)
    priors = stored_priors(path)
    study = resume(path)
    assert stored_priors(path).items() >= priors.items() != set()
    assert [trial["state"] for trial in study.status()["trials"]] == ["complete"] * 3
    assert_same_accounting(study.certificate, released)
    assert study.certificate["drawn"]["delta"] == released["drawn"]["delta"]
    assert pbtune.verify(path, allow_code=True).risks_measured


@pytest.mark.parametrize("name", STUDIES)
def test_an_open_round_ends_with_the_networks_and_bounds_that_the_release_finds(home, name):
    """Nothing is trained here. Sums in another order may move a regression's last digits."""
    found, released = resume(home / "round" / name).certificate, certificate_in(home / "runs" / name)
    assert_same_accounting(found, released)
    for network in ("drawn", "holdout"):
        assert found[network]["sha256"] == released[network]["sha256"]
        assert found[network]["bound"] == pytest.approx(released[network]["bound"], rel=1e-11)


@pytest.mark.parametrize("name", STUDIES)
def test_a_finished_study_verifies_predicts_as_it_did_and_extends_under_its_accounting(home, name):
    path = shutil.copytree(home / "runs" / name, home / "again" / name)
    assert pbtune.verify(path, allow_code=True).risks_measured
    source = home / ("pictures.npz" if name == "images" else "people.csv")
    for network, expected in json.loads((home / "predictions.json").read_text())[name].items():
        assert pbtune.load(path, network, allow_code=True).predict(source).tolist() == expected
    assert_same_accounting(resume(path, trials=4).certificate, certificate_in(home / "extended" / name))
    assert pbtune.verify(path, allow_code=True).risks_measured
