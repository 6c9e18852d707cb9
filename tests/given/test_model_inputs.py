"""A model gets the cells, the columns and the types that its owner would give it."""

import pickle
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pbtune
from pbtune import InputError
from pbtune.adapters.options import Options
from pbtune.common.telemetry import onnx_runtime
from tests.given.tables import certify, error_of, inputs, parcels, pipeline, saved, share_wrong
from tests.support import reseal

PLAIN, WORDY, PADDED = ("air", "rail", "road"), ("none", "?", "road"), (" air", " rail ", "road")


def as_onnx(model, table, path):
    example = inputs(table).astype({name: object if name == "route" else "float32" for name in inputs(table)})
    path.write_bytes(to_onnx(model, example[:1]).SerializeToString())
    return path


def run_by_itself(path, table):
    session = onnx_runtime().InferenceSession(path)
    columns = zip(session.get_inputs(), inputs(table), strict=True)
    feed = {each.name: table[[name]].to_numpy(object if name == "route" else "float32") for each, name in columns}
    return session.run(None, feed)[0]


@pytest.mark.parametrize("routes", [WORDY, PADDED, ("NA", "rail", "road")])
def test_a_pipeline_gets_the_cells_that_pandas_reads(tmp_path, routes):
    model = pipeline(pd.read_csv(saved(parcels(0, routes), tmp_path / "train.csv")))
    kept = pd.read_csv(rows := saved(parcels(1, routes), tmp_path / "kept.csv"))
    result = certify(tmp_path, rows, model)
    assert error_of(result) == share_wrong(model.predict(inputs(kept)), kept) < 0.1
    assert pbtune.verify(result.path, model=model).risks_measured


@pytest.mark.parametrize(
    ("text", "overrides", "owners"),
    [
        ('Parcels\n\na, b ,late\n1," x\n\ny",0\n,,\n\n2,none,1\n', {}, {"a": [1, 2], " b ": [" x\n\ny", "none"]}),
        ("a;;b;late;\n1,5;;01.02.2020;0;\n2.500;;n/a;1;\n", {}, {"a": [1.5, 2500], "b": ["01.02.2020", None]}),
        ('a,b,late\n"1,5",True,0\n"2,5",False,1\n', {}, {"a": ["1,5", "2,5"], "b": [True, False]}),
        ('a, b, late\n1, "x, y", 0\n2, "z", 1\n', {}, {"a": [1, 2], "b": ["x, y", "z"]}),
        ("a,b,late\n?,NA,0\n2,EU,1\n", {"data.missing": ["?"]}, {"a": [None, 2.0], "b": ["NA", "EU"]}),
        ("a,late\nNA,0\n,1\n", {"data.missing": []}, {"a": ["NA", None]}),
        ("a,late\n?,0\n2,1\n", {"data.numeric": ["a"]}, {"a": [None, 2.0]}),
        ("a,late\n007,0\n7,1\n", {"data.categorical": ["a"]}, {"a": pd.Categorical(["007", "7"])}),
        ("1  x 0 \n2  y 1 \n", {"data.header": False, "data.target": "3"}, {0: [1, 2], 1: ["x", "y"]}),
    ],
)
def test_a_function_gets_an_untidy_file_as_its_owner_would_read_it(tmp_path, text, overrides, owners):
    (tmp_path / "rows.csv").write_text(text)
    given = []
    certify(tmp_path, tmp_path / "rows.csv", lambda rows: given.append(rows) or [0] * len(rows), overrides=overrides)
    pd.testing.assert_frame_equal(given[0], pd.DataFrame(owners))


@pytest.mark.parametrize("routes", [("NA", "None", "road"), ("NA", np.nan, "road")])
def test_a_word_that_the_model_learnt_as_a_category_is_no_gap(tmp_path, routes):
    model, kept = pipeline(parcels(0, routes)), parcels(1, routes)
    result = certify(tmp_path, saved(kept, tmp_path / "kept.csv"), model)
    assert error_of(result) == share_wrong(model.predict(inputs(kept)), kept) < 0.1


@pytest.mark.parametrize("kind", ["onnx", "trees"])
def test_a_model_that_does_not_declare_its_categories_is_tried_on_such_words(tmp_path, kind):
    def model_of(table):
        if kind == "onnx":
            return as_onnx(pipeline(table), table, tmp_path / "model.onnx")
        trees = HistGradientBoostingClassifier(max_iter=20)
        return trees.fit(inputs(table).astype({"route": "category"}), table["late"])

    routes = ("NA", "None", "road")
    knowing, rows = model_of(parcels(0, routes)), saved(parcels(1, routes), tmp_path / "kept.csv")
    with pytest.raises(InputError, match="knows one of 'NA', 'None' as a value.*data.missing"):
        certify(tmp_path, rows, knowing)
    assert error_of(certify(tmp_path, rows, knowing, overrides={"data.missing": []})) < 0.2
    taking_gaps, rows = model_of(parcels(0, (np.nan, "rail", "road"))), saved(parcels(1, ("NA", "rail", "road")), rows)
    assert error_of(certify(tmp_path, rows, taking_gaps)) < 0.2


def test_a_worksheet_keeps_its_padding_and_its_words(tmp_path):
    model, kept = pipeline(parcels(0, ("none", " rail", "road"))), parcels(1, ("none", " rail", "road"))
    kept.to_excel(tmp_path / "kept.xlsx", index=False)
    assert error_of(certify(tmp_path, tmp_path / "kept.xlsx", model)) == share_wrong(model.predict(inputs(kept)), kept)


