"""Counts false certificates over whole studies, on populations in which the truth is known exactly.

Usage: python -m benchmarks.audit [--studies 1000] [--jobs 1]

A certificate is false if any one statement of either network is. Two controls show that the audit can fail. They
price the same networks as if there had been no search and no other statement, and as if each row were a group.
"""

import argparse
import io
import multiprocessing
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch
from safetensors.numpy import load_file

import pbtune
from benchmarks.audit_problems import DELTA, OF_SCORES, PROBLEMS, Population
from pbtune.certification.statements import Statement
from pbtune.store import layout
from pbtune.store.study_store import StudyStore


@dataclass(frozen=True)
class Verdict:
    false: bool
    false_if_unpaid: bool
    false_if_ungrouped: bool | None  # None without groups
    met: bool | None  # whether the best network meets the requirement; one that never does is easily right
    seconds: float


def audit(name: str, seed: int) -> Verdict:
    problem, started = PROBLEMS[name], time.process_time()
    population = problem.population
    rows, units = population.sample(problem.units, np.random.default_rng([seed, list(PROBLEMS).index(name)]))
    false = unpaid = ungrouped = False
    with tempfile.TemporaryDirectory() as workspace, redirect_stderr(io.StringIO()):
        study, data = problem.study | {"seed": seed}, population.data(rows, units)
        whole = {"data.sealed": 0}  # so the study spends all of delta, and a fault shows soonest
        path = pbtune.run(study, overrides=whole, workspace=workspace, data=data, in_process=True, mlflow=False).path
        certificate = StudyStore.open(path).certificate()
        for kind, network in certificate.networks.items():
            features, classifies = population.features(slice(None)), certificate.clip is None
            columns = pbtune.load(path, kind).predict_columns(features, probabilities=classifies)
            predictions = columns["prediction"]
            bound_rows = rows[load_file(path / layout.CERTIFICATE_FOLDER / layout.tensor_file(kind, "rows"))["bound"]]
            for each in network.claims:
                if each.metric in OF_SCORES:
                    truth = population.truth_of_scores(each, columns)
                else:
                    truth = population.truth(each, predictions)
                false |= is_false(each, each.bound, truth)
                false |= any(is_false(part, part.bound, population.truth(part, predictions)) for part in each.parts)
                unpaid |= is_false(each, _unpaid(each).recomputed(), truth)
                if population.grouped:
                    ungrouped |= is_false(each, _by_rows(each, population, predictions, bound_rows), truth)
    required = [each.met for each in certificate.networks[certificate.best].claims if each.met is not None]
    met, seconds = all(required) if required else None, time.process_time() - started
    return Verdict(false, unpaid, ungrouped if population.grouped else None, met, seconds)


def is_false(statement: Statement, bound: float, truth: float) -> bool:
    excess = truth - bound if statement.side == "upper" else bound - truth
    return excess > 1e-12  # the truth is a sum of floats, which may round past a vacuous bound


def _unpaid(statement: Statement) -> Statement:
    return replace(statement, candidates=1, delta=DELTA, parts=tuple(map(_unpaid, statement.parts)))


def _by_rows(statement: Statement, population: Population, predictions: np.ndarray, rows: np.ndarray) -> float:
    values, counts = population.values(statement, predictions)
    values = values[rows][counts[rows]]
    risk = min(1.0, statement.risk_of(float(values.mean()))) if len(values) else 1.0
    return replace(statement, risk=risk, rows=len(values), histogram=None).recomputed()


def passes(verdicts: Sequence[Verdict]) -> bool:
    """Tell whether false certificates are within delta, and both controls beyond it."""
    grouped = [each.false_if_ungrouped for each in verdicts if each.false_if_ungrouped is not None]
    controls = fmean(each.false_if_unpaid for each in verdicts), fmean(grouped)
    return fmean(each.false for each in verdicts) <= DELTA < min(controls)


def _row(name: str, verdicts: Sequence[Verdict]) -> str:
    def count(field: str) -> str:
        known = [value for each in verdicts if (value := getattr(each, field)) is not None]
        return "" if not known else str(sum(known)) + (f" of {len(known)}" if len(known) < len(verdicts) else "")

    counts = " | ".join(map(count, ("met", "false", "false_if_unpaid", "false_if_ungrouped")))
    return f"| {name} | {len(verdicts)} | {counts} | {fmean(each.seconds for each in verdicts):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="rounded up to as many for each problem")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if min(arguments.studies, arguments.jobs) < 1:
        parser.error("--studies and --jobs must be at least 1")
    each, everything = -(-arguments.studies // len(PROBLEMS)), list[Verdict]()
    print(
        "| Problem | Studies | Requirement met | False | False with the search unpaid | False with the groups ignored "
        "| CPU seconds a study |\n| --- |" + " ---: |" * 6
    )
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for name in PROBLEMS:
            verdicts = list(pool.map(audit, [name] * each, range(each)))
            everything += verdicts
            print(_row(name, verdicts), flush=True)
    print(_row("all", everything))
    if not passes(everything):
        raise SystemExit("Failed: false certificates must stay within delta, and both controls must exceed it.")


if __name__ == "__main__":
    main()
