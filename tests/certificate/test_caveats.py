"""A bound is shown with its warnings and its clipping, and never from a damaged file."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pbtune
from pbtune.certificate.entries import assumptions
from pbtune.certification.assumptions import Circumstances, assumptions_of, assumptions_of_given
from pbtune.cli.main import app
from pbtune.common.caveats import AssumptionId
from pbtune.config.document import read_document
from pbtune.config.spec import read_spec
from pbtune.errors import DamagedFileError, StorageError
from pbtune.tracking import mirror
from pbtune.tracking.address import embedded_uri
from tests.support import ROOT, Study, invoke, reseal, resume, run, snapshot, tiny, write_study

FORMAT_1 = ROOT / "tests" / "released" / "format-1"
REFUTED = "bound rows refute loss.second_moment = 8"


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A regression whose MSE is below 8, and whose rare large residuals put the fourth moment far above."""
    home, random = tmp_path_factory.mktemp("outliers"), np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 2)), columns=["a", "b"])
    table.assign(y=table["a"] + 10 * (np.arange(400) % 25 == 0)).round(4).to_csv(home / "rows.csv", index=False)
    document = tiny(data={"source": "rows.csv", "target": "y"}, task="regression", prior__model="linear")
    return run(write_study(home / "s.yaml", document | {"loss": {"clip": 4, "second_moment": 8}}), home / "runs")


@pytest.fixture
def study(finished, tmp_path):
    return Study(shutil.copytree(finished.path, tmp_path / "runs" / "s"))


@pytest.fixture
def mlflow(empty_database, tmp_path):
    from mlflow import MlflowClient

    return MlflowClient(embedded_uri(Path(shutil.copy(empty_database, tmp_path)).parent))


def descriptions(mlflow):
    """Of the runs of the store's one study, by their kind."""
    return {run.data.tags["pbtune.kind"]: run.data.tags["mlflow.note.content"] for run in mlflow.search_runs(["1"])}


def test_a_refuted_second_moment_gives_a_warning_in_place_of_the_unclipped_bound(finished):
    certificate, table = finished.certificate, pd.read_csv(finished.path.parents[1] / "rows.csv")
    residuals = finished.load().predict(table) - table["y"]
    assert np.mean(residuals**2) < 8 < certificate[certificate["best"]]["measured_second_moment"]
    assert (certificate["unclipped_bound"], "second-moment" in certificate["assumption_ids"]) == (None, False)
    printed = words(str(finished))
    assert all(each in printed for each in (REFUTED, "fourth power", "is not bounded"))


def test_verify_measures_the_second_moment_again(study):
    assert pbtune.verify(study.path, strict=True).risks_measured
    reseal(study.bundle / "certificate.json", lambda content: content["drawn"].update(measured_second_moment=7.0))
    with pytest.raises(pbtune.VerificationError, match="drawn.measured_second_moment"):
        pbtune.verify(study.path)


def test_verify_withholds_the_unclipped_bound_of_a_certificate_that_never_compared_it(study):
    def as_released(content):
        content.update(unclipped_bound=content["bound"] + 8 / 16, warnings=[], warning_ids=[])
        content["assumptions"].append("For the unclipped bound alone: as the study file asserts, E[loss^2] <= 8.")
        content["assumption_ids"].append("second-moment")
        del content["drawn"]["measured_second_moment"], content["holdout"]["measured_second_moment"]

    reseal(study.bundle / "certificate.json", as_released)
    assert re.search("fourth power of the residual is at most 8, its .* was not compared", words(str(study)))
    printed = words(invoke("verify", study.path))
    assert (REFUTED in printed, "unclipped risk is at most" in printed, "E[loss^2] <=" in printed) == (
        True,
        False,
        False,
    )


def test_whatever_shows_a_bound_says_clipped_and_gives_the_warnings(study, finished, mlflow, tmp_path):
    rows, page = finished.path.parents[1] / "rows.csv", tmp_path / "report.html"
    list(mirror.Mirror(study.store, mlflow.tracking_uri).update())
    shown = {
        "resume": invoke("resume", study.path, "--in-process", "--no-mlflow"),
        "verify": invoke("verify", study.path),
        "predict": invoke("predict", study.path, rows, "--out", tmp_path / "out.csv", "--network", "drawn"),
        "status": invoke("status", study.path),
        "status --json": invoke("status", study.path, "--json"),
        "export": CliRunner().invoke(app, ["export", str(study.path), "--csv", str(tmp_path / "t.csv")]).stderr,
        "load": str(study.load()),
        "Verification": str(pbtune.verify(study.path)),
        "MLmodel": str(read_document(study.bundle / "MLmodel")["metadata"]),
        "MLflow": descriptions(mlflow)["certificate"],
    }
    assert [
        name for name, text in shown.items() if not ("clipped at 4" in words(text) and REFUTED in words(text))
    ] == []
    assert "clipped at 4" in descriptions(mlflow)["trial"]
    assert list(pd.read_csv(tmp_path / "t.csv")["clipped_at"]) == [4]
    compared, own = pbtune.write_report([study, finished], page).read_text().split("</section>")[:2]
    assert all(each in compared for each in ("squared, clipped at 4", REFUTED))
    assert all(each in own for each in ("Bound on the clipped loss", REFUTED))
    assert re.search("clipped at 4.*warning.*report", study.save_figures(tmp_path, "svg")[0].read_text(), re.S)


