"""Standard normals for the steps of training, at a small part of the cost of drawing them anew for each.

A step gets a window on a pool that is a little longer than the weights, and no two steps get the same window. So the
noise of one step is exactly N(0, I), and each weight's noise is independent from step to step. A number only comes back
in a later step for another weight. Nothing that is scored or certified is drawn here.
"""

import random
from collections.abc import Iterator

import torch
from torch import Tensor

_STEPS_A_POOL = 32
_ALIGNMENT = 16  # entries; vectorised kernels want a window to start on a multiple of 64 bytes
_PLACES = 1024  # at which a window may start


def fresh_normals(like: Tensor) -> Iterator[Tensor]:
    while True:
        yield torch.randn_like(like)


def pooled_normals(like: Tensor) -> Iterator[Tensor]:
    """Vectors shaped like the given one, from torch's and Python's global streams. None may be written to."""
    size = len(like)
    if size < _PLACES:  # so few cost less than a pool
        yield from fresh_normals(like)
    while True:
        pool = torch.randn(size + _PLACES * _ALIGNMENT, dtype=like.dtype, device=like.device)
        for place in random.sample(range(_PLACES), _STEPS_A_POOL):
            yield pool.narrow(0, place * _ALIGNMENT, size)
