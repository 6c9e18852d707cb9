"""What a posterior step costs, against an ordinary Adam step on the same network at the same precision.

Usage: python -m benchmarks.steps DEVICE [--compile] [--models mlp,tabular]      Needs torch, numpy and scipy alone.

Both steps fetch their batch alike and keep batch norm frozen. Rounds alternate, and the median ratio counts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.rows import BoundRows, as_inputs, resident
from pbtune.models.registry import MODELS
from pbtune.theory.bounds import Evidence
from pbtune.theory.losses import Loss
from pbtune.training.criterion import Criterion
from pbtune.training.device import training_precision
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network, build_network
from pbtune.training.posterior_trainer import PosteriorTrainer

IMAGES = Schema(kind="images", shape=(1, 28, 28), classes=tuple("0123456789"))
TABLE = Schema(kind="array", shape=(107,), classes=("0", "1"))  # Adult's columns, encoded
BINNED_TABLE = replace(TABLE, shape=(400,))  # about as many as `prior.bins` makes of them
CASES = (  # model, rows, batch size, steps in a round
    ("allconv", IMAGES, 32, 6),
    ("convnet", IMAGES, 128, 10),
    ("mlp", IMAGES, 128, 60),
    ("mlp", TABLE, 128, 60),
    ("mlp", TABLE, 32, 60),
    ("tabular", BINNED_TABLE, 128, 60),
)
ROUNDS = 15


def random_rows(count: int, device: torch.device, schema: Schema = IMAGES) -> BoundRows:
    random, shape = np.random.default_rng(0), (count, *schema.shape)
    is_image = schema.kind == "images"
    inputs = random.integers(256, size=shape, dtype=np.uint8) if is_image else random.standard_normal(shape, np.float32)
    labels = torch.from_numpy(random.integers(schema.outputs, size=count))
    return BoundRows(resident(inputs, device), labels, np.arange(count), device)


def network_of(model: str, device: torch.device, schema: Schema = IMAGES, **arguments: int) -> Network:
    settings = PriorSettings(model=model, model_args=arguments)
    return build_network(settings, Preprocessing(schema), ModelSources(Path()), seed=0, device=device)


def adam_epoch(
    module: torch.nn.Module, rows: BoundRows, size: int, *, tuned: bool, fused: bool = False
) -> Callable[[], object]:
    """Return a function that trains an epoch with torch's default Adam.

    `tuned` adds pbtune's layout and precision; without, it is plain eager float32.
    """
    optimizer = torch.optim.Adam(module.eval().parameters(), lr=1e-6, fused=fused)
    precision = training_precision("auto" if tuned else "float32", module, rows.device)

    def epoch() -> float:
        for inputs, targets in rows.batches(torch.randperm(len(rows), device=rows.device), size):
            optimizer.zero_grad()
            with precision:
                loss = functional.cross_entropy(module(as_inputs(inputs, 255, tuned)), targets)
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def posterior_epoch(network: Network, rows: BoundRows, size: int, compile: bool) -> Callable[[], object]:
    settings = PosteriorSettings(lr=1e-6, batch_size=size)
    criterion = Criterion(network, settings, Loss(), Evidence(risk=0.1, m=30000, priors=100, delta=0.05))
    trainer = PosteriorTrainer(network, rows, settings, criterion, variance=1e-5, epochs=1, seed=0, compile=compile)
    return lambda: trainer.train_epoch(1)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    start = clock()
    work()
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--models", help="Only these, with commas between them.")
    options = parser.parse_args()
    device = options.device
    torch.set_num_threads(1)
    print("| Network | Inputs | Batch | Posterior step | Adam step | Ratio | Speed against plain eager float32 |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for model, schema, size, steps in CASES:
        if options.models and model not in options.models.split(","):
            continue
        steps *= 1 if device.type == "cpu" else 20
        rows = random_rows(size * steps, device, schema)
        posterior = posterior_epoch(network_of(model, device, schema), rows, size, options.compile)
        ordinary = adam_epoch(network_of(model, device, schema).module, rows, size, tuned=True)
        plain = adam_epoch(MODELS[model](schema.shape, schema.outputs).to(device), rows, size, tuned=False)
        timings = [[seconds(epoch, device) for epoch in (posterior, ordinary, plain)] for _ in range(ROUNDS + 2)]
        rounds = [[each / steps * 1000 for each in timing] for timing in timings[2:]]
        ours, adam, _ = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(each[0] / each[1] for each in rounds)
        speed = statistics.median(each[2] / each[0] for each in rounds)
        case = f"`{model}` | {' x '.join(map(str, schema.shape))} | {size}"
        print(f"| {case} | {ours:.2f} ms | {adam:.2f} ms | {ratio:.2f} | {speed:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
