"""Conditional spaces, fine grids, and any of Optuna's samplers and pruners."""

import itertools
import math
import statistics

import jsonschema
import pytest

import pbtune
from pbtune import InputError
from pbtune.certification.statements import NetworkKind
from pbtune.config.dimensions import values_of
from pbtune.config.keys import read_section
from pbtune.config.schema import json_schema
from pbtune.config.sections import SearchSettings
from pbtune.config.spec import read_spec
from pbtune.search.sampler import Sampler
from pbtune.store.records import Epoch, TrialRecord
from tests.support import blobs, invoke, resume, run, tiny

HERE = {"in_process": True, "mlflow": False}
BRANCHES = [
    {"optimizer": "sgd", "optimizer_args": {"momentum": {"values": [0.5, 0.9]}}},
    {"one_of": [{"model": "linear", "epochs": [1, 3]}, {"model_args": {"width": 8}, "split": [0, 0.5]}]},
    {"optimizer": "torch.optim:RMSprop", "variance": [1e-4, 1e-3], "train_noise": False},
]
POSTERIORS = [{"optimizer": "sgd", "optimizer_args": {"momentum": {"min": 0.1, "max": 0.9}}}, {"epochs": 0}]


def spec_of(**changes):
    return read_spec(tiny(name="s", data__source="digits", **changes))


def all_priors(spec):
    for leaf in spec.prior.leaves:
        for values in itertools.product(*map(values_of, leaf.own.values())):
            yield spec.prior.at(dict(zip(leaf.own, values, strict=True)))


@pytest.mark.parametrize("kind", [NetworkKind.DRAWN, NetworkKind.HOLDOUT])
def test_a_conditional_spaces_weights_sum_to_one(kind):
    spec = spec_of(prior__one_of=BRANCHES, prior__lr={"min": 1e-3, "max": 0.1, "points": 3})
    weights = {
        (each.training_key if kind is NetworkKind.HOLDOUT else repr(each), epoch): 1
        / spec.weights.candidates(kind, each, epoch)
        for each in all_priors(spec)
        for epoch in each.stored_epochs
    }
    assert math.fsum(weights.values()) == pytest.approx(1, abs=1e-12)
    assert spec.weights.candidates(kind, next(all_priors(spec)), 2) == 3 * (2 * 3) * 2
    assert read_spec(spec.written()).prior.written() == spec.prior.written()
    jsonschema.validate(spec.written(), json_schema())


def test_branches_that_overlap_weigh_at_most_one_and_a_mixture_of_two_is_not_paid_for():
    spec = spec_of(prior__one_of=[{"lr": [0.1, 0.2]}, {"lr": [0.2, 0.3], "seed": [0, 1]}], prior__epochs=1, search={})
    distinct = {repr(each): each for each in all_priors(spec)}.values()
    assert sum(1 / spec.weights.candidates(NetworkKind.DRAWN, each, 1) for each in distinct) <= 1
    with pytest.raises(InputError, match="paid for nothing else"):
        spec.settings_at({"prior.lr": 0.1, "prior.seed": 1})
    with pytest.raises(InputError, match="no branch"):
        spec_of(prior__one_of=BRANCHES).settings_at(
            {
                "prior.optimizer": "torch.optim:RMSprop",
                "prior.variance": 1e-3,
                "prior.train_noise": False,
                "prior.optimizer_args.momentum": 0.5,
            }
        )


def test_a_range_is_a_fine_grid_unless_it_says_otherwise_and_check_says_what_that_costs():
    def values(sampler="tpe", **more):
        return spec_of(prior__lr={"min": 0.1, "max": 0.5} | more, search={"sampler": sampler}).prior.values("lr")

    assert (len(values()), len(values("grid")), len(values(points=7))) == (64, 4, 7)
    assert values(step=0.15) == (0.1, 0.25, 0.4)
    text = str(pbtune.check(tiny(prior__lr={"min": 0.1, "max": 0.5}, search={}), data=blobs()))
    assert "64 settings of the prior" in text and "costs an opening nothing" in " ".join(text.split())


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_a_conditional_study_is_certified_reported_extended_exported_and_opened(tmp_path, sampler):
    document = tiny(prior__one_of=BRANCHES, posterior__one_of=POSTERIORS, data={"standardize": False})
    document["search"] = {"sampler": sampler, "trials": 9, "start_with": [{"prior.model": "linear"}]}
    study = run(document, tmp_path / "runs", blobs())
    trials = [each.settings(study.store.manifest.settings) for each in study.store.trials()]
    assert {each.state for each in study.store.trials()} == {"complete"}
    assert trials[0]["prior.model"] == "linear"
    assert len({each["prior.optimizer"] for each in trials}) == 3
    for each in trials:
        assert ("prior.optimizer_args.momentum" in each) == (each["prior.optimizer"] == "sgd")
        assert ("posterior.optimizer_args.momentum" in each) == (each["posterior.optimizer"] == "sgd")
    changes = {"posterior.one_of": None, "posterior.optimizer": "torch.optim:Adam", "posterior.optimizer_args.eps": 0.1}
    resume(study.path, trials=10, overrides=changes)
    last = read_spec(study.store.settings()).settings_at(study.store.trial(9).params)[1]
    assert (last.optimizer, last.optimizer_args, last.epochs) == ("torch.optim:Adam", {"eps": 0.1}, 1)
    assert pbtune.verify(study.path).risks_measured
    invoke("report", study.path)
    invoke(
        "export", study.path, "--csv", tmp_path / "t.csv", "--figures", tmp_path / "f", "--best", tmp_path / "b.yaml"
    )
    assert pbtune.check(tmp_path / "b.yaml", data=blobs(seed=3), workspace=tmp_path / "other").trials == 1
    assert pbtune.verify(pbtune.unseal(study.path, **HERE).path).risks_measured


