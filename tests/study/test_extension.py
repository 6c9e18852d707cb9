"""Extending a study with other posterior-side settings."""

import shlex
import shutil

import pytest
from typer.testing import CliRunner

import pbtune
from pbtune.cli.main import app
from pbtune.execution.tasks import RoundQueue
from pbtune.search.dispatch import Dispatcher
from pbtune.tracking.runs import trial_content
from tests.support import ROOT, Study, blobs, customers, invoke, reseal, resume, run, snapshot, tiny, write_study

HERE = ("--in-process", "--no-mlflow")
DATA = {"source": "people.csv", "target": "outcome"}
STUDY = tiny(data=DATA, prior__lr=[0.01, 0.02], prior__model="linear", posterior__start="last")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("extension")
    customers(120).to_csv(home / "people.csv", index=False)
    run(write_study(home / "s.yaml", STUDY), home / "runs")
    return home


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(home := shutil.copytree(finished, tmp_path / "home"))
    study = Study(home / "runs" / "s")
    study.store.update_progress(bases=[str(home)])
    return study


def column(study, key):
    return study.dataframe()[key].tolist()


@pytest.mark.parametrize(("changes", "repeats"), [((), True), (("--set", "posterior.lr=[1e-4, 1e-3]"), False)])
def test_an_extension_says_when_it_can_only_repeat_settings(tmp_path, changes, repeats):
    customers(120).to_csv(tmp_path / "people.csv", index=False)
    study = write_study(tmp_path / "s.yaml", STUDY | {"search": {"sampler": "random", "trials": 2}})
    run(study, tmp_path / "runs")
    said = CliRunner().invoke(app, ["resume", str(tmp_path / "runs" / "s"), "--trials", "3", *changes, *HERE])
    assert (said.exit_code, "only 2 combinations of settings" in said.output) == (0, repeats)


def test_new_trials_get_the_new_settings_and_nothing_more_is_paid_for_the_priors(study):
    before, trials = study.certificate, snapshot(study.path / "trials")
    command = ("resume", study.path, "--trials", 4, "--set", "posterior.epochs=3", *HERE)
    invoke(*command)
    after, records = study.certificate, list(study.store.trials())
    assert column(study, "posterior.epochs") == [1, 1, 3, 3]
    assert [max(each.epoch for each in record.curve if each.phase == "posterior") for record in records] == [1, 1, 3, 3]
    logged = [trial_content(study.store, each, each.state, []).params for each in records]
    assert [each["posterior.epochs"] for each in logged] == ["1", "1", "3", "3"]
    assert snapshot(study.path / "trials").items() >= trials.items()
    assert (after["rounds"], after["priors"], after["holdout"]) == (2, before["priors"], before["holdout"])
    assert study.store.rounds()[1].results.drawn.candidates == before["drawn"]["candidates"]
    assert pbtune.verify(study.path).risks_measured
    done = snapshot(study.path)
    invoke(*command)
    invoke("run", "s.yaml", "--resume", *HERE)  # a requeued job undoes nothing
    assert snapshot(study.path) == done


def test_a_winner_from_outside_the_frozen_space_is_certified_and_verifies(tmp_path):
    first = run(
        tiny(prior__model="linear", prior__epochs=0, prior__variance=0.1, posterior__epochs=0), tmp_path, blobs()
    )
    study = resume(first.path, trials=2, overrides={"posterior.epochs": 20, "posterior.lr": 0.05})
    assert study.certificate["drawn"]["params"] == {"posterior.epochs": 20, "posterior.lr": 0.05}
    assert pbtune.verify(
        shutil.copytree(study.bundle, study.path / "shipped"), data=study.path / "given" / "data.npz"
    ).risks_measured


