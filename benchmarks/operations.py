"""The operations in one training step, each of which is a kernel launch on a GPU. Views are not counted.

Usage: python -m benchmarks.operations [--wider 3]

Three times as wide, a network has up to nine times the weights.
"""

import argparse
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
CASES = (
    ("tabular", BINNED_TABLE, 128),
    ("ensemble", BINNED_TABLE, 64),
    ("convnet", IMAGES, 16),
    ("resnet20", IMAGES, 32),
)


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


def of_posterior(model: str, schema: Schema, width: int) -> int:
    return in_a_step(
        lambda steps: posterior_epoch(
            network_of(model, CPU, schema, width=width), random_rows(BATCH * steps, CPU, schema), BATCH, False
        )
    )


def of_prior(model: str, schema: Schema, width: int, optimizer: str) -> int:
    def epoch_of(steps: int) -> Callable[[], object]:
        count = BATCH * steps
        given = random_rows(count, CPU, schema)
        rows = PriorRows(given.inputs(torch.arange(count)), given.targets, np.arange(count), CPU)
        settings = PriorSettings(model=model, optimizer=optimizer, batch_size=BATCH, precision="float32")
        trainer = PriorTrainer(
            network_of(model, CPU, schema, width=width), rows, settings, Loss(), ModelSources(Path()), seed=0
        )
        return lambda: trainer.train_epoch(1)

    return in_a_step(epoch_of)


def of_plain_adam(model: str, schema: Schema, width: int) -> int:
    def epoch_of(steps: int) -> Callable[[], object]:
        module, rows = network_of(model, CPU, schema, width=width).module, random_rows(BATCH * steps, CPU, schema)
        return adam_epoch(module, rows, BATCH, tuned=False, fused=True)

    return in_a_step(epoch_of)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=float, default=1)
    factor = parser.parse_args().wider
    print("| Model | Plain fused Adam | Prior, AdamW | Prior, Muon | Posterior |\n| --- |" + " ---: |" * 4)
    for model, schema, usual_width in CASES:
        case = model, schema, round(usual_width * factor)
        counts = [of_plain_adam(*case), of_prior(*case, "adamw"), of_prior(*case, "muon"), of_posterior(*case)]
        print(f"| `{model}` | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    main()
