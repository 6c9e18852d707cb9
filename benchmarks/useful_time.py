"""The share of a trial's time that goes to training steps and to measuring rows, for a large network.

Usage: python -m benchmarks.useful_time [--weights 25e6] [--steps 200] [--device cuda]

The trial has two epochs of the prior and one of the posterior, with batches of 16 rows, and the default scratch draws.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.real_size import ONE_PRIOR, write_wide_network
from benchmarks.unstarted import unstarted_study
from pbtune.store.records import Outcome
from pbtune.training import measure
from pbtune.training.loop import Loop
from pbtune.trial.context import TrialContext
from pbtune.trial.run import run_trial

BATCH = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=float, default=25e6)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments, seconds = parser.parse_args(), Counter[str]()
    device = torch.empty(0, device=arguments.device).device

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            start, result = time.perf_counter(), function(*given)
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds[name] += time.perf_counter() - start
            return result

        return call

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        write_wide_network(home := Path(name), arguments.weights)
        rows = np.random.default_rng(0).normal(size=(2 * BATCH * arguments.steps, 32)).astype(np.float32)
        prior = {"model": f"{home}/net.py:whole", "epochs": 2, "batch_size": BATCH, **ONE_PRIOR}
        study = {"data": {"sealed": 0}, "prior": prior, "posterior": {"lr": 1e-6, "batch_size": BATCH}}
        store = unstarted_study(study, home / "runs", (rows, rows[:, 0] > 0))
        with (
            mock.patch.object(Loop, "run_epoch", timed("training steps", Loop.run_epoch)),
            mock.patch.object(measure, "outputs_of", timed("measuring rows", measure.outputs_of)),
        ):
            *_, outcome = timed("all", lambda: list(run_trial(TrialContext.open(store, device), 0, {})))()
    if not isinstance(outcome, Outcome):
        raise SystemExit(f"the trial failed: {outcome}")
    whole = seconds.pop("all")
    parts = ", ".join(f"{name} {each / whole:.1%}" for name, each in seconds.items())
    print(f"Of {whole:.1f} s, {seconds.total() / whole:.1%} were useful: {parts}.")


if __name__ == "__main__":
    main()
