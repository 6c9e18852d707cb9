"""Rows on a device, served in batches. Each use of rows is its own type, so a leak is a type error."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pbtune.heartbeat import beat

_RESIDENT_SHARE = 0.25  # of a GPU's free memory, which trials may share


def resident(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on the device if it fits. On the CPU it is not copied, so workers share a mapped file."""
    tensor = torch.from_numpy(array)
    fits = device.type == "cuda" and array.nbytes < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    return tensor.to(device) if fits else tensor


def as_inputs(rows: Tensor, white: int, channels_last: bool) -> Tensor:
    """Stored rows as a network takes them: pixels in [0, 1], and everything else unchanged."""
    if rows.ndim == 4 and channels_last:
        rows = rows.to(memory_format=torch.channels_last)
    return rows.float().div_(white) if rows.dtype == torch.uint8 else rows


def evaluation_batch_size(shape: tuple[int, ...]) -> int:
    size = math.prod(shape)
    return 512 if len(shape) == 1 else 128 if size <= 4096 else 16


def in_full_batch(call: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> Tensor:
    """Pads a short batch. Kernels are chosen by shape, so a row then rounds alike in any company."""
    beat()
    if len(rows) == size:
        return call(rows)
    return call(rows[torch.arange(size, device=rows.device).clamp(max=len(rows) - 1)])[: len(rows)]


class Rows:
    def __init__(self, inputs: Tensor, targets: Tensor, positions: np.ndarray, device: torch.device) -> None:
        self._inputs, self._all_targets = inputs, targets
        self._positions = torch.from_numpy(positions).to(inputs.device)
        self.targets = targets[torch.from_numpy(positions)].to(device)
        self.device = device

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._inputs.shape[1:])

    def inputs(self, picked: Tensor | slice) -> Tensor:
        if isinstance(picked, Tensor):
            picked = picked.to(self._positions.device)
        return self._inputs.index_select(0, self._positions[picked]).to(self.device, non_blocking=True)

    def first(self, count: int) -> Self:
        return type(self)(self._inputs, self._all_targets, self._positions[:count].cpu().numpy(), self.device)


class PriorRows(Rows):
    """The only rows that a prior may be fitted on."""


class BoundRows(Rows):
    """The rows that a bound is measured on. Only a posterior may be fitted on them."""


class TrainingRows(Rows):
    """Prior rows and bound rows together, for a posterior alone."""


class TestRows(Rows):
    """Reported, and never used for a choice."""

    __test__ = False
