"""Errors that pass, time limits, logs and mended code, in whole studies in this process."""

import errno
import json
import os
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pbtune
from benchmarks import probed_study
from pbtune.config.keys import seconds_of
from pbtune.errors import DamagedFileError, InterruptedWorkError
from pbtune.store import layout
from pbtune.store.tensors import read_tensors
from pbtune.training.prior_trainer import PriorTrainer
from pbtune.trial.prior_cache import PriorCache
from tests.support import Study, blobs, command, create, invoke, resume, run, snapshot, tiny, write_study

FLAGS = ("--in-process", "--no-mlflow")
# `check` trains on no more than a few rows, and so passes.
MODEL = """import os, sys, time, torch

class Net(torch.nn.Linear):
    def forward(self, rows):
        if len(rows) == {rows} and (left := int(os.environ.get("MISHAPS", 0))):
            os.environ["MISHAPS"] = str(left - 1)
            {mishap}
        return super().forward(rows)
"""
PRIOR_BATCH, POSTERIOR_BATCH = 37, 50


@pytest.fixture
def study_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("rows.npz", **dict(zip("xy", blobs(), strict=True)))

    def write(mishap, times, rows=PRIOR_BATCH, **settings):
        monkeypatch.setenv("MISHAPS", str(times))
        (tmp_path / "net.py").write_text(MODEL.format(rows=rows, mishap=mishap))
        own = {"data__source": "rows.npz", "prior__model": "net.py:Net", "prior__batch_size": PRIOR_BATCH}
        return write_study(tmp_path / "s.yaml", tiny(**own, **settings))

    return write


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`')",
        "RuntimeError('cuDNN error: CUDNN_STATUS_INTERNAL_ERROR')",
        "torch.OutOfMemoryError('no room')",
        "MemoryError()",
        "RuntimeError('unable to mmap 80 bytes from file <w>: Cannot allocate memory (12)')",
    ],
)
def test_an_error_that_passes_changes_no_result(study_file, error, pauses):
    disturbed = run(study_file(f"raise {error}", 2), "runs")
    assert probed_study.results(disturbed.store) == probed_study.results(run("s.yaml", "calm").store)
    assert [trial["restarts"] for trial in disturbed.status()["trials"]] == [2]
    first, second = filter(None, pauses)
    assert first <= 5 < second <= 20


def test_an_error_that_stays_fails_its_trial_with_its_own_words(study_file):
    with pytest.raises(
        pbtune.PbtuneError, match=r"OutOfMemoryError: no room; lower the batch.* \(at net.py:7: raise torch"
    ):
        run(study_file("raise torch.OutOfMemoryError('no room')", 99), "runs")


def fails_once(function, error):
    errors = [error]

    def call(*arguments, **options):
        if errors:
            raise errors.pop()
        return function(*arguments, **options)

    return call


def test_a_failed_mapping_is_no_bad_checkpoint_and_fails_no_trial(study_file, monkeypatch):
    save_file(torch.nn.Linear(6, 3).state_dict(), "w.safetensors")
    study = create(study_file("pass", 0, prior__weights="w.safetensors", prior__weights_never_saw_data=True), "runs")
    refused = RuntimeError("unable to mmap 80 bytes from file <w>: Cannot allocate memory (12)")
    monkeypatch.setattr("safetensors.torch.load_file", fails_once(load_file, refused))
    trial = resume(study.path).store.trial(0)
    assert (trial.state, ["not enough memory to read" in each.message for each in trial.faults]) == ("complete", [True])


def test_a_failed_mapping_is_no_damaged_cache(tmp_path, monkeypatch):
    study = create(tiny(), tmp_path, blobs())
    monkeypatch.setattr(np, "load", fails_once(np.load, OSError(errno.ENOMEM, "Cannot allocate memory")))
    with pytest.raises(InterruptedWorkError, match="not enough memory to map .*inputs.npy"):
        study.context()


def test_a_file_that_a_submitted_job_lacks_is_traced_to_the_upload(tmp_path, monkeypatch):
    (uploaded := tmp_path / "runtime_resources" / "working_dir_files" / "package").mkdir(parents=True)
    notes = []
    for folder in (uploaded, tmp_path):
        monkeypatch.chdir(folder)
        with pytest.raises(pbtune.InputError, match="there is no file") as missing:
            run(tiny(data__source="ignored.csv"), tmp_path / "runs")
        notes.append(".gitignore" in "".join(getattr(missing.value, "__notes__", [])))
    assert notes == [True, False]


BUGS = """import torch
from beside import looked_up

class Net(torch.nn.Linear):
    def __init__(self, in_features, outputs):
        super().__init__(in_features, outputs)

    def forward(self, rows):
        return looked_up() if self.training else super().forward(rows)

def factory(outputs):
    return torch.zeros(2) @ torch.zeros(3)

def objective(risk):
    return risk.no_such_thing

def circle(outputs):
    raise (error := KeyError()) from error
"""


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"prior__model": "bugs.py:Net"}, "KeyError: 'oops' (at beside.py:2: return {}['oops'])"),
        ({"prior__model": "bugs:factory"}, "(at bugs.py:12: return torch.zeros(2) @ torch.zeros(3))"),
        ({"prior__model": "lab:net"}, "(at lab/__init__.py:2: return 1 / 0)"),
        ({"posterior__objective": "bugs.py:objective"}, "(at bugs.py:15: return risk.no_such_thing)"),
        ({"prior__model": "bugs.py:circle"}, "(at bugs.py:18: raise (error := KeyError()) from error)"),
        ({"prior__model": "bugs.py:missing"}, "defines no 'missing'"),
    ],
)
def test_a_bug_that_check_finds_shows_the_users_line(study_file, tmp_path, settings, ending):
    (tmp_path / "bugs.py").write_text(BUGS)
    (tmp_path / "beside.py").write_text("def looked_up():\n    return {}['oops']\n")
    (installed := tmp_path / "site-packages" / "lab").mkdir(parents=True)
    (installed / "__init__.py").write_text("def net(outputs):\n    return 1 / 0\n")
    study = write_study(tmp_path / "s.yaml", tiny(data__source="rows.npz", **settings))
    done = command("check", study, env=os.environ | {"PYTHONPATH": os.pathsep.join([str(installed.parent), *sys.path])})
    assert (done.returncode, done.stderr.rstrip().endswith(ending)) == (2, True), done.stderr


def test_a_broken_gpu_stops_a_study_in_process_and_fails_no_trial(study_file, tmp_path):
    with pytest.raises(pbtune.PbtuneError, match="the GPU failed in trial 0: illegal memory access"):
        run(study_file("raise torch.AcceleratorError('illegal memory access')", 1), "runs")
    [settings] = tmp_path.glob("runs/*/study.yaml")
    assert list(resume(settings.parent).dataframe()["state"]) == ["complete"]


def test_logs_show_what_a_trial_printed_where_it_ran_and_the_users_line(study_file, capsys):
    mishap = "print('bar 1\\rbar 2\\ntrial 9: complete\\x1b[2J'); print('oh', file=sys.stderr); 1 / 0"
    study = run(study_file(mishap, 1, POSTERIOR_BATCH, posterior__lr=[1e-4, 1e-3]), "runs")
    assert "ZeroDivisionError: division by zero (at net.py:7: print(" in capsys.readouterr().err
    shown = invoke("logs", study.path, 0)
    assert shown.startswith("trial 0: failed on ")
    assert all(each in shown for each in ("device cpu", "\n    bar 2\n    trial 9: complete\\x1b[2J\n    oh\n"))
    assert 'net.py", line 7, in forward' in shown
    assert [line[:17] for line in invoke("logs", study.path).splitlines() if line[:1] == "t"] == [
        "trial 0: failed o",
        "trial 1: complete",
    ]
    with pytest.raises(pbtune.InputError, match="no trial 7; its trials go up to 1"):
        invoke("logs", study.path, 7)


def test_a_trial_that_hangs_is_started_again(study_file):
    run(study_file("time.sleep(1000)", 0), "calm")  # what is imported on first use is then not on the clock
    study = run(study_file("time.sleep(1000)", 1, search__trial_timeout=4), "runs")
    [fault] = study.store.trial(0).faults
    assert (fault.kind, "time.sleep(1000)" in fault.traceback) == ("hang", True)
    assert probed_study.results(study.store) == probed_study.results(Study("calm/s").store)


def test_a_trial_that_takes_too_long_fails_and_can_be_given_more_time(study_file):
    with pytest.raises(pbtune.PbtuneError, match="longer than search.trial_timeout"):
        run(study_file("pass", 0, search__trial_timeout=1e-9), "runs")
    assert resume("runs/s", overrides={"search.trial_timeout": "1h"}).certificate


def test_a_search_that_is_out_of_time_certifies_what_has_finished_and_can_go_on(study_file, capsys):
    study = run(study_file("pass", 0, posterior__lr=[1e-5, 1e-4, 1e-3], search__timeout=1e-9), "runs")
    assert (study.certificate["trials"], "--trials 3" in capsys.readouterr().err) == (1, True)
    assert pbtune.verify(study.path, allow_code=True).risks_measured
    again = resume(study.path, trials=3, overrides={"search.timeout": None}).certificate
    assert (again["trials"], again["rounds"]) == (3, 2)


def test_the_time_of_earlier_launches_counts(study_file):
    study = create(study_file("pass", 0, posterior__lr=[1e-5, 1e-4], search__timeout="4h"), "runs")
    study.store.update_progress(search_seconds=4 * 3600)
    assert resume(study.path).certificate["trials"] == 1


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("90", 90), ("20m", 1200), ("1.5h", 5400), ("1h 30min", 5400), ("2 days", 172800)],
)
def test_times_are_read_as_people_write_them(written, seconds):
    assert seconds_of("search.timeout", written) == seconds


@pytest.mark.parametrize("written", [0, -1, "", "soon", "4 months", "1:30", "0m", True, "1e999s"])
def test_what_is_no_time_is_refused(written):
    with pytest.raises(pbtune.InputError, match="search.timeout"):
        pbtune.check({"data": {"source": "digits"}, "search": {"timeout": written}})


def test_status_of_a_running_study_shows_its_slots_its_epochs_and_the_time_left(study_file):
    study = run(study_file("pass", 0, posterior__lr=[1e-5, 1e-4, 1e-3]), "runs")
    first, second, _ = study.store.trials()
    with (store := Study(study.path).store).driving():
        store.update_progress(state="running", slots=2, budget=6)
        store.storage.remove(layout.trial_folder(2))
        store.save_trial(first.model_copy(update={"started": 1000.0, "ended": 4600.0}))
        running = {"state": type(second.state).RUNNING, "started": time.time(), "ended": None, "metrics": {}}
        store.save_trial(second.model_copy(update=running | {"curve": second.curve[:1]}))
        text, status = invoke("status", study.path), json.loads(invoke("status", study.path, "--json"))
    assert "1 of 2 slots in use; time left: about 2.5 h" in text
    assert all(each in text.splitlines()[5] for each in ("running", "prior 1/2", second.node, "cpu"))
    assert (status["slots_in_use"], status["trials"][1]["epoch"]) == (1, 1)


@pytest.mark.parametrize("command", [("resume", "runs/s"), ("run", "s.yaml", "--resume")])
def test_code_that_failed_before_any_bound_row_was_read_may_be_mended(study_file, command):
    with pytest.raises(pbtune.PbtuneError) as failed:
        run(study_file("1 / 0", 99), "runs")
    assert "you may mend your code and resume" in failed.value.__notes__[-1]
    Study("runs/s").store.storage.write("priors/of-the-old-code/epoch-0001.json", b"")
    study_file("pass", 0)
    invoke(*command, *FLAGS)
    mended, fresh = Study("runs/s"), run("s.yaml", "fresh")
    assert probed_study.results(mended.store) == probed_study.results(fresh.store)
    assert mended.store.manifest.files == fresh.store.manifest.files
    assert not (mended.path / "priors/of-the-old-code").exists()
    assert pbtune.verify(mended.path, allow_code=True).risks_measured


@pytest.mark.parametrize("rows", [POSTERIOR_BATCH, 512], ids=["in the posterior", "while the first was measured"])
def test_code_that_has_met_a_bound_row_may_not_be_mended(study_file, rows):
    with pytest.raises(pbtune.PbtuneError) as failed:
        run(study_file("1 / 0", 99, rows), "runs")
    assert "mend" not in "".join(failed.value.__notes__)
    study_file("pass", 0)
    with pytest.raises(pbtune.InputError, match="net.py has changed"):
        resume("runs/s")


def test_mended_code_is_checked_as_new_code_is_and_a_refusal_loses_nothing(study_file, tmp_path):
    study = create(study_file("pass", 0), "runs")
    before = snapshot(study.path)
    (tmp_path / "net.py").write_text("import torch\ndef Net(): return torch.nn.Linear(6, 99)")
    with pytest.raises(pbtune.InputError, match="3 logits"):
        resume(study.path)
    assert snapshot(study.path) == before


def test_whoever_stores_an_epoch_first_has_made_the_prior(tmp_path, monkeypatch):
    study = create(tiny(), tmp_path, blobs())
    contexts = [study.context() for _ in "ab"]
    contexts[1].dataset.inputs[:] *= 2  # as another machine's rounding would, only more
    settings = contexts[0].spec.settings_at({})[0]
    first, late = (PriorCache(each, each.prepare(settings), print) for each in contexts)
    name = layout.prior_file(settings.training_key, 1, "safetensors")
    train_epoch, won = PriorTrainer.train_epoch, []

    def overtaken(trainer, epoch):
        monkeypatch.undo()
        won.extend([first.train(1), study.store.storage.read(name)])
        return train_epoch(trainer, epoch)

    monkeypatch.setattr(PriorTrainer, "train_epoch", overtaken)
    assert [late.train(1), study.store.storage.read(name)] == won
    assert read_tensors(study.store, name) is not None


def test_damaged_features_are_made_again_and_damaged_data_is_never_used(tmp_path):
    expected = probed_study.results(run(tiny(prior__features="fourier"), tmp_path / "a", blobs()).store)
    study = create(tiny(prior__features="fourier"), tmp_path / "b", blobs())
    context = study.context()
    context.prepare(context.spec.settings_at({})[0])
    for path in study.path.glob("cache/*.npy"):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content[:-400] + bytes(400))
    with pytest.raises(DamagedFileError, match="inputs.npy is damaged|targets.npy is damaged"):
        study.context()
    assert probed_study.results(resume(study.path).store) == expected


def test_an_unfinished_study_outlives_its_data_file(study_file, tmp_path):
    expected, study = probed_study.results(run(study_file("pass", 0), "calm").store), create("s.yaml", "runs")
    (tmp_path / "rows.npz").unlink()
    assert probed_study.results(resume(study.path).store) == expected
