"""Kills a study's driver at random moments, and checks that nothing is lost.

Usage: python -m benchmarks.faults [--kills 50]

Each interrupted study must end with the scores and the certificate of an uninterrupted one, must not touch a
finished trial, may repeat at most one epoch for each trial that was running, and must leave MLflow exact.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pbtune.config.document import to_yaml
from pbtune.store.layout import MANIFEST
from pbtune.store.storage import open_storage
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import embedded_uri, mlflow_environment

TRIALS, PARALLEL, STEPS_PER_EPOCH = 4, 2, 2
STUDY = {
    "data": {"source": "rows.npz"},
    "prior": {
        "split": 0.5,
        "variance": 1e-4,
        "model": "slow.py:Slow",
        "epochs": 3,
        "lr": [0.02, 0.05],
        "batch_size": 50,
    },
    "posterior": {"lr": [1e-4, 1e-3], "epochs": 3, "batch_size": 50, "variance": "layer"},
    "certificate": {"samples": 2, "draws": 20},
    "search": {"sampler": "grid", "parallel": PARALLEL},
}
STEPS = (2 + TRIALS) * 3 * STEPS_PER_EPOCH
# It sleeps, so that there is time to kill it in; and it logs each training step.
MODEL = """
import os, time, torch

class Slow(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 2))

    def forward(self, rows):
        if (log := os.environ.get("STEP_LOG")) and len(rows) > 20:
            if torch.is_grad_enabled():
                with open(log, "a") as file:
                    file.write(".")
            time.sleep(0.2 if torch.is_grad_enabled() else 0.04)
        return super().forward(rows)
"""


def write_inputs(home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    np.savez(home / "rows.npz", x=inputs, y=(inputs[:, 0] > 0).astype(int))
    (home / "slow.py").write_text(MODEL)
    (home / "study.yaml").write_text(to_yaml(STUDY))
    return home / "study.yaml"


def results(folder: StudyStore) -> dict[str, Any]:
    certificate = dict(folder.certificate() or {})
    trials = [(trial.number, trial.state, trial.params, trial.metrics) for trial in folder.trials()]
    return {"trials": trials} | {key: certificate.get(key) for key in ("bound", "rounds", "drawn", "holdout")}


def check_mlflow(folder: StudyStore, uri: str | None = None) -> None:
    """One finished run for each trial and one for the certificate, with every point exactly once."""
    os.environ.update({name: value for name, value in mlflow_environment().items() if name.startswith("MLFLOW_")})
    from mlflow import MlflowClient

    client = MlflowClient(uri or embedded_uri(folder.path.parent))
    runs = client.search_runs([client.get_experiment_by_name(folder.path.name).experiment_id])
    trials = {str(trial.number): trial for trial in folder.trials()}
    assert Counter(run.data.tags.get("pbtune.trial") for run in runs) == Counter([*trials, None]), "runs differ"
    for run in runs:
        assert run.info.status != "RUNNING", f"{run.info.run_name} is left running"
        if trial := trials.get(run.data.tags.get("pbtune.trial", "")):
            histories = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
            logged = Counter((point.key, point.step, point.value) for history in histories for point in history)
            curves = ((f"{p['phase']}/{k}", p["epoch"], v) for p in trial.curve for k, v in p["metrics"].items())
            assert logged == Counter([*curves, *((k, 0, v) for k, v in trial.metrics.items())]), "points differ"


@dataclass
class Victim:
    """One study, launched again and again."""

    home: Path
    kills: int = 0
    signalled: float = 0.0
    _finished: dict[int, Any] = field(default_factory=dict)
    _mark: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def folder(self) -> StudyStore:
        return StudyStore(open_storage(self.home / "runs" / "study"))

    @property
    def steps(self) -> int:
        return (self.home / "steps").stat().st_size if (self.home / "steps").exists() else 0

    def launch(self, *options: str) -> subprocess.Popen[str]:
        exists = (self.folder.path / MANIFEST).exists()
        arguments = ["resume", "runs/study"] if exists else ["run", str(write_inputs(self.home))]
        return subprocess.Popen(
            [sys.executable, "-m", "pbtune", *arguments, *options],
            cwd=self.home,
            env=os.environ | {"STEP_LOG": str(self.home / "steps"), "VICTIM": self._mark},
            stdout=subprocess.DEVNULL,
            stderr=(self.home / "log").open("w"),
            text=True,
            start_new_session=True,
        )

    @property
    def log(self) -> str:
        return (self.home / "log").read_text()

    def interrupt(self, how: signal.Signals, due: Callable[[], object]) -> int | None:
        """Launches, and signals once `due`. Returns the exit status, or None if the study ended first."""
        driver = self.launch()
        while not due():
            if driver.poll() is not None:
                assert driver.returncode == 0, self.log
                return None
            time.sleep(0.01)
        # Ctrl-C reaches the whole foreground group, Ray's processes too.
        os.killpg(driver.pid, how) if how == signal.SIGINT else driver.send_signal(how)
        self.signalled = time.monotonic()
        status = driver.wait(60)
        self.kills += 1
        self._check_finished_trials()
        return status

    def finish(self, reference: dict[str, Any]) -> None:
        assert self.launch().wait(300) == 0, self.log
        self._check_finished_trials()
        assert results(self.folder) == reference, "the results differ from an uninterrupted study's"
        assert STEPS <= self.steps <= STEPS + self.kills * PARALLEL * STEPS_PER_EPOCH, f"{self.steps} steps"
        check_mlflow(self.folder)

    def survivors(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("VICTIM") == self._mark and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def end_survivors(self) -> None:
        """Ray's agents outlive a killed driver by about a minute."""
        for process in self.survivors():
            with suppress(psutil.Error):
                process.kill()

    def _check_finished_trials(self) -> None:
        now = {trial.number: trial for trial in self.folder.trials() if trial.finished}
        assert all(now.get(number) == trial for number, trial in self._finished.items()), "a finished trial changed"
        self._finished = now


