"""Studies that end with an estimate, and the opening that certifies the best of them."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.stats import beta

import pbtune
from pbtune import InputError, VerificationError
from pbtune.store.folder import FolderStorage
from pbtune.tracking.address import embedded_uri
from pbtune.tracking.mirror import Mirror
from tests.seal.helpers import Home, bound_rows, is_sealed, salt_of, visits
from tests.support import Study, invoke, reseal, resume

SEARCH = {"prior__model": "mlp", "prior__lr": [1e-5, 0.02], "prior__epochs": 4}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("searched"))
    home.run("first"), home.run("wide", **SEARCH)
    return home


@pytest.fixture
def home(searched, tmp_path):
    """A workspace with a first study and a later one. Its file is the shared one, so tests save theirs beside."""
    own = Home(tmp_path)
    shutil.copytree(searched.runs, own.runs)
    return own


def test_an_estimate_is_never_called_a_bound_and_its_network_predicts(home):
    study = Study(home.runs / "wide")
    with pytest.raises(InputError, match="`estimate`.*unseal"):
        study.certificate  # noqa: B018
    network, rows = study.load(), home.table.iloc[sorted(bound_rows(study))]
    assert study.estimate == pytest.approx(np.mean(network.predict(rows) != rows["outcome"]))
    status = json.loads(invoke("status", study.path, "--json"))
    assert (status["estimate"], status["certified_bound"], network.bound) == (study.estimate, None, None)
    shown = [str(study), invoke("status", study.path), str(network)]
    shown.append(invoke("predict", study.path, home.file, "--out", home.folder / "out.csv"))
    assert [
        text
        for text in shown
        if re.search("confidence|at most", text) or "no certificate" not in " ".join(text.split())
    ] == []
    assert (list(study.path.rglob("certificate.json")), "pbtune unseal" in " ".join(str(study).split())) == ([], True)
    assert {"score", "bound/hammer", "risk/bound_rows", "divergence/kl"} <= set(study.dataframe())
    for command in (["verify", study.path], ["register", study.path, "m"], ["export", study.path, "--onnx", "n.onnx"]):
        with pytest.raises(InputError, match="has an estimate, and no certificate.*unseal"):
            invoke(*command)


def test_such_a_network_is_certified_on_fresh_rows_but_not_on_its_own(home):
    with pytest.raises(InputError, match="has seen them"):
        pbtune.certify(home.table, model=home.runs / "wide", break_seal=True, out=home.folder / "out")
    result = pbtune.certify(fresh := visits(seed=7), model=home.runs / "wide", out=home.folder / "out")
    assert pbtune.verify(result.path, data=fresh).risks_measured
    assert pbtune.load(result.path).predict(fresh).tolist() == pbtune.load(home.runs / "wide").predict(fresh).tolist()


def test_a_study_with_an_estimate_is_extended_and_mended(home):
    extended = resume(home.runs / "wide", trials=4, overrides={"posterior.lr": 3e-4})
    (extended.path / "network" / "holdout.safetensors").write_bytes(b"")
    assert (resume(extended.path).store.estimate().rounds, extended.status()["certified_bound"]) == (2, None)


def test_the_list_ranks_the_studies_and_says_what_differs(home):
    final = home.unseal("wide")
    listed = json.loads(invoke("list", "--workspace", home.runs, "--json"))
    studies = sorted((Study(home.runs / name) for name in ("first", "wide")), key=lambda each: each.estimate)
    assert [(each["name"], each["estimate"], each["bound"]) for each in listed] == [
        (each.path.name, each.estimate, each.status()["certified_bound"]) for each in (*studies, final)
    ]
    assert set(listed[0]["settings"]) == {"prior.model", "prior.lr", "prior.epochs"}
    assert "prior.lr=[1e-05, 0.02]" in invoke("list", "--workspace", home.runs)


def test_an_opening_pays_for_no_search_and_trains_on_all_open_rows(home, capsys):
    before = invoke("unseal", home.runs / "wide", "--dry-run")
    assert not (home.runs / "wide-final").exists()
    final, winner = home.unseal("wide"), Study(home.runs / "wide").store.estimate().holdout
    stated, holdout = final.certificate, final.certificate["holdout"]
    m, errors = holdout["m"], round(holdout["empirical_risk"] * holdout["m"])
    assert (stated["seal"], stated["priors"], holdout["candidates"]) == ({"share": 0.3, "opening": 1}, 1, 1)
    assert holdout["bound"] == pytest.approx(beta.isf(0.03, errors + 1, m - errors))
    assert (stated["drawn"]["delta"], stated["data"]["training_rows"]) == (pytest.approx(0.006), 400)
    prior = final.store.manifest.settings["prior"]
    assert (prior["lr"], prior["epochs"]) == (winner.params["prior.lr"], winner.prior_epoch)
    assert "seal-kept" in stated["assumption_ids"]
    forecast = float(re.search(r"a bound of about ([\d.]+)", before)[1])
    assert forecast == pytest.approx(
        beta.isf(0.03, winner.empirical_risk * m + 1, m * (1 - winner.empirical_risk)), abs=0.01
    )
    assert " ".join(before.split()) in " ".join(capsys.readouterr().err.split())
    assert final.save_onnx(home.folder / "n.onnx").bound == stated["bound"]
    for options in ({"trials": 2}, {"overrides": {"posterior.lr": 0.1}}):
        with pytest.raises(InputError, match="cannot be extended"):
            resume(final.path, **options)


def test_a_trial_is_named_and_what_cannot_be_opened_spends_nothing(home):
    with pytest.raises(InputError, match="--trial 9"):
        home.unseal("wide", trial=9)
    with pytest.raises(InputError, match="prior.lr was"):
        home.unseal("wide", overrides={"prior.lr": 0.5})
    with pytest.raises(InputError, match="cannot be found in the data as it is now"):
        home.unseal("wide", overrides={"data.source": home.save(home.table[::-1], "reversed.csv")})
    slow = next(each.number for each in Study(home.runs / "wide").store.trials() if each.params["prior.lr"] == 1e-5)
    assert home.unseal("wide", trial=slow).store.manifest.settings["prior"]["lr"] == 1e-5
    with pytest.raises(InputError, match="an opening itself"):
        home.unseal("wide-final")


def test_a_second_opening_needs_appended_rows_and_reads_only_those(tmp_path):
    home = Home(tmp_path)
    first, final = home.run("a", certificate__delta=0.02), home.unseal("a")
    with pytest.raises(InputError, match="opened already.*append"):
        home.unseal("a")
    home.save(pd.concat([home.table, visits(10, 1, 400)]))
    with pytest.raises(InputError, match="a bound says nothing"):
        home.unseal("a")
    home.save(pd.concat([home.table, visits(200, 1, 400)]))
    later = home.run("b")
    second = home.unseal("b")
    assert bound_rows(second) == {row for row in range(400, 600) if is_sealed(salt_of(first), row)}
    assert later.store.manifest.data.training_rows == 600 - len(bound_rows(second))
    assert (second.path.name, second.certificate["delta"]) == ("b-final-2", 0.02)
    assert second.certificate["holdout"]["delta"] == pytest.approx(0.02 * 0.05 * 0.8)
    assert all(pbtune.verify(each.path).risks_measured for each in (first, final, second))


def test_a_drawn_winner_is_certified_as_it_is(tmp_path):
    home = Home(tmp_path)
    poor = {"prior__epochs": 0, "prior__variance": 0.1, "posterior__lr": 0.05, "posterior__epochs": 10}
    first = home.run("a", data={"target": "age"}, task="regression", loss={"clip": 400}, **poor)
    home.save(table := home.table.assign(outcome=np.where(home.table["age"] > 40, "old", "young")), "ages.csv")
    parent = home.run("b", tmp_path / "ages.csv", **poor)
    assert (parent.store.estimate().best, salt_of(parent)) == ("drawn", salt_of(first))
    final = home.unseal("b")
    own, inherited = (
        load_file(final.bundle / "holdout.safetensors"),
        load_file(parent.path / "network/drawn.safetensors"),
    )
    assert own.keys() == inherited.keys() and all(np.array_equal(own[name], inherited[name]) for name in own)
    assert final.load("holdout").predict_proba(table) == pytest.approx(parent.load().predict_proba(table))
    assert final.certificate["holdout"]["delta"] == pytest.approx(0.03)
    assert pbtune.verify(final.path).risks_measured


def test_an_opening_has_the_studys_claims_and_frozen_code_and_survives_a_posterior_that_diverges(tmp_path):
    home = Home(tmp_path)
    (code := tmp_path / "mine.py").write_text("def objective(risk, m): return risk * (1 if m > 60 else float('nan'))\n")
    claims = [{"metric": "recall", "at_least": 0.3}, {"metric": "error", "by": "plan"}]
    home.run("a", data={"sealed": 0.1}, claims=claims, posterior__objective=f"{code}:objective")
    code.write_text("broken")
    final = home.unseal("a")
    assert [each["metric"] for each in final.certificate["holdout"]["claims"]] == ["error", "recall", *["error"] * 3]
    assert pbtune.verify(final.path).risks_measured


def test_a_forged_share_of_delta_does_not_verify(home):
    final = home.unseal("wide")
    reseal(final.bundle / "certificate.json", lambda content: content["seal"].update(opening=2))
    with pytest.raises(VerificationError, match="seal"):
        pbtune.verify(final.path)


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_of_an_opening_loses_nothing_and_opens_nothing_twice(searched, tmp_path, monkeypatch):
    def opened(folder, writes):
        """Nothing is written after the kill, so no handler can tidy up."""
        runs, left = shutil.copytree(searched.runs, folder), iter(range(writes))

        def dying(write):
            def call(*arguments, **options):
                if "locks" not in str(arguments[1]) and next(left, None) is None:
                    raise Killed
                return write(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("write", "create", "publish", "publish_new", "remove"):
                patch.setattr(FolderStorage, name, dying(getattr(FolderStorage, name)))
            try:
                return pbtune.unseal(runs / "first", in_process=True, mlflow=False), False
            except Killed:
                pass
        if (runs / "first-final").exists() and Study(runs / "first-final").status()["state"] == "complete":
            return Study(runs / "first-final"), True
        return pbtune.unseal(runs / "first", in_process=True, mlflow=False), True

    expected = opened(tmp_path / "whole", 10_000)[0].certificate
    for writes in range(10_000):
        final, was_killed = opened(tmp_path / str(writes), writes)
        entries = [json.loads(each.read_text()) for each in (final.path.parent / ".ledger").glob("*.json")]
        assert (final.certificate, [each["kind"] for each in entries].count("opening")) == (expected, 1), writes
        if not was_killed:
            break
    assert writes > 30


def test_mlflow_has_the_estimate_and_no_model_and_loses_a_deleted_study(home, empty_database):
    from mlflow import MlflowClient

    shutil.copy(empty_database, home.runs / "mlflow.db")
    client = MlflowClient(embedded_uri(home.runs))
    for name in ("first", "wide"):
        list(Mirror(Study(home.runs / name).store, None).update())
    ids = {name: client.get_experiment_by_name(name).experiment_id for name in ("first", "wide")}
    [run] = client.search_runs([ids["wide"]], "tags.`pbtune.kind` = 'estimate'")
    assert (run.data.metrics, client.list_artifacts(run.info.run_id)) == (
        {"estimate": Study(home.runs / "wide").estimate},
        [],
    )
    [certified] = client.search_runs([ids["first"]], "tags.`pbtune.kind` = 'certificate'")
    client.create_registered_model("m")
    source = f"{certified.info.artifact_uri}/certificate"
    client.create_model_version("m", source, certified.info.run_id)  # as MLflow's own button does
    pbtune.delete(home.runs / "first"), pbtune.delete(home.runs / "wide")
    assert [each.info.run_id for each in client.search_runs(list(ids.values()))] == [certified.info.run_id]
    assert (client.get_experiment_by_name("wide"), pbtune.list_studies(home.runs)) == (None, [])
    assert pbtune.load(source.removeprefix("file://")).bound == certified.data.metrics["certificate/bound"]


def test_init_proposes_an_id(tmp_path):
    visits().rename(columns={"visit": "Visit No"}).to_csv(tmp_path / "t.csv", index=False)
    invoke("init", tmp_path / "t.csv", "--target", "outcome", "--out", tmp_path / "s.yaml")
    assert pbtune.check(tmp_path / "s.yaml").settings["data"]["id"] == "Visit No"
