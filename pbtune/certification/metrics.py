"""What a statement is about: the mean of a value over the rows that meet a condition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pbtune.theory.losses import Loss

ERROR = "error"

OfRows = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the predictions and the targets, row by row


@dataclass(frozen=True)
class Measurement:
    """A metric on the bound rows, scaled into [0, 1] as the bounds take it."""

    risk: float
    rows: int


@dataclass(frozen=True)
class Metric:
    """A loss for each row, which counts up to `scale`, and the rows that it is averaged over."""

    name: str
    loss: OfRows
    condition: OfRows | None = None
    scale: float = 1.0
    zero_one: bool = True

    def measure(self, predictions: np.ndarray, targets: np.ndarray) -> Measurement:
        losses = np.minimum(self.loss(predictions, targets), self.scale) / self.scale
        if self.condition is not None:
            losses = losses[self.condition(predictions, targets)]
        return Measurement(min(1.0, float(losses.sum()) / len(losses)), len(losses))


def error_metric(loss: Loss) -> Metric:
    """A classifier's error, or a regression's clipped loss."""
    return Metric(ERROR, loss.per_row, scale=loss.clip, zero_one=loss.zero_one)
