"""`certify` with a baseline, and with the claims that read a given model's scores."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import SVC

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


def frauds(count, seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, 2))
    chance = 1 / (1 + np.exp(-inputs @ [3, 2]))
    labels = np.where(random.random(count) < chance, "fraud", "ok")
    return pd.DataFrame(inputs, columns=["a", "b"]).assign(y=labels), chance


@pytest.mark.parametrize("claims", [None, ["auroc"]])
def test_a_baseline_whose_scores_are_read_for_the_other_class_is_refused(claims, capsys):
    (training, _), (rows, chance) = frauds(300, 0), frauds(1000, 1)
    model = LogisticRegression().fit(training[["a"]], training["y"])
    options = {"target": "y", "model": model, "baseline": "old", "claims": claims, "out": "out"}
    with pytest.raises(pbtune.InputError, match="--baseline.*against the target"):
        pbtune.certify(rows.assign(old=chance), **options)
    assert "not shown to be better" in pbtune.certify(rows.assign(old=chance), positive="fraud", **options).statement
    assert "read as scores of 'fraud'" in " ".join(capsys.readouterr().out.split())


def test_a_baseline_that_numbers_its_classes_otherwise_is_refused():
    training, rows = table(0), table(1)
    inputs, numbers = training.drop(columns="y"), training["y"].map({"a": 0, "b": 1, "c": 2})
    model, shifted = (LogisticRegression().fit(inputs, each) for each in (numbers, (numbers + 1) % 3))
    with pytest.raises(pbtune.InputError, match="--baseline.*in another order"):
        pbtune.certify(rows, target="y", model=model, baseline=shifted, classes=["a", "b", "c"], out="out")


def test_a_baseline_from_a_study_whose_rows_were_not_compared_is_doubted(tmp_path):
    invoke("export", run(tiny(data__target="y"), tmp_path / "runs", table(0)).path, "--onnx", "old.onnx")
    with pytest.raises(pbtune.InputError, match="baseline comes from a study"):
        pbtune.certify(table(0).assign(new="a"), target="y", predictions="new", baseline="old.onnx", out="out")


@pytest.mark.parametrize("claims", [["auroc"], [{"metric": "coverage", "at_least": 0.9}]])
def test_a_model_is_measured_by_its_own_labels_where_a_claim_reads_its_scores(claims):
    (training, _), (rows, _) = frauds(300, 0), frauds(1000, 1)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(training[["a", "b"]], training["y"])
    found = pbtune.certify(rows, target="y", model=model, claims=claims, out="out")
    errors = model.predict(rows[["a", "b"]]) != rows["y"]
    assert found.certificate["given"]["empirical_risk"] == pytest.approx(errors.mean())
    assert pbtune.verify("out", data=rows, model=model).risks_measured


def test_a_stored_onnx_model_answers_with_the_labels_that_were_certified():
    (training, _), (rows, _) = frauds(60, 0), frauds(1000, 1)
    model = SVC(probability=True, class_weight={"ok": 5}, random_state=0).fit(
        training[["a", "b"]].values, training["y"]
    )
    Path("svc.onnx").write_bytes(to_onnx(model, np.zeros((1, 2), "f"), options={"zipmap": False}).SerializeToString())
    found = pbtune.certify(rows, target="y", model="svc.onnx", claims=["auroc"], out="out")
    network = pbtune.load("out")
    answers, likeliest = network.predict(rows), np.array(network.classes)[network.predict_proba(rows).argmax(1)]
    assert np.mean(answers != likeliest) > 0.02
    assert np.mean(answers == model.predict(rows[["a", "b"]].values)) > 0.998
    assert found.certificate["given"]["empirical_risk"] == pytest.approx(np.mean(answers != rows["y"]))


def test_an_auroc_of_several_outputs_says_which_score_it_ranks_by():
    training = table(0)
    model = RidgeClassifier().fit(training.drop(columns="y"), training["y"])
    found = pbtune.certify(table(1), target="y", model=model, claims=["auroc"], positive="b", out="out")
    assert "softmax of its outputs" in found.statement


class Wary:
    """Someone's own classifier, which is no scikit-learn estimator. It flags the scores above `level(scores)`."""

    def __init__(self, level):
        training, _ = frauds(300, 0)
        inner = LogisticRegression().fit(training[["a", "b"]], training["y"])
        self.classes_, self.predict_proba, self.level = inner.classes_, inner.predict_proba, level

    def predict(self, rows):
        scores = self.predict_proba(rows)[:, 0]
        return np.where(scores > self.level(scores), "fraud", "ok")


