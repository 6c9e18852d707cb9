"""Two kinds of loss are certified: the 0-1 loss, and a regression's clipped loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

ZERO_ONE = "zero-one"

# Training takes these losses of tensors, and certification of arrays.
Values = TypeVar("Values", np.ndarray, "Tensor")


def _huber(residual: Any, knee: float) -> Any:
    inner = abs(residual).clip(max=knee)
    return inner * (abs(residual) - inner / 2)


REGRESSION_LOSSES: dict[str, Callable[[Any, float], Any]] = {
    "squared": lambda residual, knee: residual**2,
    "absolute": lambda residual, knee: abs(residual),
    "huber": _huber,
}
# What E[loss^2] is for each of them.
SECOND_MOMENTS = {
    "squared": "the mean fourth power of the residual",
    "absolute": "the mean square of the residual",
    "huber": "the mean square of the Huber loss",
}


@dataclass(frozen=True)
class Loss:
    """The certified loss is in the user's units. The certificate is for min(loss, clip)."""

    name: str = ZERO_ONE
    clip: float = 1.0
    huber_delta: float = 1.0

    @property
    def zero_one(self) -> bool:
        return self.name == ZERO_ONE

    def of_residuals(self, residuals: Values) -> Values:
        return REGRESSION_LOSSES[self.name](residuals, self.huber_delta)

    def per_row(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each row's loss, unclipped and in float64. A prediction that is not finite gets the largest."""
        if self.zero_one:
            return (predictions != targets).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(self.of_residuals(predictions - targets), nan=math.inf, posinf=math.inf)


def unclipped_bound(bound: float, *, clip: float, second_moment: float) -> float:
    """Bound the unclipped risk: E loss <= E min(loss, B) + E loss^2/(4B), because x - B <= x^2/(4B) for every x."""
    return bound + second_moment / (4 * clip)
