import shutil
import signal

import pytest

import pbtune
from benchmarks import faults
from pbtune.store.folder import StudyFolder
from tests.stack.services import wait_for
from tests.support import command, snapshot


def test_a_study_that_is_stopped_in_every_phase_ends_as_if_it_never_was(victim, uninterrupted, tmp_path):
    path = victim.folder.path
    assert victim.interrupt(signal.SIGKILL, lambda: (path / "study.json").exists()) == -signal.SIGKILL
    assert pbtune.Study(path).status()["state"] == "interrupted"
    victim.end_survivors()

    moments = {
        signal.SIGTERM: lambda: victim.steps >= 3,
        signal.SIGINT: lambda: any(path.glob("trials/*/checkpoint.*")),
    }
    for how, due in moments.items():
        assert victim.interrupt(how, due) == 130, victim.log
        assert f"pbtune resume {path}" in victim.log
        assert "Traceback" not in victim.log
        wait_for(lambda: not victim.survivors(), "every process to end", seconds=10)

    assert victim.interrupt(signal.SIGKILL, lambda: any(trial.finished for trial in victim.folder.trials()))
    (path / "trials" / "00003").mkdir(exist_ok=True)
    (path / "trials" / "00003" / ".0123.partial").write_bytes(b"half a wri")
    assert victim.interrupt(signal.SIGKILL, victim.folder.rounds)
    [opened] = victim.folder.rounds()
    assert not opened["closed"]
    victim.finish(uninterrupted)
    assert not any(path.rglob("*.partial"))

    before = snapshot(path)
    assert "at most" in command("resume", path).stdout
    assert snapshot(path) == before

    moved = shutil.move(tmp_path / "runs", tmp_path / "elsewhere") / "study"
    pbtune.Study(moved).sync()
    faults.check_mlflow(StudyFolder(moved))


def test_a_second_driver_is_refused_and_status_works_meanwhile(victim):
    driver = victim.launch()
    wait_for(lambda: victim.steps, "the first step")
    driver.send_signal(signal.SIGSTOP)
    status = pbtune.Study(victim.folder.path).status()
    assert (status["state"], "running" in {trial["state"] for trial in status["trials"]}) == ("running", True)
    with pytest.raises(pbtune.InputError, match="another pbtune is running"):
        pbtune.resume(victim.folder.path)
    driver.kill()
    driver.wait()
    assert pbtune.Study(victim.folder.path).status()["state"] == "interrupted"
