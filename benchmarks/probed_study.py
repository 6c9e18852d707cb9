"""A small study whose training can be counted, held still or hung from outside, for whatever disturbs a study."""

import glob
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from pbtune.config.document import to_yaml
from pbtune.store.layout import MANIFEST
from pbtune.store.locations import open_storage
from pbtune.store.records import TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import embedded_uri, mlflow_environment
from pbtune.tracking.metric_names import trial_names

TRIALS, PARALLEL, STEPS_PER_EPOCH = 4, 2, 2
STUDY = {
    "data": {"source": "rows.npz", "sealed": 0},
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
# The other side of `Probe`. Small batches are pbtune's checks of the model, and pass unseen.
MODEL = """
import glob, os, pathlib, time, torch

def is_held(probe, phase):
    try:
        steps, _, pattern = (probe / f"hold-{phase}").read_text().partition(" ")
        return bool(glob.glob(pattern)) and (probe / "steps").stat().st_size >= int(steps)
    except FileNotFoundError:
        return False

class Slow(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 2))

    def forward(self, rows):
        if "PROBE" in os.environ and len(rows) > 20:
            probe, training = pathlib.Path(os.environ["PROBE"]), torch.is_grad_enabled()
            if training:
                with open(probe / "steps", "a") as file:
                    file.write(".")
                try:
                    (probe / "hang").unlink()
                    (probe / f"trains-{os.getpid()}").unlink(missing_ok=True)
                    time.sleep(10_000)
                except FileNotFoundError:
                    (probe / f"trains-{os.getpid()}").touch()
            while is_held(probe, "training" if training else "measuring"):
                (probe / f"held-{os.getpid()}").touch()
                time.sleep(0.02)
            time.sleep(float(os.environ["PROBE_PAUSE"]) / (1 if training else 5))
        return super().forward(rows)
"""


@dataclass
class Probe:
    """Counts the training steps of MODEL in the processes that have its `environment`, and can hold them still."""

    folder: Path
    pause: float = 0.0  # seconds that a training step sleeps

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True)
        (self.folder / "steps").touch()

    @property
    def environment(self) -> dict[str, str]:
        return {"PROBE": str(self.folder), "PROBE_PAUSE": str(self.pause)}

    @property
    def steps(self) -> int:
        return (self.folder / "steps").stat().st_size

    def hold(self, study: Path, once: str = MANIFEST, phase: Literal["training", "measuring"] = "training") -> None:
        """Block the model in that phase, as soon as the study has a file that matches the glob `once`."""
        self.release()
        (self.folder / f"hold-{phase}").write_text(f"0 {glob.escape(str(study))}/{once}")

    def hold_after(self, steps: int) -> None:
        """Block training once so many steps were made in all."""
        self.release()
        (self.folder / "hold-training").write_text(f"{steps} {glob.escape(str(self.folder))}")

    def hang_once(self) -> None:
        """Make the next training step never end."""
        (self.folder / "hang").touch()

    def last_trainer(self) -> int:
        """Return the process that made the last step."""
        steps = []
        for marker in self.folder.glob("trains-*"):
            with suppress(FileNotFoundError):
                steps.append((marker.stat().st_mtime_ns, int(marker.name.removeprefix("trains-"))))
        return max(steps)[1]

    def held(self) -> int:
        """Count the processes that stand at the gate."""
        markers = self.folder.glob("held-*")
        return sum(psutil.pid_exists(int(marker.name.removeprefix("held-"))) for marker in markers)

    def release(self) -> None:
        for path in (*self.folder.glob("hold-*"), *self.folder.glob("held-*")):
            path.unlink()


