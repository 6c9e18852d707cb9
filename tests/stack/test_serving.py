"""A certified network where it is deployed: in MLflow's registry and server, and as ONNX without pbtune or torch."""

import json
import re
import shlex
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest

import pbtune
from pbtune.certificate.study_network import raw_outputs
from pbtune.data.settings import DataSettings
from pbtune.export.translation import onnx_model
from pbtune.tracking.address import embedded_uri, mlflow_environment
from pbtune.training.hyperparameters import PriorSettings
from tests.certification.cases import claims_of
from tests.deploy.built_in import SETTINGS, random_network
from tests.deploy.deployer import SOURCE
from tests.stack.bare_environment import bare_environment
from tests.stack.services import answers, kill_tree, reserved_port, wait_for
from tests.support import ROOT, customers, invoke, resume, run, tiny


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """In which the commands and the code of docs/deploy.md have run."""
    home = tmp_path_factory.mktemp("deployed")
    customers(60, seed=1).to_csv(home / "new.csv", index=False)
    claims = [{"metric": "abstention", "at_most": 0.4}, {"metric": "answered_error"}]
    table = customers(800)
    table[:100].to_csv(test := home / "test.csv", index=False)  # these copies are warned of
    settings = tiny(name="churn", data={"target": "outcome", "test": str(test), "sealed": 0}, claims=claims)
    run(settings | {"search": {"trials": 1}, "posterior": {"lr": [1e-4, 1e-3]}}, home / "runs", data=table)
    page = (ROOT / "docs" / "deploy.md").read_text()
    with pytest.MonkeyPatch.context() as changes, patch.dict("os.environ"):
        changes.chdir(home)
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if language == "python":
                exec(code, {})
            else:
                (home / f"{code.split()[1]}.txt").write_text(invoke(*shlex.split(code)[1:]))
    return home


def test_the_onnx_file_runs_where_there_is_no_pbtune_and_no_torch(home, tmp_path):
    variables = bare_environment(tmp_path, ["onnxruntime", "pandas"])
    program = SOURCE + (
        "import importlib.util, json\n"
        "print(json.dumps([list(labels), [importlib.util.find_spec(name) for name in ('pbtune', 'torch', 'onnx')]]))"
    )
    labels, found = json.loads(subprocess.check_output(["python", "-c", program], cwd=home, env=variables))
    assert found == [None, None, None]
    assert labels == [each or "" for each in pbtune.load(home / "runs" / "churn").predict(home / "new.csv")]
    assert set(labels) == {"stays", "leaves", ""}
    assert "this ONNX file misclassifies or leaves unanswered" in (home / "export.txt").read_text()


def test_a_version_has_the_bound_and_keeps_its_files_when_the_study_goes_on(home, tmp_path):
    from mlflow import MlflowClient

    assert (home / "register.txt").read_text().startswith("models:/churn/1\n")
    client, network = MlflowClient(uri := embedded_uri(home / "runs")), pbtune.load(home / "runs" / "churn")
    version = client.get_model_version("churn", "1")
    assert network.warnings and all(each in version.description for each in (network.statement, *network.warnings))
    assert (float(version.tags["pbtune.bound"]), version.tags["pbtune.requirement"]) == (network.bound, "met")
    assert version.tags["pbtune.warning"] == "\n\n".join(network.warnings)
    given = pbtune.certify(customers(300, 4), model=network.path, out=tmp_path / "given")
    with patch.dict("os.environ"):
        with pytest.raises(pbtune.InputError, match="name one with --tracking-uri"):
            invoke("register", given.path, "churn")
        invoke("register", given.path, "churn", "--tracking-uri", uri)
    assert float(client.get_model_version("churn", "2").tags["pbtune.bound"]) == given.bound
    assert resume(home / "runs" / "churn", trials=2).certificate["rounds"] == 2
    assert pbtune.load(version.source.removeprefix("file://")).certificate == network.certificate


def test_a_server_with_only_the_models_requirements_serves_it_from_the_registry(home, tmp_path):
    from mlflow import MlflowClient

    folder = Path(
        MlflowClient(embedded_uri(home / "runs")).get_model_version("churn", "1").source.removeprefix("file://")
    )
    *pins, wheel = (folder / "requirements.txt").read_text().splitlines()
    variables = bare_environment(tmp_path / "environment", pins, [folder / wheel])
    (script := tmp_path / "environment" / "bin" / "uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    script.chmod(0o755)
    variables |= {name: value for name, value in mlflow_environment().items() if name.startswith("MLFLOW")}
    variables["MLFLOW_TRACKING_URI"], port = embedded_uri(home / "runs"), reserved_port()
    serve = ["models", "serve", "-m", "models:/churn/1", "--env-manager", "local", "--host", "127.0.0.1"]
    server = subprocess.Popen(["python", "-m", "mlflow", *serve, "--port", str(port)], cwd=tmp_path, env=variables)

    def ask(body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=120) as answer:
            return json.load(answer)["predictions"]

    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"), "the server", process=server)
        expected = pbtune.load(folder).predict(home / "new.csv").tolist()
        records = json.loads(customers(60, seed=1).to_json(orient="records"))
        found = ask(json.dumps({"dataframe_records": records, "params": {"probabilities": True}}))
        assert [each["prediction"] for each in found] == expected
        assert np.allclose([each["probability_stays"] + each["probability_leaves"] for each in found], 1)
        assert len(ask((folder / "serving_input_example.json").read_text())) == 1
        with pytest.raises(urllib.error.HTTPError) as refusal:
            ask(json.dumps({"inputs": [records[0] | {"age": "old"}]}))
        assert refusal.value.code == 400 and "'old' is not a number" in json.load(refusal.value)["message"]
    finally:
        kill_tree(server)


BACKBONE = PriorSettings(model="linear", backbone="torchvision/squeezenet1_1", backbone_size=40)
IN_PAIRS = {part for name in SETTINGS if "+" in name for part in name.split("+")}


@pytest.mark.parametrize("name", [*sorted(SETTINGS.keys() - IN_PAIRS), "backbone"])
def test_every_built_in_network_computes_the_same_in_onnx(name):
    network, pixels = random_network(SETTINGS.get(name, BACKBONE))
    session = onnxruntime.InferenceSession(
        onnx_model(network, DataSettings(), {}, claims_of(), None).SerializeToString()
    )
    [logits] = raw_outputs(network, pixels, np.arange(len(pixels)))
    expected, found = logits - logits[:, :1], np.log(session.run(["probabilities"], {"pixels": pixels})[0])
    assert np.abs(found - found[:, :1] - expected).max() < 0.02 * expected.std(0).mean()
    assert len(session.run(["label"], {"pixels": pixels[:1]})[0]) == 1
