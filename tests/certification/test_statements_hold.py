"""How often a statement is false, where the truth is worst for it: summed over all samples, or else seeded.

Samples with a fixed number of rows in each class or site say nothing of the overall error, so it is left out there.
"""

from dataclasses import replace

import numpy as np
import pytest

from pbtune.certification.assessment import assess
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import Statement
from pbtune.certification.undrawn import given_budget
from pbtune.theory.losses import Loss
from tests.certification.cases import (
    GRID,
    claims_of,
    failure,
    is_false,
    just_beyond,
    outcomes,
    population,
    samples,
    scored,
)

DELTA = 0.2
BUT_THE_ERROR = slice(1, None)
SEQUENCES = ["recall", "false_positive_rate"]


def row(metric, goodness, site=0):
    """A row that the metric counts. The greater its goodness, the further the walk goes before it is wrong."""
    return (goodness, 1, site) if metric == "recall" else (-goodness, 0, site)


def requirement(metric, most_wrong, **more):
    limit = {"at_least": 1 - most_wrong} if metric == "recall" else {"at_most": most_wrong}
    return {"metric": metric, **limit, **more}


def unpaid_grid(statement):
    return replace(statement, candidates=1).recomputed()


@pytest.mark.parametrize("metric", SEQUENCES)
def test_a_fixed_sequence_proves_the_required_value_and_nothing_tighter(metric):
    rows, share = 16, DELTA / 2
    first, second = just_beyond(0, rows, share), just_beyond(5, rows, share)
    known = population((first, row(metric, -2.05)), (second - first, row(metric, 0.05)), (1 - second, row(metric, 2)))
    found = outcomes(known, rows, claims_of(requirement(metric, second - 1e-8)), DELTA)
    assert 0.999 * share < failure(found, BUT_THE_ERROR) <= share
    assert failure(found, BUT_THE_ERROR, Statement.recomputed) > 1.2 * share


@pytest.mark.parametrize("metric", SEQUENCES)
def test_what_is_promised_at_the_safe_end_holds_too(metric):
    rows, share = 20, DELTA / 2
    wrong = just_beyond(6, rows, share)
    known = population((wrong, row(metric, -30)), (1 - wrong, row(metric, 1.05)))
    found = outcomes(known, rows, claims_of(requirement(metric, 0.25)), DELTA)
    assert 0.999 * share < failure(found, BUT_THE_ERROR) <= share
    assert failure(found, BUT_THE_ERROR, lambda statement: statement.estimate) > DELTA


@pytest.mark.parametrize("metric", SEQUENCES)
def test_a_fixed_sequence_holds_in_each_subgroup(metric):
    rows, share = 10, DELTA / 4
    wrong = just_beyond(2, rows, share)
    chances = {(-1.05, 0): 0.02, (1.05, 0): 0.98, (-1.05, 1): wrong, (1.05, 1): 1 - wrong}
    known = population(*((chance, row(metric, *kind)) for kind, chance in chances.items()))
    by_site = claims_of(requirement(metric, wrong - 1e-8, by="site"), sites=(0, 1))
    assert 0.9 * share < failure(outcomes(known, [rows, rows], by_site, DELTA), BUT_THE_ERROR) <= share
    # Pooled, the easy site hides the other.
    pooled = claims_of(requirement(metric, wrong - 1e-8), {"metric": metric, "by": "site"}, sites=(0, 1))
    found = outcomes(known, [rows, rows], pooled, DELTA)
    assert (
        failure(found, slice(3, 4), lambda statement: 1 - wrong + 1e-8 if metric == "recall" else wrong - 1e-8) > DELTA
    )


@pytest.mark.parametrize(("metric", "other"), [SEQUENCES, SEQUENCES[::-1]])
def test_rows_that_are_apart_need_not_pay_for_the_grid(metric, other):
    """Chance decides whether the walk stops at 0 or at 2, and the other class's rate is worst at both."""
    rows, share = 10, DELTA / 3
    first, second = just_beyond(0, rows, share), just_beyond(3, rows, share)
    choosing = [(0.15, row(metric, 0.05)), (0.15, row(metric, 0.06)), (0.7, row(metric, 2.05))]
    apart = [(first, row(other, -5)), (second - first, row(other, -1)), (1 - second, row(other, 5))]
    found = outcomes(population(*choosing, *apart), [2, rows], claims_of(requirement(metric, 0.8), other), DELTA)
    assert {judged[2][0].candidates for _, judged in found} == {1}
    assert len({judged[2][1] for _, judged in found}) == 2
    assert 0.999 * share < failure(found, slice(2, 3)) <= share


@pytest.mark.parametrize("metric", SEQUENCES)
def test_rows_that_chose_the_threshold_must_pay_for_the_grid(metric):
    rows, share = 16, DELTA / 3
    first, second = just_beyond(0, rows, share), just_beyond(5, rows, share)
    known = population((first, row(metric, -2.05)), (second - first, row(metric, 0.05)), (1 - second, row(metric, 2)))
    found = outcomes(known, rows, claims_of(requirement(metric, second - 1e-8), metric), DELTA)
    assert failure(found, slice(2, 3)) <= share < failure(found, slice(2, 3), unpaid_grid) / 1.2


