"""The audit's problems: finite populations, in which the true value of any metric is a finite sum, and their studies.

The metrics are written out again here, so that the truth owes nothing to the code that is audited.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from pbtune.certification.statements import Statement

DELTA = 0.05


@dataclass(frozen=True)
class Population:
    """Kinds of unit, each with its chance and its own fixed rows. Without groups, a kind has one row."""

    inputs: np.ndarray
    targets: np.ndarray
    kinds: np.ndarray  # of each row
    chances: np.ndarray  # of each kind
    sites: np.ndarray | None = None  # each row's subgroup, which the model does not see

    @property
    def grouped(self) -> bool:
        return len(self.chances) < len(self.kinds)

    def sample(self, units: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw independent units, and return their rows and the unit of each row."""
        rows = [np.flatnonzero(self.kinds == kind) for kind in random.choice(len(self.chances), units, p=self.chances)]
        return np.concatenate(rows), np.repeat(np.arange(units), [len(each) for each in rows])

    def features(self, rows: np.ndarray | slice) -> Any:
        return self.inputs[rows] if self.sites is None else pd.DataFrame(self.inputs[rows]).add_prefix("x")

    def data(self, rows: np.ndarray, units: np.ndarray) -> Any:
        """Return these rows as `pbtune.run` takes them."""
        if self.sites is not None:
            return self.features(rows).assign(site=self.sites[rows], label=self.targets[rows])
        return (self.inputs[rows], self.targets[rows], *([units] if self.grouped else []))

    def values(self, statement: Statement, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's value of a statement's metric, and whether the row counts. The positive class is 1."""
        where = statement.where or {}
        counts = self.sites == where["site"] if "site" in where else np.ones(len(predictions), bool)
        if self.targets.dtype.kind == "f":
            distances = np.abs(predictions - self.targets)
            missed = statement.metric == "miss"
            return distances > statement.tolerance if missed else np.minimum(distances**2, statement.range[1]), counts
        labels, silent = self.targets.astype(str), np.equal(predictions, None)
        predictions = predictions.astype(str)
        values, condition = {
            "error": (predictions != labels, labels == where.get("class", labels)),
            "recall": (predictions == "1", labels == "1"),
            "precision": (labels == "1", predictions == "1"),
            "false_positive_rate": (predictions == "1", labels != "1"),
            "answered_error": (predictions != labels, ~silent),
            "abstention": (silent, True),
        }[statement.metric]
        return values, counts & condition

    def truth_of_scores(self, statement: Statement, columns: dict[str, np.ndarray]) -> float:
        """Return the true value of a claim that ranks rows or makes sets, from the columns that `predict` gives."""
        if statement.metric == "auroc":
            return roc_auc_score(self.targets, columns["probability_1"], sample_weight=self.chances)
        if statement.metric == "f1":
            return f1_score(self.targets, columns["prediction"], sample_weight=self.chances)
        pairs = zip(self.targets, columns["set"], strict=True)
        return self.chances @ [label in own if statement.metric == "coverage" else len(own) for label, own in pairs]

    def truth(self, statement: Statement, predictions: np.ndarray) -> float:
        """Return the mean, over the units that have a row that counts, of each one's own mean.

        Return NaN if there is none.
        """
        if statement.class_rows:
            errors = (
                replace(statement, metric="error", where={"class": each}, class_rows=None)
                for each in statement.class_rows
            )
            return float(np.mean([self.truth(each, predictions) for each in errors]))
        if statement.parts:
            return float(np.mean([self.truth(part, predictions) for part in statement.parts]))
        values, counts = self.values(statement, predictions)
        sizes, sums = np.bincount(self.kinds, counts), np.bincount(self.kinds, values * counts)
        if not (present := sizes > 0).any():
            return np.nan
        return float(np.average(sums[present] / sizes[present], weights=self.chances[present]))


@dataclass(frozen=True)
class Problem:
    population: Population
    units: int
    study: dict[str, Any]


def _corners(dimensions: int) -> np.ndarray:
    return np.array(list(itertools.product((-1.0, 1.0), repeat=dimensions)), dtype=np.float32)


def _rows(inputs: np.ndarray, positive: np.ndarray, sites: np.ndarray | None = None) -> Population:
    """Build a population of equally likely inputs, each with its chance of the label 1."""
    chances, count = np.append(1 - positive, positive) / len(inputs), len(inputs)
    both = None if sites is None else np.tile(sites, 2)
    return Population(np.tile(inputs, (2, 1)), np.repeat([0, 1], count), np.arange(2 * count), chances, both)


def _rare_class() -> Population:
    """Build a population with a rare class. The last coordinate is the site. In the south, the inputs say less."""
    corners = _corners(7)
    north = corners[:, -1] > 0
    log_odds = corners[:, :6] @ np.linspace(0.2, 0.9, 6) * np.where(north, 1, 0.5) - 2.2
    return _rows(corners[:, :6], 1 / (1 + np.exp(-log_odds)), np.where(north, "north", "south"))


def _graded() -> Population:
    corners = _corners(5)
    return _rows(corners, 1 / (1 + np.exp(-corners @ np.linspace(0.4, 1.6, 5))))


def _patients(regression: bool) -> Population:
    """Build a population of patients.

    A patient's rows share an effect that no input shows. Those with many rows are easier, so rows mislead.
    """
    random, count = np.random.default_rng(0), 300
    sizes = random.choice([3, 30], count)
    kinds = np.repeat(np.arange(count), sizes)
    effects = random.normal(size=count) * np.where(sizes > 3, 0.8, 1.5)
    inputs = _corners(4)[random.integers(16, size=count)][kinds]
    inputs[:, 0] = random.choice([-1, 1], len(kinds))
    values = inputs @ np.array([0.3, 0.6, 0.8, 1.0]) + effects[kinds]
    return Population(inputs, values if regression else (values > 0).astype(int), kinds, np.full(count, 1 / count))


def _restarts(trials: int, draws: int = 2, **sections: Any) -> dict[str, Any]:
    """Return a study whose priors are trained too fast, so that luck on the bound rows decides among them."""
    return {
        "prior": {
            "split": 0.2,
            "seed": list(range(trials)),
            "model": "mlp",
            "model_args": {"width": 16, "depth": 1},
            "variance": 1e-4,
            "epochs": 2,
            "lr": 0.3,
            "schedule": "constant",
            "batch_size": 20,
        },
        "posterior": {"epochs": 1, "lr": {"min": 1e-5, "max": 1e-2, "log": True}, "batch_size": 1000},
        "certificate": {"delta": DELTA, "samples": 1, "draws": draws},
        "search": {"sampler": "tpe", "trials": trials},
    } | sections


_OVERFITTING = {
    "data": {"standardize": False},
    "prior": {"split": 0, "model": "mlp", "model_args": {"width": 32, "depth": 1}, "variance": [0.01, 0.1]},
    "posterior": {
        "epochs": 3,
        "lr": {"min": 1e-2, "max": 0.3, "log": True},
        "batch_size": 50,
        "objective": ["seeger", "catoni", "gibbs"],
        "gamma": 1e5,
        "variance": ["fixed", "weight"],
    },
    "certificate": {"delta": DELTA, "samples": 1, "draws": 20},
    "search": {"sampler": "tpe", "trials": 3},
}
_CUBE = _corners(10)
NOISE = _rows(_CUBE, np.full(len(_CUBE), 0.5))
_MAJORITY = _rows(_CUBE, np.where(_CUBE[:, :3].sum(1) > 0, 0.85, 0.15))
_BY_SITE = [{"metric": "recall", "at_least": 0.6, "by": "site"}, {"metric": "false_positive_rate", "by": "site"}]
_RECALL = [{"metric": "recall", "at_least": 0.5}, "false_positive_rate"]
_PRECISION = [{"metric": "precision", "at_least": 0.7}, "recall", "balanced_error"]
_ABSTAINING = [{"metric": "answered_error", "at_most": 0.25}, "abstention"]
OF_SCORES = ("set_size", "coverage", "auroc", "f1")
_SETS = ["set_size", {"metric": "coverage", "at_least": 0.8}, "auroc", "f1"]
_MISS = [{"metric": "miss", "tolerance": 1.0}]

PROBLEMS = {
    "pure noise, learned priors": Problem(NOISE, 200, _restarts(6, draws=4)),
    "noisy majority, learned priors": Problem(_MAJORITY, 200, _restarts(4, draws=4)),
    "pure noise, data-free prior": Problem(NOISE, 200, _OVERFITTING),
    "recall of a rare class, by site": Problem(
        _rare_class(), 900, _restarts(2, claims=_BY_SITE, data={"target": "label", "ignore": ["site"]})
    ),
    "precision": Problem(_graded(), 400, _restarts(2, claims=_PRECISION)),
    "abstaining": Problem(_graded(), 400, _restarts(2, claims=_ABSTAINING)),
    "sets, AUROC and F1": Problem(_graded(), 400, _restarts(2, claims=_SETS)),
    "groups, recall": Problem(_patients(regression=False), 70, _restarts(2, claims=_RECALL)),
    "groups, regression": Problem(_patients(regression=True), 70, _restarts(2, claims=_MISS, task="regression")),
}
