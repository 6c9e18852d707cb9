"""Losses for each row: those that are certified, and the surrogates that stand in for the 0-1 loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

ZERO_ONE = "zero-one"


def _huber(residual: Tensor, knee: float) -> Tensor:
    inner = residual.abs().clamp(max=knee)
    return inner * (residual.abs() - inner / 2)


REGRESSION_LOSSES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "squared": lambda residual, knee: residual.square(),
    "absolute": lambda residual, knee: residual.abs(),
    "huber": _huber,
}


@dataclass(frozen=True)
class Loss:
    """The certified loss, in the user's units. The certificate is for min(loss, clip)."""

    name: str = ZERO_ONE
    clip: float = 1.0
    huber_delta: float = 1.0

    @property
    def zero_one(self) -> bool:
        return self.name == ZERO_ONE

    def of_residuals(self, residuals: Tensor) -> Tensor:
        return REGRESSION_LOSSES[self.name](residuals, self.huber_delta)

    def per_row(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """Unclipped, in float64. A prediction that is not finite gets the largest loss."""
        if self.zero_one:
            return (predictions != targets).double()
        return self.of_residuals(predictions - targets).nan_to_num(nan=math.inf, posinf=math.inf)

    def unit_risk(self, losses: Tensor) -> float:
        """The mean clipped loss, scaled into [0, 1] for the bounds."""
        return min(1.0, float((losses.clamp(max=self.clip) / self.clip).sum()) / len(losses))


def unclipped_bound(bound: float, *, clip: float, second_moment: float) -> float:
    """E loss <= E min(loss, B) + E loss^2/(4B), because x - B <= x^2/(4B) for every x."""
    return bound + second_moment / (4 * clip)


def cross_entropy(logits: Tensor, labels: Tensor, z: float) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def bounded_cross_entropy(logits: Tensor, labels: Tensor, z: float) -> Tensor:
    """-ln(e^-Z + (1 - 2e^-Z) p_y)/Z, from Dziugaite and Roy (2018)."""
    floor = math.exp(-z)
    return torch.log(floor + (1 - 2 * floor) * _probability(logits, labels)) / -z


def soft_error(logits: Tensor, labels: Tensor, z: float) -> Tensor:
    """1 - p_y, which tends to the 0-1 loss as the logits are sharpened."""
    return 1 - _probability(logits, labels)


def _probability(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.softmax(1).gather(1, labels[:, None])[:, 0]


BOUNDED_SURROGATE = "bounded-cross-entropy"
UNBOUNDED_SURROGATE = "cross-entropy"
SURROGATES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    UNBOUNDED_SURROGATE: cross_entropy,
    BOUNDED_SURROGATE: bounded_cross_entropy,
    "soft-error": soft_error,
}
