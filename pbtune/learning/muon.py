"""Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take; AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


class Muon(AdamW):
    """A kernel's step is scaled to the size of an AdamW step, so one learning rate serves both."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.ndim > 2 and kernel.grad is not None:
                    self._step_kernel(kernel, group["lr"], group["weight_decay"])
                    kernel.grad = None  # so that AdamW passes it over
        super().step()

    def _step_kernel(self, kernel: Any, lr: float, weight_decay: float) -> None:
        state = self.state[kernel]
        if not state:
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(kernel))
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
