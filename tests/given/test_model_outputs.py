"""A model is measured by what it answers: numbered classes, the direction of scores, and quantities."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import pbtune
from pbtune import InputError
from tests.given.tables import RECALL, certify, error_of, inputs, parcels, share_wrong

TRAIN, KEPT = (parcels(seed, (2, 0, 1)) for seed in (0, 1))
NAMES = ["on time", "late"]  # not in sorted order
NAMED = KEPT.assign(late=np.array(NAMES)[KEPT["late"]])
ROWS = inputs(KEPT).to_numpy("float32")


def fitted(estimator, target=TRAIN["late"]):
    return estimator.fit(inputs(TRAIN).to_numpy("float32"), target)


def as_onnx(estimator, folder, **options):
    (folder / "model.onnx").write_bytes(to_onnx(estimator, ROWS[:1], options=options or None).SerializeToString())
    return folder / "model.onnx"


def rates(result):
    return [each["estimate"] for each in result.certificate["given"]["claims"]]


def refusal(folder, *arguments, **options):
    """The message, once it is known that no try was paid for and nothing was written."""
    before = set(folder.iterdir())
    with pytest.raises(InputError) as refused:
        certify(folder, *arguments, **options)
    assert set(folder.iterdir()) == before
    return str(refused.value)


@pytest.mark.parametrize(
    ("estimator", "zipmap"), [(LogisticRegression, True), (LogisticRegression, "columns"), (GaussianNB, False)]
)
def test_classes_names_the_numbers_of_an_estimator_and_of_its_onnx_file(tmp_path, estimator, zipmap):
    model = fitted(estimator())
    expected = rates(certify(tmp_path, KEPT, model, claims=RECALL))
    assert expected[2] < 0.1
    for each in (model, as_onnx(model, tmp_path, zipmap=zipmap)):
        assert "in that order with --classes" in refusal(tmp_path, NAMED, each, claims=RECALL)
        labels = certify(tmp_path, NAMED, each, classes=NAMES)
        assert error_of(labels) == share_wrong(model.predict(ROWS), KEPT)
        scores = certify(tmp_path, NAMED, each, classes=NAMES, positive="late", claims=RECALL)
        assert rates(scores) == expected
        assert pbtune.verify(scores.path, data=NAMED, model=each).risks_measured
    assert pbtune.load(labels.path).predict(NAMED).tolist() == np.array(NAMES)[model.predict(ROWS)].tolist()


def test_classes_names_the_numbers_of_a_column_and_true_is_one(tmp_path):
    model = fitted(LogisticRegression())
    expected = share_wrong(answers := model.predict(ROWS), KEPT)
    for column in (answers, answers.astype(float)):
        assert error_of(certify(tmp_path, NAMED.assign(p=column), predictions="p", classes=NAMES)) == expected
    result = certify(tmp_path, flags := KEPT.astype({"late": bool}), model)
    assert error_of(result) == expected
    assert pbtune.verify(result.path, data=flags, model=model).risks_measured
    assert "must name all 2" in refusal(tmp_path, NAMED, model, classes=[*NAMES, "lost"])
    assert "own classes" in refusal(tmp_path, KEPT, model, classes=[1, 0])


def test_scores_that_oppose_the_models_own_labels_are_refused(tmp_path):
    file = as_onnx(fitted(SVC(kernel="linear")), tmp_path)
    assert "disagree with its own labels" in refusal(tmp_path, KEPT, file, claims=RECALL)
    assert error_of(certify(tmp_path, KEPT, file)) < 0.1


def test_scores_that_run_against_the_target_are_refused_and_that_look_is_paid_for(tmp_path):
    table = NAMED.assign(p_late=fitted(LogisticRegression()).predict_proba(ROWS)[:, 1])
    for options in ({}, {"claims": RECALL}, {"claims": RECALL, "positive": "on time"}):
        with pytest.raises(InputError, match="run against the target.*counts as try 1$"):
            pbtune.certify(table, target="late", scores="p_late", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    turned = pbtune.certify(table, target="late", scores="p_late", positive="late", claims=RECALL, out=tmp_path / "out")
    assert (turned.certificate["attempt"], rates(turned)[2] < 0.1) == (2, True)


def test_a_model_that_is_merely_bad_is_measured(tmp_path):
    assert error_of(certify(tmp_path, KEPT, fitted(LogisticRegression(), 1 - TRAIN["late"]), claims=RECALL)) > 0.4
    noise = np.random.default_rng(0).random(len(KEPT))
    assert error_of(certify(tmp_path, KEPT.assign(p=noise), scores="p")) == share_wrong(noise > 0.5, KEPT)


@pytest.mark.parametrize("decimals", [0, 2])
def test_a_regression_without_its_task_is_told_so(tmp_path, decimals):
    model = fitted(LinearRegression(), TRAIN["weight"] + 0.3)
    table = KEPT.assign(late=KEPT["weight"].round(decimals))
    for each in (model, model.predict, as_onnx(model, tmp_path)):
        assert "--task regression" in refusal(tmp_path, (ROWS, table["late"]), each)
    scored = pd.DataFrame({"late": table["late"], "p": model.predict(ROWS).round(1) + 0.001})
    assert "--task regression" in refusal(tmp_path, scored, predictions="p")
