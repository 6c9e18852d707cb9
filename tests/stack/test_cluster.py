"""The topology of docker/compose.yaml, as native processes."""

import os
import signal
import subprocess

import pytest

import pbtune
from benchmarks import faults
from pbtune.store.folder import StudyFolder
from tests.stack.services import BIN, MlflowServer, kill_tree, postgresql, ray_cluster, wait_for
from tests.support import command

PASSWORD = "open-sesame-81"


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as started, pytest.MonkeyPatch.context() as patch:
        started.start_node("--num-cpus", "0")
        for name, value in started.access.items():
            patch.setenv(name, value)
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgresql() as database:
        started = MlflowServer(database, tmp_path_factory.mktemp("artifacts"))
        try:
            started.start()
            yield started
        finally:
            started.stop()


def test_a_study_outlives_its_node_and_its_tracking_server(cluster, server, victim, uninterrupted):
    secret_uri = server.uri.replace("://", f"://someone:{PASSWORD}@")
    options = ["--address", cluster.address, "--tracking-uri", secret_uri, "--set", "resources.gpus=0.5"]
    assert victim.launch(*options).wait() == 2
    assert "resources.gpus = 0.5" in victim.log
    assert "--wait" in victim.log

    driver = victim.launch(*options, "--wait")
    wait_for(lambda: any(victim.folder.trials()), "the study to wait for a GPU")
    (victim.home / "slow.py").unlink()  # the model travels with the study
    first_number, first = len(cluster.nodes), cluster.start_node("--num-cpus", "2", "--num-gpus", "1")
    wait_for(lambda: sum(trial.state == "running" for trial in victim.folder.trials()) == 2, "two halves of a GPU")
    wait_for(lambda: any(victim.folder.path.glob("trials/*/checkpoint.*")), "a posterior's epoch")
    server.stop()
    kill_tree(first)
    second = cluster.start_node("--num-cpus", "2", "--num-gpus", "1")
    wait_for(lambda: cluster.steps(first_number + 1), "work on the new node")
    wait_for(lambda: "not being updated" in victim.log, "the outage to be noticed")
    # The study stands still while the server comes back, so that it does so in mid-study.
    driver.send_signal(signal.SIGSTOP)
    server.start()
    driver.send_signal(signal.SIGCONT)
    assert driver.wait(240) == 0, victim.log
    kill_tree(second)

    assert faults.results(victim.folder) == uninterrupted
    steps = cluster.steps(first_number) + cluster.steps(first_number + 1)
    assert faults.STEPS <= steps <= faults.STEPS + faults.PARALLEL * faults.STEPS_PER_EPOCH
    faults.check_mlflow(victim.folder, server.uri)
    stored = (path for place in (victim.home, cluster.home) for path in place.rglob("*") if path.is_file())
    assert [path for path in stored if PASSWORD.encode() in path.read_bytes()] == []

    from mlflow import MlflowClient

    client = MlflowClient(server.uri)
    experiment = client.get_experiment_by_name("study").experiment_id
    client.delete_run(client.search_runs([experiment])[1].info.run_id)
    client.delete_experiment(experiment)
    assert command("sync", victim.folder.path).returncode == 0
    faults.check_mlflow(victim.folder, server.uri)


def test_a_submitted_job_spreads_over_two_nodes_while_mlflow_is_down(cluster, tmp_path, uninterrupted):
    faults.write_inputs(tmp_path / "project")
    numbers = [len(cluster.nodes), len(cluster.nodes) + 1]
    nodes = [cluster.start_node("--num-cpus", "1") for _ in numbers]
    submit = [BIN / "ray", "job", "submit", "--address", f"http://127.0.0.1:{cluster.dashboard_port}"]
    submit += [
        "--working-dir",
        tmp_path / "project",
        "--runtime-env-json",
        '{"env_vars": {"MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}}',
    ]
    done = subprocess.run(
        [*submit, "--", "pbtune", "run", "study.yaml", "--workspace", tmp_path / "runs"], capture_output=True, text=True
    )
    for node in nodes:
        kill_tree(node)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "pbtune sync" in done.stdout
    assert faults.results(StudyFolder(tmp_path / "runs" / "study")) == uninterrupted
    assert all(cluster.steps(number) for number in numbers)
    assert sum(map(cluster.steps, numbers)) == faults.STEPS, "a shared prior was trained twice"
    with pytest.raises(pbtune.PbtuneError, match="not being updated"):
        pbtune.Study(tmp_path / "runs" / "study").sync()


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a node its own view of the disk needs root")
def test_a_workspace_that_a_node_cannot_see_is_refused(cluster, victim):
    (workspace := victim.home / "runs").mkdir()
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', workspace]
    node = cluster.start_node("--num-cpus", "1", prefix=hide)
    status = victim.launch("--address", cluster.address).wait()
    kill_tree(node)
    assert (status, "cannot see the workspace" in victim.log, "--workspace" in victim.log) == (2, True, True)
    assert list(workspace.iterdir()) == []