def write_inputs(home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    np.savez(home / "rows.npz", x=inputs, y=(inputs[:, 0] > 0).astype(int))
    (home / "slow.py").write_text(MODEL)
    (home / "study.yaml").write_text(to_yaml(STUDY))
    return home / "study.yaml"


def results(store: StudyStore) -> dict[str, Any]:
    certificate = dict(store.certificate() or {})
    # With the curves, since a trial that keeps its epoch 0 shows nothing else of its training.
    trials = [
        (trial.number, trial.state, trial.params, [point.metrics for point in trial.curve], trial.metrics)
        for trial in store.trials()
    ]
    return {"trials": trials, "files": sorted(certificate.get("files", ()))} | {
        key: certificate.get(key) for key in ("bound", "rounds", "drawn", "holdout")
    }


def check_mlflow(store: StudyStore, uri: str | None = None) -> None:
    """Check that MLflow has one finished run for each trial and for the certificate, with every point exactly once."""
    os.environ.update({name: value for name, value in mlflow_environment().items() if name.startswith("MLFLOW_")})
    from mlflow import MlflowClient

    client = MlflowClient(uri or embedded_uri(store.storage.local_root().parent))
    experiment = client.get_experiment_by_name(store.folder_name)
    assert experiment is not None, "the experiment is missing"
    runs = client.search_runs([experiment.experiment_id], "tags.`pbtune.kind` != 'earlier certificate'")
    trials = {str(trial.number): trial for trial in store.trials()}
    assert Counter(run.data.tags.get("pbtune.trial") for run in runs) == Counter([*trials, None]), "runs differ"
    for run in runs:
        assert run.info.status != "RUNNING", f"{run.info.run_name} is left running"
        if trial := trials.get(run.data.tags.get("pbtune.trial", "")):
            histories = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
            logged = Counter((point.key, point.step, point.value) for history in histories for point in history)
            curves = ((f"{p.phase}/{k}", p.epoch, v) for p in trial.curve for k, v in p.metrics.items())
            points = [*curves, *((k, 0, v) for k, v in trial.metrics.items())]
            names = trial_names(trial, store.manifest.settings["certificate"]["bound"])[0] | set(run.data.metrics)
            assert logged == Counter(point for point in points if point[0] in names), "points differ"


class Victim:
    """One study, launched again and again."""

    def __init__(self, home: Path, pause: float = 0.0) -> None:
        self.home, self.path, self.probe = home, home / "runs" / "study", Probe(home / "probe", pause)
        self.kills = 0
        self._finished: dict[int, TrialRecord] = {}
        self._mark = uuid.uuid4().hex

    @property
    def store(self) -> StudyStore:
        return StudyStore(open_storage(self.path))

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

    @property
    def log(self) -> str:
        return (self.home / "log").read_text()

    def launch(self, *options: str) -> subprocess.Popen[str]:
        arguments = ["resume", "runs/study"] if self.exists else ["run", str(write_inputs(self.home))]
        with (self.home / "log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "pbtune", *arguments, *options],
                cwd=self.home,
                env=os.environ | self.probe.environment | {"VICTIM": self._mark},
                stdout=subprocess.DEVNULL,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def interrupt(self, how: signal.Signals, due: Callable[[], object], *options: str) -> int | None:
        """Launch the study, and signal it once `due`. Return the exit status, or None if the study ended first."""
        driver = self.launch(*options)
        while not due():
            if driver.poll() is not None:
                assert driver.returncode == 0, self.log
                return None
            time.sleep(0.01)
        # Ctrl-C reaches the whole foreground group, Ray's processes too.
        os.killpg(driver.pid, how) if how == signal.SIGINT else driver.send_signal(how)
        status = driver.wait(120)
        self.kills += 1
        self._check_finished_trials()
        return status

    def finish(self, reference: dict[str, Any], *options: str) -> None:
        self.probe.release()
        assert self.launch(*options).wait(300) == 0, self.log
        self._check_finished_trials()
        assert results(self.store) == reference, "the results differ from an uninterrupted study's"
        steps = self.probe.steps
        assert STEPS <= steps <= STEPS + self.kills * PARALLEL * STEPS_PER_EPOCH, f"{steps} steps"
        if "--no-mlflow" not in options:
            check_mlflow(self.store)

    def survivors(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("VICTIM") == self._mark and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def end_survivors(self) -> None:
        """Kill what is left of the study, since Ray's agents outlive a killed driver by about a minute."""
        for process in self.survivors():
            with suppress(psutil.Error):
                process.kill()

    def _check_finished_trials(self) -> None:
        now = {trial.number: trial for trial in self.store.trials() if trial.finished}
        assert all(now.get(number) == trial for number, trial in self._finished.items()), "a finished trial changed"
        self._finished = now
