"""The built-in optimisers and learning-rate schedules. The training loop takes any others of torch's kind as well.

Muon (Jordan et al., 2024) is written here because `torch.optim.Muon` takes no convolution kernels, and always computes
in bfloat16, which makes its step over ten times slower on a CPU without bfloat16 instructions.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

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


# Takes an optimiser and the number of steps in the whole training. The scheduler is stepped after each of them.
Schedule = Callable[[Optimizer, int], LRScheduler]

_WARM_UP = 0.2  # of the steps


def _constant(optimizer: Optimizer, steps: int) -> LRScheduler:
    return LambdaLR(optimizer, lambda step: 1.0)


def _cosine(optimizer: Optimizer, steps: int) -> LRScheduler:
    """Lower the rate from its peak towards zero, along half a cosine."""

    def share_of_peak(step: int) -> float:
        done = (step + 0.5) / steps
        return (1 + math.cos(math.pi * done)) / 2

    return LambdaLR(optimizer, share_of_peak)


def _one_cycle(optimizer: Optimizer, steps: int) -> LRScheduler:
    """Raise the rate to its peak and lower it towards zero, both in straight lines. No step has a rate of zero."""

    def share_of_peak(step: int) -> float:
        done = (step + 0.5) / steps
        return min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))

    return LambdaLR(optimizer, share_of_peak)


# Each takes groups of parameters, which give their own `lr` and `weight_decay`.
OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adamw": partial(AdamW, fused=True),
    "adam": partial(Adam, fused=True),
    "muon": partial(Muon, fused=True),
    "sgd": partial(SGD, momentum=0.9, nesterov=True, fused=True),
}

SCHEDULES: dict[str, Schedule] = {"constant": _constant, "cosine": _cosine, "one-cycle": _one_cycle}
