"""How well a study uses its slots.

Usage: python -m benchmarks.schedule [grid] [default] [growth]

`grid` (16 trials on 2 priors) and `default` (all defaults) run on a real Ray with 8 declared slots, and a model whose
training steps sleep. The search is timed from its first trial's proposal, so starting workers counts. No schedule can
beat `best`, which is computed from the sleeps alone. `growth` runs the real scheduler and supervisor on simulated time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from benchmarks.simulated_cluster import SimulatedCluster
from benchmarks.unstarted import unstarted_study
from pbtune.config.document import to_yaml
from pbtune.config.spec import read_spec
from pbtune.execution.retries import Node
from pbtune.store import layout
from pbtune.store.records import Phase, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from tests.stack.services import ray_cluster

SLOTS, ROWS, BATCH = 8, 128, 32
MODEL = """
import time, torch

class Net(torch.nn.Linear):
    def forward(self, rows):
        if torch.is_grad_enabled() and len(rows) == {batch}:
            time.sleep({pause})
        return super().forward(rows)
"""
_COMMON = {"data": {"source": "rows.npz", "sealed": 0}, "prior": {"model": "sleeping.py:Net"}}
_RATES = [1e-5 * (each + 1) for each in range(8)]
STUDIES: dict[str, tuple[dict[str, Any], float]] = {
    "grid": (
        _COMMON
        | {
            "prior": _COMMON["prior"] | {"lr": [0.01, 0.02], "epochs": 10},
            "posterior": {"lr": _RATES, "epochs": 5},
            "search": {"sampler": "grid"},
        },
        6.0,
    ),
    "default": (_COMMON, 3.0),
}


def _inputs(home: Path, pause: float) -> None:
    inputs = np.random.default_rng(0).normal(size=(ROWS, 4))
    np.savez(home / "rows.npz", x=inputs, y=(inputs[:, 0] > 0).astype(int))
    (home / "sleeping.py").write_text(MODEL.format(batch=BATCH, pause=pause))


def _best_possible(store: StudyStore, pause: float) -> float:
    """Return a lower bound on the search's seconds.

    It comes from the longest chain, all the work over the slots, or posteriors that must share a slot.
    """
    spec, priors, chains, posteriors = read_spec(store.settings()), {}, [], []
    for trial in store.trials():
        prior, posterior = spec.settings_at(trial.params)
        prior_rows = int(prior.split * ROWS)
        priors[prior.training_key] = prior.epochs * (prior_rows // BATCH) * pause
        posteriors.append(posterior.epochs * ((ROWS - prior_rows) // BATCH) * pause)
        chains.append(priors[prior.training_key] + posteriors[-1])
    in_turn = min(priors.values()) + -(-len(posteriors) // SLOTS) * min(posteriors)
    return max(*chains, in_turn, (sum(priors.values()) + sum(posteriors)) / SLOTS)


def _slots_held_by_waiting_trials(store: StudyStore, running: list[TrialRecord]) -> int:
    """Count the slots that waiting trials hold.

    Of the running trials on a prior that is not yet stored, all but one can only be waiting.
    """
    spec, on_prior = read_spec(store.settings()), Counter[str]()
    for trial in running:
        prior = spec.settings_at(trial.params)[0]
        is_stored = store.storage.exists(layout.prior_file(prior.training_key, prior.epochs, "json"))
        on_prior[prior.training_key] += not is_stored and all(each.phase is Phase.PRIOR for each in trial.curve)
    return sum(max(0, count - 1) for count in on_prior.values())


def measure(name: str, home: Path) -> str:
    study, pause = STUDIES[name]
    _inputs(home, pause)
    (home / "study.yaml").write_text(to_yaml(study))
    path, waiting, began = home / "runs" / "study", 0, None
    with ray_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        for variable, value in cluster.access.items():
            patch.setenv(variable, value)
        cluster.start_node("--num-cpus", str(SLOTS))
        command = [sys.executable, "-m", "pbtune", "run", "study.yaml", "--address", cluster.address, "--no-mlflow"]
        driver = subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while driver.poll() is None:
            if (path / layout.TRIALS).exists():
                began, store = began or time.time(), StudyStore.open(path)
                running = [each for each in store.trials() if each.state is TrialState.RUNNING]
                waiting = max(waiting, _slots_held_by_waiting_trials(store, running))
            time.sleep(1 if began else 0.05)
    store = StudyStore.open(path)
    trials, best = list(store.trials()), _best_possible(store, pause)
    assert began and {each.state for each in trials} == {TrialState.COMPLETE}, "the study failed"
    wall, priors = max(each.ended or 0 for each in trials) - began, len(store.storage.children(layout.PRIORS))
    return f"| {name} | {len(trials)} | {priors} | {waiting} | {wall:.0f} s | {best:.0f} s | {wall / best:.2f} |"


def growth(home: Path) -> str:
    """Simulate 256 trials on 32 priors, on 8 slots and on 32.

    A prior takes 300 s, a posterior 120 s, and a worker 15 s to start.
    """
    _inputs(home, 0)
    study = {
        "data": {"source": str(home / "rows.npz"), "sealed": 0},
        "prior": {"model": "linear", "seed": list(range(32)), "epochs": 3},
        "posterior": {"lr": _RATES, "epochs": 2},
        "search": {"sampler": "grid"},
    }
    seconds = {}
    for slots in (8, 32):
        nodes = {Node(str(each), str(each)): 8 for each in range(slots // 8)}
        store = unstarted_study(study, home / str(slots))
        seconds[slots] = SimulatedCluster(store, nodes, start_up=15, prior_epoch=100, posterior_epoch=60).run()
    return f"Simulated: {seconds[8]} s on 8 slots, {seconds[32]} s on 32: {seconds[8] / seconds[32]:.2f} times."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*STUDIES, "growth"])
    print("| Study | Trials | Priors | Most slots held by waiting trials | Search | Best possible | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(growth(Path(scratch)) if part == "growth" else measure(part, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
