"""The hold-out network: a prior's mean, which was not trained on the bound rows.

The bound is a weighted union over all the means that could have been chosen, so the best may be.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pbtune.certification.assessment import Budget, assess
from pbtune.certification.checks import check_arithmetic
from pbtune.certification.decisions import Predictions
from pbtune.certification.sample import Sample
from pbtune.certification.statements import Assessment, BoundArguments, NetworkKind
from pbtune.certification.terms import Terms


@dataclass(frozen=True)
class PriorMean:
    """One epoch's mean, and the score that it earns on all the bound rows."""

    epoch: int
    score: float


def select(means: Mapping[int, PriorMean]) -> int:
    """The trial whose prior's mean is certified, given each trial's best."""
    return min(means, key=lambda trial: (means[trial].score, trial))


def budget(terms: Terms, candidates: float) -> Budget:
    """`candidates` is 1 over the weight of this mean."""

    def arguments(zero_one: bool) -> BoundArguments:
        method = terms.shares.rules.holdout_method(zero_one=zero_one)
        return BoundArguments(method=method, delta=terms.shares.holdout_share, candidates=candidates)

    return Budget(zero_one=arguments(True), bounded=arguments(False))


def certify(predictions: Predictions, sample: Sample, terms: Terms, candidates: float) -> Assessment:
    return assess(predictions, sample, terms.claims, budget(terms, candidates))


def verify(stated: Assessment, terms: Terms, candidates: float) -> None:
    check_arithmetic(NetworkKind.HOLDOUT, stated, terms.claims, budget(terms, candidates))
