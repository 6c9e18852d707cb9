"""slurm/study.sbatch, under a real SLURM."""

import math
import time
from pathlib import Path

import psutil
import pytest

from benchmarks import probed_study
from tests.stack.services import wait_for
from tests.stack.slurm_cluster import slurm_cluster
from tests.support import Study

pytestmark = pytest.mark.timeout(900)  # a busy machine starts Ray slowly, and a job starts it twice

ARGUMENTS = ["study.yaml", "--workspace", "runs", "--no-mlflow"]


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def probe(tmp_path):
    """The study's inputs, and a hold on its training once a prior has stored an epoch."""
    probed_study.write_inputs(tmp_path)
    probe = probed_study.Probe(tmp_path / "probe")
    probe.hold(tmp_path / "runs" / "study", "priors/*/epoch-0001.json")
    yield probe
    probe.release()
    for log in tmp_path.glob("slurm-*.out"):
        print(log.name, log.read_text())


def wait_while_it_runs(slurm, job, condition, what):
    def is_due():
        time.sleep(0.5)
        state = slurm.job(job)["JobState"]
        found = condition()
        assert found or state in ("PENDING", "RUNNING", "COMPLETING"), f"the job was {state} before {what}"
        return found

    wait_for(is_due, what, 300)


def outcome(slurm, job):
    wait_while_it_runs(slurm, job, lambda: not slurm.call("squeue", "--noheader", "--jobs", job), "its end")
    return tuple(slurm.job(job)[key] for key in ("JobState", "Restarts"))


def test_a_job_of_two_nodes_is_requeued_at_its_time_limit_and_finishes(slurm, probe, tmp_path, uninterrupted):
    folders = set(Path("/tmp").glob("pbtune.*"))
    size = ["--nodes", "2", "--cpus-per-task", "1", "--gpus-per-node", "1", "--time", "30"]
    job = slurm.submit(size, ARGUMENTS, tmp_path, probe.environment)
    wait_while_it_runs(slurm, job, probe.held, "training")
    [held, *_] = (psutil.Process(int(each.name.removeprefix("held-"))) for each in probe.folder.glob("held-*"))
    environment = held.environ()

    # The limit is set only now, so that a slow machine meets it at the same point. The second run gets a long one.
    slurm.call("scontrol", "update", "PartitionName=all", "State=DOWN")
    try:
        _, minutes, seconds = map(int, slurm.job(job)["RunTime"].split(":"))
        slurm.call("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + math.ceil((seconds + 100) / 60)}")
        wait_while_it_runs(slurm, job, lambda: slurm.job(job)["JobState"] == "PENDING", "the requeue")
        assert Study(tmp_path / "runs" / "study").store.certificate() is None
        slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=30")
        probe.release()
    finally:
        slurm.call("scontrol", "update", "PartitionName=all", "State=UP")

    assert outcome(slurm, job) == ("COMPLETED", "1")
    assert probed_study.results(Study(tmp_path / "runs" / "study").store) == uninterrupted
    log = (tmp_path / f"slurm-{job}.out").read_text()
    assert log.count("Nodes: 2, CPUs: 2, GPUs: 2.") == 2
    assert (environment["RAY_AUTH_MODE"], environment["RAY_AUTH_TOKEN"] in log) == ("token", False)
    assert set(Path("/tmp").glob("pbtune.*")) == folders


def test_two_jobs_share_a_node_and_neither_a_failure_nor_scancel_requeues(slurm, probe, tmp_path):
    size = ["--nodelist", "one", "--cpus-per-task", "1"]
    cancelled = slurm.submit(size, ARGUMENTS, tmp_path, probe.environment)
    failing = slurm.submit(size, ["absent.yaml"], tmp_path)
    assert (*outcome(slurm, failing), slurm.job(failing)["ExitCode"]) == ("FAILED", "0", "2:0")
    wait_while_it_runs(slurm, cancelled, probe.held, "training")
    slurm.call("scancel", cancelled)
    assert outcome(slurm, cancelled) == ("CANCELLED", "0")
    for job in (failing, cancelled):
        assert "Nodes: 1, CPUs: 1, GPUs: 0." in (tmp_path / f"slurm-{job}.out").read_text()
