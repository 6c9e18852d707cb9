"""A user's own search and training code, on a real Ray."""

import os
import shutil
import subprocess
import sys

import pytest
from mlflow import MlflowClient

import pbtune
from benchmarks import probed_study
from pbtune.config.document import overridden
from pbtune.tracking.address import embedded_uri
from tests.stack.services import BIN, kill_tree, wait_for
from tests.support import ROOT, Study, command, write_study

TRIALS = 14
GP = {"sampler": "optuna.samplers:GPSampler", "sampler_args": {"n_startup_trials": 3}}
MEDIAN = {"pruning": "optuna.pruners:MedianPruner", "pruning_args": {"n_startup_trials": 2}}


@pytest.mark.parametrize(
    "search",
    [
        GP | {"pruning": "optuna.pruners:HyperbandPruner", "pruning_args": {"max_resource": 6}},
        {"sampler": "optuna.samplers:CmaEsSampler"} | MEDIAN,
        {"sampler": "optuna.samplers:QMCSampler"},
    ],
)
def test_a_killed_study_loses_no_trial_and_repeats_none(tmp_path, search):
    ranges = {"prior.lr": {"min": 1e-5, "max": 0.1, "log": True}, "posterior.lr": {"min": 1e-5, "max": 1e-2}}
    document = overridden(probed_study.STUDY, ranges | {"search": search | {"trials": TRIALS}, "certificate.draws": 1})
    file, path = write_study(probed_study.write_inputs(tmp_path), document), tmp_path / "runs" / "study"
    (probe := probed_study.Probe(tmp_path / "probe")).hold(path, "trials/00007/trial.json")
    driver = subprocess.Popen(
        [BIN / "pbtune", "run", file, "--no-mlflow"], cwd=tmp_path, env=os.environ | probe.environment
    )
    try:
        wait_for(probe.held, "the eighth trial", process=driver)
    finally:
        kill_tree(driver)
    before = list(Study(path).store.trials())
    done = command("resume", path, "--no-mlflow")
    assert done.returncode == 0, done.stderr
    after = list(Study(path).store.trials())
    assert 0 < sum(each.finished for each in before) < len(before)
    assert [each.params for each in after[: len(before)]] == [each.params for each in before]
    assert [after[each.number] for each in before if each.finished] == [each for each in before if each.finished]
    assert len({str(each.params) for each in after}) == len(after) == TRIALS
    assert {each.state for each in after} == {"complete", *["pruned"] * ("pruning" in search)}
    assert pbtune.verify(path, allow_code=True).risks_measured


def test_the_example_runs_on_plain_tune_and_ends_in_a_certificate_here_under_uv(tmp_path):
    home = shutil.copytree(ROOT / "examples" / "from_tune", tmp_path / "example")
    plain = subprocess.run([sys.executable, "plain_tune.py"], cwd=home, capture_output=True, text=True)
    assert plain.returncode == 0, plain.stderr
    assert float(plain.stdout.rpartition("Validation error:")[2].split()[0]) < 0.15
    # Under uv, in a project's subfolder, where Ray's own hook would refuse to start.
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "theirs"\nversion = "1"\nrequires-python = ">=3.11"\n')
    uv = [BIN / "uv", "run", "--offline", "--no-sync", "--active", "pbtune", "run", "study.yaml", "--unseal"]
    environment = {name: value for name, value in os.environ.items() if "UV_" not in name}
    done = subprocess.run(uv, cwd=home, env=environment | {"VIRTUAL_ENV": sys.prefix}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Study(home / "runs" / "from-tune-final").certificate["bound"] < 0.15
    client = MlflowClient(embedded_uri(home / "runs"))
    runs = client.search_runs(
        [client.get_experiment_by_name("from-tune").experiment_id], "tags.`pbtune.kind` = 'trial'"
    )
    kinds = {(each.data.params["prior.optimizer"], "prior.optimizer_args.beta" in each.data.params) for each in runs}
    assert kinds == {("torch.optim:SGD", False), ("mine.py:SignMomentum", True)}
