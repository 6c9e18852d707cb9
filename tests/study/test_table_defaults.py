"""What a study of a table does when its file says nothing, and the keys that this rests on."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import pbtune
from pbtune.config.defaults import with_defaults
from pbtune.config.spec import read_spec
from pbtune.data.dataset import Column, Schema
from pbtune.models.dense import Ensemble
from pbtune.store import layout
from tests.support import blobs, run, tiny

BINNED = tiny(data__target="flag", prior__model="tabular", prior__bins=32, prior__steps=40, prior__split=0.6)


def resolved(rows=20_000, columns=8, **document):
    numbers = tuple(Column(str(each), "number") for each in range(columns))
    schema = Schema(kind="table", shape=(columns,), classes=("no", "yes"), columns=numbers)
    document = {"name": "study", "data": {"source": "table.csv"}} | document
    return read_spec(with_defaults(document, read_spec(document), schema, rows))


def payments(rows=600):
    """Three narrow ranges of a heavy-tailed amount are flagged. The other columns are awkward, and say nothing."""
    random = np.random.default_rng(0)
    steps = random.integers(30, size=rows)
    return pd.DataFrame(
        {
            "amount": 2.0**steps,
            "gaps": np.where(random.random(rows) < 0.3, np.nan, random.standard_cauchy(rows)),
            "shop": random.choice(list("abc"), rows),
            "constant": 1.5,
            "flag": np.where(np.isin(steps // 3, [1, 3, 6]), "yes", "no"),
        }
    )


def prior_hashes(study):
    return {
        path.relative_to(study.path): json.loads(path.read_text())["sha256"]
        for path in study.path.glob("priors/*/epoch-????.json")
    }


@pytest.fixture(scope="module")
def binned(tmp_path_factory):
    return run(BINNED, tmp_path_factory.mktemp("binned"), payments())


@pytest.mark.parametrize("rows", [500, 4999, 5000, 50_000])
def test_each_default_trial_trains_another_prior_and_no_other_is_paid_for(rows):
    spec = resolved(rows)
    assert spec.budget == spec.points == spec.weights.distinct_means == (5 if rows < 5000 else 4)
    assert spec.weights.last_epoch_only
    assert ("linear" in spec.prior.values("model")) == (rows < 5000)


def test_a_study_of_format_2_keeps_its_two_splits():
    prior = resolved(versions={"preprocessing": 2}).prior
    assert (prior.values("split"), prior.values("model"), prior.values("steps")) == (
        (0.6, 0.8),
        ("tabular",),
        (2500, 500),
    )


@pytest.mark.parametrize("rows", [1, 3, 8, 13])
def test_each_row_of_a_training_batch_trains_one_member_of_an_ensemble(rows):
    module = Ensemble((5,), 3, dropout=0.0).train()
    torch.nn.init.normal_(module.head.weight)
    outputs = module(torch.randn(rows, 5))
    outputs[-1].sum().backward()
    assert outputs.shape == (rows, 3)
    assert module.head.weight.grad.view(3, 4, -1).abs().sum((0, 2)).nonzero().tolist() == [[(rows - 1) % 4]]


def test_further_trials_search_the_posterior():
    assert "posterior.lr" in resolved(search={"trials": 20}).searched


@pytest.mark.parametrize(
    "document",
    [
        {"prior": {"model": "mlp"}},
        {"prior": {"model": ["linear", "mine.py:make"]}},
        {"prior": {"weights": "mlp.safetensors"}},
        {"prior": {"batch_size": [1, 32]}},
        {"prior": {"split": [0.00005, 0.5]}},
        {"versions": {"preprocessing": 1}},
    ],
)
def test_released_models_and_studies_keep_their_inputs_and_their_defaults(document):
    prior = resolved(**document).prior
    kept = {key: prior.values(key) for key in ("bins", "steps", "epochs", "variance", "weight_decay")}
    assert kept == {"bins": (0,), "steps": (None,), "epochs": (20,), "variance": (1e-6, 1e-4), "weight_decay": (0.01,)}
    assert "tabular" not in prior.values("model")


def test_given_epochs_are_passes_and_given_arguments_are_the_networks():
    prior = resolved(500, prior={"epochs": 3, "model_args": {"depth": 1}}).prior
    assert (prior.values("steps"), prior.values("model")) == ((None,), ("tabular",))


@pytest.mark.parametrize(
    ("optimizer", "decay"), [("adamw", 0.5), ("muon", 0.5), ("adam", 0.01), (["adamw", "sgd"], 0.01)]
)
def test_only_a_decoupled_weight_decay_is_strong(optimizer, decay):
    assert resolved(prior={"optimizer": optimizer}).prior.values("weight_decay") == (decay,)


@pytest.mark.parametrize(("size", "steps"), [(16, 7500), (256, 2500), (1280, 500), (10**6, 100)])
def test_a_given_batch_size_neither_cuts_the_passes_short_nor_multiplies_the_cost(size, steps):
    assert resolved(prior={"batch_size": size}).prior.values("steps")[0] == steps


def test_a_data_free_prior_may_be_tabular():
    spec = resolved(prior={"model": "tabular", "split": 0, "epochs": 0})
    assert (spec.prior.values("bins"), spec.posterior.values("epochs")) == ((0,), (20,))


@pytest.mark.parametrize("columns", [33, 700, 20_000])
def test_a_wide_table_gets_fewer_bins(columns):
    assert resolved(columns=columns).prior.values("bins")[0] * columns <= 1024


def test_bins_find_what_plain_numbers_hide(binned, tmp_path):
    plain = run(BINNED | {"prior": BINNED["prior"] | {"bins": 0}}, tmp_path, payments())
    assert binned.certificate["bound"] < 0.1 < 0.2 < plain.certificate["bound"]
    assert (pbtune.load(binned.path).predict(payments()) == payments()["flag"]).mean() > 0.95


def test_bound_rows_move_no_edge_and_no_prior(binned, tmp_path):
    frame, bound = payments(), load_file(binned.bundle / "drawn-rows.safetensors")["bound"]
    frame.loc[bound, "amount"] *= 1.1
    frame.loc[bound, "flag"] = np.where(frame.loc[bound, "gaps"] > 0, "yes", "no")
    changed = run(BINNED, tmp_path, frame)
    first, second = (json.loads((each.bundle / "drawn.json").read_text()) for each in (binned, changed))
    assert first["preprocessing"] == second["preprocessing"]
    assert first["preprocessing"]["steps"][0]["edges"]
    assert prior_hashes(binned) == prior_hashes(changed) != {}


def test_verify_fits_the_same_edges_again(binned, tmp_path):
    payments().to_csv(tmp_path / "payments.csv", index=False)
    assert pbtune.verify(binned.path, data=tmp_path / "payments.csv").risks_measured


def test_steps_are_counted_over_passes_and_epochs(binned):
    [folder] = binned.path.glob("priors/*")
    last = load_file(binned.path / layout.prior_file(folder.name, 2, "safetensors"))
    assert last["body.3.num_batches_tracked"] == 40  # a pass has 18


def test_only_a_table_has_bins(tmp_path):
    with pytest.raises(pbtune.InputError, match=r"prior\.bins.*only a table"):
        run(tiny(prior__bins=8), tmp_path, blobs())