def explore(spec, count, known=()):
    """The score is lowest at a posterior.lr of 1e-2 and a sharpness of 2. It falls with each of nine epochs."""
    sampler, records = Sampler(spec), list(known)
    sampler.restore(known)
    for number in range(len(known), count):
        record = TrialRecord(number=number, params=sampler.propose(number), state="complete")
        score = (math.log10(record.params["posterior.lr"]) + 2) ** 2 + (record.params["posterior.sharpness"] - 2) ** 2
        for epoch in range(1, 10):
            record.curve.append(Epoch(phase="prior", epoch=epoch, epochs=9, metrics={"bound": score + 1 / epoch}))
            if sampler.should_prune(number, epoch, record.curve[-1].score):
                record.finish("pruned")
                break
        else:
            record.metrics = {"score": score}
        records.append(TrialRecord.model_validate(dict(record)))
        sampler.finish(records[-1])
    return records


def searching(**search):
    ranges = {"posterior__lr": {"min": 1e-6, "max": 1, "log": True}, "posterior__sharpness": {"min": 0.5, "max": 8}}
    return spec_of(search=search, **ranges)


def test_qmc_goes_on_with_its_sequence_after_a_resume():
    spec = searching(sampler="optuna.samplers:QMCSampler")
    whole = explore(spec, 12)
    assert [each.params for each in explore(spec, 12, whole[:5])] == [each.params for each in whole]


@pytest.mark.parametrize(("name", "trials"), [("CmaEsSampler", 80), ("GPSampler", 16)])
def test_a_sampler_that_is_resumed_again_and_again_still_closes_in(name, trials):
    spec, records = searching(sampler=f"optuna.samplers:{name}"), []
    while len(records) < trials:
        records = explore(spec, len(records) + 4, records)  # fewer than a generation
    assert statistics.median(each.score for each in records[-5:]) < 0.5  # at random, it is about 8


@pytest.mark.parametrize("name", ["HyperbandPruner", "MedianPruner"])
def test_a_pruner_judges_after_a_resume_as_it_would_have(name):
    spec = searching(sampler="random", pruning=f"optuna.pruners:{name}")
    whole = [(each.state, len(each.curve)) for each in explore(spec, 30)]
    assert [(each.state, len(each.curve)) for each in explore(spec, 30, explore(spec, 13))] == whole
    assert {state for state, _ in whole[13:]} == {"complete", "pruned"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"search.sampler": "optuna.samplers:BruteForceSampler"}, "search.sampler.*own loop.*grid"),
        ({"search.sampler": "optuna.pruners:NopPruner"}, "search.sampler.*not an Optuna"),
        ({"search.pruning": "optuna.pruners:MedianPruner", "search.pruning_args.steps": 1}, "search.pruning.*steps"),
        ({"search.sampler_args.seed": 1}, "search.sampler_args.*module:name"),
        ({"prior.one_of": {"lr": 0.1}}, "prior.one_of.*a list"),
        ({"prior.one_of": [{"rate": 0.1}]}, "prior.one_of.rate.*unknown key"),
        ({"prior.one_of": [{"lr": [0.1, 0.2]}, {"lr": 0.2}]}, "share a point"),
        ({"prior.lr": {"min": 0.1, "max": 1, "step": 0}}, "`step`"),
    ],
)
def test_a_search_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        pbtune.check(tiny(), data=blobs(), overrides=changes)


def test_a_samplers_argument_may_be_called_min():
    assert read_section(SearchSettings, "search", {"sampler_args": {"min": 1}}).sampler_args == {"min": 1}
