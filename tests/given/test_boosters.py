"""LightGBM and XGBoost, in their wrappers, bare, in their own files, and converted to ONNX."""

import joblib
import lightgbm
import numpy as np
import onnxmltools
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pbtune
from pbtune import InputError
from tests.given.tables import RECALL, certify, error_of, inputs, parcels, pipeline, saved, share_wrong

WRAPPERS = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=12, min_child_samples=5, n_jobs=1, verbose=-1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=12, enable_categorical=True, n_jobs=1),
}
NUMBERED = (0, 1, 2)


def fitted(library, table):
    wrapper = WRAPPERS[library]().fit(inputs(table), table["late"])
    return wrapper, wrapper.booster_ if library == "lightgbm" else wrapper.get_booster()


@pytest.mark.parametrize("library", WRAPPERS)
def test_a_booster_gets_its_columns_by_name_in_every_form(tmp_path, library):
    train, kept = (parcels(seed, NUMBERED).rename(columns={"weight": "net weight"}) for seed in (0, 1))
    wrapper, booster = fitted(library, train)
    rows = saved(kept.iloc[:, ::-1].assign(note="x"), tmp_path / "kept.csv")
    expected = share_wrong(wrapper.predict(inputs(kept)), kept)
    joblib.dump(booster, pickled := tmp_path / "booster.joblib")
    assert error_of(certify(tmp_path, rows, pickled, allow_code=True)) == expected < 0.15
    for name in ["model.txt"] if library == "lightgbm" else ["model.json", "model.ubj"]:
        booster.save_model(tmp_path / name)
        result = certify(tmp_path, rows, tmp_path / name)
        assert error_of(result) == expected
        assert pbtune.verify(result.path).risks_measured
    own, bare = (certify(tmp_path, rows, each, claims=RECALL, positive=0) for each in (wrapper, booster))
    assert own.certificate["given"]["claims"] == bare.certificate["given"]["claims"]


@pytest.mark.parametrize("library", WRAPPERS)
@pytest.mark.parametrize("routes", [("air", "rail", "road"), (30, 10, 20), ("3", "1", "2"), ("None", "rail", "NA")])
def test_a_booster_gets_the_categories_that_it_learnt(tmp_path, library, routes):
    wrapper, booster = fitted(library, train := parcels(0, routes).astype({"route": "category"}))
    kept = parcels(1, routes).astype({"route": train["route"].dtype})
    kept["route"] = kept["route"].where(kept["route"] != routes[1])  # so the rows lack a category, and have gaps
    expected = share_wrong(wrapper.predict(inputs(kept)), kept)
    rows = saved(kept, tmp_path / "kept.csv")
    assert error_of(certify(tmp_path, rows, wrapper, overrides={"data.categorical": ["route"]})) == expected
    assert error_of(certify(tmp_path, rows, booster)) == expected
    assert error_of(certify(tmp_path, saved(kept, tmp_path / "kept.parquet"), wrapper)) == expected


@pytest.mark.parametrize("library", WRAPPERS)
def test_numbered_categories_pass_through_a_pipeline_to_its_booster(tmp_path, library):
    train, kept = (parcels(seed, (30, 10, 20)).astype({"route": "category"}) for seed in (0, 1))
    columns = make_column_transformer((StandardScaler(), ["weight"]), remainder="passthrough")
    model = make_pipeline(columns.set_output(transform="pandas"), WRAPPERS[library]()).fit(inputs(train), train["late"])
    result = certify(tmp_path, saved(kept, tmp_path / "kept.csv"), model, overrides={"data.categorical": ["route"]})
    assert error_of(result) == share_wrong(model.predict(inputs(kept)), kept)


@pytest.mark.parametrize("kind", [*WRAPPERS, "one-hot"])
def test_a_baseline_keeps_the_numbers_that_only_the_model_takes_as_categories(tmp_path, kind):
    train, kept = (parcels(seed, (30, 10, 20)) for seed in (0, 1))
    model, _ = fitted("lightgbm", train.astype({"route": "category"}))
    old = pipeline(train) if kind == "one-hot" else fitted(kind, train)[0]
    rows, overrides = saved(kept, tmp_path / "kept.csv"), {"data.categorical": ["route"]}
    result = certify(tmp_path, rows, model, baseline=old, overrides=overrides)
    difference = error_of(result) - share_wrong(old.predict(inputs(kept)), kept)
    assert result.certificate["given"]["claims"][-1]["estimate"] == pytest.approx(difference)


