"""The core-seconds of studies/fashion-fast.yaml, start-up included, against those of the paper's recipe.

Usage: python -m benchmarks.time_to_certificate [--workspace DIR]

The baseline is the paper's best Fashion-MNIST setting (split 0.7, 10 + 1 epochs, one draw) in plain eager
float32 on one thread. A few hundred of its steps are timed and scaled up; its start-up is left out.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional

import pbtune
from benchmarks.processes import measure
from pbtune.models.paper import allconv

PRIOR_ROWS, BOUND_ROWS, TEST_ROWS, EPOCHS, BATCH = 42_000, 18_000, 10_000, 10, 32
TIMED_STEPS = 100


def baseline_core_seconds() -> float:
    torch.set_num_threads(1)
    network = allconv((1, 28, 28), 10)
    optimizer = torch.optim.Adam(network.parameters())
    images, labels = torch.rand(BATCH, 1, 28, 28), torch.randint(10, (BATCH,))

    def seconds_per_row(training: bool, steps: int) -> float:
        start = time.process_time()
        for _ in range(steps):
            with torch.set_grad_enabled(training):
                noisy = {name: each + 0.003 * torch.randn_like(each) for name, each in network.named_parameters()}
                loss = functional.cross_entropy(torch.func.functional_call(network, noisy, images), labels)
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return (time.process_time() - start) / (steps * BATCH)

    seconds_per_row(True, 5)
    trained = EPOCHS * PRIOR_ROWS + BOUND_ROWS
    measured = (EPOCHS + 1) * BOUND_ROWS + TEST_ROWS
    return trained * seconds_per_row(True, TIMED_STEPS) + measured * seconds_per_row(False, TIMED_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, help="a new folder in which to keep the study")
    study = Path(__file__).parents[1] / "studies" / "fashion-fast.yaml"
    with tempfile.TemporaryDirectory() as scratch:
        workspace = parser.parse_args().workspace or Path(scratch)
        cost = measure([sys.executable, "-m", "pbtune", "run", str(study), "--workspace", str(workspace)], quiet=False)
        if cost.status:
            raise SystemExit(cost.status)
        bound = (pbtune.Study(workspace / study.stem).certificate or {})["drawn"]["bound"]
    baseline = baseline_core_seconds()
    print(f"drawn bound {bound:.4f} in {cost.core_seconds:.0f} core-seconds ({cost.wall_seconds:.0f} s)")
    print(f"the paper's recipe: {baseline:.0f} core-seconds, {baseline / cost.core_seconds:.1f} times as many")


if __name__ == "__main__":
    main()