@pytest.mark.parametrize(
    ("trained", "routes", "file"),
    [
        (PLAIN, PADDED, "kept.parquet"),
        (PLAIN, PADDED, "kept.csv"),
        (WORDY, WORDY, "kept.parquet"),
        ((np.nan, "rail", "road"), (np.nan, "rail", "road"), "kept.csv"),
        (("007", "7", "70"), ("007", "7", "70"), "kept.csv"),
    ],
)
def test_an_onnx_file_is_measured_and_served_as_it_answers_by_itself(tmp_path, trained, routes, file):
    train, kept = parcels(0, trained), parcels(1, routes)
    model, rows = as_onnx(pipeline(train), train, tmp_path / "model.onnx"), saved(kept, tmp_path / file)
    result, answers = certify(tmp_path, rows, model), run_by_itself(model, kept)
    assert error_of(result) == share_wrong(answers, kept)
    assert (error_of(result) > 0.2) == (trained != routes)
    assert pbtune.load(result.path).predict(rows).astype(int).tolist() == answers.tolist()


def test_an_onnx_file_finds_the_columns_that_its_converter_renamed(tmp_path):
    train, kept = (parcels(seed).rename(columns={"weight": "weight (kg)", "stops": "1st-leg.stops"}) for seed in (0, 1))
    model = as_onnx(pipeline(train), train, tmp_path / "model.onnx")
    result = certify(tmp_path, saved(kept.iloc[:, ::-1], tmp_path / "kept.csv"), model)
    assert error_of(result) == share_wrong(run_by_itself(model, kept), kept)
    assert "1st-leg.stops" in (result.path / "input_example.json").read_text()
    with pytest.raises(InputError, match="lacks"):
        certify(tmp_path, kept.assign(**{"weight [kg]": 0}), model)


def test_codes_stay_texts_and_dropped_columns_are_not_needed(tmp_path):
    train, kept = (parcels(seed, ("01", "1", "10")).assign(tag=range(240)) for seed in (0, 1))
    codes = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer((codes, ["route"]), (StandardScaler(), [0, 2]))
    search = GridSearchCV(make_pipeline(columns, LogisticRegression()), {}, cv=2).fit(inputs(train), train["late"])
    rows = saved(kept.drop(columns="tag"), tmp_path / "kept.csv")
    assert error_of(certify(tmp_path, rows, search)) == share_wrong(search.predict(inputs(kept)), kept)


@pytest.mark.parametrize(
    ("vectorizer", "form", "ignore"),
    [
        (CountVectorizer, lambda table: table["route"], ["weight", "stops"]),
        (DictVectorizer, lambda table: inputs(table).to_dict("records"), []),
    ],
)
def test_a_vectorizer_gets_one_text_or_record_for_each_row(tmp_path, vectorizer, form, ignore):
    train, kept = parcels(0), parcels(1)
    model = make_pipeline(vectorizer(), LogisticRegression(max_iter=300)).fit(form(train), train["late"])
    result = certify(tmp_path, saved(kept, tmp_path / "kept.csv"), model, ignore=ignore)
    assert error_of(result) == share_wrong(model.predict(form(kept)), kept)


def test_a_pipeline_is_loaded_however_it_was_saved(tmp_path):
    import skops.io

    model, kept = pipeline(parcels(0)), parcels(1)
    skops.io.dump(model, tmp_path / "model.skops")
    joblib.dump(model, tmp_path / "model.joblib.xz")
    (tmp_path / "model.bin").write_bytes(pickle.dumps(model))
    for file in sorted(tmp_path.glob("model.*")):
        with pytest.raises(InputError, match="--allow-code"):
            certify(tmp_path, kept, file)
        assert error_of(certify(tmp_path, kept, file, allow_code=True)) == share_wrong(
            model.predict(inputs(kept)), kept
        )


def test_a_word_among_numbers_is_the_owners_to_declare(tmp_path):
    rows = saved(parcels(1).astype({"stops": object}).replace({"stops": {3: "?"}}), tmp_path / "kept.csv")
    with pytest.raises(InputError, match="'stops' as texts.*data.missing"):
        certify(tmp_path, rows, pipeline(parcels(0)))


@pytest.mark.parametrize("routes", [PLAIN, PADDED])
@pytest.mark.parametrize("kind", ["pipeline", "onnx"])
def test_an_earlier_certificate_verifies_by_its_own_feeding_unless_that_mattered(tmp_path, kind, routes):
    model, rows = pipeline(train := parcels(0)), saved(parcels(1, routes), tmp_path / "kept.csv")
    model = as_onnx(model, train, tmp_path / "model.onnx") if kind == "onnx" else model
    with mock.patch.object(Options, "is_feeding_1", True):
        earlier = certify(tmp_path, rows, model)
    reseal(earlier.path / "certificate.json", lambda content: content["versions"].pop("feeding"))
    assert error_of(earlier) < 0.1
    if routes == PADDED:
        with pytest.raises(pbtune.VerificationError, match="do not hold for the model by itself"):
            pbtune.verify(earlier.path, model=model, strict=True)
    else:
        assert "misread-table" not in pbtune.verify(earlier.path, model=model, strict=True).certificate["warning_ids"]
