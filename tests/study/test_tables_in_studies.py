"""What reading tables must keep true from one command to the next."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper

import pbtune
from pbtune.cli.main import main
from pbtune.config.document import parse_assignments
from tests.given.onnx_files import write_onnx
from tests.support import blobs, customers, invoke, run, run_as_released, tiny, write_study

FORGED = "x\nFORGED\r\x1b[2K"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dataframe_in_a_pair_is_read_by_its_names(tmp_path):
    inputs, labels = blobs()
    frame, labels = pd.DataFrame(inputs, columns=list("abcdey")), pd.Series(np.array(["none", "b", "c"])[labels])
    study = run(tiny(), tmp_path, (frame.set_axis(frame.index[::-1]), labels))
    network, reordered = study.load(), frame.iloc[:, ::-1]
    predicted = network.predict(frame)
    assert (predicted == labels).mean() > 0.8
    assert network.predict(reordered).tolist() == network.predict(inputs).tolist() == predicted.tolist()
    assert [network.predict(reordered.iloc[row])[0] for row in range(10)] == predicted[:10].tolist()
    assert pbtune.check(study.path / "study.yaml").settings == study.store.manifest.settings

    inputs, labels = blobs(seed=1)
    fresh = pd.DataFrame(inputs, columns=frame.columns).iloc[:, ::-1], np.array(["none", "b", "c"])[labels]
    assert pbtune.certify(fresh, model=study.path, out="again").bound < 0.3


def test_a_network_without_names_refuses_named_columns(tmp_path):
    inputs, labels = blobs()
    frame = pd.DataFrame(inputs, columns=list("abcdef"))
    network = run_as_released(tiny(versions__reader=1), tmp_path, (frame, labels)).load()
    with pytest.raises(pbtune.InputError, match="cannot match names"):
        network.predict(frame)
    assert network.predict(pd.DataFrame(inputs)).tolist() == network.predict(inputs).tolist()


def test_an_error_in_data_from_python_names_its_row_and_no_file():
    frame = customers(40)
    frame.loc[5, "outcome"] = None
    for data in (frame, (frame[["age"]], frame["outcome"])):
        with pytest.raises(pbtune.InputError, match="^the study: the DataFrame, row 5, column 'outcome'"):
            pbtune.check({"data": {"target": "outcome"}}, data=data)
    with pytest.raises(pbtune.InputError, match="^the study: the data, array 'y', row 1:"):
        pbtune.check(data=(np.eye(3), np.array([0, np.nan, 1])))


def german(rows, seed):
    """Every price but the first could have three decimals."""
    prices = np.random.default_rng(seed).integers(1000, 9000, rows)
    texts = [f"{price:,}".replace(",", ".") for price in prices]
    return pd.DataFrame({"price": [texts[0] + ",0", *texts[1:]], "y": np.where(prices > 5000, "dear", "cheap")})


def test_the_decimal_mark_of_training_holds_for_predict_certify_and_verify(tmp_path):
    german(200, 0).to_csv("t.csv", index=False)
    (fresh := german(40, 1)[1:]).to_csv("fresh.csv", index=False)
    study = run(tiny(data__source="t.csv", data__target="y"), tmp_path)
    certified = pbtune.certify("fresh.csv", model=study.path, out="again")
    assert certified.certificate["given"]["empirical_risk"] < 0.2
    for folder in (study.path, certified.path):
        assert (pbtune.load(folder).predict("fresh.csv") == fresh["y"]).mean() > 0.8
        assert pbtune.verify(folder).risks_measured
    pd.read_csv("t.csv", decimal=",", thousands=".").to_csv("english.csv", index=False)
    assert pbtune.verify(study.path, data="english.csv").risks_measured


def test_a_carried_onnx_model_reads_rows_as_they_were_certified(tmp_path):
    sides = [("x", TensorProto.FLOAT, [None, 1])], [("y", TensorProto.FLOAT, [None, 1])]
    file = write_onnx(tmp_path / "net.onnx", [helper.make_node("Identity", ["x"], ["y"])], *sides, [])
    (tmp_path / "t.csv").write_text('2.500,2.500\n7,"1.234,5"\n3,3\n')
    (tmp_path / "new.csv").write_text("2.500\n")
    options = {"task": "regression", "clip": 1, "overrides": {"data.header": False}}
    certified = pbtune.certify("t.csv", target="1", model=file, out="out", **options)
    assert pbtune.load(certified.path).predict("new.csv").tolist() == [2500]


def test_the_saved_study_file_passes_check(tmp_path):
    (home := tmp_path / "home").mkdir()
    customers(60).to_csv(home / "t.csv", index=False)
    customers(20, 1).to_csv(home / "test.csv", index=False)
    (home / "m.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(1, 1)\n")
    torch.save(torch.nn.Linear(1, 1).state_dict(), home / "w.pt")
    data = {"source": "t.csv", "test": "test.csv", "target": "age", "ignore": ["plan", "outcome"], "standardize": False}
    document = tiny(task="regression", data=data)
    document["prior"] |= {"model": "m.py:make", "weights": "w.pt", "weights_never_saw_data": True}
    study = run(write_study(home / "s.yaml", document), tmp_path / "runs")
    for folder in (study.path, study.bundle):
        assert (
            pbtune.check(folder / "study.yaml", workspace=tmp_path / "other").settings == study.store.manifest.settings
        )


def test_a_mark_is_set_as_it_is_typed():
    marks = ",|;. \t#-?"
    assert [parse_assignments([f"data.separator={mark}"])["data.separator"] for mark in marks] == list(marks)
    assert parse_assignments(["a=1", "b=~", "c=[1, 2]"]) == {"a": 1, "b": None, "c": [1, 2]}


def test_init_says_that_a_table_has_no_header():
    customers(60).to_csv("t.csv", index=False, header=False)
    assert "no header" in invoke("init", "t.csv", "--target", "4")
    assert "column 4: target, 2 labels" in (text := invoke("check", "study.yaml"))
    assert "60 rows" in text


def test_no_name_forges_a_line(tmp_path, monkeypatch, capsys):
    (home := tmp_path / FORGED).mkdir()
    frame = customers(120, labels=(f"a{FORGED}", "b")).rename(columns=lambda name: name + FORGED)
    frame.to_csv(source := home / f"{FORGED}.csv", index=False)
    (home / "m.py").write_text("import torch\ndef make(note):\n    return torch.nn.Linear(6, 2)\n")
    data, claims = {"source": str(source), "target": f"outcome{FORGED}"}, [{"metric": "error", "by": f"plan{FORGED}"}]
    document = tiny(data=data, claims=claims, prior__model="m.py:make", prior__model_args={"note": [FORGED, "b"]})
    file, study = write_study(home / "s.yaml", document), home / "runs" / "s"
    texts = [
        invoke("init", source, "--out", home / "new.yaml"),
        invoke("check", file),
        invoke("run", file, "--workspace", home / "runs", "--in-process", "--no-mlflow"),
        *(invoke(command, study) for command in ("status", "logs")),
        invoke("verify", study, "--allow-code"),
        invoke("predict", study, source, "--out", home / "p.csv", "--allow-code"),
        invoke("export", study, "--csv", home / "trials.csv"),
    ]
    monkeypatch.setattr(sys, "argv", ["pbtune", "status", str(home)])
    monkeypatch.setattr("warnings.formatwarning", None)
    with pytest.raises(SystemExit):
        main()
    text = "\n".join([*texts, capsys.readouterr().err])
    assert "FORGED" in texts[2]
    assert [line for line in text.splitlines() if line.lstrip().startswith("FORGED") or not line.isprintable()] == []
