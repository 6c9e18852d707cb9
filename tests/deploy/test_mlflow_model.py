"""A certificate folder as an MLflow model, in this process. tests/stack/test_serving.py has the server."""

import base64
import io
import json
import shutil
import zipfile

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from PIL import Image

import pbtune
from pbtune.certificate.environment import environment_files, modules_of
from pbtune.training.hyperparameters import PriorSettings
from tests.support import ROOT, blobs, customers, pictures, run, tiny


def table(rows=400, seed=0):
    """With whole numbers, booleans and numbered categories, which MLflow's own types would refuse."""
    frame = customers(rows, seed)
    return frame.assign(age=frame["age"].round().astype(int), on=frame["age"] > 45, shop=np.arange(rows) % 3 + 7)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = tiny(data__target="outcome", data__categorical=["shop"])
    return run(settings, tmp_path_factory.mktemp("served"), data=table())


def answer(model, request, kind="application/json"):
    body = request if isinstance(request, str) else json.dumps(request)
    return json.loads(invocations(body, kind, model, model.metadata.get_input_schema()).response)["predictions"]


@pytest.mark.parametrize("kind", ["study", "given"])
def test_every_form_of_a_table_is_predicted_alike(study, kind, tmp_path):
    folder = study.bundle
    if kind == "given":
        folder = pbtune.certify(table(200, 5), model=study.path, out=tmp_path / "given", rows_are_new=True).path
    rows, model = table(40, 1).drop(columns="outcome"), mlflow.pyfunc.load_model(str(folder))
    rows.loc[0, "plan"] = None
    expected, records = pbtune.load(folder).predict(rows).tolist(), json.loads(rows.to_json(orient="records"))
    assert len(set(expected)) == 2
    for given in (
        rows,
        rows.astype({"plan": "category"}),
        records,
        rows.to_dict("list"),
        rows.astype(str).to_dict("list"),
    ):
        assert model.predict(given).tolist() == pbtune.load(folder).predict(given).tolist() == expected
    assert model.predict(records[0]).tolist() == answer(model, {"inputs": records[0]}) == expected[:1]
    columns = {name: [each[name] for each in records] for name in rows}
    split = json.loads(rows.to_json(orient="split", index=False))
    for request in (
        {"dataframe_records": records},
        {"dataframe_split": split},
        {"inputs": records},
        {"inputs": columns},
        {"instances": records},
    ):
        assert answer(model, request) == expected
    chances = pd.DataFrame(answer(model, {"inputs": records, "params": {"probabilities": True}}))
    assert chances.pop("prediction").tolist() == expected
    assert list(chances) == ["probability_leaves", "probability_stays"]
    assert np.array_equal(chances, pbtune.load(folder).predict_proba(rows))


def test_it_has_a_signature_a_made_up_example_and_the_bound(study):
    model, certificate = mlflow.pyfunc.load_model(str(study.bundle)), study.certificate
    assert model.metadata.get_input_schema().input_names() == ["age", "plan", "spend", "on", "shop"]
    assert model.input_example.to_numpy().tolist() == [[0, "example", 0, "example", "example"]]
    assert answer(model, model.metadata.get_serving_input(str(study.bundle))) == list(
        model.predict(model.input_example)
    )
    stated = model.metadata.metadata
    assert (stated["bound"], stated["warnings"]) == (certificate["bound"], certificate["warnings"])


def test_a_bad_request_is_told_why_and_names_no_file_to_read(study, tmp_path):
    model, rows = mlflow.pyfunc.load_model(str(study.bundle)), table(3, 1)
    with pytest.raises(MlflowException, match="'age': 'old' is not a number"):
        answer(model, {"dataframe_records": rows.assign(age="old").to_dict("records")})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(MlflowException, match="missing inputs"):
        answer(model, {"inputs": str(tmp_path / "rows.csv")})
    with pytest.raises(MlflowException, match="Invalid parameters"):
        answer(model, {"dataframe_records": rows.to_dict("records"), "params": {"probabilities": "false"}})


def test_a_column_of_text_alone_is_not_taken_for_one_row(tmp_path):
    rows = pd.DataFrame({"plan": ["a", "b"] * 100, "y": ["x", "z"] * 100})
    study = run(tiny(data__target="y"), tmp_path, rows)
    expected = study.load().predict(rows[:4]).tolist()
    assert answer(mlflow.pyfunc.load_model(str(study.bundle)), {"inputs": {"plan": ["a", "b"] * 2}}) == expected


def test_an_array_comes_in_any_type_of_number(tmp_path):
    rows, labels = blobs()
    study = run(tiny(), tmp_path, (rows, labels))
    model, rows = mlflow.pyfunc.load_model(str(study.bundle)), rows[:20]
    expected = study.load().predict(rows).tolist()
    assert len(set(expected)) > 1
    for given in (rows, rows.astype(float)):
        assert model.predict(given).tolist() == expected
    assert answer(model, {"inputs": rows.tolist()}) == expected
    np.save(tmp_path / "rows.npy", rows)
    with pytest.raises(MlflowException):
        answer(model, {"inputs": str(tmp_path / "rows.npy")})


