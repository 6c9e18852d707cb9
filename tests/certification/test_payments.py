"""What each statement pays, and the figures that follow."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from pbtune.certification import drawn
from pbtune.certification.assessment import assess, plan
from pbtune.certification.claim_set import Terms
from pbtune.certification.metrics import Sample
from pbtune.certification.undrawn import certify_given, given_budget, holdout_budget
from pbtune.gaussian.posterior import Posterior
from pbtune.theory.accounting import Shares
from pbtune.theory.losses import Loss
from tests.certification.cases import GRID, claims_of, scored, with_misses

RECALL = {"metric": "recall", "at_least": 0.8}
FALSE_POSITIVES = {"metric": "false_positive_rate", "at_most": 0.2}
POSTERIOR = Posterior(torch.zeros(3), 0.5, torch.tensor([1.0, 0, -1]), torch.tensor([0.4, 0.5, 0.6]).double())


def by(column, metric="recall"):
    return {"metric": metric, "by": column}


def leaves(statements):
    return [part for each in statements for part in each.parts or [each]]


def draw_of(claims, method="hammer"):
    terms = Terms(claims=claims, shares=Shares(delta=0.05, draws=4), draw_method=method)
    return drawn.Draw(drawn.DrawPlan.of_round(terms, 7, seed=0, number=2), POSTERIOR, 0)


@pytest.mark.parametrize(
    ("declared", "given_model", "draw_or_groups"),
    [
        (["recall", "precision"], "...", "..."),
        ([{"metric": "error", "at_most": 0.1}, "recall"], "..", ".."),
        ([RECALL, "false_positive_rate", "precision", "recall"], "G..GG", "G.GGG"),
        ([FALSE_POSITIVES, "recall", "false_positive_rate"], "G..G", "G.GG"),
        ([RECALL | by("site"), by("site", "false_positive_rate"), by("site", "error")], "G....GG", "G..GGGG"),
        ([RECALL, "balanced_error"], "G..G", "G.GG"),
        ([RECALL, by("class"), by("class", "false_positive_rate"), by("class", "precision")], "G..GG.GG", "G.GGGGGG"),
        ([RECALL | by("class"), "false_positive_rate"], "GGGG", "GGGG"),
        ([{"metric": "precision", "at_least": 0.8}, "recall", "false_positive_rate"], "GGGG", "GGGG"),
        ([{"metric": "answered_error", "at_most": 0.1}, "abstention", "recall"], "GGGG", "GGGG"),
        ([{"metric": "abstention", "at_most": 0.1}, "answered_error"], "GGG", "GGG"),
    ],
)
def test_which_statements_pay_for_the_grid(declared, given_model, draw_or_groups):
    """There is a G for each statement that does, from the error on."""

    def paying(claims, budget):
        return "".join(
            {1: ".", GRID: "G"}[each.arguments.candidates / budget.candidates] for each in leaves(plan(claims, budget))
        )

    claims, grouped = (claims_of(*declared, sites="ab", grouped=each) for each in (False, True))
    assert len(claims.thresholds) == GRID
    assert paying(claims, given_budget(0.05)) == given_model
    assert paying(claims, draw_of(claims).budget()) == paying(grouped, given_budget(0.05)) == draw_or_groups


def test_shares_go_to_claims_then_to_subgroups_then_to_parts():
    claims = claims_of(by("class"), by("site", "balanced_error"), "precision", classes=("0", "1", "2"), sites="ab")
    shares = [each.arguments.delta for each in leaves(plan(claims, given_budget(0.24)))]
    assert shares == pytest.approx([0.06, *[0.02] * 3, *[0.01] * 6, 0.06])


@pytest.mark.parametrize(
    ("claims", "method", "of_a_mean", "of_a_draw"),
    [
        (claims_of("recall"), "catoni", ["holdout"] * 2, ["catoni"] * 2),
        (claims_of("recall", grouped=True), "catoni", ["betting"] * 2, ["catoni"] * 2),
        (
            claims_of({"metric": "my.py:f", "range": [0, 2]}),
            "binomial",
            ["holdout", "betting"],
            ["binomial", "betting"],
        ),
        (
            claims_of({"metric": "miss", "tolerance": 1}, loss=Loss("squared")),
            "renyi",
            ["betting", "holdout"],
            ["renyi", "hammer"],
        ),
        (
            claims_of({"metric": "miss", "tolerance": 1}, loss=Loss("squared"), grouped=True),
            "betting",
            ["betting"] * 2,
            ["betting"] * 2,
        ),
    ],
)
def test_only_a_zero_one_loss_on_independent_rows_gets_a_binomial_tail(claims, method, of_a_mean, of_a_draw):
    terms = Terms(claims=claims, shares=Shares(delta=0.05), draw_method=method)
    assert [each.arguments.method for each in plan(claims, holdout_budget(terms, 1))] == of_a_mean
    assert [each.arguments.method for each in plan(claims, draw_of(claims, method).budget())] == of_a_draw


def test_every_claim_about_a_draw_pays_its_log_ratio_and_its_round():
    draw = draw_of(claims_of(RECALL, "balanced_error"))
    weights = draw.weights().numpy()
    ratio = (stats.norm.logpdf(weights, POSTERIOR.mean, POSTERIOR.std) - stats.norm.logpdf(weights, 0, 0.5)).sum()
    stated = leaves(assess(scored([1.0, -1.0]), Sample(np.array([1, 0])), draw.plan.claims, draw.budget()).statements)
    assert [each.divergence for each in stated] == pytest.approx([ratio] * 4, abs=1e-5)
    assert math.fsum(each.delta for each in stated) == pytest.approx(0.05 * 0.2 * 0.1 / 4)


def test_nine_misses_in_ninety():
    assert with_misses(9, 90, "recall", "precision", delta=0.05).statements[1].bound == pytest.approx(
        0.811317, abs=1e-6
    )


def test_ninety_rows_allow_ten_misses():
    ten, eleven = (with_misses(misses, 90, RECALL, delta=0.05) for misses in (10, 11))
    assert (ten.threshold, eleven.threshold) == (1.0, -1.1)
    assert [(each.statements[1].bound, each.statements[1].met) for each in (ten, eleven)] == [(0.8, True)] * 2


def test_a_requirement_that_no_point_meets_keeps_the_safe_end():
    found = with_misses(0, 10, RECALL, delta=0.05)
    assert (found.threshold, found.statements[1].met) == (-20, False)
    assert found.statements[1].bound == pytest.approx(0.025 ** (1 / 10))


def test_the_weakest_subgroup_sets_the_threshold():
    sites = np.arange(100) % 2
    sample, claims = Sample(np.ones(100, int), subgroups={"site": sites}), claims_of(RECALL | by("site"), sites="ab")
    found = certify_given(scored(np.where(sites, 1.05, 3.05)), sample, claims, 0.05)
    assert (found.threshold, found.unmet) == (1.0, [])


def test_the_walk_stops_at_the_first_point_that_fails():
    """A draw with a very negative log-ratio proves nothing of few misses under `betting`, and much of more."""
    budget = given_budget(0.05)
    budget = replace(budget, zero_one=replace(budget.bounded, divergence=-4.5), drawn=True)
    scores, sample = np.where(np.arange(200) < 10, -1.05, 1.05), Sample(np.ones(200, int))
    assert assess(scored(scores), sample, claims_of("recall"), budget).statements[1].bound > 0.8
    assert assess(scored(scores), sample, claims_of(RECALL), budget).threshold == -20


def test_a_fixed_sequence_beats_paying_for_a_grid():
    """Ninety positives, and scores two deviations apart. A grid of 100 tests each point at a hundredth of the level."""
    random, sample = np.random.default_rng(0), Sample(np.ones(90, int))
    claims, free = claims_of(RECALL), given_budget(0.05)
    paying = replace(free, zero_one=replace(free.zero_one, candidates=100))
    scores = [scored(random.normal(2, 1, 90)) for _ in range(60)]
    rates = [
        np.mean([stats.norm.sf(assess(each, sample, claims, budget).threshold) for each in scores])
        for budget in (free, paying)
    ]
    assert rates == pytest.approx([0.20, 0.31], abs=0.04)


@pytest.mark.parametrize("grouped", [False, True])
def test_claims_and_rows_must_agree_on_groups(grouped):
    sample = Sample(np.ones(4, int), None if grouped else np.array([0, 0, 1, 1]))
    with pytest.raises(ValueError, match="groups"):
        certify_given(scored([1.0] * 4), sample, claims_of(grouped=grouped), 0.05)


def test_float32_scores_meet_the_same_thresholds():
    """In float32, 0.1 is a little above the grid's point."""
    sample, claims = Sample(np.zeros(40, int)), claims_of(FALSE_POSITIVES)
    scores = np.repeat(np.float32([0.1, 0.15]), [39, 1])
    single, double = (certify_given(scored(each), sample, claims, 0.05) for each in (scores, scores.astype(float)))
    assert single == double
