"""Certificates of estimators, functions, torch modules, ONNX files and MLflow models."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from torch import nn

import pbtune
from pbtune import InputError, VerificationError
from tests.given.onnx_files import write_onnx
from tests.support import blobs, customers, invoke

RECALL = [{"metric": "recall", "at_least": 0.8}, "false_positive_rate"]
NAMES = np.array(["zebra", "ant", "moth"])  # not in sorted order


def pipeline(last):
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder=SimpleImputer())
    training = customers(seed=1)
    return make_pipeline(columns, last).fit(training.drop(columns="outcome"), training["outcome"])


def reader():
    """A module whose outputs are the first three inputs."""
    module = nn.Sequential(nn.Dropout(0.5), nn.Linear(6, 3, bias=False))
    module[1].weight.data = torch.eye(3, 6)
    return module


def error_of(result):
    return result.certificate["given"]["empirical_risk"]


@pytest.mark.parametrize("last", [LogisticRegression(max_iter=500), LinearSVC()])
def test_a_pipeline_gets_raw_columns_and_gives_scores_for_a_threshold(tmp_path, last):
    model, table = pipeline(last), customers().assign(person=np.arange(400) // 2)
    inputs, leaves = table[["age", "plan", "spend"]], table["outcome"] == "leaves"
    plain = pbtune.certify(table.iloc[:, ::-1], target="outcome", group="person", model=model, out=tmp_path / "plain")
    assert error_of(plain) == pytest.approx((model.predict(inputs) != table["outcome"]).mean())
    result = pbtune.certify(
        (inputs, table["outcome"]), model=model, claims=RECALL, positive="leaves", out=tmp_path / "out"
    )
    scores = model.predict_proba(inputs)[:, 0] if hasattr(last, "predict_proba") else -model.decision_function(inputs)
    given = result.certificate["given"]
    assert given["claims"][1]["estimate"] == pytest.approx((scores > given["threshold"])[leaves].mean())
    assert "model is not at hand" in pbtune.verify(result.path, data=(inputs, table["outcome"])).why_not_measured
    assert pbtune.verify(result.path, data=(inputs, table["outcome"]), model=model).risks_measured


def test_a_pickle_needs_leave_and_is_pinned_by_its_hash(tmp_path):
    (table := customers()).to_csv(rows := tmp_path / "rows.csv", index=False)
    joblib.dump(model := pipeline(LinearSVC()), file := tmp_path / "model.joblib")
    line = ["certify", rows, "--target", "outcome", "--model", file, "--out", tmp_path / "out"]
    with pytest.raises(InputError, match="--allow-code"):
        invoke(*line)
    invoke(*line, "--allow-code")
    assert "--allow-code" in pbtune.verify(tmp_path / "out").why_not_measured
    stated = pbtune.verify(tmp_path / "out", allow_code=True).certificate
    assert stated["given"]["empirical_risk"] == pytest.approx(1 - model.score(table.iloc[:, :3], table["outcome"]))
    joblib.dump(pipeline(LinearSVC(C=2)), file)
    with pytest.raises(VerificationError, match="not the one that was certified"):
        pbtune.verify(tmp_path / "out", allow_code=True)


def test_code_is_not_run_without_leave(tmp_path):
    (tmp_path / "mine.py").write_text("open(__file__ + '.ran', 'w').close()\n")
    with pytest.raises(InputError, match="--allow-code"):
        pbtune.certify(blobs(), model=f"{tmp_path}/mine.py:build", out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def test_a_function_sees_neither_the_target_nor_the_group(tmp_path):
    def rule(rows):
        assert list(rows) == ["age", "plan"]
        return np.where((rows["age"] < 38) ^ (rows["plan"] == "pro"), "leaves", "stays")

    table = customers().assign(person=range(400))
    result = pbtune.certify(table, target="outcome", group="person", ignore=["spend"], model=rule, out=tmp_path / "out")
    assert error_of(result) < 0.08


def test_a_regression_far_from_zero_is_verified_closely(tmp_path):
    table = pd.DataFrame({"x": np.linspace(0, 5, 50)}).assign(y=lambda rows: rows["x"] + 1e5)
    options = {"target": "y", "task": "regression", "loss": "absolute", "clip": 1}
    result = pbtune.certify(table, model=lambda rows: rows["x"] + 1e5 + 0.1, out=tmp_path / "out", **options)
    assert pbtune.verify(result.path, data=table, model=lambda rows: rows["x"] + 1e5 + 0.11).risks_measured
    with pytest.raises(pbtune.VerificationError, match="risk"):
        pbtune.verify(result.path, data=table, model=lambda rows: rows["x"] + 1e5 + 0.5)


def test_an_estimator_of_numbers(tmp_path):
    inputs, _ = blobs()
    model = LinearRegression().fit(blobs(seed=1)[0], blobs(seed=1)[0][:, 0])
    result = pbtune.certify((inputs, inputs[:, 0] + 0.5), model=model, task="regression", clip=1, out=tmp_path / "out")
    assert error_of(result) == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda rows: np.random.default_rng().integers(3, size=len(rows)), "different outputs"),
        (lambda rows: (rows[:, 1] > np.quantile(rows[:, 1], 0.66)).astype(int), "other rows"),
        (lambda rows: rows[:, :3] - rows[:, :3].mean(0), "other rows"),
        (lambda rows: blobs()[1], "one label"),
        (lambda rows: rows[:, :2], "2 scores"),
        (lambda rows: rows.missing, "AttributeError"),
        (LogisticRegression(), "NotFittedError"),
        (3, "no function"),
    ],
)
def test_a_model_that_is_no_function_of_one_row_is_refused(tmp_path, model, cause):
    with pytest.raises(InputError, match=cause):
        pbtune.certify(blobs(), model=model, classes=[0, 1, 2], out=tmp_path / "out")


def test_a_module_is_read_in_its_stated_class_order(tmp_path):
    (inputs, labels), module = blobs(), reader()
    with pytest.raises(InputError, match="which output is which class"):
        pbtune.certify((inputs, NAMES[labels]), model=module, out=tmp_path / "out")
    result = pbtune.certify((inputs, NAMES[labels]), model=module, classes=NAMES, out=tmp_path / "out")
    assert error_of(result) == pytest.approx((inputs[:, :3].argmax(1) != labels).mean())
    assert module[0].training
    assert pbtune.verify(result.path, data=(inputs, NAMES[labels]), model=reader()).risks_measured
    module[1].weight.data *= 2
    with pytest.raises(VerificationError, match="hash differs"):
        pbtune.verify(result.path, data=(inputs, NAMES[labels]), model=module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_module_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs, labels = blobs()
    np.savez("rows.npz", x=inputs, y=NAMES[labels])
    torch.jit.script(reader()).save("script.pt")
    torch.save(reader().state_dict(), "weights.pt")
    source = "from torch import nn\ndef build():\n    return nn.Sequential(nn.Dropout(), nn.Linear(6, 3, bias=False))\n"
    (tmp_path / "net.py").write_text(source)
    line = ["certify", "rows.npz", "--classes", "zebra,ant,moth", "--allow-code", "--model"]
    for out, model in (("a", ["script.pt"]), ("b", ["net.py:build", "--weights", "weights.pt"])):
        invoke(*line, *model, "--out", out)
        result = pbtune.verify(out, allow_code=True)
        assert result.risks_measured
        assert error_of(result) == pytest.approx((inputs[:, :3].argmax(1) != labels).mean())
    for model, cause in (("net.py:build", "random weights"), ("weights.pt", "holds weights")):
        with pytest.raises(InputError, match=cause):
            invoke(*line, model, "--out", "c")


@pytest.mark.parametrize("batch", [None, 7])
def test_an_onnx_file_travels_along_and_decides_at_the_certified_threshold(tmp_path, batch):
    file = write_onnx(
        tmp_path / "net.onnx",
        [helper.make_node("MatMul", ["x", "w"], ["logits"])],
        [("x", TensorProto.FLOAT, [batch, 2])],
        [("logits", TensorProto.FLOAT, [batch, 2])],
        [(np.array([[0, 0.1], [0.01, 0]], np.float32), "w")],
        save_as_external_data=True,
        location="net.data",
        size_threshold=0,
    )
    table = customers().fillna(90)
    options = {"classes": ["leaves", "stays"], "claims": RECALL, "positive": "leaves", "ignore": ["plan"]}
    result = pbtune.certify(table, target="outcome", model=file, out=tmp_path / "out", **options)
    file.unlink(), (tmp_path / "net.data").unlink()
    network = pbtune.load(result.path)
    predicted = network.predict(table.iloc[:, ::-1])
    assert (predicted != table["outcome"]).mean() == pytest.approx(error_of(result))
    assert (predicted == "leaves").tolist() == (0.01 * table["spend"] - 0.1 * table["age"] > network.threshold).tolist()
    assert network.predict_proba(table[["age", "spend"]].to_numpy()).sum(1) == pytest.approx(1)
    assert pbtune.verify(result.path, data=table).risks_measured


def test_an_onnx_file_with_an_input_for_each_column_and_a_label_as_text(tmp_path):
    nodes = [
        helper.make_node("Less", ["age", "limit"], ["young"]),
        helper.make_node("Equal", ["plan", "pro"], ["is_pro"]),
        helper.make_node("Xor", ["young", "is_pro"], ["goes"]),
        helper.make_node("Where", ["goes", "leaves", "stays"], ["label"]),
    ]
    tensors = [
        (np.array([38], np.float32), "limit"),
        *((np.array([each], object), each) for each in ("pro", "leaves", "stays")),
    ]
    inputs = [("plan", TensorProto.STRING, [None, 1]), ("age", TensorProto.FLOAT, [None, 1])]
    file = write_onnx(tmp_path / "net.onnx", nodes, inputs, [("label", TensorProto.STRING, [None, 1])], tensors)
    (table := customers()).to_csv(rows := tmp_path / "rows.csv", index=False)
    result = pbtune.certify(rows, target="outcome", model=file, out=tmp_path / "out")
    assert (pbtune.load(result.path).predict(rows) != table["outcome"]).mean() == pytest.approx(error_of(result))
    assert error_of(result) < 0.08
    with pytest.raises(InputError, match="bare labels"):
        pbtune.certify(rows, target="outcome", model=file, claims=RECALL, out=tmp_path / "other")


@pytest.mark.slow
def test_an_mlflow_model(tmp_path):
    import mlflow.sklearn

    model, table = pipeline(LogisticRegression(max_iter=500)), customers().round({"age": 0})
    signature = mlflow.models.infer_signature(table.iloc[:, :3])
    saved = {"signature": signature, "pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(model, folder := tmp_path / "model", **saved)
    table.astype({"age": int}).assign(note="x").to_csv(rows := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match="--allow-code"):
        pbtune.certify(rows, target="outcome", model=folder, out=tmp_path / "out")
    for name, claims in (("labels", None), ("scores", RECALL)):
        options = {"target": "outcome", "claims": claims, "allow_code": True}
        result = pbtune.certify(rows, model=folder, out=tmp_path / name, **options)
        assert result.bound == pbtune.certify(rows, model=model, out=tmp_path / f"own-{name}", **options).bound
        assert pbtune.verify(result.path, allow_code=True).risks_measured
    assert not (result.path / "MLmodel").exists()
    with pytest.raises(InputError, match="holds no model"):
        pbtune.load(result.path)
