"""Replays the parts of a training step as CUDA graphs.

A small network's kernels take less time than Python needs to launch them, so without this a GPU mostly waits.
"""

from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class Replayed(Generic[Result]):
    """Stands in for a function of tensors. On a GPU it is run once, then recorded, and from then on replayed.

    A replay runs no Python. So the function must always launch the same kernels, draw its random numbers from the
    device's generator alone, and never wait for the device. Each call overwrites the tensors that the last returned.
    """

    def __init__(self, function: Callable[[list[Tensor]], Result]) -> None:
        self._function = function
        self._inputs: list[Tensor] = []  # the memory from which the graph reads
        self._recorded: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self, tensors: list[Tensor]) -> Result:
        if not can_replay(tensors[0].device):
            return self._function(tensors)
        if not self._inputs:
            self._inputs = [each.clone() for each in tensors]
            return self._warm_up()
        if [each.shape for each in tensors] != [each.shape for each in self._inputs]:
            return self._function(tensors)
        for own, given in zip(self._inputs, tensors, strict=True):
            own.copy_(given)
        self._recorded = self._recorded or self._record()
        graph, result = self._recorded
        graph.replay()
        return result

    def _warm_up(self) -> Result:
        """Run the function as it is, since cuDNN and cuBLAS cannot set themselves up while a graph is recorded."""
        device = self._inputs[0].device
        usual, recording = torch.cuda.current_stream(device), _recording_stream(device)
        recording.wait_stream(usual)
        with torch.cuda.stream(recording):
            result = self._function(self._inputs)
        usual.wait_stream(recording)
        return result

    def _record(self) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph, stream = torch.cuda.CUDAGraph(), _recording_stream(self._inputs[0].device)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # another thread may pin rows
            return graph, self._function(self._inputs)


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream on which graphs are recorded, since cuBLAS keeps memory for each stream that it meets."""
    return torch.cuda.Stream(device)
