"""The hold-out network: a prior's mean, which was not trained on the bound rows.

The bound is a union over all the means that could have been chosen, so the best may be.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.certification.statements import (
    Assessment,
    BoundArguments,
    NetworkKind,
    Statement,
    Terms,
    assess,
    check_statements,
)
from pbtune.theory.bounds import holdout_method


@dataclass(frozen=True)
class PriorMean:
    """One epoch's mean, and the score that it earns on all the bound rows."""

    epoch: int
    score: float


def select(means: Mapping[int, PriorMean]) -> int:
    """The trial whose prior's mean is certified, given each trial's best."""
    return min(means, key=lambda trial: (means[trial].score, trial))


def bound_arguments(terms: Terms) -> BoundArguments:
    method = holdout_method(zero_one=terms.metric.zero_one)
    return BoundArguments(method=method, delta=terms.ledger.holdout_share, candidates=terms.ledger.priors)


def certify(predictions: np.ndarray, targets: np.ndarray, terms: Terms) -> Assessment:
    return assess(predictions, targets, terms.metric, bound_arguments(terms))


def verify(stated: Sequence[Statement], terms: Terms) -> None:
    check_statements(NetworkKind.HOLDOUT, stated, terms.metric, bound_arguments(terms))
