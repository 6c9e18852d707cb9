"""Muon (Jordan et al., 2024) for convolution kernels.

`torch.optim.Muon` takes only matrices, and always computes in bfloat16, which makes its step over ten times slower on
a CPU without bfloat16 instructions.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


class Muon(torch.optim.AdamW):
    """Moves convolution kernels by Muon, and all other parameters by AdamW.

    A kernel's step is scaled to the size of an AdamW step, so one learning rate serves both.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.ndim > 2 and parameter.grad is not None:
                    self._move_kernel(parameter, parameter.grad, group["lr"], group["weight_decay"])
                    parameter.grad = None  # so that AdamW passes over it
        super().step()
        return loss

    @torch.no_grad()
    def _move_kernel(self, kernel: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[kernel]
        if not state:
            state["step"] = torch.zeros(())  # AdamW loads no state that lacks it
            state["velocity"] = torch.zeros_like(kernel)
        velocity = state["velocity"].mul_(_MOMENTUM).add_(gradient)
        direction = _orthogonalized(gradient.add(velocity, alpha=_MOMENTUM).flatten(1))
        size = 0.2 * max(direction.shape) ** 0.5
        kernel.mul_(1 - lr * weight_decay).sub_(direction.view(kernel.shape), alpha=lr * size)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Return nearly the closest orthogonal matrix, found by a quintic Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
