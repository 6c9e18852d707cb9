"""Whole studies through real Ray, Optuna and MLflow."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

import pbtune
from benchmarks import faults
from pbtune.store.folder import StudyFolder
from pbtune.tracking.address import embedded_uri
from tests.stack.services import BIN, wait_for
from tests.support import ROOT, blobs, command, tiny, write_study

# Notes every address that a Python process names, and lets only loopback through.
WATCHER = """
import os, sys

def watch(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
    host = arguments[0] if event == "socket.getaddrinfo" else address[0] if isinstance(address, tuple) else None
    if host:
        note(f"host {host}")
        if host not in ("127.0.0.1", "::1", "localhost", os.uname().nodename):
            raise OSError("not loopback")

def note(line):
    with open(os.environ["WATCH_LOG"], "a") as file:
        file.write(line + "\\n")

note("process " + " ".join(sys.orig_argv[:4]))
sys.addaudithook(watch)
"""


def study_on_blobs(home, **changes):
    home.mkdir(exist_ok=True)
    np.savez(home / "blobs.npz", **dict(zip("xy", blobs(), strict=True)))
    return write_study(home / f"{changes.pop('name', 's')}.yaml", tiny(data__source="blobs.npz", **changes))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, home):
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=home,
        env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_readmes_commands_certify_the_digits(tmp_path):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("pbtune init")]
    done = shell(re.sub(r"^pbtune ui.*$", "", script, flags=re.MULTILINE), tmp_path)
    folder = StudyFolder(tmp_path / "runs" / "quickstart")
    assert max(folder.certificate()[name]["bound"] for name in ("drawn", "holdout")) < 0.08
    assert all(
        words in " ".join(done.stdout.split()) for words in ("95% confidence", "is at most", "assuming", "The search")
    )
    assert all(re.match(r"quickstart: |\[\d+/10\] trial |trial \d|Round 1", line) for line in done.stderr.splitlines())
    status = json.loads(command("status", folder.path, "--json").stdout)
    assert (status["state"], [trial["state"] for trial in status["trials"]]) == ("complete", ["complete"] * 10)
    trials = list(folder.trials())
    assert len(list(folder.path.glob("priors/*/"))) == len(
        {(t.params["prior.lr"], t.params["prior.variance"]) for t in trials}
    )
    if os.cpu_count() > 1:
        assert any(a.started < b.started < a.ended for a in trials for b in trials), "no two ran side by side"
    faults.check_mlflow(folder)
    from mlflow import MlflowClient, pyfunc

    client = MlflowClient(embedded_uri(tmp_path / "runs"))
    runs = client.search_runs([client.get_experiment_by_name("quickstart").experiment_id], order_by=["metrics.score"])
    assert runs[0].data.params["prior.model"] == "convnet"
    assert {"score", "bound/catoni", "paper_bound/renyi", "risk/bound_rows", "divergence/kl"} <= set(
        runs[0].data.metrics
    )
    assert (runs[-1].info.run_name, "score" in runs[-1].data.metrics) == ("certificate", False)
    assert {each.path for each in client.list_artifacts(runs[-1].info.run_id)} == {
        "certificate",
        "figures",
        "study.yaml",
    }
    assert (
        len(pyfunc.load_model(f"{runs[-1].info.artifact_uri}/certificate").predict(np.zeros((2, 1, 8, 8), np.uint8)))
        == 2
    )


def test_the_tutorial_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    for name, content in re.findall(r"`(\S+)`:\n\n```(?:python|yaml)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    assert "measured again" in shell("".join(blocks("docs/tutorial.md", "sh")), tmp_path).stdout
    assert (tmp_path / "predictions.csv").read_text().startswith("prediction")


def test_the_python_apis_example_runs_as_written_and_a_copy_extends(tmp_path):
    (tmp_path / "example.py").write_text("".join(blocks("docs/python.md", "python")))
    shell("python example.py", tmp_path)
    [original] = (tmp_path / "runs").glob("*/study.json")
    copy = StudyFolder(shutil.copytree(original.parent, tmp_path / "other" / "copy"))
    shutil.rmtree(tmp_path / "runs")
    before = list(copy.trials())
    assert command("resume", copy.path, "--trials", len(before) + 2).returncode == 0
    after = list(copy.trials())
    assert (after[:-2], len({str(trial.params) for trial in after})) == (before, len(before) + 2)
    assert [each["trials"] for each in copy.rounds()][-2:] == [len(before), len(before) + 2]
    assert pbtune.verify(copy.bundle, allow_code=True).risks_measured
    faults.check_mlflow(copy)


def test_two_studies_start_together_and_failures_end_as_they_should(tmp_path):
    mixed = study_on_blobs(tmp_path, name="mixed", prior__lr=[0.02, 1e30], prior__optimizer="sgd")
    hopeless = study_on_blobs(tmp_path, name="hopeless", prior__lr=1e30, prior__optimizer="sgd")
    drivers = [
        subprocess.Popen(
            [BIN / "pbtune", "run", each], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for each in (mixed, hopeless)
    ]
    outputs = [driver.communicate()[0] for driver in drivers]
    assert [driver.returncode for driver in drivers] == [0, 1], outputs
    assert "diverged" in outputs[1]
    assert "Traceback" not in "".join(outputs)
    assert not (tmp_path / "runs" / "hopeless" / "certificate").exists()
    folder = StudyFolder(tmp_path / "runs" / "mixed")
    assert sorted(trial.state for trial in folder.trials()) == ["complete", "failed"]
    faults.check_mlflow(folder)
    from mlflow import MlflowClient

    client = MlflowClient(embedded_uri(tmp_path / "runs"))
    [run] = client.search_runs([client.get_experiment_by_name("hopeless").experiment_id])
    assert (run.info.status, run.data.tags["pbtune.state"]) == ("FAILED", "failed")


def test_pbtunes_own_environment_keeps_ray_and_mlflow_on_loopback(tmp_path):
    """No switch is inherited here, so a lapse would show. The watcher stops any call before it leaves."""
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    (tmp_path / "home").mkdir()
    bare = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "PYTEST", "CI"))
    }
    bare |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path), "WATCH_LOG": str(tmp_path / "log")}
    study = study_on_blobs(tmp_path / "study", prior__epochs=60, prior__lr=[0.001, 0.02], search__pruning="asha")
    driver = psutil.Popen([sys.executable, "-m", "pbtune", "run", study], cwd=study.parent, env=bare)
    wait_for(lambda: any(study.parent.glob("runs/s/priors/*")), "the first prior")
    listening, environments = set(), {}
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.Error):
            listening |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
            environments[" ".join(process.cmdline()[:4])] = process.environ()
    assert driver.wait() == 0
    assert listening
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    [mlflow] = [each for name, each in environments.items() if "tracking.sync_process" in name]
    assert (mlflow["MLFLOW_DISABLE_TELEMETRY"], mlflow["MLFLOW_MODEL_CATALOG_URI"]) == ("true", "")
    [gcs] = [each for name, each in environments.items() if "gcs_server" in name]
    assert (gcs["RAY_USAGE_STATS_ENABLED"], gcs["RAY_AUTH_MODE"]) == ("0", "token")
    log = (tmp_path / "log").read_text().splitlines()
    assert all(
        any(name in line for line in log) for name in ("dashboard.py", "default_worker.py", "tracking.sync_process")
    )
    assert {line[5:] for line in log if line.startswith("host ")} <= {
        "127.0.0.1",
        "::1",
        "localhost",
        os.uname().nodename,
    }
    assert not any((tmp_path / "home").glob("ray*"))


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_stops_the_study_with_a_message_and_loses_nothing(tmp_path, uninterrupted):
    study, disk = faults.write_inputs(tmp_path), tmp_path / "disk"
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=20m tmpfs disk
        STEP_LOG=$PWD/steps pbtune run {study} --workspace disk 2>first.log & driver=$!
        until ls disk/study/trials/*/posterior.safetensors >/dev/null 2>&1; do sleep 0.05; kill -0 $driver; done
        (while kill -0 $driver; do cat /dev/zero >>disk/filler || sleep 0.01; done) 2>/dev/null &
        wait $driver || echo $? >status
        wait; rm disk/filler
        pbtune resume disk/study
        cp -r disk/study .
    """
    (tmp_path / "script").write_text(script)
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    shell("unshare --mount bash -e script", tmp_path)
    message = (tmp_path / "first.log").read_text()
    assert (tmp_path / "status").read_text() == "1\n"
    assert ("No space left" in message, "pbtune resume" in message, "Traceback" in message) == (True, True, False)
    assert faults.results(StudyFolder(tmp_path / "study")) == uninterrupted
