"""The examples of docs/certify.md run, in their order."""

import re
import shlex

import numpy as np
from onnx import TensorProto, helper

import pbtune
from tests.given.onnx_files import write_onnx
from tests.support import ROOT, customers, invoke


def test_the_examples_run_and_their_folders_verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(seed=0).to_csv("train.csv", index=False)
    (kept := customers(seed=5)).to_csv("kept.csv", index=False)
    chance = np.random.default_rng(0).beta(2, 3, len(kept)) * 0.7 + 0.3 * (kept["outcome"] == "leaves")
    kept[["outcome"]].assign(predicted=np.where(chance > 0.5, "leaves", "stays"), p=chance).to_csv(
        "scored.csv", index=False
    )
    shapes = [[(name, TensorProto.FLOAT, [None, width])] for name, width in (("x", 1), ("logits", 2))]
    weights = [(np.array([[0.1, -0.1]], np.float32), "w")]
    write_onnx("net.onnx", [helper.make_node("MatMul", ["x", "w"], ["logits"])], *shapes, weights)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "certify.md").read_text(), re.DOTALL):
        if language == "yaml":
            (tmp_path / "claims.yaml").write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                assert invoke(*shlex.split(line)[1:])
    folders = {path.parent.name for path in tmp_path.glob("*/certificate.json")}
    measured = {name for name in folders if pbtune.verify(name, allow_code=True).risks_measured}
    assert measured == {"labels", "scores", "final", "holdout", "pickled", "factory", "onnx"}
    assert folders - measured == {"pipeline", "rule", "module", "padded", "numbered", "int8"}
    assert pbtune.verify("int8", model=names["network"]).risks_measured