@pytest.mark.parametrize(
    "claim", [{"metric": "precision", "at_least": 0.7}, {"metric": "answered_error", "at_most": 0.3}]
)
def test_a_threshold_that_pays_for_the_grid(claim):
    """Scores say nothing, so the requirement is barely false at every threshold. Each is another chance to pass."""
    claims, wrong, random = claims_of(claim), 0.3 + 1e-9, np.random.default_rng(0)
    scores = np.repeat(np.arange(6, 0, -1) - 0.05, 6 * 3 ** np.arange(6))
    targets = [(random.random(len(scores)) > wrong).astype(int) for _ in range(60)]

    def rate(budget):
        stated = [assess(scored(scores), Sample(each), claims, budget).statements[1] for each in targets]
        return np.mean([is_false(each, each.value_of(wrong)) for each in stated])

    paid = given_budget(DELTA)
    unpaid = replace(paid, zero_one=replace(paid.zero_one, candidates=1.0001 / GRID))
    assert rate(paid) <= DELTA / 2 < DELTA < rate(unpaid)


@pytest.mark.parametrize(
    ("declared", "rows", "strata", "statements"),
    [
        (["recall", "false_positive_rate"], 9, [(1, 0), (0, 0)], 3),
        ([{"metric": "error", "by": "site"}], 4, [(1, 0), (1, 1), (1, 2)], 6),
        (["balanced_error"], 9, [(1, 0), (0, 0)], 4),
    ],
    ids=["claims", "subgroups", "parts"],
)
def test_delta_is_divided(declared, rows, strata, statements):
    """Each stratum is a label and a site, with a statement of its own that should get delta / `statements`."""

    def worst(delta, excess=1.0):
        wrong = just_beyond(1, rows, excess * delta / statements)
        right = [(2 * label - 1, label, site) for label, site in strata]
        kinds = [kind for each in right for kind in ((1 - wrong, each), (wrong, (-each[0], *each[1:])))]
        claims = claims_of(*declared, sites=range(3))
        return failure(outcomes(population(*kinds), [rows] * len(strata), claims, delta), BUT_THE_ERROR)

    assert worst(DELTA) == pytest.approx(1 - (1 - DELTA / statements) ** len(strata), abs=1e-5)
    assert worst(DELTA, excess=1.01) < worst(DELTA) / 2  # a larger share, however slightly, would be false here too
    assert worst(DELTA * statements) > 1.5 * DELTA


def test_a_condition_that_the_network_decides_and_that_no_row_may_meet():
    known = population((0.2, (1, 1)), (0.2, (1, 0)), (0.6, (-1, 0)))
    found = outcomes(known, 14, claims_of("precision"), DELTA)
    assert 0 < failure(found) <= DELTA
    assert failure(found, BUT_THE_ERROR) <= DELTA / 2
    assert failure(found, BUT_THE_ERROR, lambda statement: replace(statement, rows=14).recomputed()) > DELTA / 2


@pytest.mark.parametrize("declared", [[], ["recall"], [{"metric": "recall", "at_least": 0.6}]])
def test_groups(declared):
    """Large groups are all right or all wrong. A small one is mixed, and has no row for the recall."""
    known = population((0.35, *[(-1.05, 1)] * 20), (0.45, *[(1.05, 1)] * 30), (0.2, (1.05, 0), (-1.05, 0), (-1.05, 0)))
    grouped = failure(outcomes(known, 12, claims_of(*declared, grouped=True), DELTA))
    assert 0 < grouped <= DELTA < failure(outcomes(known, 12, claims_of(*declared), DELTA))


@pytest.mark.parametrize("drawn", [False, True])
def test_betting_on_the_luckiest_of_many_regressions(drawn):
    """It pays for them as priors; or, as a posterior that is sure of one, by its log-ratio."""
    many, rows, losses, chances = 200, 18, np.array([0.07, 0.33, 1.0]), [0.2, 0.2, 0.6]
    claims, unpaid = claims_of(loss=Loss("absolute", clip=1.0)), replace(given_budget(DELTA), drawn=drawn)
    payment = {"divergence": np.log(many)} if drawn else {"candidates": many}

    def any_is_false(budget):
        stated = [
            (chance, assess(Predictions(np.repeat(losses, counts)), Sample(np.zeros(rows)), claims, budget).error)
            for counts, chance in samples(chances, rows)
        ]
        assert all(each.method == "betting" and each.histogram for _, each in stated)
        return 1 - (1 - sum(chance for chance, each in stated if each.bound < losses @ chances)) ** many

    assert 0 < any_is_false(replace(unpaid, bounded=replace(unpaid.bounded, **payment))) <= DELTA
    assert any_is_false(unpaid) > 0.9
