"""Which settings mattered, on scores whose cause is known."""

import numpy as np
import pytest

from pbtune.report.importances import importances


def trials(count=130, **axes):
    random = np.random.default_rng(0)
    return [{key: values[random.integers(len(values))] for key, values in axes.items()} for _ in range(count)]


def test_the_cause_comes_first_although_many_trials_tie_for_best():
    settings = trials(split=[0.3, 0.5, 0.7], lr=[1e-4, 1e-3, 1e-2], decay=np.linspace(0, 1, 500).tolist())
    scores = [0.1 if each["lr"] == 1e-3 else 0.3 + 0.1 * each["split"] for each in settings]  # not monotone in lr
    rates = np.array([each["lr"] for each in settings])
    by_rate = np.var([np.mean(np.array(scores)[rates == each]) for each in rates]) / np.var(scores)
    shares = importances(settings, scores)
    assert scores.count(0.1) > 35
    assert list(shares) == ["lr", "split", "decay"]
    assert (shares["lr"], shares["decay"]) == pytest.approx((by_rate, 0), abs=0.002)
    assert importances(settings[::-1], scores[::-1]) == pytest.approx(shares)


def test_independent_causes_get_their_shares_of_the_variance():
    settings = trials(2000, a=[-1, 1], b=["low", "high"], fixed=[3])
    noise = np.random.default_rng(1).normal(size=2000)
    scores = [
        2 * each["a"] + (1 if each["b"] == "high" else -1) + own for each, own in zip(settings, noise, strict=True)
    ]
    assert importances(settings, scores) == pytest.approx({"a": 4 / 6, "b": 1 / 6}, abs=0.03)


def test_a_setting_gets_nothing_for_having_been_proposed_with_the_cause():
    settings = trials(lr=[0.1, 0.2], split=[0.5, 0.7])
    settings += [{"lr": 0.1, "split": 0.5}] * 300  # where a sampler has settled
    assert importances(settings, [each["lr"] for each in settings]) == pytest.approx({"lr": 1, "split": 0})


def test_the_settings_of_one_branch_share_an_entry():
    branches = [{"model": "linear"}, {"model": "mlp", "width": 8}]
    settings = [each["branch"] | {"lr": each["lr"]} for each in trials(branch=branches, lr=[1, 2])]
    shares = importances(settings, [len(each) for each in settings])
    assert shares == pytest.approx({"model & width": 1, "lr": 0})


def test_equal_or_too_few_scores_rank_nothing():
    assert importances(trials(lr=[1, 2]), [0.3] * 130) == importances([{"lr": 1}, {"lr": 2}], [0.1, 0.2]) == {}
