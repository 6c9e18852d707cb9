"""Disturbs studies on a real cluster at random moments, and checks that nothing is lost.

Usage: python -m benchmarks.faults [--faults 200]

The studies run on a Ray head and two nodes, with their workspace in SeaweedFS's S3. Each must end with the scores and
the certificate of an undisturbed study in process, must not touch a finished trial, may repeat at most one epoch for
each trial that a fault cut short, and must leave MLflow exact.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import pbtune
from benchmarks.probed_study import PARALLEL, STEPS_PER_EPOCH, STUDY, Probe, check_mlflow, results, write_inputs
from pbtune.config.document import overridden, to_yaml
from pbtune.store.records import TrialRecord
from pbtune.store.study_store import StudyStore
from tests.stack.bucket_server import BucketServer, bucket_server
from tests.stack.services import RayCluster, kill_tree, ray_cluster, wait_for

_EPOCHS, _TRIALS, _PAUSE, _TRIAL_TIMEOUT = 5, 48, 0.4, 60
_RATES = [1e-5 * (each + 1) for each in range(_TRIALS // 2)]
_LONGER = {"prior.epochs": _EPOCHS, "posterior.epochs": _EPOCHS, "posterior.lr": _RATES}
_STEPS = (2 + _TRIALS) * _EPOCHS * STEPS_PER_EPOCH
_NOT_AT_WORK = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
_SHARES = {"driver": 2, "worker": 7, "node": 2, "hang": 2, "outage": 8}


class DisturbedStudy:
    def __init__(self, name: str, home: Path, cluster: RayCluster, bucket: BucketServer, probe: Probe) -> None:
        self._name, self._home, self._cluster, self._bucket, self._probe = name, home, cluster, bucket, probe
        self._workspace = f"s3://studies/{name}"  # its own, since a second study on the same rows gets no certificate
        self.location, self._first_step = f"{self._workspace}/{name}", probe.steps
        self._chance, self._finished = random.Random(name), dict[int, TrialRecord]()
        self.faults: Counter[tuple[str, str]] = Counter()
        self._hanging, self._hangs = False, 0
        self._launch()

    @property
    def steps(self) -> int:
        return self._probe.steps - self._first_step

    def disturb(self) -> bool:
        """Wait for a random moment, and cause one fault. Return False if the study ended first."""
        self._count_hangs()
        # Until a hang has been noticed, nothing may end its worker in the watchdog's place.
        kinds = ["worker", "outage"] if self._hanging else list(_SHARES)
        [kind] = self._chance.choices(kinds, [_SHARES[each] for each in kinds])
        due = self.steps + self._chance.randint(1, 4)
        if not self._wait(lambda: self.steps >= due or self._is_certifying(), "training"):
            return False
        if self._is_certifying():
            if sum(count for (_, phase), count in self.faults.items() if phase == "certification") >= 3:
                return False
            kind, phase = self._chance.choice(["driver", "outage"]), "certification"
            time.sleep(self._chance.uniform(0, 15))
        else:
            phase = "training"
            time.sleep(self._chance.uniform(0, _PAUSE * STEPS_PER_EPOCH))
        if self._driver.poll() is not None or not getattr(self, f"_{kind}_fault")():
            return self._driver.poll() is None
        self.faults[kind, phase] += 1
        if kind == "driver" and self._chance.random() < 0.2:
            time.sleep(self._chance.uniform(0, 12))
            self.faults[kind, "start-up"] += self._driver_fault()
        return True

    def finish(self, reference: dict[str, object]) -> int:
        """Wait for the study to end, and check it. Return how many steps were repeated."""
        while self._driver.wait(900) and self._log().splitlines()[-1].startswith("error: cannot"):
            self._launch()  # only a driver that holds the lease waits for the bucket
        assert self._driver.returncode == 0, self._log()
        self._count_hangs()
        store, cuts = StudyStore.open(self.location), sum(n for (kind, _), n in self.faults.items() if kind != "outage")
        self._check_finished_trials()
        assert not (failed := [(each.number, each.reason) for each in store.trials() if each.reason]), failed
        differing = {name: (each, reference[name]) for name, each in results(store).items() if each != reference[name]}
        assert not differing, f"the results differ from an undisturbed study's: {differing}"
        assert _STEPS <= self.steps <= _STEPS + cuts * PARALLEL * STEPS_PER_EPOCH, f"{self.steps} steps"
        check_mlflow(store)
        return self.steps - _STEPS

    def _driver_fault(self) -> bool:
        if self._driver.poll() is not None:
            return False
        self._driver.send_signal(self._chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        self._driver.wait(120)
        self._check_finished_trials()
        self._launch()
        return True

    def _worker_fault(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            if (trainer := psutil.Process(self._probe.last_trainer())).status() not in _NOT_AT_WORK:
                trainer.kill()
                return True
        return False

    def _node_fault(self) -> bool:
        trainer = self._probe.last_trainer()
        if (node := self._cluster.node_of(trainer)) is None:
            return False
        kill_tree(node)
        self._cluster.start_node("--num-cpus", "1", probe=self._probe)
        return True

    def _hang_fault(self) -> bool:
        """Cause a step that never ends, or freeze a process. The fault counts once the driver has noticed it."""
        with suppress(ProcessLookupError):
            if self._chance.random() < 0.5:
                self._probe.hang_once()
            else:
                os.kill(self._probe.last_trainer(), signal.SIGSTOP)
            self._hanging = True
        return False

    def _count_hangs(self) -> None:
        if (noticed := self._log().count("tried again: it made no progress")) > self._hangs:
            self.faults["hang", "training"] += noticed - self._hangs
            self._hanging, self._hangs = False, noticed

    def _outage_fault(self) -> bool:
        proxy, kind = self._bucket.proxy, self._chance.choice(["down", "deaf"])
        dropped = proxy.dropped
        setattr(proxy, kind, True)
        was_hit = self._wait(lambda: proxy.dropped > dropped, "a request")
        time.sleep(self._chance.uniform(0.5, 4))
        setattr(proxy, kind, False)
        return was_hit

    def _launch(self) -> None:
        command = [sys.executable, "-m", "pbtune", "run", "study.yaml", "--resume", "--workspace", self._workspace]
        command += ["--address", self._cluster.address, "--set", f"name={self._name}"]
        with (self._home / f"{self._name}.log").open("a") as log:
            self._driver = subprocess.Popen(command, cwd=self._home, stdout=subprocess.DEVNULL, stderr=log)

    def _log(self) -> str:
        return (self._home / f"{self._name}.log").read_text()

    def _is_certifying(self) -> bool:
        return "Round 1" in self._log()

    def _wait(self, condition: Callable[[], object], what: str) -> bool:
        wait_for(lambda: condition() or self._driver.poll() is not None, what, seconds=900)
        return self._driver.poll() is None

    def _check_finished_trials(self) -> None:
        now = {trial.number: trial for trial in StudyStore.open(self.location).trials() if trial.finished}
        assert all(now.get(number) == trial for number, trial in self._finished.items()), "a finished trial changed"
        self._finished = now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--name", default="study", help="seeds the faults")
    options, faults, studies = parser.parse_args(), Counter[tuple[str, str]](), 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # if it is ignored here, a starting driver ignores it too
    with (
        tempfile.TemporaryDirectory() as scratch,
        bucket_server() as bucket,
        ray_cluster() as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        file, probe = write_inputs(home := Path(scratch)), Probe(home / "probe", _PAUSE)
        file.write_text(to_yaml(overridden(STUDY, _LONGER | {"search.trial_timeout": _TRIAL_TIMEOUT})))
        reference = results(StudyStore.open(pbtune.run(file, workspace=home, in_process=True, mlflow=False).path))
        for variable, value in (cluster.access | {"XDG_CACHE_HOME": str(home / "cache")}).items():
            patch.setenv(variable, value)
        for cpus in "011":
            cluster.start_node("--num-cpus", cpus, probe=probe)
        while faults.total() < options.faults:
            study = DisturbedStudy(f"{options.name}-{(studies := studies + 1)}", home, cluster, bucket, probe)
            while faults.total() + study.faults.total() < options.faults and study.disturb():
                pass
            repeated, faults = study.finish(reference), faults + study.faults
            print(f"study {studies}: {study.faults.total()} faults, {repeated} steps repeated", flush=True)
    for (kind, phase), count in sorted(faults.items()):
        print(f"{kind}, during {phase}: {count}")
    print(f"{faults.total()} faults, and every certificate is the undisturbed study's.")


if __name__ == "__main__":
    main()
