"""Whole studies through real Ray, Optuna and MLflow."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import pbtune
from benchmarks import probed_study
from pbtune.tracking.address import embedded_uri
from tests.stack.services import BIN
from tests.support import ROOT, Study, blobs, command, resume, run, tiny, write_study

OWN_LINE = re.compile(
    r"(quickstart|study)(-final)?: |\[\d+/\d+\] trial |trial \d|Round 1|The (file|certificate) |This study|.* sealed"
    r"|Forecast|.*picked as the best|.*little low"
)

# A program with logging of its own. The libraries are imported first, since some add filters as they load.
HOST = """
import logging, warnings
import optuna, ray, ray.tune, ruamel.yaml, scipy.sparse, scipy.special, sympy, torch
import pbtune

def state():
    loggers = map(logging.getLogger, (None, "optuna", "ray", "ray.tune", "ray.train"))
    handlers = lambda logger: [(each, each.level, each.formatter) for each in logger.handlers]
    return {each.name: (each.level, each.propagate, handlers(each)) for each in loggers}, list(warnings.filters)

logging.basicConfig(level=logging.WARNING)
logging.getLogger("optuna").setLevel(logging.DEBUG)
logging.getLogger("ray").setLevel(logging.WARNING)
logging.getLogger("ray").addHandler(logging.NullHandler())
before = state()
for name, options in {"in-process": {"in_process": True}, "ray": {}, "verbose": {"verbose": True}}.items():
    print("Running", name)
    pbtune.run("study.yaml", workspace=name, mlflow=False, **options)
    assert state() == before, (name, before, state())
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


