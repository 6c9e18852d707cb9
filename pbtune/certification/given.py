"""A given model: one that exists, and owes nothing to the rows. Nothing is selected, so it gets all of delta."""

from pbtune.certification.assessment import Budget, assess
from pbtune.certification.checks import check_arithmetic
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import Predictions
from pbtune.certification.sample import Sample
from pbtune.certification.statements import Assessment, BoundArguments, NetworkKind
from pbtune.theory.accounting import NEWEST_RULES


def budget(delta: float) -> Budget:
    zero_one, bounded = (
        BoundArguments(method=NEWEST_RULES.holdout_method(zero_one=each), delta=delta, candidates=1)
        for each in (True, False)
    )
    return Budget(zero_one=zero_one, bounded=bounded)


def certify(predictions: Predictions, sample: Sample, claims: ClaimSet, delta: float) -> Assessment:
    return assess(predictions, sample, claims, budget(delta))


def verify(stated: Assessment, claims: ClaimSet, delta: float) -> None:
    check_arithmetic(NetworkKind.GIVEN, stated, claims, budget(delta))
