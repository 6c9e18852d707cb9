"""The memory and disk that studies of real size take, beside what `check` forecasts.

Usage: python -m benchmarks.real_size [--cases backbone,weights,frozen,images,table,alpha] [--scale 1]      (Linux)

Each study runs in one process, without Ray and MLflow. `--scale 0.1` gives each case a tenth of its weights or rows.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file

import pbtune
from benchmarks.processes import Cost, bytes_in, measure
from pbtune.config.document import to_yaml
from pbtune.theory.divergences import best_alpha
from pbtune.training.sizes import bytes_text

_NETWORKS = """
from torch import nn

def body():
    return nn.Sequential(nn.Linear(32, {width}), nn.ReLU(), nn.Linear({width}, {width}), nn.ReLU())

def whole(outputs):
    return nn.Sequential(*body(), nn.Linear({width}, outputs))
"""
ONE_PRIOR = {"split": 0.5, "variance": 1e-6, "lr": 1e-3}
GIVEN = {"weights": "body.safetensors", "weights_never_saw_data": True}


def write_wide_network(home: Path, weights: float) -> int:
    """Write 256 rows, and a network of about so many weights. Return the bytes of one copy of them."""
    rows = np.random.default_rng(0).normal(size=(256, 32)).astype(np.float32)
    np.savez(home / "rows.npz", x=rows, y=(rows[:, 0] > 0).astype(int))
    (home / "net.py").write_text(code := _NETWORKS.format(width=round(math.sqrt(weights))))
    exec(code, defined := {})
    save_file(defined["body"]().state_dict(), home / "body.safetensors")
    return (home / "body.safetensors").stat().st_size


def command(home: Path, *arguments: str) -> Cost:
    cost = measure([sys.executable, "-m", "pbtune", *arguments], cwd=str(home), watched=home / "runs")
    if cost.status:
        raise SystemExit(f"this ended with status {cost.status}: pbtune {' '.join(arguments)}")
    return cost


def study(home: Path, name: str, document: dict[str, Any]) -> Cost:
    """Run a study, and print what it took."""
    (file := home / f"{name}.yaml").write_text(to_yaml(document))
    forecast, before = pbtune.check(file, workspace=home / "runs"), bytes_in(home / "runs")
    cost = command(home, "run", file.name, "--in-process", "--no-mlflow")
    print(
        f"{name}: {cost.core_seconds:.0f} core-seconds; memory {bytes_text(cost.memory)}, of which "
        f"{bytes_text(cost.own_memory)} is no file (forecast {bytes_text(forecast.memory.total)}); disk up to "
        f"{bytes_text(cost.disk - before)} (forecast {bytes_text(forecast.disk.total)}), and "
        f"{bytes_text(bytes_in(home / 'runs' / name))} at the end",
        flush=True,
    )
    return cost


def predict(home: Path, name: str, source: str) -> None:
    cost = command(home, "predict", f"runs/{name}", source, "--out", "predicted.csv")
    print(f"  predict: {cost.core_seconds:.0f} core-seconds; {bytes_text(cost.own_memory)} of memory that is no file")


def backbone(home: Path, scale: float) -> None:
    write_wide_network(home, 10.2e6 * scale)
    study(home, "backbone", {"data": {"source": "rows.npz"}, "prior": {"backbone": "net.py:body", **GIVEN}})


def weights(home: Path, scale: float) -> None:
    """Count the copies of the weights that a study holds, beyond what one of a tiny network does."""
    peaks = []
    for count, trials in ((1000, 2), (10e6 * scale, 2), (10e6 * scale, 8)):
        copy = write_wide_network(home, count)
        document = {
            "data": {"source": "rows.npz"},
            "prior": {"model": "net.py:whole", "epochs": 2, **ONE_PRIOR, "lr": [1e-3, 1e-4]},
            "posterior": {"epochs": 2},
            "search": {"trials": trials},
        }
        peaks.append(study(home, f"weights-{count:.0f}-{trials}", document).memory)
        print(f"  {(peaks[-1] - peaks[0]) / copy:.1f} copies of the weights")


def frozen(home: Path, scale: float) -> None:
    copy = write_wide_network(home, 23e6 * scale)
    prior = {"model": "net.py:whole", "train_only": ["head"], "epochs": 5, **GIVEN, **ONE_PRIOR, "lr": [1e-2, 1e-3]}
    study(home, "frozen", {"data": {"source": "rows.npz"}, "prior": prior, "search": {"trials": 2}})
    epochs = bytes_in(home / "runs" / "frozen" / "priors")
    print(f"  the body has {bytes_text(copy)}, and all stored epochs together {bytes_text(epochs)}")


def images(home: Path, scale: float) -> None:
    random, count = np.random.default_rng(0), round(4000 * scale)
    pixels = np.lib.format.open_memmap(home / "x.npy", "w+", np.float32, (count, 3, 224, 224))
    labels = random.integers(2, size=count)
    for row, label in zip(pixels, labels, strict=True):
        row[:] = random.random(row.shape, np.float32) + 0.1 * label
    np.savez(home / "images.npz", x=pixels, y=labels)
    prior = {"model": "convnet", "model_args": {"width": 4}, "epochs": 1, **ONE_PRIOR}
    document = {"data": {"source": "images.npz"}, "prior": prior, "certificate": {"samples": 1}}
    study(home, "images", document | {"search": {"trials": 1}})
    predict(home, "images", "images.npz")


def table(home: Path, scale: float) -> None:
    """Train on all the bins that the defaults give, but briefly: the cache does not depend on the steps."""
    random, count = np.random.default_rng(0), round(1e6 * scale)
    frame = pd.DataFrame(random.normal(size=(count, 18)).round(4)).add_prefix("x")
    frame["shop"] = random.choice(list("abcdefgh"), count)
    frame["label"] = (np.sin(3 * frame.iloc[:, :18]).sum(axis=1) + random.normal(size=count) > 0).astype(int)
    frame.to_csv(home / "table.csv", index=False)
    document = {"data": {"source": "table.csv", "target": "label"}, "prior": {"steps": 500, "split": 0.8}}
    study(home, "table", document | {"certificate": {"samples": 1}})
    predict(home, "table", "table.csv")


def alpha(home: Path, scale: float) -> None:
    torch.set_num_threads(1)
    shift, log_scale = 0.01 * torch.randn(2, round(11e6 * scale), dtype=torch.float64)
    start = time.process_time()
    best_alpha(shift, log_scale, 0.01)
    print(f"alpha: {time.process_time() - start:.2f} s for {len(shift):,} weights with a learned variance")


CASES: dict[str, Callable[[Path, float], None]] = {
    each.__name__: each for each in (backbone, weights, frozen, images, table, alpha)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=lambda text: text.split(","), default=list(CASES))
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as home:
            CASES[name](Path(home), arguments.scale)


if __name__ == "__main__":
    main()
