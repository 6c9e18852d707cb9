"""`export --onnx`, fed as a deployer would feed it: from pandas, and with nothing of pbtune's."""

import json
import shutil
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from safetensors.numpy import load_file

import pbtune
from pbtune.certificate.wording import rounded_up
from pbtune.certification.decisions import Rule, decide
from pbtune.certification.tasks import Classification
from pbtune.common.spelling import canonical, tidy
from pbtune.data.dataset import Column, Schema, category_code
from pbtune.data.preprocessing import CategoryStep, NumberStep, Preprocessing
from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import read_table_inputs
from pbtune.errors import InputError, PbtuneError
from pbtune.export.graph_builder import OPSET, GraphBuilder
from pbtune.export.input_nodes import add_inputs
from pbtune.export.onnx_export import export_onnx
from pbtune.export.translation import add_outputs
from tests.certificate.formulas import bound_of
from tests.deploy.deployer import feed
from tests.support import ROOT, blobs, customers, invoke, pictures, run, tiny

pytestmark = pytest.mark.slow

RECALL = [{"metric": "recall", "at_least": 0.6}, {"metric": "false_positive_rate"}]


def untidy(rows=600, seed=0):
    frame, random = customers(rows, seed), np.random.default_rng(seed)
    return frame.assign(
        plan=np.where(random.random(rows) < 0.1, "?", " " + frame["plan"]),
        spend=frame["spend"].fillna(-999),
        label=random.random(rows) < 0.5,  # as the first output is called
        shop=random.choice(["007", "7.0", "12"], rows),
        since=random.choice(["2020-01-01", "2021-06-01T00:00:00"], rows),
    )


