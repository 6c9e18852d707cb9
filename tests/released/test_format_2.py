"""Studies and `certify` folders that release efb78f1 stored. store_format_2.py says how each was made."""

import json
import shutil
from pathlib import Path

import pytest

import pbtune
from tests.support import resume, snapshot

STORED = Path(__file__).with_name("format-2")
PREDICTIONS = json.loads((STORED / "predictions.json").read_text(encoding="utf-8"))
FINISHED = {
    "runs/finished": "people.csv",
    "runs/claims": "claims.csv",
    "runs/groups": "visits.csv",
    "runs/windows": "windows.csv",
    "runs/images": "pictures.npz",
}
CERTIFIED = {
    "certified/labels": "scored.csv",
    "certified/scores": "scored.csv",
    "certified/network": "kept.csv",
    "certified/onnx": "kept.csv",
    "certified/windows": "windows-scored.csv",
}


@pytest.fixture
def home(tmp_path):
    return copy_of_release(tmp_path)


def copy_of_release(tmp_path):
    """A copy of the stored folder. The wheel that several certificates carry is kept once, and is put back here."""
    copy = shutil.copytree(STORED, tmp_path / "home")
    [wheel] = copy.glob("*.whl")
    for certificate in copy.rglob("certificate.json"):
        for name in stored(certificate)["files"]:
            if name.endswith(wheel.name):
                shutil.copy(wheel, certificate.parent / name)
    return copy


def stored(path):
    return {key: value for key, value in json.loads(path.read_text()).items() if key not in ("format", "checksum")}


def assert_keeps(found, written, where="certificate"):
    """All that the release wrote is still there, and equal. Later warnings may follow the stored ones."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_keeps(found[key], value, f"{where}.{key}")
    elif isinstance(written, list):
        assert len(found) == len(written) or "warning" in where, where
        for position, value in enumerate(written):
            assert_keeps(found[position], value, f"{where}[{position}]")
    else:
        assert found == written, where


@pytest.mark.parametrize(("folder", "data"), (FINISHED | CERTIFIED).items())
def test_a_certificate_opens_whole_verifies_and_is_left_as_it_is(home, folder, data):
    before = snapshot(home)
    verified = pbtune.verify(home / folder, data=home / data)
    assert verified.risks_measured
    assert_keeps(verified.certificate, stored(min((home / folder).rglob("certificate.json"))))
    assert snapshot(home) == before


@pytest.mark.parametrize("folder", FINISHED)
def test_a_finished_study_shows_its_bound(home, folder, tmp_path):
    study, written = pbtune.Study(home / folder), stored(home / folder / "certificate" / "certificate.json")
    assert (study.status()["state"], study.status()["certified_bound"]) == ("complete", written["bound"])
    assert len(study.dataframe()) == written["trials"]
    assert "95% confidence" in " ".join(str(study).split())
    assert "95% confidence" in pbtune.write_report(study.path, tmp_path / "report.html").read_text()


@pytest.mark.parametrize("folder", PREDICTIONS)
def test_a_network_predicts_as_it_did(home, folder):
    for network, expected in PREDICTIONS[folder].items():
        found = pbtune.load(home / folder, network).predict(home / (FINISHED | CERTIFIED)[folder]).tolist()
        assert found == (pytest.approx(expected, rel=1e-5) if folder == "runs/groups" else expected)


@pytest.mark.parametrize(
    ("name", "trials", "rounds", "draws"),
    [
        ("cut-in-prior", 2, 1, 1),  # its rows are copies, on which no new study would start
        ("cut-in-posterior", 2, 1, 1),
        ("cut-in-round", 1, 1, 2),
        ("finished", 2, 2, 1),
        ("claims", 2, 2, 1),
        ("groups", 2, 2, 1),
        ("windows", 2, 2, 1),
    ],
)
def test_a_study_goes_on_with_its_stored_priors_and_its_accounting(home, name, trials, rounds, draws):
    path = home / "runs" / name
    priors = {file: file.read_bytes() for file in path.glob("priors/*/epoch-*.safetensors")}
    folders = set(path.glob("priors/*"))
    more = {"trials": trials, "overrides": {"posterior.lr": [1e-4, 3e-4]}} if rounds > 1 else {}
    study = resume(path, **more)

    assert set(path.glob("priors/*")) == folders, "a stored prior was not found under its key"
    assert {file: file.read_bytes() for file in priors} == priors != {}
    assert [trial["state"] for trial in study.status()["trials"]] == ["complete"] * trials
    certificate = study.certificate
    assert (certificate["rounds"], certificate["holdout"]["delta"]) == (rounds, pytest.approx(0.05 * 0.8))
    round_share = {1: 0.8, 2: 0.1}[certificate["drawn"]["round"]]
    assert certificate["drawn"]["delta"] == pytest.approx(0.05 * 0.2 * round_share / draws)
    assert pbtune.verify(path, allow_code=True).risks_measured


def test_an_open_round_draws_from_the_winner_that_it_recorded(home):
    path = home / "runs" / "cut-in-round"
    recorded = stored(path / "rounds" / "001" / "round.json")
    certificate = resume(path).certificate
    for name in ("drawn", "holdout"):
        assert_keeps(certificate[name], recorded[name])


def test_a_study_on_copied_rows_is_certified_only_for_rows_that_repeat_them(home):
    statement = resume(home / "runs" / "cut-in-prior").status()["statement"]
    assert "repeat the known rows" in statement.partition(". ")[0]