def test_mlflow_evaluates_a_model_whose_labels_are_numbers(tmp_path):
    study, fresh = run(tiny(data__target="outcome"), tmp_path, customers(labels=(0, 1))), customers(200, 1, (0, 1))
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/evaluated.db")
    try:
        experiment = mlflow.create_experiment("evaluated", artifact_location=str(tmp_path / "figures"))
        with mlflow.start_run(experiment_id=experiment):
            options = {"targets": "outcome", "evaluator_config": {"log_model_explainability": False}}
            found = mlflow.models.evaluate(str(study.bundle), fresh, model_type="classifier", **options)
    finally:
        mlflow.set_tracking_uri(None)
    assert found.metrics["accuracy_score"] == np.mean(study.load().predict(fresh) == fresh["outcome"]) > 0.5


def test_a_folder_of_format_2_is_served_as_it_predicts(tmp_path):
    home = ROOT / "tests" / "released" / "format-2"
    folder = shutil.copytree(home / "runs" / "finished" / "certificate", tmp_path / "certificate")
    shutil.copy(next(home.glob("*.whl")), folder)  # the repository keeps one for all of its folders
    model = mlflow.pyfunc.load_model(str(folder))
    rows = pd.read_csv(home / "people.csv")[model.metadata.get_input_schema().input_names()]
    expected = pbtune.load(folder).predict(rows).tolist()
    assert answer(model, {"dataframe_records": json.loads(rows.to_json(orient="records"))}) == expected
    assert answer(model, rows.to_csv(index=False), "text/csv") == expected


def test_a_folder_of_format_1_takes_records():
    home = ROOT / "tests" / "released" / "format-1"
    folder = home / "runs" / "stored" / "certificate"
    names = [
        each["name"] for each in json.loads((folder / "holdout.json").read_text())["preprocessing"]["schema"]["columns"]
    ]
    rows = pd.read_csv(home / "customers.csv")[names]
    model, expected = mlflow.pyfunc.load_model(str(folder)), pbtune.load(folder).predict(rows).tolist()
    assert model.predict(rows.to_dict("records")).tolist() == expected
    assert answer(model, {"inputs": json.loads(rows.to_json(orient="records"))}) == expected


def test_images_come_as_pixels_or_files_and_own_code_is_allowed_in_mlflows_way(tmp_path, monkeypatch):
    images, labels = pictures()
    (tmp_path / "net.py").write_text(
        "import sklearn\nfrom torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 2))"
    )
    folder = run(tiny(prior__model=f"{tmp_path}/net.py:build"), tmp_path, data=(images, labels)).bundle
    assert "scikit-learn==" in (folder / "requirements.txt").read_text()
    with pytest.raises(pbtune.InputError, match="model_config.*MLFLOW_PYFUNC_INFERENCE_CONFIG") as refusal:
        mlflow.pyfunc.load_model(str(folder))
    assert "--allow-code" not in str(refusal.value)
    monkeypatch.setenv("MLFLOW_PYFUNC_INFERENCE_CONFIG", '{"allow_code": true}')
    model, expected = mlflow.pyfunc.load_model(str(folder)), pbtune.load(folder, allow_code=True).predict(images[:12])
    files = []
    for image in images[:12, 0]:
        Image.fromarray(image).save(content := io.BytesIO(), "BMP")
        files.append(f"data:image/bmp;base64,{base64.b64encode(content.getvalue()).decode()}")
    assert len(set(expected)) == 2
    for given in (images[:12].tolist(), files):
        assert answer(model, {"inputs": given}) == expected.tolist()
    assert model.predict(images[:12, 0].astype(float)).tolist() == expected.tolist()
    assert len(model.predict(model.input_example)) == 1
    with pytest.raises(MlflowException, match="give them unscaled"):
        answer(model, {"inputs": (images[:2] / 255).tolist()})
    with pytest.raises(MlflowException, match="damaged or not an image"):
        answer(model, {"inputs": ["data:image/png;base64,AAAA"]})


def test_no_index_is_asked_for_pbtune_or_for_a_package_that_came_from_none(tmp_path, monkeypatch):
    (about := tmp_path / "inhouse-1.0.dist-info").mkdir()
    for name, text in {
        "METADATA": "Name: inhouse\nVersion: 1.0\n",
        "top_level.txt": "inhouse",
        "direct_url.json": "{}",
    }.items():
        (about / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    code = {"code/a/net.py": b"import pbtune.core, inhouse, os, layers", "code/a/layers.py": b""}
    files = environment_files(modules_of([PriorSettings(model="net.py:build")], code))
    *pins, wheel, note = files["requirements.txt"].decode().splitlines()
    assert note.startswith("# Install inhouse")
    assert [each for each in pins if "==" not in each or each.startswith(("pbtune", "inhouse", "ray"))] == []
    packed = zipfile.ZipFile(io.BytesIO(files[wheel.removeprefix("./")]))
    assert packed.read("pbtune/tracking/pyfunc.py") == (ROOT / "pbtune" / "tracking" / "pyfunc.py").read_bytes()
