"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from pbtune.data.rows import Rows
from pbtune.hashing import seed_of
from pbtune.heartbeat import beat
from pbtune.learning.device import random_stream
from pbtune.learning.optimizers import SCHEDULES


@dataclass(frozen=True, kw_only=True)
class Loop:
    rows: Rows
    optimizer: Optimizer
    batch_size: int
    epochs: int
    schedule: str
    seed: int

    def run_epoch(self, epoch: int, loss_of: Callable[[Tensor, Tensor], Tensor]) -> float:
        """Returns the mean loss: the only value that the host waits for.

        An epoch has a random stream of its own, so weights and optimiser are all that resuming needs.
        Rows beyond the last whole batch wait for another epoch's order, which keeps one batch shape.
        """
        device, size = self.rows.device, min(self.batch_size, len(self.rows))
        steps = len(self.rows) // size
        total = torch.zeros((), dtype=torch.float64, device=device)
        with random_stream(seed_of(self.seed, epoch), device), torch.enable_grad():
            order = torch.randperm(len(self.rows), device=device)
            for step, (inputs, targets) in enumerate(self.rows.batches(order[: steps * size], size)):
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


def compiled(loss: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Fuses a step's many small kernels; on a GPU, they are then replayed as a CUDA graph."""
    torch.compiler.reset()  # or the graphs of a worker's earlier trials use up the recompilation limit
    return torch.compile(loss, mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)
