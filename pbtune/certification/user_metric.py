"""A metric of the user's own: a function of one row's prediction and target."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from pbtune.certification.claims import Claim
from pbtune.certification.decisions import labels_of
from pbtune.certification.metrics import Metric, Scale
from pbtune.certification.sample import Sample
from pbtune.data.dataset import NO_PREDICTION
from pbtune.errors import SettingError

FunctionLoader = Callable[[str], Callable[..., Any]]

_TRIED_CLASSES = 100


class UserLoss:
    """Calls the user's function on one row at a time, so that no row's value can depend on another's.

    The function is loaded on first use: checking a certificate's arithmetic runs no code.
    """

    def __init__(self, claim: Claim, classes: tuple[str, ...] | None, load: FunctionLoader) -> None:
        self._claim, self._classes, self._load = claim, classes, load
        self._scale = Scale(range=claim.limits, side=claim.side)

    def metric(self) -> Metric:
        claim = self._claim
        return Metric(claim.metric, self, zero_one=claim.zero_one, range=claim.limits, side=claim.side)

    def __call__(self, decisions: np.ndarray, sample: Sample) -> np.ndarray:
        usable = np.isfinite(decisions) if self._classes is None else decisions != NO_PREDICTION
        pairs = (labels_of(each[usable], self._classes).tolist() for each in (decisions, sample.targets))
        losses = np.ones(len(decisions))  # an output that is not finite counts as the worst
        losses[usable] = list(map(cache(self._loss), *pairs))
        return losses

    def try_out(self, targets: np.ndarray) -> None:
        """Refuses a function that fails on these targets or, for a classifier, on any pair of classes."""
        values = targets if self._classes is None else np.arange(min(len(self._classes), _TRIED_CLASSES))
        self(np.repeat(values, len(values)), Sample(np.tile(values, len(values))))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._load(self._claim.metric)

    def _loss(self, prediction: object, target: object) -> float:
        claim, function, row = self._claim, self._function, f"the prediction {prediction!r} and the target {target!r}"
        try:
            value = function(prediction, target)
            if value is None:
                return math.nan
            value = float(value)
        except Exception as error:
            problem = f"for {row} it raised {type(error).__name__}: {error}"
            raise SettingError("claims.metric", claim.metric, problem) from error
        low, high = claim.limits
        if not (value in (0, 1) if claim.zero_one else low <= value <= high):
            declared = "to be 0 or 1" if claim.zero_one else f"to lie between {low:g} and {high:g}"
            raise SettingError("claims.metric", claim.metric, f"for {row} it is {value:g}, but was declared {declared}")
        return self._scale.risk_of(value)
