"""Studies that release 641da71 stored: one finished, one cut in a posterior's training, one with a round open."""

import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest

import pbtune
from pbtune.errors import StorageError
from tests.support import resume, snapshot


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "home")


def stored(path):
    return {key: value for key, value in json.loads(path.read_text()).items() if key not in ("format", "checksum")}


def test_a_finished_study_opens_whole_and_is_left_as_it_is(home, tmp_path):
    path, before = home / "runs" / "stored", snapshot(home)
    study, written = pbtune.Study(path), stored(path / "certificate" / "certificate.json")
    for key, value in written.items():
        found = study.certificate[key]
        assert ({name: found[name] for name in value} if isinstance(value, dict) else found) == value, key
    assert study.status() == {
        "name": "stored",
        "state": "complete",
        "budget": 1,
        "estimate": 0.55,
        "certified_bound": 0.7074116499604306,
        "statement": ANY,
        "warnings": ANY,
        "requirement_met": None,
        "slots": None,
        "slots_in_use": 0,
        "seconds_left": None,
        "trials": [
            {
                "number": 0,
                "state": "complete",
                "params": {"posterior.lr": 0.00018755109248649068},
                "score": 0.729042138281839,
                "reason": None,
                "node": None,
                "device": None,
                "phase": "posterior",
                "epoch": 1,
                "epochs": 1,
                "restarts": 0,
            }
        ],
    }
    assert study.dataframe()["bound/catoni"].tolist() == [0.7415330783074618]
    assert "is at most 0.7075" in " ".join(str(study).split())
    assert "is at most 0.7075" in pbtune.write_report(path, tmp_path / "report.html").read_text()
    assert pbtune.verify(path / "certificate").risks_measured
    assert snapshot(home) == before


def test_its_networks_predict_as_they_did(home):
    for name, initials in json.loads((home / "predictions.json").read_text()).items():
        predictions = pbtune.load(home / "runs" / "stored", name).predict(home / "customers.csv")
        assert "".join(label[0] for label in predictions) == initials


@pytest.mark.parametrize(
    ("name", "trials", "rounds", "holdout_share", "first_draw_share"),
    [
        ("stored", 2, 2, 0.05 / 2, 0.05 / 4),
        ("table", 3, 1, 0.05 / 4, 0.05 / 24),
        ("regression", 4, 2, 0.05 / 2, 0.05 / 4),
    ],
)
def test_a_study_goes_on_with_its_stored_priors_and_its_accounting(
    home, name, trials, rounds, holdout_share, first_draw_share
):
    path = home / "runs" / name
    priors = {file: file.read_bytes() for file in path.glob("priors/*/epoch-*.safetensors")}
    folders, scores = set(path.glob("priors/*")), [trial["score"] for trial in pbtune.Study(path).status()["trials"]]
    study = resume(path, trials=trials)

    assert set(path.glob("priors/*")) == folders, "a stored prior was not found under its key"
    assert {file: file.read_bytes() for file in priors} == priors != {}
    finished = study.status()["trials"]
    assert [trial["state"] for trial in finished] == ["complete"] * trials
    assert all(old in (None, trial["score"]) for old, trial in zip(scores, finished, strict=False))
    certificate = study.certificate
    drawn, holdout = certificate["drawn"], certificate["holdout"]
    assert (certificate["rounds"], holdout["delta"]) == (rounds, holdout_share)
    assert drawn["delta"] == pytest.approx(first_draw_share / (1, 3)[drawn["round"] - 1])
    assert (drawn["method"], holdout["method"]) == (
        ("renyi-alpha", "holdout-kl") if name == "regression" else ("binomial", "holdout")
    )
    assert pbtune.verify(path, allow_code=True).risks_measured


def test_a_study_whose_priors_were_deleted_is_not_extended(home):
    path = home / "runs" / "stored"
    shutil.rmtree(path / "priors")
    with pytest.raises(StorageError, match="is missing, and so is its hash"):
        resume(path, trials=2)
    assert pbtune.verify(path).risks_measured


def test_an_open_round_draws_from_the_winner_that_it_recorded(home):
    path = home / "runs" / "regression"
    recorded = stored(path / "rounds" / "001" / "round.json")
    certificate = resume(path).certificate
    for name in ("drawn", "holdout"):
        assert {key: certificate[name][key] for key in recorded[name]} == recorded[name]


def test_the_stored_hash_tells_the_encoding_of_a_study_that_recorded_none(home):
    path, table = home / "runs" / "stored", home / "customers.csv"
    expected = pbtune.load(path).predict(table).tolist()
    table.write_bytes(table.read_text().encode("utf-16-le"))
    assert pbtune.verify(path).risks_measured
    assert pbtune.load(path).predict(table).tolist() == expected
    moved = table.rename(home / "moved.csv")
    with pytest.raises(pbtune.InputError, match="--encoding"):
        pbtune.load(path).predict(moved)
    assert pbtune.load(path, encoding="utf-16-le").predict(moved).tolist() == expected