def test_own_labels_decide_for_any_object_and_for_a_loaded_network(tmp_path):
    rows, _ = frauds(1000, 1)
    study = run(tiny(data__target="y", claims=[{"metric": "recall", "at_least": 0.93}]), "runs", frauds(900, 3)[0])
    for name, model in {"wary": Wary(lambda scores: 0.98), "network": pbtune.load(study.path)}.items():
        found = pbtune.certify(rows, target="y", model=model, claims=["auroc"], out=name)
        errors = model.predict(rows[["a", "b"]]) != rows["y"]
        assert found.certificate["given"]["empirical_risk"] == pytest.approx(errors.mean())
        assert pbtune.verify(name, data=rows, model=model).risks_measured


def test_a_predict_that_gives_scores_is_not_taken_for_labels():
    (rows, _), model = frauds(1000, 1), Wary(None)
    model.predict = model.predict_proba
    found = pbtune.certify(rows, target="y", model=model, claims=["auroc"], out="out")
    assert found.certificate["given"]["empirical_risk"] < 0.2


def test_a_predict_that_gives_one_score_is_not_taken_for_labels_where_numbered_classes_are_named():
    (rows, _), model = frauds(1000, 1), Wary(None)
    model.classes_, model.predict = np.array([0, 1]), lambda inputs: model.predict_proba(inputs)[:, 1]
    found = pbtune.certify(rows, target="y", model=model, classes=["fraud", "ok"], claims=["auroc"], out="out")
    assert found.certificate["given"]["empirical_risk"] < 0.2


def test_own_labels_that_depend_on_the_batch_are_refused_unless_a_threshold_replaces_them():
    options = {"data": frauds(1000, 1)[0], "target": "y", "model": Wary(np.median), "out": "out"}
    with pytest.raises(pbtune.InputError, match="depends on the other rows"):
        pbtune.certify(claims=["auroc"], **options)
    assert pbtune.certify(claims=[{"metric": "recall", "at_least": 0.8}], **options).bound < 0.25


def test_a_weak_baseline_of_a_rare_class_that_is_read_for_the_other_is_refused():
    random = np.random.default_rng(0)
    is_fraud = random.permutation(1000) < 10
    chance = 1 / (1 + np.exp(5 - random.normal(is_fraud)))
    rows = pd.DataFrame({"y": np.where(is_fraud, "fraud", "ok"), "new": "ok", "old": chance})
    options = {"target": "y", "predictions": "new", "baseline": "old", "out": "out"}
    with pytest.raises(pbtune.InputError, match="--baseline.*in another order"):
        pbtune.certify(rows, **options)
    assert "not shown to be better" in pbtune.certify(rows, positive="fraud", **options).statement
    reseal(Path("out/certificate.json"), lambda content: content["baseline"].update(scored_class="ok"))
    with pytest.raises(pbtune.VerificationError, match="baseline.scored_class"):
        pbtune.verify("out", data=rows)


def test_precision_is_refused_of_scores_that_are_not_finite():
    rows, _ = frauds(1000, 1)

    def scores(frame):
        return np.where(frame["b"] < -1, np.inf, 3 * frame["a"] + 2 * frame["b"])

    options = {"target": "y", "model": scores, "positive": "fraud", "out": "out"}
    with pytest.raises(pbtune.InputError, match="precision.*not finite"):
        pbtune.certify(rows, claims=["precision"], **options)
    assert pbtune.certify(rows, claims=["false_positive_rate"], **options).certificate["attempt"] == 1


def test_a_model_that_abstains_is_said_to_answer_with_its_likeliest_class():
    claims = [{"metric": "answered_error", "at_most": 0.15}]
    found = pbtune.certify(frauds(1000, 1)[0], target="y", model=Wary(lambda scores: 0.98), claims=claims, out="out")
    assert "It answers with its likeliest class, and only where" in found.statement
