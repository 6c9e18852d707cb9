"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pbtune.data.rows import Rows
from pbtune.hashing import seed_of
from pbtune.heartbeat import beat
from pbtune.learning.device import random_stream
from pbtune.learning.optimizers import SCHEDULES, Optimizer


@dataclass(frozen=True, kw_only=True)
class Loop:
    rows: Rows
    optimizer: Optimizer
    batch_size: int
    epochs: int
    steps: int | None = None  # over all epochs, each of which gets the same number; without, an epoch is one pass
    schedule: str
    seed: int

    def run_epoch(self, epoch: int, loss_of: Callable[[Tensor, Tensor], Tensor]) -> float:
        """Returns the mean loss: the only value that the host waits for.

        An epoch has a random stream of its own, so weights and optimiser are all that resuming needs.
        """
        device, size = self.rows.device, min(self.batch_size, len(self.rows))
        steps = math.ceil(self.steps / self.epochs) if self.steps else len(self.rows) // size
        total = torch.zeros((), dtype=torch.float64, device=device)
        with random_stream(seed_of(self.seed, epoch), device), torch.enable_grad():
            for step, (inputs, targets) in enumerate(self._batches(steps, size)):
                share = SCHEDULES[self.schedule]((epoch - 1 + (step + 0.5) / steps) / self.epochs)
                for group in self.optimizer.param_groups:
                    group["lr"] = group["peak"] * share
                self.optimizer.zero_grad()
                loss = loss_of(inputs, targets)
                loss.backward()
                self.optimizer.step()
                total += loss.detach()
                beat()
        return float(total) / steps

    def _batches(self, steps: int, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Passes over the rows. Those beyond the last whole batch wait for another pass: batches keep one shape."""
        in_a_pass = len(self.rows) // size
        for done in range(0, steps, in_a_pass):
            order = torch.randperm(len(self.rows), device=self.rows.device)
            yield from self.rows.batches(order[: min(in_a_pass, steps - done) * size], size)


def compiled(loss: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Fuses a step's many small kernels; on a GPU, they are then replayed as a CUDA graph."""
    torch.compiler.reset()  # or the graphs of a worker's earlier trials use up the recompilation limit
    return torch.compile(loss, mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)
