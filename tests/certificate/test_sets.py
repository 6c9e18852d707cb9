"""Prediction sets, intervals and typed labels, wherever a certified network answers."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune.common.telemetry import onnx_runtime
from tests.support import blobs, customers, invoke, run, tiny

COVERAGE = {"metric": "coverage", "at_least": 0.9}


def test_every_way_to_predict_gives_the_certified_sets(tmp_path):
    claims = ["set_size", COVERAGE, "f1", {"metric": "top_k_error", "k": 2}, {"metric": "auroc", "by": "class"}]
    study, (inputs, labels) = run(tiny(claims=claims), tmp_path, blobs(600)), blobs(2000, seed=1)
    assert pbtune.verify(study.bundle, require=["coverage>=0.9", "f1>=0.7", "auroc>=0.7"]).risks_measured
    network = pbtune.load(study.path)
    sets = network.predict_columns(inputs)["set"].tolist()
    assert np.mean([label in own for label, own in zip(labels, sets, strict=True)]) > 0.9
    assert 1 < np.mean([len(each) for each in sets]) <= study.certificate[network.name]["claims"][1]["bound"] < 2
    assert "the true class is in the prediction set" in network.statement

    np.save(tmp_path / "new.npy", inputs)
    invoke("predict", study.path, tmp_path / "new.npy", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["set"].map(json.loads).tolist() == sets
    assert mlflow.pyfunc.load_model(str(study.bundle)).predict(inputs)["set"].tolist() == sets
    exported = study.save_onnx(tmp_path / "model.onnx")
    session = onnx_runtime().InferenceSession(exported.path)
    [marks] = session.run(["set"], {session.get_inputs()[0].name: inputs})
    assert [np.flatnonzero(each).tolist() for each in marks] == sets
    assert "coverage is at least 0.9" in exported.statement and "Its AUROC" not in str(exported)


def test_every_way_to_predict_gives_the_certified_intervals(tmp_path):
    inputs, fresh = blobs(600)[0], blobs(2000, seed=1)[0]
    study = run(tiny(task="regression", claims=[COVERAGE]), tmp_path, (inputs, inputs[:, 0] * inputs[:, 1]))
    assert pbtune.verify(study.bundle, require="coverage>=0.9").risks_measured
    network, targets = pbtune.load(study.path), fresh[:, 0] * fresh[:, 1]
    found = pd.DataFrame(network.predict_columns(fresh))
    assert 0.9 < np.mean((found["lower"] <= targets) & (targets <= found["upper"])) < 0.99
    assert np.allclose(found["upper"] - found["lower"], 2 * network.threshold)
    pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(str(study.bundle)).predict(fresh), found)
    exported = study.save_onnx(tmp_path / "model.onnx")
    session = onnx_runtime().InferenceSession(exported.path)
    ends = session.run(["lower", "upper"], {session.get_inputs()[0].name: fresh})
    assert np.allclose(np.column_stack(ends), found[["lower", "upper"]], atol=1e-4)
    assert "coverage is at least 0.9" in exported.statement


def test_too_few_rows_for_a_coverage_are_refused_before_anything_is_spent(tmp_path):
    with pytest.raises(pbtune.InputError, match=r"claims.at_least = 0.99.*bound rows, and there are 150"):
        pbtune.check(tiny(claims=[COVERAGE | {"at_least": 0.99}]), data=blobs())
    with pytest.raises(pbtune.InputError, match="certify --baseline"):
        pbtune.check(tiny(claims=["difference"]), data=blobs())
    study = run(tiny(claims=[COVERAGE], data__sealed=0.07), tmp_path, blobs())
    with pytest.raises(pbtune.InputError, match="proving it takes at least"):
        pbtune.unseal(study.path, in_process=True, mlflow=False)
    assert not (tmp_path / "study-final").exists()


@pytest.mark.parametrize(
    ("labels", "is_csv", "kind"),
    [
        ((0, 1), True, "i"),
        ((False, True), True, "b"),
        ((0.5, 2.0), False, "f"),
        (("0", "1"), False, "O"),
        ((3, 7), False, "i"),
    ],
)
def test_labels_come_back_in_the_type_that_the_target_had(tmp_path, labels, is_csv, kind):
    table, fresh = customers(labels=labels), customers(100, seed=1, labels=labels)
    table.to_csv(tmp_path / "rows.csv", index=False)
    source = {"data__source": str(tmp_path / "rows.csv")} if is_csv else {}
    study = run(tiny(data__target="outcome", prior__epochs=6, **source), tmp_path, None if is_csv else table)
    network = pbtune.load(study.path)
    served = mlflow.pyfunc.load_model(str(study.bundle)).predict(fresh)
    assert (network.classes, network.predict(fresh).dtype.kind, served.dtype.kind) == (labels, kind, kind)
    assert (served == fresh["outcome"]).mean() > 0.7