def _phase(folder: StudyStore) -> str:
    trials = list(folder.trials())
    if len(trials) == TRIALS and all(trial.finished for trial in trials):
        return "during or after certification"
    if any(folder.path.glob("trials/*/checkpoint.*")):
        return "with a posterior under way"
    return "with a prior under way" if any(folder.path.glob("priors/*/*")) else "before the first epoch"


def _random_moment(victim: Victim, chance: random.Random) -> Callable[[], bool]:
    """A random time after the launch, after the first step, or after the last trial: start-up is most of a run."""
    steps, began = victim.steps, list[float]()
    anchors: list[tuple[Callable[[], object], float]] = [
        (lambda: True, 12.0),
        (lambda: victim.steps > steps or victim.folder.rounds(), 4.0),
        (lambda: victim.steps > steps or victim.folder.rounds(), 4.0),
        (lambda: victim.folder.rounds(), 3.0),
    ]
    anchor, span = chance.choice(anchors[: 4 if steps > STEPS / 2 else 3])
    delay = chance.uniform(0, span)

    def due() -> bool:
        if not began and anchor():
            began.append(time.monotonic())
        return bool(began) and time.monotonic() > began[0] + delay

    return due


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, chance, studies = parser.parse_args().kills, random.Random(0), 0
    signals, phases = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        unharmed = Victim(Path(scratch) / "reference")
        assert unharmed.launch().wait() == 0, unharmed.log
        while signals.total() < wanted:
            victim = Victim(Path(scratch) / str(studies := studies + 1))
            while signals.total() < wanted:
                how = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
                if victim.interrupt(how, _random_moment(victim, chance)) is None:
                    break
                signals[how.name] += 1
                phases[_phase(victim.folder)] += 1
                if victim.folder.certificate() and victim.folder.state() == "complete":
                    break
            victim.finish(results(unharmed.folder))
            victim.end_survivors()
            print(
                f"study {studies}: {victim.kills} kills, {victim.steps - STEPS} steps repeated, nothing lost",
                flush=True,
            )
    print(f"{signals.total()} kills: {dict(signals)}; {dict(phases)}")


if __name__ == "__main__":
    main()
