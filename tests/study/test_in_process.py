import json
import logging
import subprocess
import sys

import numpy as np
import pytest
import torch

import pbtune
from tests.support import ROOT, Study, blobs, resume, run, tiny, write_study

STOPS_ONCE = """
import bdb, os, torch

class Net(torch.nn.Linear):
    def forward(self, rows):
        if len(rows) == 20 and os.environ.pop("RAISE_ONCE", None):
            raise bdb.BdbQuit
        return super().forward(rows)
"""


def test_a_whole_study_runs_where_neither_ray_nor_mlflow_can_be_imported(tmp_path):
    np.savez(tmp_path / "blobs.npz", **dict(zip("xy", blobs(), strict=True)))
    write_study(tmp_path / "s.yaml", tiny(data__source="blobs.npz"))
    program = "import sys; sys.modules.update(ray=None, mlflow=None); from pbtune.cli.main import main; main()"
    refused, done = (
        subprocess.run([sys.executable, "-c", program, "run", "s.yaml", *flags], cwd=tmp_path, capture_output=True)
        for flags in ([], ["--in-process"])
    )
    assert (refused.returncode, b"pass --in-process" in refused.stderr) == (2, True)
    assert (done.returncode, b"MLflow is not installed" in done.stderr, b"confidence" in done.stdout) == (0, True, True)
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == [".ledger", "s"]


def test_the_host_keeps_its_threads_and_its_logging(tmp_path):
    import optuna  # noqa: F401 (it sets its own level when it is imported)

    def host():
        loggers = map(logging.getLogger, ("", "optuna"))
        return torch.get_num_threads(), [(logger.level, list(logger.handlers)) for logger in loggers]

    torch.set_num_threads(3)
    try:
        before = host()
        run(tiny(), tmp_path, blobs())
        assert host() == before
    finally:
        torch.set_num_threads(1)


def test_leaving_a_debugger_interrupts_the_study_and_fails_no_trial(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(STOPS_ONCE)
    monkeypatch.setenv("RAISE_ONCE", "quit")
    with pytest.raises(KeyboardInterrupt) as caught:
        run(tiny(prior__model=f"{tmp_path}/net.py:Net"), tmp_path, blobs())
    assert caught.value.__notes__ == [f"To go on: pbtune resume {tmp_path / 'study'} --in-process --no-mlflow"]
    assert [trial["state"] for trial in pbtune.Study(tmp_path / "study").status()["trials"]] == ["interrupted"]
    assert resume(tmp_path / "study").status()["state"] == "complete"


def test_the_example_compares_an_own_objective_and_bound_with_ours_in_mlflow(tmp_path):
    from mlflow import MlflowClient

    study = Study(pbtune.run(ROOT / "examples/own_objective/study.yaml", workspace=tmp_path, in_process=True).path)
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    *trials, certificate = client.search_runs(
        [client.get_experiment_by_name("own-objective").experiment_id], order_by=["metrics.score"]
    )
    assert sorted(each.data.params["posterior.objective"] for each in trials) == 2 * ["mine.py:bernstein"] + 2 * [
        "seeger"
    ]
    for each in trials:
        # Pinsker's inequality relaxes the kl bound.
        assert each.data.metrics["bound/rivasplata"] < each.data.metrics["bound/pinsker"] < 0.9
        assert len(client.get_metric_history(each.info.run_id, "posterior/bound/pinsker")) == 10
    assert "figures/bounds.png" in {each.path for each in client.list_artifacts(certificate.info.run_id, "figures")}
    assert "pinsker" not in json.dumps(study.certificate)
