"""`certify` with a baseline, and with the claims that read a given model's scores."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import pbtune
from tests.support import blobs, invoke, reseal, run, tiny


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compared():
    """Of 1,000 rows, only the new model errs on 20, and only the old one on 50."""
    random = np.random.default_rng(0)
    truth, kinds = random.integers(10, size=1000), random.permutation(np.repeat([0, 1, 2], [20, 50, 930]))
    return pd.DataFrame({"y": truth, "new": (truth + (kinds == 0)) % 10, "old": (truth + (kinds == 1)) % 10})


def table(seed):
    inputs, labels = blobs(400, seed)
    return pd.DataFrame(inputs).add_prefix("x").assign(y=np.array(["a", "b", "c"])[labels])


def test_a_column_is_compared_in_words_and_gates():
    compared().to_csv("rows.csv", index=False)
    options = ["--target", "y", "--delta", str(0.1 / 0.9)]
    printed = invoke("certify", "rows.csv", *options, "--predictions", "new", "--baseline", "old", "--out", "better")
    assert "errs on at least 5 in 1,000 fewer rows than the baseline" in " ".join(printed.split())
    assert pbtune.verify("better", require="difference<=-0.005").risks_measured
    with pytest.raises(pbtune.VerificationError, match="difference<=-0.006 is not certified"):
        pbtune.verify("better", require="difference<=-0.006")
    worse = pbtune.certify("rows.csv", target="y", predictions="old", baseline="new", out="worse")
    assert "more rows than the baseline, so it is not shown to be better" in worse.statement
    assert worse.certificate["attempt"] == 2
    compared().assign(old=0).to_csv("rows.csv", index=False)
    with pytest.raises(pbtune.VerificationError, match="baseline is not the one"):
        pbtune.verify("better")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda old: old.astype(str).replace("3", "three"), "predicts 'three', and the model's labels are"),
        (lambda old: old.where(old.index > 2), "no prediction for 3 rows"),
    ],
)
def test_a_baseline_with_other_labels_is_refused_and_costs_no_try(change, cause):
    options = {"target": "y", "predictions": "new", "baseline": "old", "out": "out"}
    with pytest.raises(pbtune.InputError, match=f"--baseline.*{cause}"):
        pbtune.certify(compared().assign(old=lambda each: change(each["old"])), **options)
    assert pbtune.certify(compared(), **options).certificate["attempt"] == 1


def test_two_models_are_compared_and_verify_runs_both(tmp_path):
    trained, rows = table(0), table(1)
    inputs, labels = trained.drop(columns="y"), trained["y"]
    joblib.dump(LogisticRegression().fit(inputs, labels), "new.joblib")
    joblib.dump(DummyClassifier().fit(inputs, labels), "old.joblib")
    rows.to_csv("rows.csv", index=False)
    claims = ["f1", {"metric": "coverage", "at_least": 0.9}, "set_size", "balanced_error"]
    options = {"target": "y", "model": "new.joblib", "allow_code": True}
    found = pbtune.certify("rows.csv", baseline="old.joblib", claims=claims, out="out", **options)
    own, old = (joblib.load(each).score(rows.drop(columns="y"), rows["y"]) for each in ("new.joblib", "old.joblib"))
    assert found.certificate["given"]["claims"][-1]["estimate"] == pytest.approx(old - own)
    assert str(tmp_path) not in (tmp_path / "out" / "certificate.json").read_text()
    assert pbtune.verify("out", allow_code=True, require=["difference<=-0.3", "coverage>=0.9"]).risks_measured
    (tmp_path / "old.joblib").rename("moved.joblib")
    assert "--baseline" in pbtune.verify("out", allow_code=True).why_not_measured
    assert pbtune.verify("out", allow_code=True, baseline="moved.joblib").risks_measured
    reseal(tmp_path / "out" / "certificate.json", lambda content: content.pop("baseline"))
    with pytest.raises(pbtune.VerificationError, match="baseline"):
        pbtune.verify("out")


def test_a_model_does_not_take_the_baselines_column_and_a_study_may_be_the_baseline(tmp_path):
    study, rows = run(tiny(data__target="y"), tmp_path / "runs", table(0)), table(1)

    def largest(frame):
        assert "old" not in frame
        return np.array(["a", "b", "c"])[frame.to_numpy()[:, :3].argmax(1)]

    assert (
        "fewer rows"
        in pbtune.certify(rows.assign(old="a"), target="y", model=largest, baseline="old", out="1").statement
    )
    pbtune.certify(rows, target="y", model=largest, baseline=study.path, out="2")
    with pytest.raises(pbtune.InputError, match="--baseline"):
        pbtune.certify(table(0), target="y", model=largest, baseline=study.path, out="3", workspace="elsewhere")


def test_a_regression_is_compared_by_its_clipped_loss_and_scores_by_their_labels():
    random = np.random.default_rng(0)
    truth, noise = random.normal(size=(2, 500))
    rows = pd.DataFrame({"y": truth, "new": truth + 0.2 * noise, "old": truth + noise})
    options = {
        "task": "regression",
        "loss": "absolute",
        "clip": 2.0,
        "claims": [{"metric": "coverage", "at_least": 0.9}],
    }
    found = pbtune.certify(rows, target="y", predictions="new", baseline="old", out="numbers", **options)
    assert "has a clipped loss at least 0.5" in found.statement and "plus or minus 0.3" in found.statement
    rows = rows.assign(y=truth > 0, old=1 / (1 + np.exp(-rows["old"])))
    found = pbtune.certify(
        rows, target="y", scores="new", baseline="old", claims=["auroc"], out="scores", workspace="other"
    )
    _, auroc, difference = found.certificate["given"]["claims"]
    errors = [np.mean((rows[name] > level) != rows["y"]) for name, level in (("new", 0), ("old", 0.5))]
    assert (auroc["estimate"] > 0.98, difference["estimate"]) == (True, pytest.approx(errors[0] - errors[1]))
    with pytest.raises(pbtune.InputError, match="auroc.*bare labels"):
        pbtune.certify(rows.assign(new=True), target="y", predictions="new", claims=["auroc"], out="labels")
