import pytest

import pbtune
from pbtune.config.spec import read_spec
from pbtune.report.importances import importances
from pbtune.search.sampler import Sampler
from pbtune.store.records import TrialRecord
from tests.support import blobs, run, tiny


def spec_of(sampler, **changes):
    changes = {"posterior__lr": {"min": 1e-6, "max": 1, "log": True}} | changes
    return read_spec(
        tiny(name="s", data__source="digits", prior__lr=[0.1, 0.2, 0.3], search={"sampler": sampler}, **changes)
    )


def explore(spec, count, known=()):
    """The score is lowest at the largest posterior.lr."""
    sampler, records = Sampler(spec), list(known)
    sampler.restore(known)
    for number in range(len(known), count):
        params = sampler.propose(number)
        spec.settings_at(params)
        records.append(
            TrialRecord(
                number=number, params=params, state="complete", metrics={"score": params["posterior.lr"] ** -0.1}
            )
        )
        sampler.finish(records[-1])
    return records


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe"])
def test_a_rebuilt_sampler_goes_on_as_the_first_would(sampler):
    whole = explore(spec_of(sampler), 12)
    assert explore(spec_of(sampler), 12, whole[:5]) == whole
    assert len({str(record.params) for record in whole}) == 12


def test_tpe_minimises_and_importances_find_the_setting_that_matters():
    guided, blind = (explore(spec_of(sampler), 40) for sampler in ("tpe", "random"))
    assert sum(record.score for record in guided[20:]) < 0.8 * sum(record.score for record in blind[20:])
    assert next(iter(importances([each.params for each in blind], [each.score for each in blind]))) == "posterior.lr"


def test_tpe_learns_to_avoid_a_setting_that_always_fails():
    sampler, failed = Sampler(spec_of("tpe", search__trials=30)), []
    for number in range(30):
        params = sampler.propose(number)
        failed.append(params["prior.lr"] == 0.2)
        metrics = {} if failed[-1] else {"score": params["posterior.lr"] ** -0.1}
        sampler.finish(
            TrialRecord(number=number, params=params, state="complete" if metrics else "failed", metrics=metrics)
        )
    assert sum(failed[10:]) < 20 / 3, "it does no better than chance"


def test_asha_stops_hopeless_trials_and_their_priors_with_them(tmp_path):
    study = tiny(prior__lr=[0.02, 1e-5, 2e-5, 3e-5, 4e-5, 5e-5], prior__epochs=9, search__pruning="asha")
    folder = run(study, tmp_path, blobs())
    pruned = [trial for trial in folder.store.trials() if trial.state == "pruned"]
    assert len(pruned) >= 2
    assert len(list(folder.path.glob("priors/*/epoch-*.safetensors"))) <= 6 * 9 - 3 * len(pruned)
    assert (folder.certificate["priors"], folder.certificate["drawn"]["params"]) == (54, {"prior.lr": 0.02})


def test_a_trial_logs_each_bound_as_the_paper_has_it_and_with_the_search_paid_for(tmp_path):
    folder = run(tiny(prior__lr=[0.01, 0.02], certificate__samples=1, data__test=0.2), tmp_path, blobs())
    metrics = folder.store.trial(0).metrics
    for method, divergence in (("renyi", "renyi2"), ("catoni", "log-ratio"), ("stochastic", "kl")):
        evidence = {"risk": metrics["risk/bound_rows"], "m": 120, "divergence": metrics[f"divergence/{divergence}"]}
        assert metrics[f"paper_bound/{method}"] == pbtune.bound(method, priors=2, delta=0.05, **evidence)
        assert metrics[f"bound/{method}"] == pbtune.bound(method, priors=4, delta=0.05 * 0.2 * 0.8, **evidence)
    assert (metrics["score"], "risk/test" in metrics) == (metrics["bound/hammer"], True)
