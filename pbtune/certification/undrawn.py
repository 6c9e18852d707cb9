"""Two kinds of network are not drawn: a prior's mean, and a model that was given.

The hold-out network is a prior's mean, which was not trained on the bound rows. Its bound is a weighted union over all
the means that could have been chosen, so the best may be. A given model owes nothing to the rows, and nothing is
selected, so it gets all of its try's share of delta.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pbtune.certification.assessment import Budget, assess
from pbtune.certification.checks import check_arithmetic
from pbtune.certification.claim_set import ClaimSet, Terms
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import Assessment, BoundArguments, NetworkKind
from pbtune.theory.accounting import NEWEST_RULES


@dataclass(frozen=True)
class PriorMean:
    """This names one epoch's mean, and the score that it earns on all the bound rows."""

    epoch: int
    score: float


def select_holdout(means: Mapping[int, PriorMean]) -> int:
    """Return the trial whose prior's mean is certified, given each trial's best."""
    return min(means, key=lambda trial: (means[trial].score, trial))


def holdout_budget(terms: Terms, candidates: float) -> Budget:
    """Return the budget of a prior's mean. `candidates` is 1 over the weight of this mean."""

    def arguments(zero_one: bool) -> BoundArguments:
        method = terms.shares.rules.holdout_method(zero_one=zero_one)
        return BoundArguments(method=method, delta=terms.shares.holdout_share, candidates=candidates)

    return Budget(
        zero_one=arguments(True), bounded=arguments(False), chernoff=replace(arguments(False), method="holdout-kl")
    )


def certify_holdout(predictions: Predictions, sample: Sample, terms: Terms, candidates: float) -> Assessment:
    return assess(predictions, sample, terms.claims, holdout_budget(terms, candidates))


def verify_holdout(stated: Assessment, terms: Terms, candidates: float) -> None:
    check_arithmetic(NetworkKind.HOLDOUT, stated, terms.claims, holdout_budget(terms, candidates))


def given_budget(delta: float) -> Budget:
    zero_one, bounded = (
        BoundArguments(method=NEWEST_RULES.holdout_method(zero_one=each), delta=delta, candidates=1)
        for each in (True, False)
    )
    return Budget(zero_one=zero_one, bounded=bounded, chernoff=replace(bounded, method="holdout-kl"))


def certify_given(predictions: Predictions, sample: Sample, claims: ClaimSet, delta: float) -> Assessment:
    return assess(predictions, sample, claims, given_budget(delta))


def verify_given(stated: Assessment, claims: ClaimSet, delta: float) -> None:
    check_arithmetic(NetworkKind.GIVEN, stated, claims, given_budget(delta))