def table_study(home, frame):
    frame.to_csv(home / "rows.csv", index=False)
    data = {"source": str(home / "rows.csv"), "target": "outcome", "categorical": ["shop"], "missing": ["?", "-999"]}
    data["sealed"] = 0  # other cells would seal other rows
    return run(
        tiny(data=data | {"positive": "leaves"}, claims=RECALL, prior__epochs=1, prior__model="tabular", prior__bins=8),
        home,
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    study = table_study(home := tmp_path_factory.mktemp("exported"), untidy())
    return study, export_onnx(study.path, home / "net.onnx")


def bound_rows_of(study):
    return load_file(study.bundle / "drawn-rows.safetensors")["bound"]


def session_of(model):
    return onnxruntime.InferenceSession(model if isinstance(model, bytes) else str(model))


def test_the_file_takes_raw_columns_and_decides_at_the_threshold(exported):
    study, result = exported
    onnx.checker.check_model(result.path, full_check=True)
    session, network, fresh = session_of(result.path), study.load(), untidy(300, 1)
    fresh.loc[:9, "plan"], fresh.loc[5:14, "age"] = "unheard of", np.nan
    assert [(each.name, each.type[7:-1], each.shape) for each in session.get_inputs()] == [
        (name, "float" if name in ("age", "spend") else "string", ["rows", 1]) for name in fresh.drop(columns="outcome")
    ]
    labels, chances = session.run(None, feed(session, fresh))
    assert labels.tolist() == network.predict(fresh).tolist() != np.take(network.classes, chances.argmax(1)).tolist()
    assert np.allclose(chances, network.predict_proba(fresh), atol=1e-5)
    assert str(ROOT).encode() not in result.path.read_bytes()


def test_the_certificate_carries_over_as_a_separate_statement(exported):
    study, result = exported
    certificate, about = study.certificate, session_of(result.path).get_modelmeta()
    assert (result.bound, result.warnings) == (certificate["bound"], certificate["warnings"])
    assert json.loads(about.custom_metadata_map["pbtune.claims"]) == certificate[certificate["best"]]["claims"]
    for words in ("this ONNX file misclassifies", "separate", "both at once with 90%", "false-positive rate"):
        assert words in str(result)
    assert onnx.load(result.path).doc_string == str(result)


def test_the_graph_owes_nothing_to_the_bound_rows(exported, tmp_path):
    first, frame = exported[0], untidy()
    bound_rows = bound_rows_of(first)
    frame.loc[bound_rows, "plan"] = frame.loc[bound_rows, "plan"].str.upper() + "\t"
    frame.loc[bound_rows, "shop"] = "+7"
    graphs = []
    for study in (first, table_study(tmp_path, frame)):
        path = export_onnx(study.path, tmp_path / "net.onnx", "holdout").path
        # The threshold is the certified network's own, which the bound rows chose and paid for.
        graph = onnx.load(path).graph
        [compared] = [node.input[1] for node in graph.node if node.op_type == "Greater"]
        graphs.append([*graph.node, *(each for each in graph.initializer if each.name != compared)])
    assert graphs[0] == graphs[1]


def test_certify_refuses_unless_the_study_is_the_one_that_the_file_came_from(exported, tmp_path):
    study, result = exported
    other = run(tiny(name="other", data={"target": "outcome"}), tmp_path / "runs", data=untidy(100, 7))
    untidy(300, 2).to_csv(fresh := tmp_path / "fresh.csv", index=False)
    for named in (None, other.path):
        with pytest.raises(pbtune.InputError, match="--study.*\n.*--rows-are-new"):
            pbtune.certify(fresh, target="outcome", model=result.path, study=named, out=tmp_path / "out")
    given = pbtune.certify(fresh, model=result.path, study=study.path, out=tmp_path / "out")
    assert "rows-are-new" not in given.certificate["assumption_ids"]
    with pytest.raises(pbtune.InputError, match="--rows-are-new"):
        pbtune.certify(fresh, target="outcome", model=pbtune.load(given.path), out=tmp_path / "again")


def test_certify_takes_the_file(exported, tmp_path):
    study, result = exported
    untidy(300, 2).to_csv(fresh := tmp_path / "fresh.csv", index=False)
    own = pbtune.certify(fresh, model=study.path, out=tmp_path / "own", workspace=tmp_path / "a")
    file = pbtune.certify(fresh, model=result.path, study=study.path, out=tmp_path / "file", workspace=tmp_path / "b")
    assert file.bound == own.bound
    scored = pbtune.certify(fresh, model=result.path, study=study.path, claims=RECALL, out=tmp_path / "scored")
    assert scored.certificate["given"]["claims"][1]["met"]
    assert pbtune.verify(scored.path).risks_measured
    served = mlflow.pyfunc.load_model(str(tmp_path / "file"))
    assert served.predict(untidy(50, 4)).tolist() == study.load().predict(untidy(50, 4)).tolist()
    assert len(served.predict(served.input_example)) == 1
    assert "onnxruntime==" in (tmp_path / "file" / "requirements.txt").read_text()


def test_a_file_that_decides_otherwise_gets_no_certificate(tmp_path):
    seconds = np.random.default_rng(0).integers(0, 60, 200)
    frame = pd.DataFrame({"time": 1_700_000_000 + seconds, "late": seconds > 30})  # float32 has every 128th
    study = run(tiny(data__target="late"), tmp_path, data=frame)
    result = export_onnx(study.bundle, tmp_path / "net.onnx")
    assert result.bound is None
    assert str(result).startswith("NO certificate covers this ONNX file: it decides")
    assert f"pbtune certify DATA --model {result.path} --study {study.bundle}" in onnx.load(result.path).doc_string
    about = {key: json.loads(text) for key, text in session_of(result.path).get_modelmeta().custom_metadata_map.items()}
    assert "pbtune.claims" not in about and about["pbtune.warnings"] == [about["pbtune.statement"]] == [str(result)]
    with pytest.raises(PbtuneError, match="no certificate covers it") as failure:
        invoke("export", study.path, "--onnx", tmp_path / "again.onnx", "--csv", tmp_path / "trials.csv")
    assert not isinstance(failure.value, InputError)  # so the exit status is 1
    assert (tmp_path / "again.onnx").is_file() and (tmp_path / "trials.csv").is_file()


def test_a_released_study_is_exported(tmp_path):
    folder = ROOT / "tests" / "released" / "format-1" / "runs" / "stored" / "certificate"
    assert export_onnx(folder, tmp_path / "net.onnx").bound == pytest.approx(pbtune.load(folder).bound)
    assert "this ONNX file" in " ".join(invoke("export", folder, "--onnx", tmp_path / "again.onnx").split())


def test_a_regression_is_bounded_again(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"time": 1_700_000_000 + random.integers(0, 500, 300), "site": np.arange(300) // 3})
    frame["y"] = frame["time"] % 1000 + random.normal(size=300)
    settings = tiny(task="regression", data={"target": "y", "group": "site"}, loss={"name": "absolute", "clip": 50})
    required, further = {"metric": "miss", "tolerance": 40, "at_most": 0.01}, {"metric": "miss", "tolerance": 45}
    study = run(settings | {"claims": [required, {"metric": "error"}, further]}, tmp_path, data=frame)
    result = export_onnx(study.path, tmp_path / "net.onnx", "drawn")
    session, stated = session_of(result.path), study.certificate["drawn"]["claims"][0]
    rows = frame.iloc[bound_rows_of(study)]
    losses = np.minimum(abs(session.run(None, feed(session, rows))[0] - rows["y"]), 50)
    claim, miss, _ = json.loads(session.get_modelmeta().custom_metadata_map["pbtune.claims"])
    assert claim["estimate"] == pytest.approx(losses.groupby(rows["site"]).mean().mean())
    assert miss["estimate"] == pytest.approx((losses > 40).groupby(rows["site"]).mean().mean())
    assert miss["bound"] == pytest.approx(bound_of(miss)) and "averages for a new group (site)" in str(result)
    [unmet] = [each for each in result.warnings if "not met" in each]
    assert f"can be promised is at most {rounded_up(miss['bound'])}" in unmet and "NOT met" in result.statement
    assert result.bound == pytest.approx(bound_of(claim)) and result.bound != pytest.approx(stated["bound"])
    assert all(claim[key] == stated[key] for key in ("delta", "candidates", "divergence", "rows", "method"))
    assert "clipped" in result.statement and "bounded again" in str(result)


def test_pixels_go_in_unscaled_and_own_code_needs_leave(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def forward(self, rows): return super().forward(rows.reshape(len(rows), -1)).squeeze()\n"
        "def build(): return Net(144, 1)\n"
    )
    images, labels = pictures()
    study = run(tiny(prior__model=f"{tmp_path}/net.py:build", prior__epochs=8), tmp_path, data=(images, labels))
    with pytest.raises(pbtune.InputError, match="--allow-code"):
        export_onnx(study.path, tmp_path / "net.onnx")
    result = export_onnx(study.path, tmp_path / "net.onnx", allow_code=True)
    assert result.bound == study.certificate["bound"] and "does not decode or resize" in str(result)
    [found] = session_of(result.path).run(["label"], {"pixels": images})
    assert found.tolist() == study.load(allow_code=True).predict(images).astype(str).tolist()
    given = pbtune.certify((images, labels), model=result.path, rows_are_new=True, out=tmp_path / "given")
    assert "rows-are-new" in given.certificate["assumption_ids"]
    assert mlflow.pyfunc.load_model(str(given.path)).predict(images).tolist() == found.astype(int).tolist()
    assert given.certificate["given"]["empirical_risk"] == np.mean(found != labels.astype(str))


def test_what_cannot_be_exported_is_named_and_nothing_is_written(exported, tmp_path):
    study, out = exported[0], tmp_path / "net.onnx"
    untidy(seed=3).to_csv(other := tmp_path / "other.csv", index=False)
    given = pbtune.certify(other, model=study.path, out=tmp_path / "given").path
    for arguments, options, cause in (
        ((study.path, out), {"data": other}, "its hash differs"),
        ((study.path, other), {}, "ends in .onnx"),
        ((given, out), {}, "only a study's network"),
    ):
        with pytest.raises(pbtune.InputError, match=cause):
            export_onnx(*arguments, **options)
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.jit.script(torch.nn.Linear(6, 3))")
    scripted = run(tiny(prior__model=f"{tmp_path}/net.py:build"), tmp_path, data=blobs())
    with pytest.raises(pbtune.InputError, match="cannot turn this network into ONNX"):
        export_onnx(scripted.path, out, allow_code=True)
    with pytest.raises(pbtune.InputError, match="not at hand; say where it is with --data"):
        export_onnx(shutil.copytree(scripted.bundle, tmp_path / "elsewhere" / "folder"), out, allow_code=True)
    assert not out.exists()


def run_nodes(graph, feeds):
    whole = onnx.helper.make_graph(graph.nodes, "test", graph.inputs, graph.outputs, graph.constants)
    model = onnx.helper.make_model(whole, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=10)
    return session_of(model.SerializeToString()).run(None, feeds)


def encoded_by_both(kind, step, cells, settings, categories=()):
    preprocessing = Preprocessing(Schema(kind="table", shape=(1,), classes=None, columns=(Column("x", kind),)), (step,))
    graph, names = GraphBuilder(["x"]), {category_code(each): each for each in categories}
    graph.output("out", add_inputs(graph, preprocessing, settings, names), np.float32, [step.width])
    [found] = run_nodes(graph, {"x": np.array(cells, np.float32 if kind == "number" else object)[:, None]})
    return found, preprocessing.apply(read_table_inputs(pd.DataFrame({"x": cells}), preprocessing.schema, settings))


@pytest.mark.parametrize("missing", [None, ("-999", "unknown", "0.5")])
def test_a_category_is_found_in_any_spelling_that_the_reader_takes(missing):
    spellings = [
        *("7", "007", "+7.00", "7.", "70", "-7", "0", "-0.0", ".0", ".5", "0.50", "-0.25", "1e-05", "-999", "-999.0"),
        *("True", "FALSE", "false", "a.c", "abc", "ABC", "(x|y)*", "\\d", "new york", "new\xa0york", "new  york"),
        *(
            "caf\xe9",
            "cafe\u0301",
            "東京",
            "a\r\nb",
            "a\nb",
            "2020-01-02",
            "2020-01-02T00:00:00.000",
            "2020-01-02 03:04:05",
        ),
        *("2020-01-02T03:04:05.10Z", "2020-01-02 03:04:05.1+00:00", "2020-01-02T00:00:00-0130", "-0999"),
        *("", "?", "N/A", "NaN", "None", "<NA>", "unknown"),
    ]
    cells = [
        f"{left}{text}{right}" for text in spellings for left, right in (("", ""), (" ", "\t"), ("\ufeff", "\xa0"))
    ]
    known = sorted({canonical(tidy(text)) for text in spellings} - {"", "70"})
    step = CategoryStep([-1.0, *map(category_code, known)])
    found, expected = encoded_by_both("category", step, cells, DataSettings(missing=missing), known)
    assert [cell for cell, a, b in zip(cells, found, expected, strict=True) if (a != b).any()] == []


def test_numbers_of_six_digits_are_encoded_as_if_they_had_not_been_float32():
    random = np.random.default_rng(0)
    cells = [float(f"{each:.6g}") for each in random.normal(size=2000) * 10.0 ** random.integers(-2, 7, 2000)]
    cells += [-122.23, -122.22, 0.0, 16_777_215.0, np.nan, -999.0]
    for scaling in ((None, None), (-122.0, 0.01)):
        step = NumberStep(3.0, True, *scaling, edges=(-122.24, -122.23, -122.22, 0.5, 1e4))
        assert np.array_equal(*encoded_by_both("number", step, cells, DataSettings(missing=("-999",))))


@pytest.mark.parametrize(
    ("classes", "rule"), [("abc", None), ("abc", Rule()), ("ab", Rule()), ("ab", Rule(0)), ("ab", Rule(1))]
)
def test_the_graph_decides_as_certification_does(classes, rule):
    logits = np.random.default_rng(0).integers(-4, 5, (400, len(classes))).astype(np.float32) / 2  # with ties
    logits[:4, 1] = np.nan, np.inf, -np.inf, 1e30
    graph, schema = GraphBuilder([]), Schema(kind="array", shape=(1,), classes=tuple(classes))
    add_outputs(
        graph,
        graph.input("x", np.float32, [len(classes)]),
        Preprocessing(schema),
        SimpleNamespace(rule=rule, covers=False),
        0.5,
    )
    labels, chances = run_nodes(graph, {"x": logits})
    assert [each or None for each in labels] == Classification(tuple(classes)).answers(
        decide(Classification().predictions(logits, rule), rule, 0.5)
    ).tolist()
    assert np.flatnonzero(np.isnan(chances).any(1)).tolist() == [0, 1, 2]
