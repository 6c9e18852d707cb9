"""Certifying early, and one command that starts a study or goes on with it."""

import shutil
import signal
from contextlib import suppress

import pytest

import pbtune
from pbtune.search.dispatch import Dispatcher
from pbtune.study import sessions
from tests.support import Study, customers, invoke, resume, run, snapshot, tiny, write_study

FLAGS = ("--resume", "--in-process", "--no-mlflow")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers().to_csv("people.csv", index=False)
    data = {"source": "people.csv", "target": "age", "test": None}
    document = tiny(data=data, task="regression", loss="absolute", prior__lr=[0.01, 0.02, 0.03])
    return write_study(tmp_path / "s.yaml", document)


def interrupted(file, monkeypatch, after, *options):
    """The study as Ctrl-C leaves it when so many trials have finished, and one more has started."""
    started = Dispatcher.started

    def start_and_stop(self, number, *place):
        started(self, number, *place)
        if number == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Dispatcher, "started", start_and_stop)
        invoke("run", file, *FLAGS, *options)
    return Study("runs/s")


def test_finish_certifies_what_has_finished_and_the_rest_can_follow_in_a_new_round(file, monkeypatch):
    study = interrupted(file, monkeypatch, 1)
    certificate = resume(study.path, finish=True).certificate
    assert [trial["state"] for trial in study.status()["trials"]] == ["complete", "interrupted"]
    assert (certificate["trials"], certificate["priors"], certificate["drawn"]["candidates"]) == (1, 6, 6)
    assert pbtune.verify(study.path).risks_measured
    assert resume(study.path).certificate == certificate
    assert [resume(study.path, trials=3).certificate[key] for key in ("trials", "rounds")] == [3, 2]
    assert study.status()["trials"] == run(file, "whole").status()["trials"]


def test_finish_needs_a_complete_trial(file, monkeypatch):
    study = interrupted(file, monkeypatch, 0)
    with pytest.raises(pbtune.InputError, match="nothing to certify"):
        resume(study.path, finish=True)
    assert resume(study.path).certificate["trials"] == 3


def test_one_command_starts_goes_on_and_then_only_prints(file, monkeypatch):
    options = ("--set", "prior.epochs=3")
    study = interrupted(file, monkeypatch, 2, *options)
    assert "confidence" in invoke("run", file, *FLAGS, *options)
    before = snapshot(study.path)
    assert "confidence" in invoke("run", file, *FLAGS, *options)
    with pytest.raises(pbtune.InputError, match="prior.epochs was 3 and is now 2"):
        invoke("run", file, *FLAGS)
    assert (snapshot(study.path), study.certificate["rounds"]) == (before, 1)


def test_the_same_command_refuses_a_finished_study_that_is_not_the_files(file, tmp_path):
    (tmp_path / "mine.py").write_text("def objective(risk): return risk")
    options = ("--set", "seed=3", "--set", "posterior.objective=mine.py:objective")
    invoke("run", file, *FLAGS, *options)
    with pytest.raises(pbtune.InputError, match="seed was 3 and is now 0"):
        invoke("run", file, *FLAGS, *options[2:])
    (other := tmp_path / "other").mkdir()
    customers(seed=1).to_csv(other / "people.csv", index=False)
    with pytest.raises(pbtune.InputError, match="is not the study of .*the data has changed"):
        invoke("run", shutil.copy(file, other), *FLAGS, *options)
    (tmp_path / "mine.py").write_text("def objective(risk): return 2 * risk")
    with pytest.raises(pbtune.InputError, match="mine.py has changed"):
        invoke("run", file, *FLAGS, *options)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_an_import_swallows_still_stops_the_command(file, monkeypatch, number):
    def executor(*arguments, real=sessions._executor):  # noqa: SLF001
        with suppress(KeyboardInterrupt):
            signal.raise_signal(number)
        return real(*arguments)

    monkeypatch.setattr(sessions, "_executor", executor)
    assert invoke("run", file, *FLAGS) == ""
    assert not (file.parent / "runs" / "s").exists()
