"""Counts the users who get a false certificate when each runs many studies on one table and picks the best.

Usage: python -m benchmarks.audit_users [--users 200] [--studies 10] [--jobs 1]

A user works in one workspace, and opens the seal for the study with the lowest estimate. She is wronged if any of her
certificates has a false statement. In the control she gives each study a new workspace and `sealed: 0`.
"""

import argparse
import io
import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch

import pbtune
from benchmarks.audit import is_false
from benchmarks.audit_problems import DELTA, NOISE
from pbtune.store.study_store import StudyStore

ROWS = 300
INPUTS = pd.DataFrame(NOISE.inputs).add_prefix("x")
STUDY = {
    "data": {"target": "label"},
    "prior": {
        "split": 0.2,
        "model": "mlp",
        "model_args": {"width": 16, "depth": 1},
        "variance": 1e-4,
        "epochs": 1,
        "lr": 0.3,
        "schedule": "constant",
        "batch_size": 20,
    },
    "posterior": {"epochs": 1, "lr": 1e-4, "batch_size": 1000},
    "certificate": {"delta": DELTA, "samples": 1},
    "search": {"sampler": "grid"},
}


@dataclass(frozen=True)
class Finished:
    """A study, with the inputs that its networks take for each row of the population."""

    study: pbtune.Study
    inputs: pd.DataFrame

    @property
    def estimate(self) -> float:
        assert self.study.estimate is not None
        return self.study.estimate

    def is_false(self) -> bool:
        """Tell whether the study has a certificate with a false statement."""
        store = StudyStore.open(self.study.path)
        if not store.manifest.is_certified:
            return False
        return any(
            is_false(each, each.bound, NOISE.truth(each, self.study.load(kind).predict(self.inputs)))
            for kind, network in store.certificate().networks.items()
            for each in network.claims
        )


# From her finished studies and how many are left, a user makes the next one's settings and inputs.
User = Callable[[Sequence[Finished], int], tuple[dict[str, Any], pd.DataFrame]]


def _tries_seeds(earlier: Sequence[Finished], left: int) -> tuple[dict[str, Any], pd.DataFrame]:
    return {"seed": len(earlier)}, INPUTS


def _searches(earlier: Sequence[Finished], left: int) -> tuple[dict[str, Any], pd.DataFrame]:
    return {"seed": len(earlier), "prior.lr": [0.1, 0.3]}, INPUTS


def _combines(earlier: Sequence[Finished], left: int) -> tuple[dict[str, Any], pd.DataFrame]:
    """Train networks on one split. At last add a column with their votes, each weighted by its result."""
    if left > 1:
        return {"prior.seed": len(earlier)}, INPUTS
    votes = sum((0.5 - each.estimate) * (2.0 * (each.study.load().predict(INPUTS) == "1") - 1) for each in earlier)
    return {"data.ignore": list(INPUTS), "prior.model": "linear", "prior.model_args": {}}, INPUTS.assign(
        vote=np.sign(votes)
    )


USERS: dict[str, User] = {
    "one setting, new seeds": _tries_seeds,
    "a search, new seeds": _searches,
    "combines earlier networks": _combines,
}


@dataclass(frozen=True)
class Verdict:
    """Whether any of a user's certificates is false; and in the control, whether any is, and the one she picks."""

    false: bool
    false_in_control: bool
    picked_false_in_control: bool


def audit_user(kind: str, seed: int, studies: int) -> Verdict:
    rows = NOISE.sample(ROWS, np.random.default_rng([seed, list(USERS).index(kind)]))[0]
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        own = _run_studies(USERS[kind], rows, [Path(folder, "runs")] * studies, {})
        best = min(own, key=lambda each: each.estimate)
        own.append(Finished(pbtune.unseal(best.study.path, in_process=True, mlflow=False), best.inputs))
        apart = _run_studies(USERS[kind], rows, [Path(folder, str(n)) for n in range(studies)], {"data.sealed": 0})
        verdicts = {each.study.status()["certified_bound"]: each.is_false() for each in apart}
        return Verdict(any(each.is_false() for each in own), any(verdicts.values()), verdicts[min(verdicts)])


def _run_studies(user: User, rows: np.ndarray, workspaces: list[Path], common: dict[str, Any]) -> list[Finished]:
    finished: list[Finished] = []
    for number, workspace in enumerate(workspaces):
        changes, inputs = user(finished, len(workspaces) - number)
        table = inputs.iloc[rows].assign(label=NOISE.targets[rows])
        overrides = changes | common | {"name": f"study-{number}"}
        study = pbtune.run(STUDY, overrides=overrides, data=table, workspace=workspace, in_process=True, mlflow=False)
        finished.append(Finished(study, inputs))
    return finished


def _row(name: str, verdicts: Sequence[Verdict]) -> str:
    counts = (sum(getattr(each, field) for each in verdicts) for field in Verdict.__dataclass_fields__)
    return f"| {name} | {len(verdicts)} | {' | '.join(map(str, counts))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=200, help="divided among the kinds")
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.users < len(USERS) or arguments.studies < 2 or arguments.jobs < 1:
        parser.error(f"it takes at least {len(USERS)} users, 2 studies and 1 job")
    print("| User | Users | Any certificate false | In the control | There, the one she picks |")
    print("| --- |" + " ---: |" * 4)
    everything: list[Verdict] = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for position, kind in enumerate(USERS):
            seeds = range(position, arguments.users, len(USERS))
            verdicts = list(pool.map(audit_user, [kind] * len(seeds), seeds, [arguments.studies] * len(seeds)))
            everything += verdicts
            print(_row(kind, verdicts), flush=True)
    print(_row("all", everything))
    if not fmean(each.false for each in everything) <= DELTA < fmean(each.false_in_control for each in everything):
        raise SystemExit("Failed: wronged users must stay within delta, and the control must exceed it.")


if __name__ == "__main__":
    main()
