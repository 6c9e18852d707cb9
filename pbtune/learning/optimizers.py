"""The built-in optimisers and learning-rate schedules. The training loop takes any others of torch's kind as well."""

import math
from collections.abc import Callable
from functools import partial

from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from pbtune.learning.muon import Muon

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
