"""`search.start_with`, and the samplers across an extension."""

import pytest

import pbtune
from pbtune.config.spec import read_spec
from pbtune.report.importances import importances
from pbtune.search.sampler import Sampler
from pbtune.store.records import Extension, TrialRecord
from tests.support import blobs, customers, resume, run, tiny, write_study

SAMPLERS = ["grid", "random", "tpe"]
STARTS = [{"prior.lr": 0.3, "posterior.lr": 1e-3}, {"prior": {"lr": 0.2}, "posterior.epochs": 7}]


def spec_of(sampler, starts=None):
    search = {"sampler": sampler, "start_with": starts}
    posterior__lr = {"min": 1e-6, "max": 1e-3, "log": True}
    return read_spec(
        tiny(name="s", data__source="digits", prior__lr=[0.1, 0.2, 0.3], posterior__lr=posterior__lr, search=search)
    )


def explore(spec, count, known=(), extensions=()):
    """The score is lowest at the largest posterior.z."""
    sampler, records = Sampler(spec, extensions), list(known)
    sampler.restore(known)
    for number in range(len(known), count):
        params = sampler.propose(number)
        score = 1 / spec.settings_at(params)[1].z + number / 1e4
        records.append(TrialRecord(number=number, params=params, state="complete", metrics={"score": score}))
        sampler.finish(records[-1])
    return records


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_first_trials_are_the_given_ones_wherever_the_study_is_cut(sampler):
    spec = spec_of(sampler, STARTS)
    whole = explore(spec, 8)
    assert whole[0].params == STARTS[0]
    assert whole[1].params.items() >= {"prior.lr": 0.2, "posterior.epochs": 7}.items()
    assert [spec.settings_at(each.params)[1].epochs for each in whole] == [1, 7, *[1] * 6]
    assert len({str(each.params) for each in whole}) == 8
    assert [explore(spec, 8, whole[:cut]) for cut in (1, 3)] == [whole, whole]
    assert spec.num_priors == spec_of(sampler).num_priors


def test_a_grid_still_has_each_point_once():
    plain, started = spec_of("grid"), spec_of("grid", STARTS)
    assert (plain.budget, started.budget, Sampler(started).grid_size()) == (12, 13, 13)
    points = [{str(each.params) for each in explore(spec, spec.budget)} for spec in (plain, started)]
    assert (points[0] < points[1], len(points[1])) == (True, 13)


def test_a_start_in_another_spelling_is_the_declared_point():
    search = {"sampler": "grid", "start_with": [{"prior.model_args.width": 8.0}]}
    spec = read_spec(
        tiny(name="s", data__source="digits", prior__model_args={"width": {"values": [8, 9]}}, search=search)
    )
    assert [repr(each.params["prior.model_args.width"]) for each in explore(spec, spec.budget)] == ["8", "9"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampler_goes_on_in_an_extensions_space(sampler):
    spec = spec_of(sampler)
    posterior = spec.posterior.written() | {"lr": 1e-3, "z": [2.0, 4.0, 30.0], "objective": ["catoni", "seeger"]}
    earlier, extensions = explore(spec, 12), [Extension(first_trial=12, posterior=posterior)]
    whole = explore(spec, 27, earlier, extensions)
    later = [spec.settings_at(each.params)[1] for each in whole[12:]]
    assert ({each.lr for each in later}, {each.z for each in later}) == ({1e-3}, {2, 4, 30})
    assert len({str(spec.settings_at(each.params)) for each in whole}) == 27
    assert explore(spec, 27, whole[:15], extensions) == whole
    shares = importances([each.settings(spec.written()) for each in whole], [each.score for each in whole])
    assert shares["posterior.z"] > shares["prior.lr"]
    again = spec.settings_at(Sampler(spec, extensions).propose(3))[1]  # as after its record was deleted
    assert (again.z, again.objective) == (4, "seeger")
    if sampler == "grid":  # 3 of the new 18 points are old ones
        assert Sampler(spec, extensions).grid_size() == 27


@pytest.mark.parametrize(
    ("starts", "message"),
    [
        ([{"prior.lr": 0.015}], r"start_with\[0\]: prior.lr = 0.015.*pays for nothing else"),
        ([{}, {"prior.epochs": 3}], r"start_with\[1\]: prior.epochs = 3.*pays for nothing else"),
        ([{"prior.model_args.width": 3}], "unknown key"),
        ([{"prior.split": True}], "must be a number"),
        ([{"prior.lr": [0.01, 0.02]}], "must be a number"),
        ([{"prior.model_args": {"width": 3}}], "pays for nothing else"),
        ([{"prior.lrr": 0.01}], "did you mean prior.lr"),
        ([{"certificate.delta": 0.5}], "unknown key"),
        ([{"posterior.lr": "fast"}], "must be a number"),
        ([{"posterior.start": "best"}], "weight to its last epoch"),
        ([{"posterior.surrogate": "cross-entropy"}], r"needs a loss in \[0, 1\]"),
        ([{"prior.lr": 0.01}, {}], "same point"),
        ({"prior.lr": 0.01}, "a list of mappings"),
    ],
)
def test_a_start_that_is_not_paid_for_or_cannot_run_is_refused(starts, message):
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(tiny(prior__lr=[0.01, 0.02], posterior__start="last", search__start_with=starts), data=blobs(60))


def test_a_start_may_name_a_default_of_the_data():
    study = {"data": {"target": "outcome"}}
    lr = pbtune.check(study, data=customers(60)).settings["prior"]["lr"]
    wanted = lr["values"][-1] if isinstance(lr, dict) else lr
    assert pbtune.check(study, data=customers(60), overrides={"search.start_with": [{"prior.lr": wanted}]}).trials


def test_a_study_runs_its_starts_with_their_own_code(tmp_path):
    (tmp_path / "mine.py").write_text("def objective(risk): return risk")
    starts = [{"prior.lr": 0.03}, {"posterior.objective": "mine.py:objective"}]
    search = {"sampler": "tpe", "trials": 1, "start_with": starts}
    study = run(write_study(tmp_path / "s.yaml", tiny(prior__lr=[0.02, 0.03], search=search)), tmp_path, blobs(100))
    (tmp_path / "mine.py").unlink()
    trials = resume(study.path, trials=3).dataframe()
    assert (trials["prior.lr"][0], set(trials["state"])) == (0.03, {"complete"})
    assert [each.rpartition(":")[2] for each in trials["posterior.objective"]] == ["seeger", "objective", "seeger"]
    assert pbtune.verify(study.path).risks_measured
