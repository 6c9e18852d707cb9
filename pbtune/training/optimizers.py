"""The built-in optimisers and learning-rate schedules. The training loop takes any others of torch's kind as well.

Muon (Jordan et al., 2024) is written here because `torch.optim.Muon` takes no convolution kernels, and always computes
in bfloat16, which makes its step over ten times slower on a CPU without bfloat16 instructions.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch import _foreach_add_ as foreach_add_  # torch documents its operations on lists under these names
from torch import _foreach_mul_ as foreach_mul_
from torch.nn import functional
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from pbtune.training.cuda_graph import Replayed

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
            kernels = [each for each in group["params"] if each.ndim > 2 and each.grad is not None]
            if kernels:
                self._move_kernels(kernels, group["lr"], group["weight_decay"])
            for kernel in kernels:
                kernel.grad = None  # so that AdamW passes over it
        super().step()
        return loss

    @cached_property
    def _orthogonalize(self) -> Replayed[list[Tensor]]:
        return Replayed(_each_orthogonalized)

    @torch.no_grad()
    def _move_kernels(self, kernels: list[Any], lr: float, weight_decay: float) -> None:
        """Move all kernels with few operations: those of one shape are stacked."""
        for kernel in kernels:
            if not self.state[kernel]:  # AdamW loads no state that lacks a step
                self.state[kernel] = {"step": torch.zeros(()), "velocity": torch.zeros_like(kernel)}
        gradients = [each.grad for each in kernels]
        velocities = [self.state[each]["velocity"] for each in kernels]
        foreach_mul_(velocities, _MOMENTUM)
        foreach_add_(velocities, gradients)
        foreach_add_(gradients, velocities, alpha=_MOMENTUM)
        foreach_mul_(kernels, 1 - lr * weight_decay)
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        stacks = [torch.stack([each.grad for each in alike]).flatten(2) for alike in by_shape.values()]
        for (shape, alike), directions in zip(by_shape.items(), self._orthogonalize(stacks), strict=True):
            size = 0.2 * max(directions.shape[1:]) ** 0.5
            foreach_add_(alike, directions.unflatten(2, shape[1:]).unbind(), alpha=-lr * size)


def _each_orthogonalized(stacks: list[Tensor]) -> list[Tensor]:
    """Orthogonalise stacks of matrices. Those with one shorter side go together, since zeros change nothing."""
    wide = [each.mT if each.shape[1] > each.shape[2] else each for each in stacks]
    found: dict[int, Tensor] = {}
    for height in {each.shape[1] for each in wide}:
        own = {place: each for place, each in enumerate(wide) if each.shape[1] == height}
        width = max(each.shape[2] for each in own.values())
        padded = [
            functional.pad(each, (0, width - each.shape[2])) if each.shape[2] < width else each for each in own.values()
        ]
        parts = _orthogonalized(torch.cat(padded)).split([len(each) for each in padded])
        found |= {place: part[..., : own[place].shape[2]] for place, part in zip(own, parts, strict=True)}
    return [found[place] if each is wide[place] else found[place].mT for place, each in enumerate(stacks)]


def _orthogonalized(matrices: Tensor) -> Tensor:
    """Return nearly the closest orthogonal matrix to each wide one, found by a quintic Newton-Schulz iteration."""
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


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
