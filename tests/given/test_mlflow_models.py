"""MLflow models of each flavour, and the verifying of a registered certificate."""

import json
import os
import shutil
from unittest import mock

import lightgbm
import mlflow
import pytest
import xgboost
from mlflow.models import infer_signature
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import pbtune
from pbtune import InputError, VerificationError
from tests.given.tables import RECALL, certify, error_of, inputs, parcels, pipeline, saved, share_wrong
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore:.*Inferred schema contains integer")


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("flavour", ["sklearn", "lightgbm", "xgboost", "onnx"])
def test_a_flavour_is_measured_as_the_model_inside_it(tmp_path, flavour, is_signed):
    train, kept = (parcels(seed, ("none", " rail", "road")).astype({"stops": "int32"}) for seed in (0, 1))
    signature = infer_signature(inputs(train)) if is_signed else False
    if flavour in ("lightgbm", "xgboost"):
        train, kept = (each.astype({"route": "category"}) for each in (train, kept))
    if flavour == "lightgbm":
        model = lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1).fit(inputs(train), train["late"])
        logged = model.booster_
    elif flavour == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=9, n_jobs=1, enable_categorical=True)
        logged = model.fit(inputs(train), train["late"])
    else:
        logged = model = pipeline(train)
    if flavour == "onnx":
        logged = to_onnx(model, inputs(train).astype({"weight": "float32", "stops": "float32", "route": object})[:1])
    getattr(mlflow, flavour).save_model(logged, tmp_path / "model", signature=signature, pip_requirements=[])
    rows = saved(kept.iloc[:, ::-1], tmp_path / "kept.csv")
    result = certify(tmp_path, rows, tmp_path / "model", allow_code=True)
    assert error_of(result) == share_wrong(model.predict(inputs(kept)), kept)
    scored = certify(tmp_path, rows, tmp_path / "model", claims=RECALL, allow_code=True)
    assert error_of(scored) == error_of(certify(tmp_path, kept, model, claims=RECALL))
    assert pbtune.verify(scored.path, allow_code=True).risks_measured


def test_a_signature_orders_the_columns_of_a_model_that_takes_an_array(tmp_path):
    train, kept = (parcels(seed, (2, 0, 1)) for seed in (0, 1))
    model = LogisticRegression().fit(array := inputs(train).to_numpy("float32"), train["late"])
    options = {"signature": infer_signature(inputs(train)), "pip_requirements": []}
    mlflow.onnx.save_model(to_onnx(model, array[:1]), tmp_path / "model", **options)
    result = certify(tmp_path, kept.iloc[:, ::-1], tmp_path / "model", allow_code=True)
    assert error_of(result) == share_wrong(model.predict(inputs(kept).to_numpy()), kept)


@mock.patch.dict(os.environ)
def test_verify_takes_the_address_of_a_registered_certificate(tmp_path, monkeypatch, empty_database):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI"):
        pbtune.verify("models:/late/1")
    assert list(tmp_path.iterdir()) == []
    train, rows = parcels(0, (2, 0, 1)), saved(parcels(1, (2, 0, 1)), tmp_path / "kept.csv")
    model = LogisticRegression().fit(array := inputs(train).to_numpy("float32"), train["late"])
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, array[:1]).SerializeToString())
    result = pbtune.certify(rows, target="late", model="model.onnx", out="out")
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'runs')}"
    invoke("register", "out", "late", "--tracking-uri", uri)
    mlflow.MlflowClient(uri, uri).set_registered_model_alias("late", "champion", "1")

    printed = json.loads(invoke("verify", "models:/late@champion", "--data", rows, "--json"))
    assert (printed["passed"], printed["bound"]) == (True, result.bound)
    with pytest.raises(InputError, match="cannot fetch models:/late/2"):
        pbtune.verify("models:/late/2")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert pbtune.verify("models:/late/1", data=rows, tracking_uri=uri, require="error<=0.2").risks_measured
    assert list((tmp_path / "elsewhere").iterdir()) == []
    [held] = (tmp_path / "runs").rglob("model.onnx")
    held.write_bytes(held.read_bytes() + b"\0")
    with pytest.raises(VerificationError, match="model.onnx"):
        pbtune.verify("models:/late/1", data=rows, tracking_uri=uri)
