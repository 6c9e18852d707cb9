"""Replays a step's forward and backward pass as a CUDA graph.

A small network's kernels take less time than Python needs to launch them, so without this a GPU mostly waits.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Batches = list[tuple[Tensor, Tensor]]  # the inputs and the targets of each batch in one step
Backpropagate = Callable[[Batches], Tensor]  # sets the parameters' gradients, and returns the loss


class ReplayedPasses:
    """Stands in for a function that backpropagates: it is run once, then recorded, and from then on replayed.

    A replay runs no Python. So the function must launch the same kernels for every batch, draw its random numbers from
    the device's generator alone, and never wait for the device.
    """

    def __init__(self, backpropagate: Backpropagate, parameters: list[Tensor]) -> None:
        self._backpropagate, self._parameters = backpropagate, parameters
        self._graph = torch.cuda.CUDAGraph()
        self._batches: Batches = []  # the memory from which the graph reads
        self._gradients: list[Tensor | None] = []  # and to which it writes
        self._loss: Tensor | None = None

    def __call__(self, batches: Batches) -> Tensor:
        if not self._batches:
            self._batches = [(inputs.clone(), targets.clone()) for inputs, targets in batches]
            return self._warm_up()
        for (own_inputs, own_targets), (inputs, targets) in zip(self._batches, batches, strict=True):
            own_inputs.copy_(inputs)
            own_targets.copy_(targets)
        if self._loss is None:
            self._loss = self._record()
        self._graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient  # an optimiser may have dropped it
        return self._loss

    def _warm_up(self) -> Tensor:
        """Run the function as it is, since cuDNN and cuBLAS cannot set themselves up while a graph is recorded."""
        usual = torch.cuda.current_stream()
        recording = _recording_stream(usual.device)
        recording.wait_stream(usual)
        with torch.cuda.stream(recording):
            loss = self._backpropagate(self._batches)
        usual.wait_stream(recording)
        return loss

    def _record(self) -> Tensor:
        stream = _recording_stream(torch.cuda.current_stream().device)
        # Another thread may be pinning the next rows meanwhile.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            loss = self._backpropagate(self._batches)
        self._gradients = [parameter.grad for parameter in self._parameters]
        return loss


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream on which graphs are recorded, since cuBLAS keeps memory for each stream that it meets."""
    return torch.cuda.Stream(device)
