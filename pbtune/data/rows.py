"""Rows on a device, served in batches. Each use of rows is its own type, so a leak is a type error."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pbtune.common.heartbeat import beat

_RESIDENT_SHARE = 0.25  # of the memory that a trial may use
_CPU = torch.device("cpu")


def memory_budget(device: torch.device) -> int:
    """Return the bytes of a GPU that this process may use: its share of the card, whatever its neighbours hold just
    now.
    """
    total = torch.cuda.get_device_properties(device).total_memory
    return int(total * torch.cuda.get_per_process_memory_fraction(device.index))


def resident(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array on the device if it fits. On the CPU it is not copied, so workers share a mapped file."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda" and array.nbytes < _RESIDENT_SHARE * memory_budget(device):
        with suppress(torch.OutOfMemoryError):  # another program holds the card's memory; batches are the same
            return tensor.to(device)
    return tensor


def as_inputs(rows: Tensor, white: int, channels_last: bool) -> Tensor:
    """Return stored rows as a network takes them: pixels in [0, 1], and everything else unchanged."""
    if rows.ndim == 4 and channels_last:
        rows = rows.to(memory_format=torch.channels_last)
    return rows.float().div_(white) if rows.dtype == torch.uint8 else rows


def evaluation_batch_size(shape: tuple[int, ...], device: torch.device = _CPU, *, tokens: bool = False) -> int:
    """Return how many rows are evaluated at once: a power of two, up to 2048.

    A row's rounding depends on it, so it never depends on the card or its free memory. A token becomes a vector of
    unknown width, so rows of `tokens` get no larger batch on a GPU.
    """
    size, flat = max(1, math.prod(shape)), len(shape) == 1
    if device.type != "cuda" or tokens:
        return 512 if flat else 128 if size <= 4096 else 16
    # A convolution widens each pixel into many channels, while a dense layer is about as wide as its row.
    values, most = (1 << 24, 2048) if flat else (1 << 21, 1024)
    return min(most, 1 << max(32, values // size).bit_length() - 1)


def in_full_batch(call: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> Tensor:
    """Pad a short batch. Kernels are chosen by shape, so a row then rounds alike in any company."""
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

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Return the inputs and targets in `order`.

        It is copied once to where the inputs lie, so no step waits for it.
        """
        beside_inputs = order.to(self._positions.device)
        for picked, fetched in zip(order.split(size), beside_inputs.split(size), strict=True):
            yield self.inputs(fetched), self.targets[picked]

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
    """The rows that are reported on, and never used for a choice."""

    __test__ = False
