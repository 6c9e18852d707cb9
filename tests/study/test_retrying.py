"""`--retry-failed`: failed trials run again, and a round is paid for only if that brings a result."""

import shutil

import pytest

import pbtune
from pbtune.errors import StorageError
from pbtune.execution import tasks
from pbtune.search.dispatch import Dispatcher
from pbtune.store.records import Outcome
from pbtune.trial.events import Failure
from tests.seal.helpers import Home
from tests.support import Study, blobs, invoke, resume, run, snapshot, tiny

pytestmark = pytest.mark.usefixtures("every_epoch")

FLAGS = ("--retry-failed", "--in-process", "--no-mlflow")
STUDY = tiny(prior__lr=[0.02, 0.001], prior__model="linear")


@pytest.fixture
def failing(monkeypatch):
    """The numbers of the trials that fail, just as they would have completed."""
    report_trial, numbers = tasks.report_trial, set()

    def report(context, number, params):
        for events in report_trial(context, number, params):
            yield [Failure("no room") if isinstance(each, Outcome) and number in numbers else each for each in events]

    monkeypatch.setattr(tasks, "report_trial", report)
    return numbers


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return run(STUDY, tmp_path_factory.mktemp("calm"), blobs())


@pytest.fixture
def study(calm, failing, tmp_path):
    """Certified, though its best trial failed."""
    failing.add(calm.certificate["drawn"]["trial"])
    return run(STUDY, tmp_path, blobs())


def test_a_retried_trial_competes_in_a_new_round_that_pays_its_own_share(study, calm, failing):
    first, priors = study.certificate, snapshot(study.path / "priors")
    other = study.store.trial(first["drawn"]["trial"])
    assert "--retry-failed" in " ".join(str(study).split())
    failing.clear()
    assert resume(study.path).certificate == first
    invoke("resume", study.path, *FLAGS)
    second, once = study.certificate, calm.certificate
    assert (second["rounds"], second["trials"], second["priors"]) == (2, 2, first["priors"])
    assert (second["drawn"]["round"], second["drawn"]["posterior"]) == (2, once["drawn"]["posterior"])
    assert second["drawn"]["delta"] < once["drawn"]["delta"]
    assert second["holdout"]["bound"] == once["holdout"]["bound"] < first["holdout"]["bound"]
    assert (study.store.trial(other.number), snapshot(study.path / "priors")) == (other, priors)
    assert pbtune.verify(study.path).risks_measured
    assert resume(study.path, retry_failed=True).certificate == second


def test_a_trial_that_fails_again_costs_no_round(study, failing):
    [number], first = failing, study.certificate
    ended = study.store.trial(number).ended
    assert resume(study.path, retry_failed=True).certificate == first
    assert (study.store.trial(number).state, study.store.trial(number).ended != ended) == ("failed", True)


@pytest.mark.parametrize("finish_first", [False, True])
def test_an_interrupted_retry_goes_on(study, failing, monkeypatch, finish_first):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    failing.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
        patch.setattr(Dispatcher, "started", interrupt)
        resume(study.path, retry_failed=True)
    assert "--retry-failed" in stopped.value.__notes__[0]
    if finish_first:
        assert resume(study.path, finish=True).certificate["rounds"] == 1
    assert resume(study.path, trials=2 if finish_first else None).certificate["rounds"] == 2


def test_a_retry_cannot_swap_the_prior_that_the_failed_trial_measured(study, failing, tmp_path):
    [number] = failing
    other = run(STUDY | {"seed": 1}, tmp_path / "other", blobs())
    for folder in (study.path / "priors").iterdir():
        if any(study.store.trial(number).curve[-2].sha256 in each.read_text() for each in folder.glob("*.json")):
            shutil.copytree(other.path / "priors" / folder.name, folder, dirs_exist_ok=True)
    with pytest.raises(StorageError, match="is not the prior that this study measured"):
        resume(study.path, retry_failed=True)


def test_finishing_and_retrying_exclude_each_other(calm):
    with pytest.raises(pbtune.InputError, match="--finish starts no more trials"):
        resume(calm.path, finish=True, retry_failed=True)


def test_an_opening_is_retried_and_never_gets_a_second_round(failing, tmp_path):
    home, final = Home(tmp_path), tmp_path / "runs" / "s-final"
    failing.add(0)
    home.run("s", prior__lr=[0.02, 0.01])
    with pytest.raises(pbtune.InputError, match="has failed trials, which `unseal` does not run"):
        home.unseal("s", retry_failed=True)
    assert not final.exists()
    with pytest.raises(pbtune.PbtuneError, match="no trial completed"):
        home.unseal("s")
    failing.clear()
    invoke("unseal", home.runs / "s", *FLAGS)
    opening = Study(final)
    stated = opening.certificate
    assert (stated["rounds"], stated["seal"]["opening"]) == (1, 1)
    record = opening.store.trial(0)
    opening.store.save_trial(record.model_copy(update={"state": type(record.state).FAILED}))
    assert resume(final, retry_failed=True).certificate == stated
