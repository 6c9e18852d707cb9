"""The weights of all the priors that can be chosen sum to at most 1, for each kind of network."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

from pbtune.certification.assessment import assess
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.config.spec import read_spec
from pbtune.errors import InputError
from tests.certification.cases import claims_of, scored
from tests.support import blobs, run, tiny

pytestmark = pytest.mark.usefixtures("every_epoch")

SPACES = [
    {},
    {"epochs": 1, "variance": [1e-4, 1e-3]},
    {"epochs": 4, "variance": [1e-4, 1e-3], "train_noise": False, "lr": [0.1, 0.2]},
    {"split": 0, "variance": [1e-4, 1e-3], "lr": [0.1, 0.2], "seed": [0, 1]},
    {"epochs": [1, 3], "model_args": {"width": [4, 8], "variance": [1, 2], "epochs": [1, 2]}},
    {
        "split": [0, 0.3, 0.5],
        "epochs": [0, 1, 2, 5],
        "train_noise": [True, False],
        "variance": [1e-5, 1e-4, 1e-3],
        "noise_on": {"values": [[], ["head"]]},
    },
]


def spec_of(prior, start="best", accounting=2):
    sections = {"prior": prior, "posterior": {"start": start}, "versions": {"accounting": accounting}}
    return read_spec({"name": "study", "data": {"source": "digits"}, **sections})


def all_settings(spec):
    axes = {name: each.values for name, each in spec.prior.searched.items()}
    return [spec.prior.at(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


def candidates_by_prior(spec, kind):
    """A mean is a stored file. A draw's prior is that with its noise."""
    found = {}
    for settings in all_settings(spec):
        noise = (settings.variance, settings.noise_on) if kind is NetworkKind.DRAWN else ()
        for epoch in spec.weights.eligible_epochs(settings):
            candidates = spec.weights.candidates(kind, settings, epoch)
            assert found.setdefault((settings.training_key, settings.seed_key, epoch, noise), candidates) == candidates
    return found


@pytest.mark.parametrize("prior", SPACES)
@pytest.mark.parametrize("start", ["best", "last", ["last", "best"]])
@pytest.mark.parametrize("kind", [NetworkKind.HOLDOUT, NetworkKind.DRAWN])
def test_weights_sum_to_one(prior, start, kind):
    new, released = (candidates_by_prior(spec_of(prior, start, each), kind).values() for each in (2, 1))
    assert sum(Fraction(1, each) for each in released) <= sum(Fraction(1, each) for each in new) == 1


@pytest.mark.parametrize(("start", "epoch"), [("last", 3), ("best", 0), ("best", 5)])
def test_an_epoch_without_a_weight_is_refused(start, epoch):
    spec = spec_of({"epochs": 4}, start)
    with pytest.raises(InputError, match="pays for"):
        spec.weights.candidates(NetworkKind.HOLDOUT, spec.prior.at({}), epoch)


def test_the_luckiest_of_the_weighted_means():
    """Their errors are independent, and each has the true risk that is worst for its own weight."""
    spec, rows = spec_of(SPACES[2]), 30
    terms = spec.terms(claims_of().vocabulary, None)
    weighted, share = candidates_by_prior(spec, NetworkKind.HOLDOUT).values(), terms.shares.holdout_share

    def any_is_false(paid):
        predictions, sample = scored(np.where(np.arange(rows) < 5, -1.0, 1.0)), Sample(np.ones(rows, int))
        bounds = [assess(predictions, sample, terms.claims, holdout_budget(terms, each)).error.bound for each in paid]
        return 1 - np.prod(stats.binom.sf(5, rows, bounds))

    assert 0.97 * share < any_is_false(weighted) <= share
    assert any_is_false([len(weighted) / 4] * len(weighted)) > 3 * share  # the settings, but not their epochs


def stored_means(study):
    return {
        (path.parent.name, path.name): path.read_bytes() for path in study.path.glob("priors/*/epoch-*.safetensors")
    }


def test_settings_that_count_as_one_store_the_same_means_whichever_comes_first(tmp_path):
    def study(name, **noise):
        return run(tiny(prior__train_noise=False, posterior__epochs=0, **noise), tmp_path / name, blobs(60))

    both = study("both", prior__variance=[1e-4, 1e-2])
    other = study("other", prior__variance=0.5, prior__noise_on=["head"])
    assert stored_means(both) == stored_means(other)
    assert len(stored_means(both)) == both.certificate["holdout"]["candidates"] == 2
    assert both.certificate["drawn"]["candidates"] == 4


def test_bound_groups_reach_neither_a_prior_nor_its_class_weights(tmp_path):
    (inputs, labels), groups = blobs(120), np.arange(120) % 30
    study, labels = tiny(claims=[{"metric": "recall", "at_least": 0.5}], posterior__epochs=0), labels % 2
    first = run(study, tmp_path / "first", (inputs, labels, groups))
    bound = load_file(first.bundle / "holdout-rows.safetensors")["bound"]
    assert not set(groups[bound]) & set(np.delete(groups, bound))
    inputs[bound], labels[bound] = 7 * inputs[bound] + 3, 1
    longer = [np.concatenate([each, each[bound]]) for each in (inputs, labels, groups)]
    second = run(study, tmp_path / "second", longer)
    assert stored_means(first) == stored_means(second) != {}
    assert (first.bundle / "holdout.json").read_bytes() == (second.bundle / "holdout.json").read_bytes()
