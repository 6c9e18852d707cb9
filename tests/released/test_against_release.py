"""The source of release 641da71, taken from git and run on this machine, as the reference for today's.

A draw is seeded by a hash of its posterior, so only runs on one machine can be compared number by number.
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
from pbtune.config.document import read_document
from tests.support import ROOT, resume, run, write_study

RELEASE = "641da71"
STUDIES = ("table", "regression", "images")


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


def assert_keeps(found, released, where):
    """All that the release wrote is there, and equal. Sums in another order may move a regression's last digits."""
    if isinstance(released, dict):
        for key in released.keys() - {"format", "checksum", "files", "pbtune"}:
            assert_keeps(found[key], released[key], f"{where}.{key}")
    else:
        assert found == (pytest.approx(released, rel=1e-11) if isinstance(released, float) else released), where


def assert_same_results(study, released):
    certificate = json.loads((released / "certificate" / "certificate.json").read_text())
    assumptions, warnings = certificate.pop("assumptions"), certificate.pop("warnings")
    assert_keeps(study.certificate, certificate, "certificate")
    assert [text for text in assumptions if text not in " ".join(study.certificate["assumptions"])] == []
    listed = zip(study.certificate["warning_ids"], study.certificate["warnings"], strict=True)
    assert [text for id, text in listed if id != "sibling-studies"] == warnings
    trials = [json.loads(path.read_text()) for path in sorted(released.glob("trials/*/trial.json"))]
    for row, trial in zip(study.dataframe().to_dict("records"), trials, strict=True):
        assert_keeps(row, trial["params"] | trial["metrics"], f"trial {trial['number']}")
    hashes = [
        {
            file.relative_to(path): json.loads(file.read_text())["sha256"]
            for file in path.glob("priors/*/epoch-????.json")
        }
        for path in (study.path, released)
    ]
    assert hashes[0] == hashes[1] != {}


@pytest.mark.parametrize("cut", ["prior", "posterior", "round"])
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_that_the_release_began_ends_as_the_release_ends_it(home, name, cut):
    study = resume(home / cut / name)
    assert_same_results(study, home / "runs" / name)
    assert pbtune.verify(study.path, allow_code=True).risks_measured


@pytest.mark.parametrize("name", STUDIES)
def test_a_finished_study_verifies_predicts_and_extends_as_it_did(home, name):
    path = shutil.copytree(home / "runs" / name, home / "again" / name)
    assert pbtune.verify(path, allow_code=True).risks_measured
    source = home / ("pictures.npz" if name == "images" else "people.csv")
    for network, expected in json.loads((home / "predictions.json").read_text())[name].items():
        assert pbtune.load(path, network, allow_code=True).predict(source).tolist() == expected
    assert_same_results(resume(path, trials=4), home / "extended" / name)


@pytest.mark.parametrize("name", STUDIES)
def test_a_new_study_under_the_releases_accounting_ends_as_the_release_ends_it(home, name):
    document = read_document(home / f"{name}.yaml") | {"name": name, "versions": {"accounting": 1, "reader": 1}}
    study = run(write_study(home / f"new-{name}.yaml", document), home / "new")
    assert_same_results(study, home / "runs" / name)
