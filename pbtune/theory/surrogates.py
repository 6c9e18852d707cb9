"""These differentiable losses stand in for the 0-1 loss in training. Each gives one loss for each row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Surrogate = Callable[[Tensor, Tensor, float], Tensor]


def cross_entropy(logits: Tensor, labels: Tensor, z: float = 4.0) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def bounded_cross_entropy(logits: Tensor, labels: Tensor, z: float = 4.0) -> Tensor:
    """Return a cross-entropy in [0, 1], as PAC-Bayes objectives need: -ln(e^-Z + (1 - 2e^-Z) p_y)/Z.

    It is from Dziugaite and Roy (2018).
    """
    floor = math.exp(-z)
    return torch.log(floor + (1 - 2 * floor) * _probability(logits, labels)) / -z


def soft_error(logits: Tensor, labels: Tensor, z: float = 4.0) -> Tensor:
    """Return 1 - p_y, which tends to the 0-1 loss as the logits are sharpened."""
    return 1 - _probability(logits, labels)


def _probability(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.softmax(1).gather(1, labels[:, None])[:, 0]


BOUNDED_SURROGATE = "bounded-cross-entropy"
UNBOUNDED_SURROGATE = "cross-entropy"
SURROGATES: dict[str, Surrogate] = {
    UNBOUNDED_SURROGATE: cross_entropy,
    BOUNDED_SURROGATE: bounded_cross_entropy,
    "soft-error": soft_error,
}