def other_bounds(content):
    return re.sub(rb'("bound": \d\.)(\d)', lambda found: found[1] + b"%d" % ((int(found[2]) + 1) % 10), content)


DAMAGES = {
    "digit": ("certificate.json", other_bounds),
    "key": ("certificate.json", lambda content: content.replace(b'"bound"', b'"bond"', 1)),
    "no key": ("certificate.json", lambda content: re.sub(rb' "delta": .*\n', b"", content, count=1)),
    "truncated": ("certificate.json", lambda content: content[:300]),
    "weights": ("holdout.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
    "description": ("drawn.json", lambda content: b""),
}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_certificate_is_never_shown_and_resume_writes_it_again(
    study, mlflow, tmp_path, capsys, damage, released
):
    if released:
        study = Study(shutil.copytree(FORMAT_1, tmp_path / "home") / "runs" / "stored")
    (name, change), before = DAMAGES[damage], study.certificate
    (study.bundle / name).write_bytes(change((study.bundle / name).read_bytes()))
    for show in (
        lambda: invoke("status", study.path),
        lambda: invoke("report", study.path),
        lambda: invoke("export", study.path, "--figures", tmp_path),
        lambda: invoke("sync", study.path),
        lambda: invoke("verify", study.path),
        lambda: study.load(),
        lambda: study.certificate,
        lambda: str(study),
        lambda: list(mirror.Mirror(study.store, mlflow.tracking_uri).update()),
    ):
        with pytest.raises(pbtune.PbtuneError, match=f"{name} is damaged"):
            show()
    assert "certificate" not in descriptions(mlflow)
    after = resume(study.path).certificate
    assert f"{name} is damaged" in capsys.readouterr().err
    assert [after[key] for key in ("drawn", "holdout", "rounds")] == [
        before[key] for key in ("drawn", "holdout", "rounds")
    ]


def test_a_deleted_certificate_comes_back_byte_for_byte(study):
    before = snapshot(study.bundle)
    shutil.rmtree(study.bundle)
    with pytest.raises(DamagedFileError, match="certificate.json is missing.*pbtune resume"):
        study.status()
    assert snapshot(resume(study.path).bundle) == before


@pytest.mark.parametrize("name", ["round.json", "holdout.safetensors"])
def test_nothing_is_written_from_a_damaged_round(study, name):
    (study.bundle / "certificate.json").write_text("{")
    path = study.path / "rounds" / "001" / name
    path.write_bytes(DAMAGES["digit" if name == "round.json" else "weights"][1](path.read_bytes()))
    with pytest.raises(DamagedFileError, match=f"001/{name} is damaged"):
        resume(study.path)
    assert (study.bundle / "certificate.json").read_text() == "{"


@pytest.mark.parametrize("known", [{"state": "running"}, {"certified_rounds": 0}])
def test_damage_does_not_hide_that_a_certified_round_is_gone(study, known):
    study.store.update_progress(**{"certified_rounds": 2} | known)
    study.store.add_trial(study.store.trial(0).model_copy(update={"number": 1}))
    (study.bundle / "certificate.json").write_text("{")
    with pytest.raises(StorageError, match="lacks a round that was certified"):
        resume(study.path)


def test_the_guarantee_page_lists_the_assumptions_that_certificates_do(finished):
    section = (ROOT / "docs" / "guarantee.md").read_text().partition("## Assumptions")[2].partition("\n## ")[0]
    rows = dict(re.findall(r"^\| `([\w-]+)` \|.*\| (.+) \|$", section, re.M))
    own = dict.fromkeys(("own_model", "own_data", "pretrained", "own_metric"), True)
    facts = Circumstances(loss="huber", second_moment=1, group="patient", **own)
    opening = assumptions_of(Circumstances(is_opening=True))
    listed = {
        each.id for each in (*assumptions_of(facts), *opening, *assumptions_of_given(Circumstances(baseline=True)))
    }
    assert set(rows) == listed | {AssumptionId.ROWS_ARE_NEW} == set(AssumptionId)
    always = [id for id, applies in rows.items() if applies in ("All", "Ungrouped rows", "A study", "A first study")]
    assert finished.certificate["assumption_ids"] == always


def test_a_declared_pixel_range_is_listed_as_a_part_of_the_schema():
    for data, is_listed in (({"pixel_range": [0, 4095]}, True), ({}, False)):
        listed = assumptions(read_spec({"name": "s", "data": {"source": "scans"} | data}), pretrained=False)
        assert any("range of the pixels" in each.text for each in listed) == is_listed
