"""Made the folder format-2, with the source of release efb78f1 as the current folder.

Usage: python store_format_2.py /tmp/format-2

The folder holds that release's studies and `certify` folders, and what each of their networks predicted.
"""

import contextlib
import inspect
import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pandas as pd
import torch
import typer.main
from onnx import TensorProto, helper

sys.path.insert(0, str(Path.cwd()))

import pbtune
from pbtune.cli.main import app
from pbtune.config.keys import keys_of
from pbtune.config.spec import SECTIONS
from pbtune.store.study_store import StudyStore
from tests.support import customers, pictures, tiny, write_study

MODEL = """from torch import nn


def make(in_features, num_classes):
    return nn.Sequential(nn.Linear(in_features, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, num_classes))
"""
PEOPLE = {"source": "people.csv", "target": "outcome"}
SMALL = {"prior__model": "linear", "posterior__epochs": 2}
TWO_TRIALS = {"posterior__lr": [1e-4, 1e-3], "posterior__epochs": 2}
CLAIMS = [{"metric": "recall", "at_least": 0.5}, {"metric": "false_positive_rate"}, {"metric": "error", "by": "plan"}]
STUDIES = {
    "finished": tiny(
        data=PEOPLE | {"test": 0.1}, prior__model="tabular", prior__model_args={"width": 4}, prior__bins=4
    ),
    "claims": tiny(data={"source": "claims.csv", "target": "outcome"}, claims=[*CLAIMS, "balanced_error"], **SMALL),
    "groups": tiny(
        data={"source": "visits.csv", "target": "age", "group": "patient"},
        task="regression",
        loss={"name": "absolute"},
        **SMALL,
    ),
    "windows": tiny(data={"source": "windows.csv", "target": "Kündigung"}, **SMALL),
    "images": tiny(data={"source": "pictures.npz"}, **SMALL),
    "cut-in-prior": tiny(data=PEOPLE | {"source": "copied.csv"}, prior__model="linear", prior__epochs=3, **TWO_TRIALS),
    "cut-in-posterior": tiny(data=PEOPLE | {"source": "others.csv"}, prior__model="model.py:make", **TWO_TRIALS),
    "cut-in-round": tiny(data=PEOPLE | {"source": "more.csv"}, certificate={"samples": 2, "draws": 2}, **SMALL),
}
# The method after which a study is interrupted, and what its argument is like at that point.
CUTS = {
    "cut-in-prior": ("save_trial", lambda trial: len(trial.curve) == 1),
    "cut-in-posterior": ("save_trial", lambda trial: trial.number == 1 and len(trial.curve) == 3),
    "cut-in-round": ("save_round", lambda round: round.results is None),
}


def write_data():
    for seed, name in enumerate(("people", "claims", "others", "more", "kept")):
        customers(120, seed).to_csv(f"{name}.csv", index=False)
    pd.concat([customers(40, 5)] * 4).to_csv("copied.csv", index=False)
    customers(120, 6).assign(patient=[f"P{row // 3}" for row in range(120)]).to_csv("visits.csv", index=False)
    german = customers(120, 7, labels=("bleibt", "kündigt")).rename(columns={"outcome": "Kündigung"})
    german["plan"] = german["plan"].replace({"basic": "Größe S", "plus": "Café €", "pro": "Pro"})
    as_excel = {"index": False, "sep": ";", "decimal": ",", "encoding": "cp1252", "lineterminator": "\r\n"}
    german.to_csv("windows.csv", **as_excel)
    german.assign(Vorhersage=np.where(german["age"] < 38, "kündigt", "bleibt")).to_csv("windows-scored.csv", **as_excel)
    scored = customers(120, 8)
    scored["p"] = (1 / (1 + np.exp((scored["age"] - 38) / 5))).round(3)
    scored["predicted"] = np.where(scored["p"] > 0.5, "leaves", "stays")
    scored.assign(patient=np.arange(120) // 2).to_csv("scored.csv", index=False)
    np.savez_compressed("pictures.npz", **dict(zip("xy", pictures(40, side=6), strict=True)))
    Path("model.py").write_text(MODEL)
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w", "b"], ["logits"])],
        "rule",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 1])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None, 2])],
        [
            helper.make_tensor("w", TensorProto.FLOAT, [1, 2], [0, -1]),
            helper.make_tensor("b", TensorProto.FLOAT, [2], [0, 38.05]),
        ],
    )
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), "rule.onnx")


@contextlib.contextmanager
def interrupted(method, is_the_point):
    original = getattr(StudyStore, method)

    def save(store, record):
        original(store, record)
        if is_the_point(record):
            raise KeyboardInterrupt

    with patch.object(StudyStore, method, save), contextlib.suppress(KeyboardInterrupt):
        yield


def certify():
    scored = {"target": "outcome", "positive": "leaves"}
    pbtune.certify("scored.csv", **scored, predictions="predicted", group="patient", out="certified/labels")
    pbtune.certify("scored.csv", **scored, scores="p", claims=CLAIMS, out="certified/scores")
    pbtune.certify("kept.csv", model="runs/finished", claims=["balanced_error"], out="certified/network")
    rule = {"model": "rule.onnx", "classes": ["stays", "leaves"], "ignore": ["plan", "spend"]}
    pbtune.certify("kept.csv", target="outcome", **rule, out="certified/onnx")
    pbtune.certify("windows-scored.csv", target="Kündigung", predictions="Vorhersage", out="certified/windows")


def interface():
    def arguments(function):
        return [
            ("*" if each.kind == each.KEYWORD_ONLY else "")
            + each.name
            + ("" if each.default is each.empty else f"={each.default!r}")
            for each in inspect.signature(function).parameters.values()
        ]

    return {
        "arguments": {
            f"pbtune:{name}": arguments(getattr(pbtune, name)) for name in pbtune.__all__ if "Error" not in name
        },
        "flags": {
            name: [flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"]
            for name, command in typer.main.get_command(app).commands.items()
        },
        "defaults_and_choices": {
            f"{section}.{name}": [key.default, *key.field.metadata["choices"]]
            for section, kind in SECTIONS.items()
            for name, key in keys_of(kind).items()
        },
    }


def main(home):
    torch.set_num_threads(1)
    home.mkdir()
    os.chdir(home)
    write_data()
    predictions = {}
    for name, document in STUDIES.items():
        file = write_study(Path(f"{name}.yaml"), document)
        with interrupted(*CUTS[name]) if name in CUTS else contextlib.nullcontext():
            study = pbtune.run(file, in_process=True, mlflow=False)
            for network in ("drawn", "holdout"):
                found = study.load(network).predict(document["data"]["source"])
                predictions.setdefault(f"runs/{name}", {})[network] = found.tolist()
    certify()
    for name in ("network", "onnx"):
        predictions[f"certified/{name}"] = {"best": pbtune.load(f"certified/{name}").predict("kept.csv").tolist()}
    Path("predictions.json").write_text(json.dumps(predictions, ensure_ascii=False))
    Path("interface.json").write_text(json.dumps(interface()))
    for folder in [*home.glob("runs/*/locks"), *home.glob("runs/*/cache"), *home.rglob("__pycache__")]:
        shutil.rmtree(folder)
    for wheel in list(home.rglob("*.whl")):  # all are one file, which the tests put back
        wheel.replace(wheel.name)


if __name__ == "__main__":
    with patch("socket.gethostname", return_value="laptop"), patch("pbtune.trial.run._REPORT_EVERY", 0):
        main(Path(sys.argv[1]))