@pytest.mark.parametrize("kind", ["drawn", "holdout"])
@pytest.mark.parametrize("params", [{"prior.lr": 0.015}, {"prior.epochs": 3}])
def test_a_winner_from_outside_the_priors_grid_does_not_verify(study, kind, params):
    reseal(study.bundle / "certificate.json", lambda content: content[kind]["params"].update(params))
    with pytest.raises(pbtune.VerificationError, match="paid for nothing else|does not search"):
        pbtune.verify(study.path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"posterior.start": ["last", "best"]}, "trials": 4}, "weight to its last epoch"),
        ({"overrides": {"posterior.lr": 0.1, "prior.lr": 0.1}, "trials": 4}, "prior.lr"),
        ({"overrides": {"posterior.lr": 0.1}}, r"total above 2 \(4 for the whole grid\)"),
        ({"overrides": {"posterior.lr": 0.1}, "trials": 5}, "size of its grid, 4"),
        ({"overrides": {"posterior.lr": 0.1}, "finish": True}, "starts no more trials"),
        ({"overrides": {"posterior.lrr": 0.1}, "trials": 4}, "did you mean lr"),
        ({"overrides": {"posterior": 3}, "trials": 4}, "must be a mapping"),
        ({"overrides": {"posterior.objective": "absent.py:f"}, "trials": 4}, "no file"),
        ({"overrides": {"posterior.objective": "bad.py:f"}, "trials": 4}, "ZeroDivisionError"),
    ],
)
def test_what_changes_the_weights_or_cannot_run_is_refused_and_not_stored(study, options, message):
    (study.path.parents[1] / "bad.py").write_text("def f(risk): return 1 / 0")
    with pytest.raises(pbtune.InputError, match=message):
        resume(study.path, **options)
    progress = study.store.progress()
    assert (progress.extensions, progress.budget, list(study.path.glob("code/*"))) == ([], 2, [])


def test_starting_from_the_last_epoch_later_on_keeps_the_frozen_weights(tmp_path):
    first = run(tiny(prior__epochs=3, posterior__start="best", data=DATA), tmp_path, customers(120))
    study = resume(first.path, trials=2, overrides={"posterior.start": "last"})
    assert study.store.trial(1).prior_epoch == 3
    assert study.store.rounds()[1].results.drawn.candidates in (2, 4)  # and not 1, as with `last` from the start


def test_an_open_round_is_finished_first_and_the_printed_command_goes_on(study, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    for stopped, method, lr, trials in ((RoundQueue, "start", 0.01, 3), (Dispatcher, "propose", 0.02, 4)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
            patch.setattr(stopped, method, interrupt)
            resume(study.path, trials=trials, overrides={"posterior.lr": lr})
    assert [(each.trials, bool(each.results)) for each in study.store.rounds()] == [(2, True), (3, True)]
    invoke(*shlex.split(caught.value.__notes__[0])[4:])
    assert (column(study, "posterior.lr"), study.certificate["rounds"]) == ([1e-4, 1e-4, 0.01, 0.02], 3)


def test_an_edited_file_extends_its_study_with_its_own_objective(study):
    home = study.path.parents[1]
    (home / "mine.py").write_text("def objective(risk): return risk")
    edited = STUDY | {"posterior": STUDY["posterior"] | {"objective": ["seeger", "mine.py:objective"]}}
    write_study(home / "s.yaml", edited)
    with pytest.raises(pbtune.InputError, match="posterior.objective.*--resume extends"):
        resume(study.path, trials=3, overrides={"posterior.z": 3})
    invoke("run", "s.yaml", "--resume", *HERE)
    assert column(study, "posterior.objective") == ["seeger"] * 2 + ["mine.py:objective"] * 2
    assert (set(column(study, "state")), pbtune.verify(study.path).risks_measured) == ({"complete"}, True)
    assert column(resume(study.path, trials=5, overrides={"posterior.z": 3}), "posterior.z") == [4, 4, 4, 4, 3]
    (home / "mine.py").write_text("def objective(risk): return 2 * risk")
    with pytest.raises(pbtune.InputError, match="mine.py has changed"):
        resume(study.path, trials=6)


@pytest.mark.parametrize("name", ["table", "regression"])
def test_a_study_of_format_1_finishes_what_is_open_with_its_own_settings(name, tmp_path):
    home = shutil.copytree(ROOT / "tests" / "released" / "format-1", tmp_path / "home")
    study = Study(home / "runs" / name)
    earlier, frozen = study.store.trial_numbers(), study.store.manifest.settings["posterior"]["objective"]
    resume(study.path, trials=4, overrides={"posterior.objective": "quadratic"})
    assert column(study, "posterior.objective") == [frozen] * len(earlier) + ["quadratic"] * (4 - len(earlier))
    assert (study.certificate["versions"]["accounting"], set(column(study, "state"))) == (1, {"complete"})
    assert pbtune.verify(study.path, allow_code=True).risks_measured