def test_the_readmes_commands_certify_the_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # printed paths are relative
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("pbtune init")]
    done = shell(re.sub(r"^pbtune ui.*$", "", script, flags=re.MULTILINE), tmp_path)
    study = Study(tmp_path / "runs" / "quickstart")
    final = Study(tmp_path / "runs" / "quickstart-final")
    assert final.certificate["bound"] < study.certificate["bound"] < 0.08
    probed_study.check_mlflow(final.store)
    assert " ".join(str(study).split()) in " ".join(done.stdout.split())
    assert [line for line in done.stderr.splitlines() if not OWN_LINE.match(line)] == []
    status = json.loads(command("status", study.path, "--json").stdout)
    assert (status["state"], [trial["state"] for trial in status["trials"]]) == ("complete", ["complete"] * 10)
    assert len(list(study.path.glob("priors/*/"))) == len(
        {(t.params["prior.split"], t.params["prior.variance"]) for t in study.store.trials()}
    )
    gains = [(t.params["prior.split"], t.metrics["before/score"] - t.score) for t in study.store.trials()]
    assert min(gain for _, gain in gains) >= 0
    assert max(gain for split, gain in gains if split < 0.1) > 0.05
    assert "(epoch 0: 0." in done.stderr
    probed_study.check_mlflow(study.store)
    from mlflow import MlflowClient, pyfunc

    client = MlflowClient(embedded_uri(tmp_path / "runs"))
    runs = client.search_runs([client.get_experiment_by_name("quickstart").experiment_id], order_by=["metrics.score"])
    assert runs[0].data.params["prior.model"] == "convnet"
    assert {"score", "risk/bound_rows", "divergence/kl"} <= set(runs[0].data.metrics)
    method = study.certificate["drawn"]["method"]
    assert {f"bound/{method}", f"paper_bound/{method}"} <= set(runs[0].data.metrics)
    assert (runs[-1].info.run_name, "score" in runs[-1].data.metrics) == ("certificate of quickstart", False)
    assert {each.path for each in client.list_artifacts(runs[-1].info.run_id)} == {
        "certificate",
        "certificate.zip",
        "figures",
        "report.html",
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
    copy = Study(shutil.copytree(tmp_path / "runs" / "wine", tmp_path / "other" / "copy"))
    shutil.rmtree(tmp_path / "runs")
    before = list(copy.store.trials())
    assert command("resume", copy.path, "--trials", len(before) + 2).returncode == 0
    after = list(copy.store.trials())
    assert (after[:-2], len({str(trial.params) for trial in after})) == (before, len(before) + 2)
    assert [each.trials for each in copy.store.rounds()][-2:] == [len(before), len(before) + 2]
    assert pbtune.verify(copy.bundle, allow_code=True).risks_measured
    probed_study.check_mlflow(copy.store)


def test_a_study_of_format_1_resumes_on_ray_and_reaches_mlflow(tmp_path):
    homes = (shutil.copytree(ROOT / "tests/released/format-1", tmp_path / name) for name in ("ray", "in-process"))
    study, reference = (Study(home / "runs" / "table") for home in homes)
    priors = {file: file.read_bytes() for file in study.path.glob("priors/*/epoch-*.safetensors")}
    finished = study.store.trial(0)
    done = command("resume", study.path)
    assert done.returncode == 0, done.stderr
    assert [trial.state for trial in study.store.trials()] == ["complete"] * 3
    assert study.store.trial(0) == finished
    assert {file: file.read_bytes() for file in priors} == priors != {}
    assert probed_study.results(study.store) == probed_study.results(resume(reference.path).store)
    assert pbtune.verify(study.path, allow_code=True).risks_measured
    probed_study.check_mlflow(study.store)


def test_a_host_program_keeps_its_logging_and_hears_ray_only_if_it_asks(tmp_path, uninterrupted):
    probed_study.write_inputs(tmp_path)
    (tmp_path / "host.py").write_text(HOST)
    done = shell("python -u host.py >&2", tmp_path)
    _, *parts = re.split(r"^Running (.*)\n", done.stderr, flags=re.MULTILINE)
    outputs = dict(zip(parts[::2], parts[1::2], strict=True))
    for name in ("in-process", "ray"):
        assert [line for line in outputs[name].splitlines() if not OWN_LINE.match(line)] == []
    assert all(words in outputs["verbose"] for words in ("Started a local Ray instance", "tune.py", "Worker"))
    for name in outputs:
        assert probed_study.results(Study(tmp_path / name / "study").store) == uninterrupted, name


def test_two_studies_start_together_and_failures_end_as_they_should(tmp_path):
    mixed = study_on_blobs(
        tmp_path, name="mixed", certificate__extra_bits=1, prior__lr=[0.02, 1e30], prior__optimizer="sgd"
    )
    hopeless = study_on_blobs(
        tmp_path, name="hopeless", certificate__extra_bits=1, prior__lr=1e30, prior__optimizer="sgd"
    )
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
    store = Study(tmp_path / "runs" / "mixed").store
    assert sorted(trial.state for trial in store.trials()) == ["complete", "failed"]
    probed_study.check_mlflow(store)
    from mlflow import MlflowClient

    client = MlflowClient(embedded_uri(tmp_path / "runs"))
    [run] = client.search_runs([client.get_experiment_by_name("hopeless").experiment_id])
    assert (run.info.status, run.data.tags["pbtune.state"]) == ("FAILED", "failed")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_stops_the_study_with_a_message_and_loses_nothing(tmp_path, uninterrupted):
    study, disk = probed_study.write_inputs(tmp_path), tmp_path / "disk"
    disk.mkdir()
    (probe := probed_study.Probe(tmp_path / "probe")).hold(disk / "study", "trials/*/posterior.safetensors")
    # MLflow's store is made aside, and giving that up would free enough for the study to end.
    script = f"""
        mount -t tmpfs -o size=20m tmpfs disk
        env {shlex.join(map("=".join, probe.environment.items()))} pbtune run {study} --workspace disk 2>first.log &
        until ls probe/held-* disk/mlflow.db >/dev/null 2>&1; do sleep 0.05; kill -0 $!; done
        cat /dev/zero >disk/filler || true
        rm probe/hold-*
        wait $! || echo $? >status
        rm disk/filler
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
    assert probed_study.results(Study(tmp_path / "study").store) == uninterrupted


def test_two_syncs_make_one_new_database_together(tmp_path):
    studies, uri = [run(tiny(name=name), tmp_path / name, blobs()) for name in "ab"], f"sqlite:///{tmp_path}/new.db"
    syncs = [subprocess.Popen([BIN / "pbtune", "sync", each.path, "--tracking-uri", uri]) for each in studies]
    assert [each.wait() for each in syncs] == [0, 0]
    for each in studies:
        probed_study.check_mlflow(each.store, uri)
