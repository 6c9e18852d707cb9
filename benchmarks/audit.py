"""Counts false certificates over whole studies, on distributions whose true risk is known exactly.

Usage: python -m benchmarks.audit [--studies 210]

Inputs are uniform over the corners of a cube, so a network's true risk is a finite sum. Each study is
judged twice: as certified, and with the same networks priced as if there had been no search.
"""

import argparse
import io
import itertools
import tempfile
from collections import Counter
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import pbtune
from pbtune.bundle.wording import breakdown
from pbtune.store.study_store import StudyStore

DELTA = 0.05
CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=10)), dtype=np.float32)
ROWS = 200

_RESTARTS = {
    "prior": {
        "split": 0.2,
        "seed": list(range(12)),
        "model": "mlp",
        "model_args": {"width": 16, "depth": 1},
        "variance": 1e-4,
        "epochs": 3,
        "lr": 0.3,
        "schedule": "constant",
        "batch_size": 20,
    },
    "posterior": {"epochs": 1, "lr": {"min": 1e-5, "max": 1e-2, "log": True}, "batch_size": 80},
    "certificate": {"delta": DELTA, "samples": 1, "draws": 4},
    "search": {"sampler": "tpe", "trials": 10},
}
_OVERFITTING = {
    "data": {"standardize": False},
    "prior": {"split": 0, "model": "mlp", "model_args": {"width": 32, "depth": 1}, "variance": [0.01, 0.1]},
    "posterior": {
        "epochs": 4,
        "lr": {"min": 1e-2, "max": 0.3, "log": True},
        "batch_size": 40,
        "objective": ["seeger", "catoni", "gibbs"],
        "gamma": 1e5,
        "variance": ["fixed", "weight"],
    },
    "certificate": {"delta": DELTA, "samples": 1, "draws": 20},
    "search": {"sampler": "tpe", "trials": 4},
}
_SIGNAL = np.where(CORNERS[:, :3].sum(1) > 0, 0.85, 0.15)

# Each problem is the chance of the label 1 at each corner, and a study of it.
PROBLEMS: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
    "pure noise, learned priors": (np.full(len(CORNERS), 0.5), _RESTARTS),
    "noisy majority, learned priors": (_SIGNAL, _RESTARTS),
    "pure noise, data-free prior": (np.full(len(CORNERS), 0.5), _OVERFITTING),
}


@dataclass(frozen=True)
class Verdict:
    false: bool
    false_if_unpaid: bool


def audit(problem: str, seed: int) -> Verdict:
    chances, study = PROBLEMS[problem]
    random = np.random.default_rng([seed, list(PROBLEMS).index(problem)])
    corners = random.integers(len(CORNERS), size=ROWS)
    data = CORNERS[corners], (random.random(ROWS) < chances[corners]).astype(int)
    false = false_if_unpaid = False
    with tempfile.TemporaryDirectory() as workspace, redirect_stderr(io.StringIO()):
        finished = pbtune.run(study | {"seed": seed}, workspace=workspace, data=data, in_process=True, mlflow=False)
        certificate = StudyStore.open(finished.path).certificate()
        for name in certificate.networks:
            network = finished.load(name)
            true_risk = np.where(network.predict(CORNERS) == "1", 1 - chances, chances).mean()
            false |= true_risk > network.bound
            false_if_unpaid |= true_risk > network.bound - breakdown(certificate, name)["search"]
    return Verdict(bool(false), bool(false_if_unpaid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=210)
    each = -(-parser.parse_args().studies // len(PROBLEMS))
    torch.set_num_threads(1)
    total: Counter[str] = Counter()
    print("| Problem | Studies | False | False with the search unpaid |\n| --- | ---: | ---: | ---: |")
    for problem in PROBLEMS:
        verdicts = [audit(problem, seed) for seed in range(each)]
        counts = Counter(all=each, paid=sum(v.false for v in verdicts), unpaid=sum(v.false_if_unpaid for v in verdicts))
        total.update(counts)
        print(f"| {problem} | {each} | {counts['paid']} | {counts['unpaid']} |", flush=True)
    print(f"| all | {total['all']} | {total['paid']} | {total['unpaid']} |")
    if not total["paid"] <= DELTA * total["all"] < total["unpaid"]:
        raise SystemExit("Failed: false certificates must stay within delta, and exceed it when nothing is paid.")


if __name__ == "__main__":
    main()
