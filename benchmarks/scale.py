"""pbtune's overhead on many tiny trials, against the stock Tuner, OptunaSearch and MLflowLoggerCallback.

Usage: python -m benchmarks.scale [--trials 1000] [--alone]

The stock side runs no model at all: it only reports as many metrics as a pbtune trial logs, in as many results,
to an MLflow store of the same kind. Both use TPE and reuse their workers, and both times include start-up.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.processes import Cost, measure
from pbtune.config.document import to_yaml
from pbtune.execution import embedded_ray
from pbtune.store import layout
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import mlflow_environment

STUDY = {
    "data": {"source": "rows.npz"},
    "prior": {"split": 0.5, "variance": [1e-4, 1e-3], "model": "linear", "epochs": 1, "lr": 0.1},
    "posterior": {"lr": {"min": 1e-6, "max": 1e-2, "log": True}, "epochs": 1},
    "certificate": {"samples": 1},
}


def run_pbtune(home: Path, trials: int) -> tuple[Cost, list[float], Path]:
    """Run a study, and return its cost, the driver's memory and its folder.

    The memory is in MB, after a tenth of the trials and after all but the last few.
    """
    path, memory = home / str(trials) / "study", list[float]()
    done = threading.Event()

    def watch() -> None:
        for mark in (trials // 10, trials - 3):
            while not (path / layout.trial_folder(mark)).exists():
                if done.wait(0.02):
                    return
            memory.append(psutil.Process().children()[0].memory_info().rss / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    options = ["--workspace", str(path.parent), "--set", f"search.trials={trials}"]
    cost = measure([sys.executable, "-m", "pbtune", "run", str(home / "study.yaml"), *options])
    done.set()
    watcher.join()
    return cost, memory, path


def run_stock(home: Path, trials: int) -> None:
    results, params = json.loads((home / "logged.json").read_text())
    os.environ.update(mlflow_environment() | embedded_ray.NO_STATISTICS)
    os.chdir(home)
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    def trial(config: dict[str, Any]) -> None:
        for result in results:
            tune.report(result | {"score": config["posterior.lr"]})

    space = params | {"prior.variance": tune.choice([1e-4, 1e-3]), "posterior.lr": tune.loguniform(1e-6, 1e-2)}
    search = tune.TuneConfig("min", "score", OptunaSearch(seed=0), num_samples=trials, reuse_actors=True)
    logger = MLflowLoggerCallback(f"sqlite:///{home}/stock.db", experiment_name="stock")
    settings = tune.RunConfig(storage_path=str(home / "stock"), callbacks=[logger], verbose=0)
    with embedded_ray.running(ray.init):
        if tune.Tuner(trial, param_space=space, tune_config=search, run_config=settings).fit().num_errors:
            raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--alone", action="store_true", help="leave out the stock runner, which takes far longer")
    parser.add_argument("--stock", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.trials < 30:
        parser.error("--trials must be at least 30, since a tenth of them is timed too")
    if options.stock:
        run_stock(options.stock, options.trials)
        return
    print("| Runner | Trials | Whole | Core-seconds | Each trial, once started | Driver's memory, early and late |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        home, inputs = Path(scratch), np.random.default_rng(0).normal(size=(100, 4))
        np.savez(home / "rows.npz", x=inputs, y=(inputs[:, 0] > 0).astype(int))
        (home / "study.yaml").write_text(to_yaml(STUDY))
        for trials in (options.trials // 10, options.trials):
            cost, memory, path = run_pbtune(home, trials)
            if cost.status:
                raise SystemExit(f"pbtune ended with status {cost.status}")
            store = StudyStore.open(path)
            ends = sorted(record.ended or 0 for record in store.trials())[min(10, trials // 2) :]
            each = (ends[-1] - ends[0]) / (len(ends) - 1) * 1000
            print(
                f"| pbtune | {trials} | {cost.wall_seconds:.0f} s | {cost.core_seconds:.0f} | {each:.0f} ms "
                f"| {memory[0]:.0f} MB, {memory[1]:.0f} MB |",
                flush=True,
            )
        if options.alone:
            return
        record = next(store.trials())
        curves = [{f"{point.phase}/{k}": v for k, v in point.metrics.items()} for point in record.curve]
        params = {k: v for k, v in record.settings(store.manifest.settings).items() if v not in (None, [], {})}
        (home / "logged.json").write_text(json.dumps([[*curves, record.metrics], params]))
        cost = measure([sys.executable, "-m", "benchmarks.scale", "--trials", str(options.trials), "--stock", scratch])
        if cost.status:
            raise SystemExit(f"the stock runner ended with status {cost.status}")
        print(f"| stock | {options.trials} | {cost.wall_seconds:.0f} s | {cost.core_seconds:.0f} | | |")


if __name__ == "__main__":
    main()
