"""What `run` and `resume` refuse before Ray starts, and what a damaged folder costs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pbtune
from benchmarks import probed_study
from pbtune.common.credentials import public_form, scrubbed
from pbtune.errors import StorageError
from pbtune.store.records import TrialRecord
from pbtune.tracking.address import checked_uri
from pbtune.training.prior_trainer import PriorTrainer
from pbtune.trial.run import run_trial
from tests.support import blobs, closed_port, command, create, invoke, resume, run, snapshot, tiny


@pytest.fixture
def folder(tmp_path):
    return create(probed_study.write_inputs(tmp_path), tmp_path / "runs")


@pytest.fixture(scope="module")
def undamaged(tmp_path_factory):
    home = tmp_path_factory.mktemp("undamaged")
    return probed_study.results(run(probed_study.write_inputs(home), home / "runs").store)


def test_bad_input_ends_with_status_2_no_traceback_and_no_folder(tmp_path):
    done = command("run", probed_study.write_inputs(tmp_path), "--set", "prior.lrr=3", cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "study.yaml: prior.lrr = 3: unknown key; did you mean lr?" in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"resources.cpus": 9999}}, "resources.cpus = 9999.*this machine has"),
        ({"overrides": {"data.source": "nowhere.csv"}}, "data.source.*no file"),
        ({"address": "ray://127.0.0.1:1"}, "ray job submit"),
        ({"address": closed_port()}, "cannot be joined"),
        ({"address": "auto", "in_process": True}, "takes neither --address"),
        ({"tracking_uri": "http://127.0.0.1", "mlflow": False}, "give one of them"),
        ({"tracking_uri": "./mlruns"}, "tracking URI must start"),
    ],
)
def test_run_refuses(tmp_path, options, message):
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.run(probed_study.write_inputs(tmp_path), workspace=tmp_path / "runs", **options)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("flags", "message"), [([], "this machine has 0 GPUs"), (["--in-process"], "torch ")])
def test_run_refuses_a_gpu_that_is_not_there(tmp_path, flags, message):
    done = command(
        "run",
        probed_study.write_inputs(tmp_path),
        "--set",
        "resources.gpus=1",
        *flags,
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (done.returncode, f"resources.gpus = 1.0: {message}" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "study.yaml", "--workspace", "gs://bucket/runs"], "gs:// is not supported"),
        (["run", "study.yaml", "--workspace", "s3://key:hunter2@bucket/runs"], "credentials go in the AWS_"),
        (["status", "s3://bucket/../runs"], "s3://BUCKET/PREFIX"),
        (["export", "runs/study", "--csv", "s3://bucket/trials.csv"], "only a workspace"),
        (["certify", "rows.npz", "--predictions", "y", "--out", "s3://bucket/out"], "only a workspace"),
    ],
)
def test_an_address_makes_no_local_folder(folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pbtune.InputError, match=message) as caught:
        invoke(*arguments)
    assert ("hunter2" in str(caught.value), list(tmp_path.glob("?[3s]:*"))) == (False, [])


def test_a_ray_that_does_not_start_is_tried_again_and_then_explained(tmp_path, monkeypatch):
    cores = []

    def too_slow(**options):
        cores.append(options["num_cpus"])
        raise Exception("the node was not up in time")

    monkeypatch.setattr("ray.init", too_slow)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        with pytest.raises(pbtune.PbtuneError, match="Ray did not start.*not up in time") as caught:
            pbtune.run(probed_study.write_inputs(tmp_path), workspace=tmp_path / "runs", mlflow=False)
    finally:
        os.sched_setaffinity(0, allowed)
    assert (cores, "pbtune resume" in caught.value.__notes__[0]) == ([1, 1], True)


def test_run_never_overwrites(folder, tmp_path):
    before = snapshot(folder.path)
    with pytest.raises(pbtune.InputError, match="exists already.*pbtune resume"):
        pbtune.run(tmp_path / "study.yaml", workspace=tmp_path / "runs")
    assert snapshot(folder.path) == before


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda home: np.savez(home / "rows.npz", x=np.eye(200, 4), y=np.arange(200) % 2),
            "data has changed: some values",
        ),
        (
            lambda home: np.savez(home / "rows.npz", x=np.eye(20, 4), y=np.arange(20) % 2),
            r"had \d+ rows and now has \d+",
        ),
        (lambda home: [each.unlink() for each in home.rglob("*.np?")], "--set data.source"),
        (lambda home: edit(home / "study.yaml", "split: 0.5", "split: 0.6"), "prior.split was 0.5 and is now 0.6"),
        (lambda home: edit(home / "slow.py", "0.1", "0.2"), "slow.py has changed"),
        (
            lambda home: edit(next(home.glob("runs/study/code/*/slow.py")), "0.1", "0.2"),
            "slow.py is missing or has changed",
        ),
        (
            lambda home: edit(home / "runs/study/study.yaml", "delta: 0.05", "delta: 0.5"),
            "certificate.delta was 0.05 and is now 0.5",
        ),
        (lambda home: edit(home / "runs/study/study.json", '"draws": 20', '"draws": 1'), "certificate.draws"),
    ],
)
def test_resume_names_what_has_changed(folder, tmp_path, change, message):
    folder.store.update_progress(bound_rows_read=True)
    change(tmp_path)
    with pytest.raises(pbtune.InputError, match=message):
        resume(folder.path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"prior.epochs": 9}}, "prior.epochs was 3 and is now 9"),
        ({"overrides": {"data.test": 0.1}}, "data.test was"),
        ({"overrides": {"certificate.also_log": "a.py:b"}}, "certificate.also_log was"),
        ({"trials": 3}, "give the total"),
        ({"trials": 5}, "size of its grid"),
    ],
)
def test_resume_refuses_other_settings(folder, options, message):
    with pytest.raises(pbtune.InputError, match=message):
        resume(folder.path, **options)


def test_resume_refuses_a_trial_off_the_grid(folder):
    folder.store.add_trial(TrialRecord(number=0, params={"prior.lr": 0.03, "posterior.lr": 1e-4}))
    with pytest.raises(pbtune.InputError, match="prior.lr = 0.03.*paid for nothing else"):
        resume(folder.path)


def test_resume_follows_moved_data_and_will_not_draw_a_lost_round_again(folder, tmp_path, undamaged):
    (tmp_path / "rows.npz").rename(tmp_path / "moved.npz")
    study = resume(folder.path, overrides={"data.source": tmp_path / "moved.npz"})
    assert (probed_study.results(folder.store), pbtune.verify(study.path, allow_code=True).risks_measured) == (
        undamaged,
        True,
    )
    (folder.path / "rounds" / "001" / "round.json").unlink()
    folder.store.update_progress(state="running")
    with pytest.raises(StorageError, match="twice"):
        resume(folder.path)


@pytest.mark.parametrize(
    ("events", "pattern"),
    [
        (5, "priors/*/*.optimizer"),
        (5, "priors/*/epoch-0002.safetensors"),
        (9, "priors/*/epoch-*.safetensors"),
        (9, "trials/*/checkpoint.*"),
    ],
)
def test_a_damaged_file_is_named_and_made_again_to_the_bit(folder, undamaged, events, pattern, capsys):
    params = undamaged["trials"][0][2]
    folder.store.add_trial(TrialRecord(number=0, params=params))
    trial = run_trial(folder.context(), 0, params)
    for _ in range(events):
        next(trial)
    trial.close()  # which waits for its checkpoint
    for path in folder.path.glob(pattern):
        path.write_bytes(path.read_bytes()[:-2] + b"\x55\x55")
    resume(folder.path)
    assert "damaged" in capsys.readouterr().err
    assert probed_study.results(folder.store) == undamaged


def test_a_lost_note_does_not_let_an_epoch_be_trained_again(folder):
    resume(folder.path)
    written = {path: path.stat().st_mtime_ns for path in folder.path.glob("priors/*/*.safetensors")}
    for path in (*folder.path.glob("priors/*/epoch-000?.json"), *folder.path.glob("trials/*/trial.json")):
        path.unlink()
    folder.store.update_progress(state="running")
    resume(folder.path)
    assert [trial.state for trial in folder.store.trials()] == ["complete"] * 4
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_deleted_priors_are_trained_again_only_to_the_same_hashes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(probed_study.write_inputs(tmp_path).parent)
    document = probed_study.STUDY | {"search": {"sampler": "grid", "trials": 2}}
    kept, lost, other = (run(document, tmp_path / name) for name in ("kept", "lost", "other"))
    for study in (lost, other):
        shutil.rmtree(study.path / "priors")
    for study in (kept, lost):
        resume(study.path, trials=4)
    assert "was damaged or missing; it was trained again" in capsys.readouterr().err
    assert probed_study.results(lost.store) == probed_study.results(kept.store)

    train_epoch = PriorTrainer.train_epoch
    monkeypatch.setattr(PriorTrainer, "train_epoch", lambda self, epoch: train_epoch(self, epoch + 1))
    with pytest.raises(StorageError, match="does not give the same bits"):
        resume(other.path, trials=4)
    assert other.certificate["rounds"] == 1


def test_other_priors_do_not_take_the_place_of_deleted_ones(tmp_path, monkeypatch):
    document = tiny(prior__lr=[0.01, 0.02], search__trials=1)
    study = run(document, tmp_path / "own", blobs(60))
    train_epoch = PriorTrainer.train_epoch
    monkeypatch.setattr(PriorTrainer, "train_epoch", lambda self, epoch: train_epoch(self, epoch + 1))
    shutil.rmtree(study.path / "priors")
    shutil.copytree(run(document, tmp_path / "other", blobs(60)).path / "priors", study.path / "priors")
    with pytest.raises(StorageError, match="not the prior that this study measured"):
        resume(study.path, trials=2)
    for name in ("priors", "trials"):
        shutil.rmtree(study.path / name)
    with pytest.raises(StorageError, match="is missing, and so is its hash"):
        resume(study.path, trials=2)


def test_deleted_fixed_features_are_not_made_again(tmp_path):
    prior = {
        "split": 0,
        "model": "linear",
        "features": "fourier",
        "feature_args": {"count": 4},
        "variance": 0.01,
    }
    document = {"name": "s", "data": {"source": "digits"}, "prior": prior, "search": {"trials": 1, "sampler": "grid"}}
    study = run(document | {"posterior": {"lr": [0.01, 0.02], "epochs": 1}}, tmp_path)
    next(study.path.glob("priors/map-*")).unlink()
    with pytest.raises(StorageError, match="is missing, and so is its hash"):
        resume(study.path, trials=2)


@pytest.mark.parametrize(("cpus", "is_told"), [(1.5, False), (2, True)])
def test_a_resume_says_when_other_threads_may_change_the_figures(folder, monkeypatch, capsys, cpus, is_told):
    monkeypatch.setattr("pbtune.execution.resources.usable_cpus", lambda: 2)
    resume(folder.path, overrides={"resources.cpus": cpus})
    assert ("figures may differ" in capsys.readouterr().err) == is_told


def test_a_damaged_record_is_named_with_the_remedy(folder):
    resume(folder.path)
    (folder.path / "trials/00001/trial.json").write_text("{")
    with pytest.raises(StorageError, match="00001/trial.json is damaged.*delete it"):
        pbtune.Study(folder.path).status()


def test_help_and_status_load_neither_torch_nor_ray(folder):
    program = (
        "import sys; sys.modules.update(torch=None, ray=None, mlflow=None); from pbtune.cli.main import main; main()"
    )
    for arguments in (["--help"], ["run", "--help"], ["--version"], ["status", folder.path]):
        subprocess.run([sys.executable, "-c", program, *arguments], check=True, capture_output=True)


def test_credentials_are_kept_out_of_messages():
    uri = "postgresql://me:p%40ss/w@rd@db:5432/x?password=other"
    assert public_form(uri + "&sslmode=require") == "postgresql://db:5432/x?sslmode=require"
    with pytest.raises(pbtune.InputError, match="%40"):
        checked_uri("postgresql://db/x?user=me@corp&password=other")
    assert public_form(uri) == "postgresql://db:5432/x"
    assert not {"p@ss", "w@rd", "other"} & set(
        scrubbed(f"no {uri} or p@ss/w@rd or other", uri).replace("/", " ").split()
    )
