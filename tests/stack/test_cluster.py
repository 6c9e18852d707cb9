"""The topology of docker/compose.yaml, as native processes."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
import torch

import pbtune
from benchmarks import probed_study
from pbtune.config.document import overridden
from pbtune.store.study_store import StudyStore
from tests.stack.services import BIN, MlflowServer, kill_tree, postgresql, ray_cluster, wait_for
from tests.support import closed_port, command, run, tiny, write_study

PASSWORD = "open-sesame-81"
MINE = """
def objective(risk, kl, m):
    return risk + 3 * kl / m

def surrogate(outputs, targets):
    return 1 - outputs.softmax(1).gather(1, targets[:, None])[:, 0]

def ceiling(risk, kl, m):
    return risk + (kl / m) ** 0.5
"""
LATE_IMPORT = """import torch

def net(in_features, outputs):
    import only_here
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(in_features, outputs))
"""
WITHOUT_PYTHON = """
import sys, ray, pbtune, pbtune.execution.ray_relay as relay

relay._STARTED_WITHIN = 2
ray.init(sys.argv[1], runtime_env={"py_executable": "false"})
pbtune.run(sys.argv[2], mlflow=False)
"""
OWN_FUNCTIONS = {
    "posterior.objective": "mine.py:objective",
    "posterior.surrogate": "mine.py:surrogate",
    "certificate.also_log": "mine.py:ceiling",
}


@pytest.fixture(scope="module")
def head():
    with ray_cluster() as started, pytest.MonkeyPatch.context() as patch:
        started.start_node("--num-cpus", "0")
        for name, value in started.access.items():
            patch.setenv(name, value)
        yield started


@pytest.fixture
def cluster(head):
    yield head
    for node in head.nodes[1:]:
        kill_tree(node)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgresql() as database:
        started = MlflowServer(database, tmp_path_factory.mktemp("artifacts"))
        try:
            started.start()
            yield started
        finally:
            started.stop()


@pytest.fixture
def with_own_functions(tmp_path_factory, uninterrupted):
    home = tmp_path_factory.mktemp("own")
    study = write_study(probed_study.write_inputs(home), overridden(probed_study.STUDY, OWN_FUNCTIONS))
    (home / "mine.py").write_text(MINE)
    results = probed_study.results(run(study, home / "runs").store)
    for (*_, curve, metrics), (*_, built_in, _) in zip(results["trials"], uninterrupted["trials"], strict=True):
        assert ("bound/ceiling" in metrics, curve[-1]["kl"] != built_in[-1]["kl"]) == (True, True)
    return results


def test_a_study_outlives_its_code_its_node_and_its_tracking_server(cluster, server, victim, with_own_functions):
    (victim.home / "mine.py").write_text(MINE)
    secret_uri = server.uri.replace("://", f"://someone:{PASSWORD}@")
    options = ["--address", cluster.address, "--tracking-uri", secret_uri, "--set", "resources.cpus=0.5"]
    options += [f"--set={key}={value}" for key, value in OWN_FUNCTIONS.items()]
    assert victim.launch(*options).wait() == 2
    assert "resources.cpus = 0.5" in victim.log
    assert "--wait" in victim.log

    driver = victim.launch(*options, "--wait")
    wait_for(lambda: any(victim.store.trials()), "the study to wait for a node", process=driver)
    for name in ("slow.py", "mine.py"):  # the code travels with the study
        (victim.home / name).unlink()
    first, second = (probed_study.Probe(victim.home / name) for name in ("first", "second"))
    first.hold(victim.path, "trials/*/checkpoint.*")
    node = cluster.start_node("--num-cpus", "1", probe=first)
    wait_for(lambda: first.held() == 2, "two halves of a core, and a posterior's epoch", process=driver)
    server.stop()
    kill_tree(node)

    # One trial ends while the server is down, and the others only once it is back.
    second.hold(victim.path, "trials/*/posterior.safetensors")
    cluster.start_node("--num-cpus", "1", probe=second)
    wait_for(second.held, "work on the new node", process=driver)
    wait_for(lambda: "not being updated" in victim.log, "the outage to be noticed", process=driver)
    server.start()
    wait_for(lambda: "answers again" in victim.log.rpartition("not being updated")[2], "its end", process=driver)
    second.release()
    assert driver.wait(240) == 0, victim.log

    assert probed_study.results(victim.store) == with_own_functions
    assert (
        probed_study.STEPS
        <= first.steps + second.steps
        <= probed_study.STEPS + probed_study.PARALLEL * probed_study.STEPS_PER_EPOCH
    )
    probed_study.check_mlflow(victim.store, server.uri)
    stored = (path for place in (victim.home, cluster.home) for path in place.rglob("*") if path.is_file())
    assert [path for path in stored if PASSWORD.encode() in path.read_bytes()] == []

    from mlflow import MlflowClient

    client = MlflowClient(server.uri)
    experiment = client.get_experiment_by_name("study").experiment_id
    client.delete_run(client.search_runs([experiment])[1].info.run_id)
    client.delete_experiment(experiment)
    assert command("sync", victim.path).returncode == 0
    probed_study.check_mlflow(victim.store, server.uri)


def test_a_submitted_job_spreads_over_two_nodes_while_mlflow_is_down(cluster, tmp_path, uninterrupted):
    probed_study.write_inputs(tmp_path / "project")
    path, probes = tmp_path / "runs" / "study", [probed_study.Probe(tmp_path / name) for name in ("first", "second")]
    for probe in probes:
        probe.hold(path, "trials/*/checkpoint.*")
        cluster.start_node("--num-cpus", "1", probe=probe)
    submit = [BIN / "ray", "job", "submit", "--address", f"http://127.0.0.1:{cluster.dashboard_port}"]
    submit += ["--working-dir", tmp_path / "project"]
    submit += ["--runtime-env-json", json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": f"http://{closed_port()}"}})]
    submit += ["--", "pbtune", "run", "study.yaml", "--workspace", path.parent]
    with (log := tmp_path / "log").open("w") as output:
        job = subprocess.Popen(submit, stdout=output, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: all(probe.held() for probe in probes) or job.poll() is not None, "a trial on each node")
        for probe in probes:
            probe.release()
        assert job.wait(240) == 0, log.read_text()
    finally:
        kill_tree(job)
    assert "pbtune sync" in log.read_text()
    assert probed_study.results(StudyStore.open(path)) == uninterrupted
    assert all(probe.steps for probe in probes)
    assert sum(probe.steps for probe in probes) == probed_study.STEPS, "a shared prior was trained twice"
    with pytest.raises(pbtune.PbtuneError, match="not being updated"):
        pbtune.Study(path).sync()


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a node its own view of the disk needs root")
def test_nodes_need_no_workspace_and_a_bad_one_costs_no_trial(cluster, victim, uninterrupted, tmp_path_factory):
    (workspace := victim.home / "runs").mkdir()
    packages, good, bad = (tmp_path_factory.mktemp(name) for name in ("packages", "good", "bad"))
    (packages / "site-packages").mkdir()
    (packages / "site-packages" / "only_here.py").touch()
    with_package = f"{packages / 'site-packages'}:{os.environ['PYTHONPATH']}"
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', workspace, "env"]
    cluster.start_node("--num-cpus", "1", prefix=[*hide, f"TMPDIR={bad}"])
    study = probed_study.write_inputs(victim.home)
    (victim.home / "slow.py").write_text("import only_here\n" + probed_study.MODEL)
    options = ["--address", cluster.address, "--no-mlflow", "--set", "search.trial_timeout=40"]
    driven = {"cwd": victim.home, "env": os.environ | {"PYTHONPATH": with_package}}
    alone = command("run", study, *options, **driven)
    assert (alone.returncode, "no node can run this study" in alone.stderr) == (1, True), alone.stderr
    assert re.search(r"\(127.0.0.\d+\): .*No module named 'only_here'", alone.stderr)

    prefix = [*hide, f"TMPDIR={good}", f"PYTHONPATH={with_package}"]
    cluster.start_node("--num-cpus", "1", prefix=prefix, probe=victim.probe)
    victim.probe.hold_after(3)
    with (log := victim.home / "log").open("w") as output:
        driver = subprocess.Popen([BIN / "pbtune", "resume", victim.path, *options], stderr=output, **driven)
    try:
        wait_for(victim.probe.held, "training", process=driver)
        [copy] = good.glob("*/*/cache/inputs.npy")
        sent = copy.stat().st_mtime_ns
        os.kill(victim.probe.last_trainer(), signal.SIGSTOP)
        victim.probe.hold_after(20)
        wait_for(lambda: victim.probe.steps >= 20, "the frozen worker to be replaced", process=driver)
        assert copy.stat().st_mtime_ns == sent
        victim.probe.release()
        assert driver.wait(240) == 0, log.read_text()
    finally:
        kill_tree(driver)
    assert probed_study.results(victim.store) == uninterrupted
    assert all(words in log.read_text() for words in ("is set aside", "made no progress"))
    assert [*good.rglob("*.npy"), *bad.rglob("*.npy")] == []


def test_an_autoscaler_is_asked_for_all_priors_at_once_and_a_late_import_sets_a_node_aside(cluster, tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "only_here.py").touch()
    (tmp_path / "late.py").write_text(LATE_IMPORT)
    settings = tiny(data__source="digits", prior__model="late.py:net", prior__lr=[0.01, 0.02, 0.03])
    run_it = [BIN / "pbtune", "run", write_study(tmp_path / "study.yaml", settings), "--no-mlflow", "--wait"]
    with_package = f"{packages}:{os.environ['PYTHONPATH']}"
    with (log := tmp_path / "log").open("w") as output:
        driven = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": with_package}, "stderr": output}
        driver = subprocess.Popen([*run_it, "--address", cluster.address], **driven)
    try:
        status = [BIN / "ray", "status", "--address", cluster.address]
        asked = re.compile(r"3\+? (pending|from) placement groups")
        wait_for(lambda: asked.search(subprocess.getoutput(shlex.join(map(str, status)))), "demand", process=driver)
        cluster.start_node("--num-cpus", "1")
        wait_for(lambda: "is set aside: " in log.read_text(), "the node to be refused", process=driver)
        cluster.start_node("--num-cpus", "1", prefix=["env", f"PYTHONPATH={with_package}"])
        assert driver.wait(240) == 0, log.read_text()
    finally:
        kill_tree(driver)
    reason = "No module named 'only_here' (its arguments: none) (at late.py:4: import only_here)"
    assert re.search(f"is set aside: .*{re.escape(reason)}", log.read_text())
    [path] = tmp_path.glob("runs/*/study.yaml")
    assert [trial.state for trial in StudyStore.open(path.parent).trials()] == ["complete"] * 3


def test_a_gpu_that_torch_cannot_use_is_never_replaced_by_the_cpu(cluster, victim):
    if torch.cuda.is_available():
        pytest.skip("this needs a GPU that is only declared")
    cluster.start_node("--num-cpus", "2", "--num-gpus", "1", probe=victim.probe)
    assert victim.launch("--address", cluster.address, "--no-mlflow", "--set", "resources.gpus=0.5").wait() == 1
    assert all(words in victim.log for words in ("no node can run this study", "GPU", "pbtune resume")), victim.log
    assert (victim.probe.steps, {trial.state for trial in victim.store.trials()}) == (0, {"waiting"})


def test_a_cluster_without_pbtune_is_told_to_install_it(victim, tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "pbtune.py").write_text("raise ModuleNotFoundError(\"No module named 'pbtune'\")")
    with ray_cluster() as bare:
        bare.start_node("--num-cpus", "1", prefix=["env", f"PYTHONPATH={packages}"])
        options = ["--address", bare.address, "--no-mlflow"]
        study = probed_study.write_inputs(victim.home)
        ended = command("run", study, *options, cwd=victim.home, env=os.environ | bare.access)
    assert ended.returncode == 1
    assert f"No module named 'pbtune'; install pbtune {pbtune.__version__} there" in ended.stderr


def test_a_study_stops_if_ray_cannot_start_its_python(cluster, victim):
    cluster.start_node("--num-cpus", "1")
    program = [sys.executable, "-c", WITHOUT_PYTHON, cluster.address, probed_study.write_inputs(victim.home)]
    ended = subprocess.run(program, cwd=victim.home, capture_output=True, text=True)
    assert "InterruptedWorkError: Ray could not start a process on the driver's node in 2 s" in ended.stderr
