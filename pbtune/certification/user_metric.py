"""A metric of the user's own is a function of one row's prediction and target."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pbtune.certification.decisions import Answers
from pbtune.certification.metrics import Metric, Sample, Scale
from pbtune.certification.tasks import Task
from pbtune.errors import SettingError

if TYPE_CHECKING:
    from pbtune.certification.claims import Claim

FunctionLoader = Callable[[str], Callable[..., Any]]


class UserLoss:
    """This loss calls the user's function on one row at a time, so that no row's value can depend on another's.

    The function is loaded on first use: checking a certificate's arithmetic runs no code.
    """

    def __init__(self, claim: "Claim", task: Task, load: FunctionLoader) -> None:
        self._claim, self._task, self._load = claim, task, load
        self._scale = Scale(range=claim.limits, side=claim.side)

    def metric(self) -> Metric:
        claim = self._claim
        return Metric(self, zero_one=claim.zero_one, range=claim.limits)

    def __call__(self, answers: Answers, sample: Sample) -> np.ndarray:
        decisions = answers.decisions
        usable = self._task.is_usable(decisions)
        pairs = (self._task.answers(each[usable]).tolist() for each in (decisions, sample.targets))
        losses = np.ones(len(decisions))  # an output that is not finite counts as the worst
        losses[usable] = list(map(cache(self._loss), *pairs))
        return losses

    def try_out(self, targets: np.ndarray) -> None:
        """Refuse a function that fails on these targets or, for a classifier, on any pair of classes."""
        values = self._task.example_decisions(targets)
        self(Answers(np.repeat(values, len(values))), Sample(np.tile(values, len(values))))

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