def test_a_baseline_that_may_or_may_not_need_the_categories_is_refused(tmp_path):
    model, _ = fitted("lightgbm", parcels(0, (30, 10, 20)).astype({"route": "category"}))
    rows, overrides = saved(parcels(1, (30, 10, 20)), tmp_path / "kept.csv"), {"data.categorical": ["route"]}
    with pytest.raises(InputError, match="--baseline.*otherwise with data.categorical"):
        certify(tmp_path, rows, model, baseline=lambda table: (table["route"] == 30).astype(int), overrides=overrides)


def test_a_wrappers_file_stops_early_as_the_wrapper_does(tmp_path):
    train, kept = parcels(0, NUMBERED), parcels(1, NUMBERED)
    wrapper = xgboost.XGBClassifier(n_estimators=30, max_depth=1, early_stopping_rounds=20, n_jobs=1)
    wrapper.fit(inputs(train), train["late"], eval_set=[(inputs(train), 1 - train["late"])], verbose=False)
    wrapper.save_model(file := tmp_path / "model.json")
    stopped = share_wrong(wrapper.predict(inputs(kept)), kept)
    assert error_of(certify(tmp_path, kept, file)) == stopped > error_of(certify(tmp_path, kept, wrapper.get_booster()))


@pytest.mark.parametrize("objective", ["multiclass", "multi:softprob", "multi:softmax"])
def test_a_booster_of_several_classes_takes_their_names(tmp_path, objective):
    train, kept = (parcels(seed, NUMBERED) for seed in (0, 1))
    rows, settings = train.drop(columns="route").to_numpy(), {"objective": objective, "num_class": 3, "nthread": 1}
    if objective == "multiclass":
        booster = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(rows, train["route"]), 5)
        outputs = booster.predict(kept.drop(columns="route").to_numpy())
    else:
        booster = xgboost.train(settings, xgboost.DMatrix(rows, train["route"]), 5)
        outputs = booster.predict(xgboost.DMatrix(kept.drop(columns="route").to_numpy()))
    expected = ((outputs.argmax(1) if outputs.ndim == 2 else outputs) != kept["route"]).mean()
    for names in (None, ["road", "air", "rail"], [1, 2, 3]):
        table = kept.assign(route=np.array(names or NUMBERED)[kept["route"]])
        assert error_of(certify(tmp_path, table, booster, target="route", classes=names)) == expected


@pytest.mark.parametrize("library", WRAPPERS)
def test_a_converted_booster_gives_the_wrappers_certificate(tmp_path, library):
    train, kept = parcels(0, NUMBERED), parcels(1, NUMBERED)
    wrapper = WRAPPERS[library]().fit(inputs(train).to_numpy("float32"), train["late"])
    convert = getattr(onnxmltools, f"convert_{library}")
    onnxmltools.save_model(convert(wrapper, initial_types=[("x", FloatTensorType([None, 3]))]), tmp_path / "m.onnx")
    own, converted = (certify(tmp_path, kept, each, claims=RECALL) for each in (wrapper, tmp_path / "m.onnx"))
    assert own.certificate["given"]["claims"] == converted.certificate["given"]["claims"]


def test_a_boosted_regression_is_told_to_name_its_task(tmp_path):
    train, kept = (parcels(seed, NUMBERED) for seed in (0, 1))
    booster = lightgbm.train({"verbose": -1, "nthread": 1}, lightgbm.Dataset(inputs(train), train["late"]), 5)
    with pytest.raises(InputError, match="--task regression"):
        certify(tmp_path, kept, booster)
    losses = (booster.predict(inputs(kept)) - kept["late"]) ** 2
    assert error_of(certify(tmp_path, kept, booster, task="regression", clip=1)) == pytest.approx(losses.mean())
