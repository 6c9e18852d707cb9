"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from pbtune.common.hashing import seed_of
from pbtune.common.heartbeat import beat
from pbtune.data.rows import Rows
from pbtune.training.device import random_stream
from pbtune.training.optimizer_state import restore_state, state_tensors
from pbtune.training.optimizers import Schedule

BatchLoss = Callable[[Tensor, Tensor], Tensor]  # of a batch's inputs and targets


class Loop:
    """Trains with any torch optimiser and scheduler, one epoch after another.

    An epoch has a random stream of its own, so the weights and `state` are all that resuming needs.
    """

    def __init__(
        self,
        *,
        rows: Rows,
        optimizer: Optimizer,
        schedule: Schedule,
        batch_size: int,
        epochs: int,
        steps: int | None = None,
        seed: int,
    ) -> None:
        """Set up the loop.

        The `steps` are shared equally among the epochs. Without them, an epoch is one pass over the rows.
        """
        self._rows = rows
        self._seed = seed
        self._batch_size = min(batch_size, len(rows))
        self._steps_per_pass = len(rows) // self._batch_size
        self._steps_per_epoch = math.ceil(steps / epochs) if steps else self._steps_per_pass
        self._optimizer = optimizer
        self._scheduler = schedule(optimizer, epochs * self._steps_per_epoch)

    def run_epoch(self, epoch: int, loss_of: BatchLoss) -> float:
        """Train the next epoch. Return its mean loss, which is the only value that the host waits for."""
        device = self._rows.device
        total = torch.zeros((), dtype=torch.float64, device=device)
        with random_stream(seed_of(self._seed, epoch), device), torch.enable_grad():
            for inputs, targets in self._batches():
                total += self._optimizer.step(partial(self._backpropagate, loss_of, inputs, targets))
                self._scheduler.step()
                beat()
        return float(total) / self._steps_per_epoch

    def state(self) -> dict[str, Tensor]:
        """Return the state of the optimiser and the scheduler."""
        return state_tensors(self._optimizer, self._scheduler)

    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        """Go on from the `state` that was stored at the end of this epoch."""
        restore_state(self._optimizer, self._scheduler, state, epoch * self._steps_per_epoch)

    def _backpropagate(self, loss_of: BatchLoss, inputs: Tensor, targets: Tensor) -> Any:
        """Compute a batch's loss and its gradients.

        This is the optimiser's closure. Some, such as L-BFGS, call it several times in a step.
        """
        self._optimizer.zero_grad()
        loss = loss_of(inputs, targets)
        loss.backward()
        return loss.detach()

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield an epoch's batches. Rows beyond the last whole batch wait for another pass: batches keep one shape."""
        for done in range(0, self._steps_per_epoch, self._steps_per_pass):
            steps = min(self._steps_per_pass, self._steps_per_epoch - done)
            order = torch.randperm(len(self._rows), device=self._rows.device)
            yield from self._rows.batches(order[: steps * self._batch_size], self._batch_size)


def compiled(loss: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Fuse a step's many small kernels; on a GPU, they are then replayed as a CUDA graph."""
    torch.compiler.reset()  # or the graphs of a worker's earlier trials use up the recompilation limit
    return torch.compile(loss, mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)
