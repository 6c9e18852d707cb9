import shlex
import shutil
import signal

import pytest

import pbtune
from benchmarks import probed_study
from pbtune.store.study_store import StudyStore
from tests.stack.services import wait_for
from tests.support import command, snapshot


def test_a_study_that_is_stopped_in_every_phase_ends_as_if_it_never_was(victim, uninterrupted, tmp_path):
    path, probe = victim.path, victim.probe
    probe.hold(path)
    assert victim.interrupt(signal.SIGKILL, lambda: victim.exists) == -signal.SIGKILL
    assert pbtune.Study(path).status()["state"] == "interrupted"
    victim.end_survivors()

    for how, once in {signal.SIGTERM: "priors/*/epoch-0001.json", signal.SIGINT: "trials/*/checkpoint.*"}.items():
        probe.hold(path, once)
        assert victim.interrupt(how, probe.held) == 130, victim.log
        assert f"pbtune resume {path}" in victim.log
        assert "Traceback" not in victim.log
        # Left to themselves, Ray's agents would take a minute.
        wait_for(lambda: not victim.survivors(), "every process to end", seconds=30)

    probe.hold(path, "trials/*/posterior.safetensors")
    status = victim.interrupt(signal.SIGKILL, lambda: probe.held() and any(t.finished for t in victim.store.trials()))
    assert status == -signal.SIGKILL
    (path / "trials" / "00003").mkdir(exist_ok=True)
    (path / "trials" / "00003" / ".0123.partial").write_bytes(b"half a wri")

    probe.hold(path, "rounds/*/round.json", "measuring")
    assert victim.interrupt(signal.SIGKILL, lambda: probe.held() and victim.store.rounds()) == -signal.SIGKILL
    [opened] = victim.store.rounds()
    assert opened.results is None
    victim.finish(uninterrupted)
    assert not any(path.rglob("*.partial"))

    before = snapshot(path)
    assert command("resume", path).stdout.split() == str(pbtune.Study(path)).split()
    assert snapshot(path) == before

    moved = shutil.move(tmp_path / "runs", tmp_path / "elsewhere") / "study"
    pbtune.Study(moved).sync()
    probed_study.check_mlflow(StudyStore.open(moved))


def test_a_study_on_ray_refuses_a_second_driver_and_can_be_finished_in_process(victim, uninterrupted):
    def is_under_way():
        if not (victim.probe.held() and any(trial.state == "running" for trial in victim.store.trials())):
            return False
        status = pbtune.Study(victim.path).status()
        assert (status["state"], "running" in {trial["state"] for trial in status["trials"]}) == ("running", True)
        with pytest.raises(pbtune.InputError, match="another pbtune is running"):
            pbtune.resume(victim.path)
        return True

    victim.probe.hold(victim.path, "trials/*/checkpoint.*")
    assert victim.interrupt(signal.SIGKILL, is_under_way, "--no-mlflow") == -signal.SIGKILL
    assert pbtune.Study(victim.path).status()["state"] == "interrupted"
    victim.end_survivors()
    victim.finish(uninterrupted, "--in-process")


def test_ctrl_c_in_process_names_the_command_that_goes_on_in_process(victim, uninterrupted):
    options = ["--in-process", "--no-mlflow"]
    victim.probe.hold(victim.path, "trials/*/checkpoint.*")
    assert victim.interrupt(signal.SIGINT, victim.probe.held, *options) == 130, victim.log
    assert shlex.split(victim.log.partition("To go on:")[2]) == ["pbtune", "resume", str(victim.path), *options]
    assert "Traceback" not in victim.log
    assert pbtune.Study(victim.path).status()["state"] == "interrupted"
    victim.finish(uninterrupted, *options)
