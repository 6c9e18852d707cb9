"""Two kinds of network are not drawn: a prior's mean, and a model that was given.

The hold-out network is a prior's mean, which was not trained on the bound rows. Its bound is a weighted union over all
the means that could have been chosen, so the best may be. A given model owes nothing to the rows, and nothing is
selected, so it gets all of its try's share of delta.
"""

from dataclasses import dataclass
from functools import partial

from pbtune.certification.assessment import Budget, assess
from pbtune.certification.claim_set import ClaimSet, Terms
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import Assessment, BoundArguments
from pbtune.theory.accounting import NEWEST_RULES, Rules


@dataclass(frozen=True)
class PriorMean:
    """This names one epoch's mean, and the score that it earns on all the bound rows."""

    epoch: int
    score: float


def holdout_budget(terms: Terms, candidates: float) -> Budget:
    """Return the budget of a prior's mean. `candidates` is 1 over the weight of this mean."""
    return _budget(terms.shares.rules, terms.shares.holdout_share, candidates)


def given_budget(delta: float) -> Budget:
    return _budget(NEWEST_RULES, delta, 1)


def certify_given(predictions: Predictions, sample: Sample, claims: ClaimSet, delta: float) -> Assessment:
    return assess(predictions, sample, claims, given_budget(delta))


def _budget(rules: Rules, delta: float, candidates: float) -> Budget:
    bound = partial(BoundArguments, delta=delta, candidates=candidates)
    return Budget(
        zero_one=bound(method="holdout"),
        bounded=bound(method=rules.bounded_holdout_method),
        chernoff=bound(method="holdout-kl"),
    )
