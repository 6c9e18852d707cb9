"""A trial's peak memory as draws and epochs grow, and how much of the data two workers hold of their own.

Usage: python -m benchmarks.memory      (Linux)
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.unstarted import unstarted_study
from pbtune.store.study_store import StudyStore
from pbtune.trial.context import TrialContext
from pbtune.trial.run import run_trial


def study(epochs: int, draws: int, width: int) -> dict[str, Any]:
    return {
        "prior": {
            "split": 0.5,
            "variance": 1e-6,
            "lr": 1e-3,
            "model": "mlp",
            "model_args": {"width": width},
            "epochs": epochs,
        },
        "posterior": {"epochs": epochs},
        "certificate": {"samples": draws},
        "search": {"sampler": "grid"},
    }


def pictures(rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(256, size=(rows, 1, 32, 32), dtype=np.uint8), random.integers(2, size=rows)


def trial_in_a_worker(location: str, number: int, barrier: Any = None) -> tuple[float, float, float]:
    """Run a trial, and measure its memory in MB.

    Return the peak, the mapped data that is resident, and the mapped data that is this process's alone.
    """
    torch.set_num_threads(1)
    context = TrialContext.open(StudyStore.open(location), torch.device("cpu"))
    *_, outcome = run_trial(context, number, {})
    assert hasattr(outcome, "metrics"), outcome
    if barrier:
        barrier.wait()
    [data] = [each for each in psutil.Process().memory_maps() if each.path.endswith("inputs.npy")]
    if barrier:
        barrier.wait()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return peak / 1e6, data.rss / 1e6, (data.private_clean + data.private_dirty) / 1e6


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        for epochs, draws in ((2, 4), (2, 200), (40, 4)):
            store = unstarted_study(study(epochs, draws, 512), Path(scratch) / f"{epochs}-{draws}", pictures(512))
            with ProcessPoolExecutor(1, spawn) as pool:
                peak, _, _ = pool.submit(trial_in_a_worker, store.location, 0).result()
            print(f"{epochs} + {epochs} epochs, {draws} draws: peak {peak:.0f} MB", flush=True)
        store = unstarted_study(study(1, 1, 8), Path(scratch) / "shared", pictures(100_000))
        with spawn.Manager() as manager, ProcessPoolExecutor(2, spawn) as pool:
            barrier = manager.Barrier(2)
            for _, resident, own in pool.map(trial_in_a_worker, [store.location] * 2, (0, 1), [barrier] * 2):
                print(f"a worker maps {resident:.0f} MB of data, of which {own:.0f} MB is its alone")


if __name__ == "__main__":
    main()
