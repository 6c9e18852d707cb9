"""Counts false statements of each claim that is no plain mean, on a population in which its true value is known.

Usage: python -m benchmarks.audit_claims [--runs 2000]

Each run draws rows, measures several fixed models on them, and keeps the best, which the statement pays for. It gets
all of delta. Its control is the same statement with one plausible mistake, and must be false more often than delta.
The true values come from scikit-learn or from their definitions, and owe nothing to the code that is audited.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import metrics

from benchmarks.audit import is_false
from pbtune.certification.assessment import Budget, choose_threshold, plan
from pbtune.certification.claim_set import Vocabulary, resolve
from pbtune.certification.decisions import answer
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import Statement
from pbtune.certification.tasks import task_of_loss
from pbtune.certification.undrawn import given_budget
from pbtune.config.sections import read_claims
from pbtune.theory.losses import Loss

DELTA, POPULATION, ROWS, MODELS = 0.05, 20_000, 400, 8
COVERAGE = {"metric": "coverage", "at_least": 0.9}


@dataclass(frozen=True)
class Model:
    """A model's outputs on the whole population, with the targets and the baseline's labels."""

    outputs: np.ndarray
    targets: np.ndarray
    baseline: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.outputs.argmax(1)

    def sets(self, threshold: float) -> np.ndarray:
        return softmax(self.outputs, axis=1) > (expit(threshold) if threshold > -20 else -1)


def unpaid(statement: Statement) -> float:
    """Forget that the best of several models was kept."""
    return replace(statement, candidates=1, delta=DELTA).recomputed()


def pairs_as_rows(statement: Statement) -> float:
    """Take the pairs of rows for independent ones."""
    return replace(statement, rows=statement.rows * (ROWS - statement.rows)).recomputed()


def as_measured(statement: Statement) -> float:
    """Take the measured value for the true one."""
    return statement.estimate


@dataclass(frozen=True)
class Case:
    """The last of `claims` is audited. `classes` is 0 for a regression."""

    classes: int
    claims: list[Any]
    truth: Callable[[Model, float], float]
    control: Callable[[Statement], float]


CASES = {
    "auroc": Case(
        2, ["auroc"], lambda m, _: metrics.roc_auc_score(m.targets, m.outputs[:, 1] - m.outputs[:, 0]), pairs_as_rows
    ),
    "f1": Case(2, ["f1"], lambda m, _: metrics.f1_score(m.targets, m.labels), unpaid),
    "macro_f1": Case(3, ["macro_f1"], lambda m, _: metrics.f1_score(m.targets, m.labels, average="macro"), as_measured),
    "balanced_error": Case(
        3, ["balanced_error"], lambda m, _: 1 - metrics.balanced_accuracy_score(m.targets, m.labels), as_measured
    ),
    "top_k_error": Case(
        5,
        [{"metric": "top_k_error", "k": 2}],
        lambda m, _: 1 - metrics.top_k_accuracy_score(m.targets, m.outputs),
        unpaid,
    ),
    "coverage of sets": Case(
        5, [COVERAGE], lambda m, t: m.sets(t)[np.arange(POPULATION), m.targets].mean(), as_measured
    ),
    "set_size": Case(5, [COVERAGE, "set_size"], lambda m, t: m.sets(t).sum(1).mean(), as_measured),
    "coverage of intervals": Case(0, [COVERAGE], lambda m, t: np.mean(abs(m.outputs - m.targets) <= t), as_measured),
    "difference": Case(
        2, ["difference"], lambda m, _: np.mean(m.labels != m.targets) - np.mean(m.baseline != m.targets), as_measured
    ),
}


def models_of(classes: int, random: np.random.Generator) -> list[Model]:
    """Make models that are equally good and err on different rows, so that luck alone picks among them."""
    if not classes:
        targets = random.normal(size=POPULATION)
        return [Model(targets + random.standard_t(3, POPULATION), targets, targets) for _ in range(MODELS)]
    targets = random.choice(classes, POPULATION, p=softmax(-0.4 * np.arange(classes)))
    baseline, *outputs = 1.5 * np.eye(classes)[targets] + random.normal(size=(MODELS + 1, POPULATION, classes))
    return [Model(each, targets, baseline.argmax(1)) for each in outputs]


def audit(case: Case, runs: int) -> tuple[int, int]:
    """Return in how many runs the statement was false, and in how many its control."""
    random, loss = np.random.default_rng(0), Loss() if case.classes else Loss("absolute", 1.0)
    classes = tuple(map(str, range(case.classes))) or None
    vocabulary = Vocabulary(classes=classes, positive="1" if classes else None)
    claims = resolve(read_claims(case.claims, task_of_loss(loss)), vocabulary, loss)
    whole = vars(given_budget(DELTA * len(claims.claims)))
    budget = Budget(**{key: replace(whole[key], candidates=MODELS) for key in ("zero_one", "bounded", "chernoff")})
    planned, models = plan(claims, budget), models_of(case.classes, random)
    truths, false = dict[tuple[int, float | None], float](), np.zeros(2, int)
    for _ in range(runs):
        rows, found = random.integers(POPULATION, size=ROWS), []
        sample = Sample(models[0].targets[rows], baseline=models[0].baseline[rows])
        for number, model in enumerate(models):
            predictions = claims.task.predictions(model.outputs[rows])
            threshold = choose_threshold(predictions, sample, claims, planned)
            statement = planned[-1].measure(answer(predictions, None, threshold), sample)
            # Of the models that all meet a requirement, a user keeps the one with the smallest sets.
            cost = statement.risk if statement.required is None else -threshold if classes else threshold
            found.append((cost, number, threshold, statement))
        _, number, threshold, statement = min(found)
        if (number, threshold) not in truths:
            truths[number, threshold] = float(case.truth(models[number], threshold))
        false += [
            is_false(statement, each, truths[number, threshold]) for each in (statement.bound, case.control(statement))
        ]
    return int(false[0]), int(false[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs, passed = parser.parse_args().runs, True
    print(f"| Claim | False in {runs:,} runs | Control | False |\n| --- | ---: | --- | ---: |")
    for name, case in CASES.items():
        own, control = audit(case, runs)
        passed &= own <= DELTA * runs < control
        print(f"| {name} | {own} | {case.control.__doc__} | {control} |", flush=True)
    if not passed:
        raise SystemExit("Failed: false statements must stay within delta, and every control must exceed it.")


if __name__ == "__main__":
    main()
