"""Rows on a device, served in batches. Each use of rows is its own type, so a leak is a type error."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pbtune.common.heartbeat import beat

_RESIDENT_SHARE = 0.25  # of the memory that a trial may use
RESIDENT_ON_HOST = 1 << 27  # bytes of encoded rows that a trial on the CPU may keep
_FETCHED_BYTES = 1 << 22
_CPU = torch.device("cpu")


def memory_budget(device: torch.device) -> int:
    """Return the bytes of a GPU that this process may use: its share, whatever its neighbours hold just now."""
    total = torch.cuda.get_device_properties(device).total_memory
    return int(total * torch.cuda.get_per_process_memory_fraction(device.index))


@dataclass(frozen=True)
class RowSource:
    """Rows that stay on the host, and are read or encoded only when a batch needs them."""

    read: Callable[[np.ndarray], np.ndarray]  # gives the rows at these positions
    count: int

    @cached_property
    def example(self) -> np.ndarray:
        return self.read(np.arange(1))[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.example.shape)

    def batches(self, positions: np.ndarray, size: int, device: torch.device) -> Iterator[Tensor]:
        """Yield the rows at these positions on the device. Another thread reads the next ones meanwhile."""
        at_once = size * max(1, _FETCHED_BYTES // (size * self.example.nbytes))

        def fetch(start: int) -> Tensor:
            rows = torch.from_numpy(self.read(positions[start : start + at_once]))
            return rows.pin_memory() if device.type == "cuda" else rows  # or the copy would make the host wait

        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(fetch, 0)
            for following in range(at_once, len(positions) + at_once, at_once):
                fetched = ahead.result()
                if following < len(positions):
                    ahead = reader.submit(fetch, following)
                yield from fetched.to(device, non_blocking=True).split(size)


def resident(rows: np.ndarray | RowSource, device: torch.device) -> Tensor | RowSource:
    """Return the rows as a tensor on the device if they fit there, and otherwise as a source of batches.

    On the CPU an array is not copied, so workers share a mapped file.
    """
    if isinstance(rows, np.ndarray):
        if device.type == "cpu":
            return torch.from_numpy(rows)
        rows = RowSource(rows.__getitem__, len(rows))
    room = _RESIDENT_SHARE * memory_budget(device) if device.type == "cuda" else RESIDENT_ON_HOST
    if rows.count * rows.example.nbytes >= room:
        return rows
    try:
        held = torch.empty(rows.shape, dtype=torch.tensor(rows.example).dtype, device=device)
    except torch.OutOfMemoryError:  # another program holds the card's memory; batches are the same
        return rows
    size = max(1, _FETCHED_BYTES // rows.example.nbytes)
    for part, batch in zip(held.split(size), rows.batches(np.arange(rows.count), size, device), strict=True):
        part.copy_(batch)
        beat()
    return held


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
    """Some of a data set's rows, by their positions in it."""

    def __init__(
        self, inputs: Tensor | RowSource, targets: Tensor, positions: np.ndarray, device: torch.device
    ) -> None:
        self._inputs, self._all_targets, self._positions = inputs, targets, positions
        self.targets = targets[torch.from_numpy(positions)].to(device)
        self.device = device

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._inputs.shape[1:])

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and targets in `order`. It is copied once to where the inputs lie, so no step waits."""
        if isinstance(source := self._inputs, RowSource):
            inputs = source.batches(self._positions[order.cpu().numpy()], size, self.device)
        else:
            positions = torch.from_numpy(self._positions).to(source.device, non_blocking=True)[order]
            inputs = (source.index_select(0, each) for each in positions.split(size))
        return zip(inputs, self.targets[order].split(size), strict=True)

    def in_order(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self.batches(torch.arange(len(self), device=self.device), size)

    def inputs(self, picked: Tensor) -> Tensor:
        """Return the inputs of a few rows."""
        [(inputs, _)] = self.batches(picked.to(self.device), len(picked))
        return inputs

    def first(self, count: int) -> Self:
        return type(self)(self._inputs, self._all_targets, self._positions[:count], self.device)

    def with_inputs(self, inputs: Tensor | RowSource) -> Self:
        """Return the same rows with other inputs, which are given in these rows' order."""
        return type(self)(inputs, self.targets.cpu(), np.arange(len(self)), self.device)


class PriorRows(Rows):
    """The only rows that a prior may be fitted on."""


class BoundRows(Rows):
    """The rows that a bound is measured on. Only a posterior may be fitted on them."""


class TrainingRows(Rows):
    """Prior rows and bound rows together, for a posterior alone."""


class TestRows(Rows):
    """The rows that are reported on, and never used for a choice."""

    __test__ = False
