"""The one training loop."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from pbtune.common.hashing import seed_of
from pbtune.common.heartbeat import beat
from pbtune.data.rows import Rows
from pbtune.training.cuda_graph import Replayed, can_replay
from pbtune.training.device import random_stream, repeatable_convolutions
from pbtune.training.optimizer_state import restore_state, state_tensors
from pbtune.training.optimizers import Schedule

_LONGEST_TRIED = 1_000_000
_FEWEST_REPLAYED_STEPS = 8  # in an epoch; recording a CUDA graph costs as much as a few steps
BatchLoss = Callable[[Tensor, Tensor], Tensor]  # of a batch's inputs and targets
Batches = list[tuple[Tensor, Tensor]]  # those of one step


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
        accumulate: int = 1,
        clip_gradients: float | None = None,
        schedules_epochs: bool = False,
        replayable: bool = False,
    ) -> None:
        """Set up the loop.

        The `steps` are shared equally among the epochs. Without them, an epoch is one pass over the rows. A step takes
        `accumulate` batches. With `schedules_epochs`, the scheduler moves on after each epoch, and not each step.
        A loss is `replayable` if it is fit to be `Replayed`, which only pbtune's own code is known to be.
        """
        self._rows = rows
        self._seed = seed
        self._batch_size = min(batch_size, len(rows))
        self._accumulate = min(accumulate, len(rows) // self._batch_size)
        self._steps_per_pass = len(rows) // (self._batch_size * self._accumulate)
        self._steps_per_epoch = math.ceil(steps / epochs) if steps else self._steps_per_pass
        self._clip_gradients = clip_gradients
        self._optimizer = optimizer
        self._replays = replayable and can_replay(rows.device) and self._steps_per_epoch >= _FEWEST_REPLAYED_STEPS
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._schedule_length = epochs if schedules_epochs else epochs * self._steps_per_epoch
        self._scheduler = schedule(optimizer, self._schedule_length)
        self._schedules_epochs = schedules_epochs or isinstance(self._scheduler, ReduceLROnPlateau)

    def run_epoch(self, epoch: int, loss_of: BatchLoss) -> float:
        """Train the next epoch. Return its mean loss, which is the only value that the host waits for."""
        device = self._rows.device
        total = torch.zeros((), dtype=torch.float64, device=device)
        backpropagate = self._replayed(loss_of) if self._replays else partial(self._backpropagate, loss_of)
        with random_stream(seed_of(self._seed, epoch), device), repeatable_convolutions(), torch.enable_grad():
            batches = self._batches()
            while group := list(islice(batches, self._accumulate)):
                total += self._step(partial(backpropagate, group))
                if not self._schedules_epochs:
                    self._scheduler.step()
                beat()
            self._optimizer.zero_grad()  # which frees their memory
            loss = float(total) / self._steps_per_epoch
            if isinstance(self._scheduler, ReduceLROnPlateau):
                self._scheduler.step(loss)
            elif self._schedules_epochs:
                self._scheduler.step()
        return loss

    def run_out_schedule(self) -> None:
        """Move the scheduler to its end without training, to see that it lasts. That spoils the loop."""
        if not isinstance(self._scheduler, ReduceLROnPlateau):
            with warnings.catch_warnings(action="ignore"):  # of steps that no optimiser takes
                for _ in range(min(self._schedule_length, _LONGEST_TRIED)):
                    self._scheduler.step()

    def state(self) -> dict[str, Tensor]:
        """Return the state of the optimiser and the scheduler."""
        return state_tensors(self._optimizer, self._scheduler)

    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        """Go on from the `state` that was stored at the end of this epoch."""
        restore_state(self._optimizer, self._scheduler, state, epoch * self._steps_per_epoch)

    def _step(self, backpropagate: Callable[[], Any]) -> Any:
        """Take one step, and return its loss. An optimiser that needs a closure, as L-BFGS does, calls that itself."""
        if self._needs_closure:
            return self._optimizer.step(backpropagate)
        loss = backpropagate()
        self._optimizer.step()
        return loss

    def _backpropagate(self, loss_of: BatchLoss, batches: Batches) -> Tensor:
        """Compute the mean loss of a step's batches, and its gradients."""
        self._optimizer.zero_grad()
        losses = []
        for inputs, targets in batches:
            loss = loss_of(inputs, targets)
            (loss if len(batches) == 1 else loss / len(batches)).backward()
            losses.append(loss.detach())
        if self._clip_gradients:
            torch.nn.utils.clip_grad_norm_(self._parameters(), self._clip_gradients)
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def _parameters(self) -> list[Tensor]:
        """Return the parameters that the optimiser has now. The user's code may add groups while it trains."""
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    def _replayed(self, loss_of: BatchLoss) -> Callable[[Batches], Tensor]:
        """Return `_backpropagate` as a CUDA graph. Each epoch records its own, since its loss may be another."""
        parameters = self._parameters()

        def loss_and_gradients(tensors: list[Tensor]) -> tuple[Tensor, list[Tensor | None]]:
            loss = self._backpropagate(loss_of, list(zip(tensors[::2], tensors[1::2], strict=True)))
            return loss, [each.grad for each in parameters]

        replayed = Replayed(loss_and_gradients)

        def backpropagate(batches: Batches) -> Tensor:
            loss, gradients = replayed([tensor for batch in batches for tensor in batch])
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient  # an optimiser may have dropped it
            return loss

        return backpropagate

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield an epoch's batches. Rows beyond the last whole step wait for another pass: batches keep one shape."""
        for done in range(0, self._steps_per_epoch, self._steps_per_pass):
            batches = self._accumulate * min(self._steps_per_pass, self._steps_per_epoch - done)
            order = torch.randperm(len(self._rows), device=self._rows.device)
            yield from self._rows.batches(order[: batches * self._batch_size], self._batch_size)


def compiled(loss: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Fuse a step's many small kernels; on a GPU, they are then replayed as a CUDA graph."""
    torch.compiler.reset()  # or the graphs of a worker's earlier trials use up the recompilation limit
    return torch.compile(loss, mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)
