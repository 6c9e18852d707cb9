"""What is handed on holds no value of a single row, and no hash of one."""

import re

import numpy as np
import onnx
import pandas as pd
import pytest

import pbtune
from pbtune.data.dataset import category_code
from pbtune.export.onnx_export import export_onnx
from tests.support import run, tiny


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    salary = np.exp(random.normal(11, 0.6, 302)).round(2)
    return pd.DataFrame(
        {
            "salary": salary,
            "bonus": np.where(np.arange(302) % 100 == 0, random.uniform(1000, 9000, 302).round(2), np.nan),
            "email": [f"user{each}@example.org" for each in range(302)],
            "town": [f"hamlet{each // 2}" if each < 60 else "capital" for each in range(302)],
            "y": (salary * random.uniform(0.2, 0.4, 302)).round(2),
        }
    )


def test_the_folder_and_the_onnx_file_hold_nothing_of_one_person(people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    data = {"source": str(tmp_path / "people.csv"), "target": "y"}
    study = run(tiny(task="regression", data=data, prior__model="linear", prior__bins=24), tmp_path / "runs")
    assert pbtune.verify(study.path).risks_measured
    export_onnx(study.path, tmp_path / "m.onnx")

    texts = [path.read_text() for path in study.bundle.iterdir() if path.suffix in (".json", ".yaml", "")]
    written = "\n".join([*texts, (tmp_path / "m.onnx").read_bytes().decode("latin-1")])
    stored = {float(each) for each in re.findall(r"\d+\.\d+", "\n".join(texts))}
    for tensor in onnx.load(tmp_path / "m.onnx").graph.initializer:
        if tensor.data_type == onnx.TensorProto.DOUBLE:
            stored.update(onnx.numpy_helper.to_array(tensor).flat)

    assert category_code("capital") in stored
    assert "capital" in written
    assert not re.search("user[0-9]|hamlet", written)
    assert stored.isdisjoint(people[["salary", "bonus", "y"]].to_numpy().flat)
    assert stored.isdisjoint(map(category_code, {*people["email"], *people["town"]} - {"capital"}))
