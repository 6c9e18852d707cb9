"""Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


def muon_step(kernel: Any, state: dict[str, Tensor], lr: float, weight_decay: float) -> None:
    """A kernel's step is scaled to the size of an AdamW step, so one learning rate serves both."""
    if not state:
        state["velocity"] = torch.zeros_like(kernel)
    velocity = state["velocity"].mul_(_MOMENTUM).add_(kernel.grad)
    direction = _orthogonalized(kernel.grad.add(velocity, alpha=_MOMENTUM).flatten(1))
    size = 0.2 * max(direction.shape) ** 0.5
    kernel.mul_(1 - lr * weight_decay).sub_(direction.view(kernel.shape), alpha=lr * size)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Nearly the closest orthogonal matrix, by a quintic Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
