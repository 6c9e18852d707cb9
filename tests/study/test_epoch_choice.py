"""A trial ends with its best posterior epoch, 0 included."""

import pytest

import pbtune
from pbtune.store.records import Epoch, Phase
from pbtune.trial.posterior_cache import read_mean_and_std
from pbtune.trial.run import run_trial
from tests.support import blobs, create, run, run_as_released, tiny

PERVERSE = "def surrogate(outputs, targets):\n    return outputs.softmax(1).gather(1, targets[:, None])[:, 0]\n"


def test_a_posterior_that_only_harms_is_left_for_its_prior(tmp_path, capsys):
    study = run(tiny(posterior__lr=0.05, posterior__epochs=[0, 2], posterior__keep=["best", "last"]), tmp_path, blobs())
    trials = study.dataframe().set_index(["posterior.epochs", "posterior.keep"])
    kept, last, untrained = trials.loc[2, "best"], trials.loc[2, "last"], trials.loc[0, "last"]
    assert (kept["kept_epoch"], kept["divergence/kl"]) == (0, 0)
    assert kept["score"] == kept["before/score"] == untrained["score"] < last["score"]
    assert kept["before/bound"] == kept["bound/hammer"]
    assert capsys.readouterr().err.count("kept posterior epoch 0 of 2") == 1
    assert study.certificate["drawn"]["divergence"] == 0
    assert pbtune.verify(study.path).risks_measured


def test_the_first_accounting_keeps_the_last_epoch(tmp_path):
    [trial] = (
        run_as_released(tiny(posterior__lr=0.05, versions__accounting=1), tmp_path, blobs())
        .dataframe()
        .to_dict("records")
    )
    assert "kept_epoch" not in trial
    assert trial["score"] > trial["before/bound"]


@pytest.mark.parametrize("variance", ["fixed", "weight"])
def test_the_best_epoch_is_kept_however_often_the_trial_is_interrupted(tmp_path, variance):
    (tmp_path / "mine.py").write_text(PERVERSE)
    settings = {"lr": 0.01, "epochs": 4, "warm_up_epochs": 2, "surrogate": f"{tmp_path}/mine.py:surrogate"}
    settings |= {"schedule": "constant", "batch_size": 30, "variance": variance}
    prior = {"split": 0, "variance": 0.01, "model": "mlp", "model_args": {"width": 32}}
    document = tiny(data__standardize=False) | {"prior": prior, "posterior": settings}
    results = []
    for name, stops in (("whole", ()), ("cut", (1, 2, 3, 4))):
        study = create(document | {"name": name}, tmp_path, blobs(900))
        for stop in stops:
            events = run_trial(study.context(), 0, {})
            next(
                each
                for each in events
                if isinstance(each, Epoch) and each.phase is Phase.POSTERIOR and each.epoch == stop
            )
        *events, outcome = run_trial(study.context(), 0, {})
        results.append((outcome, [each.tolist() for each in read_mean_and_std(study.store, 0, "")]))
    assert results[0] == results[1]
    curve = {each.epoch: each.metrics for each in events if isinstance(each, Epoch) and each.phase is Phase.POSTERIOR}
    kept = outcome.metrics["kept_epoch"]
    assert kept in (1, 2)
    assert outcome.metrics["divergence/kl"] == curve[kept]["kl"] != curve[4]["kl"]
    assert outcome.metrics["score"] < min(outcome.metrics["before/score"], curve[4]["bound"])
