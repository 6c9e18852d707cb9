"""The operations in one training step, each of which is a kernel launch on a GPU. Views are not counted.

Usage: python -m benchmarks.operations
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode  # where torch's documentation has it

from benchmarks.steps import BINNED_TABLE, IMAGES, adam_epoch, network_of, posterior_epoch, random_rows
from pbtune.data.dataset import Schema
from pbtune.data.rows import PriorRows
from pbtune.theory.losses import Loss
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.prior_trainer import PriorTrainer

CPU, BATCH = torch.device("cpu"), 8


class _Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.count += not (function.is_view or "profiler" in function.name() or "unsafe_view" in function.name())
        return function(*arguments, **options or {})


def in_a_step(epoch_of: Callable[[int], Callable[[], object]]) -> int:
    """Count a step's operations, as the difference between epochs of two and of three steps."""
    counts = []
    for steps in (2, 3):
        epoch = epoch_of(steps)
        epoch()
        with _Counting() as counting:
            epoch()
        counts.append(counting.count)
    return counts[1] - counts[0]


def of_posterior(model: str, schema: Schema) -> int:
    return in_a_step(
        lambda steps: posterior_epoch(
            network_of(model, CPU, schema), random_rows(BATCH * steps, CPU, schema), BATCH, False
        )
    )


def of_prior(model: str, schema: Schema, optimizer: str) -> int:
    def epoch_of(steps: int) -> Callable[[], object]:
        count = BATCH * steps
        given = random_rows(count, CPU, schema)
        rows = PriorRows(given.inputs(torch.arange(count)), given.targets, np.arange(count), CPU)
        settings = PriorSettings(model=model, optimizer=optimizer, batch_size=BATCH, precision="float32")
        trainer = PriorTrainer(network_of(model, CPU, schema), rows, settings, Loss(), ModelSources(Path()), seed=0)
        return lambda: trainer.train_epoch(1)

    return in_a_step(epoch_of)


def of_plain_adam(model: str, schema: Schema) -> int:
    def epoch_of(steps: int) -> Callable[[], object]:
        module, rows = network_of(model, CPU, schema).module, random_rows(BATCH * steps, CPU, schema)
        return adam_epoch(module, rows, BATCH, tuned=False, fused=True)

    return in_a_step(epoch_of)


def main() -> None:
    print("| Model | Plain fused Adam | Prior, AdamW | Prior, Muon | Posterior |\n| --- |" + " ---: |" * 4)
    for model, schema in {
        "tabular": BINNED_TABLE,
        "ensemble": BINNED_TABLE,
        "convnet": IMAGES,
        "resnet20": IMAGES,
    }.items():
        priors = [of_prior(model, schema, each) for each in ("adamw", "muon")]
        counts = [of_plain_adam(model, schema), *priors, of_posterior(model, schema)]
        print(f"| `{model}` | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    main()
