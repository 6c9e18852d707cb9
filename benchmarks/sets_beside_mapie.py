"""Prediction sets and intervals for a coverage of 90%, beside MAPIE's split conformal ones on the same scores and rows.

Usage: python -m benchmarks.sets_beside_mapie FOLDER [--resamples 200]     (pip install mapie)

FOLDER holds letter.csv and california-housing.csv. Boosted trees are trained on 3,000 rows, and the others are the
population: each resample draws rows from it, and the result is judged on all of it, so its coverage is the true one.
MAPIE promises 90% on average over resamples, and pbtune in all but a share delta = 0.05 of them.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from pbtune.adapters.output_reading import Decider, on_scale
from pbtune.certification.claim_set import Vocabulary, resolve
from pbtune.certification.claims import Claim
from pbtune.certification.decisions import answer
from pbtune.certification.metrics import Sample
from pbtune.certification.undrawn import certify_given
from pbtune.store.given_certificate import OutputReading
from pbtune.theory.accounting import try_weight
from pbtune.theory.losses import Loss

COVERAGE, DELTA, TRAINED = 0.9, 0.05, 3000


def remembering(model: Any, inputs: np.ndarray) -> Any:
    """Make a fitted model take the numbers of rows, and answer from memory, so that resamples are quick."""
    for method in ("predict_proba", "predict") if hasattr(model, "classes_") else ("predict",):
        known = getattr(model, method)(inputs)
        setattr(model, method, lambda rows, known=known: known[np.ravel(rows).astype(int)])
    model.n_features_in_ = 1
    return model


def of_sets(sets: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    return sets.sum(1).mean(), sets[np.arange(len(targets)), targets].mean()


def of_intervals(lower: np.ndarray, upper: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    return (upper - lower).mean(), ((lower <= targets) & (targets <= upper)).mean()


def ours(model: Any, targets: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Return the true size and coverage of what a first try of `pbtune certify` chooses on these rows."""
    classes = tuple(map(str, model.classes_)) if hasattr(model, "classes_") else None
    reading = OutputReading(kind="probability" if classes else "numbers")
    outputs = (model.predict_proba if classes else model.predict)(np.arange(len(targets)))
    loss, decider = Loss() if classes else Loss("absolute", 1e6), Decider(reading, classes)
    declared = [Claim(metric="coverage", at_least=COVERAGE)]
    claims = on_scale(resolve(declared, Vocabulary(classes=classes), loss), reading.kind)
    measured = decider.predictions(outputs[rows], None).found
    threshold = certify_given(measured, Sample(targets[rows]), claims, DELTA * try_weight(1)).threshold
    answers = answer(decider.predictions(outputs, None).found, None, threshold)
    return of_sets(answers.sets(), targets) if classes else of_intervals(*answers.intervals(), targets)


def theirs(model: Any, targets: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    kind = SplitConformalClassifier if hasattr(model, "classes_") else SplitConformalRegressor
    everything = np.arange(len(targets))[:, None]
    with warnings.catch_warnings(action="ignore"):
        conformal = kind(model, confidence_level=COVERAGE, prefit=True).conformalize(rows[:, None], targets[rows])
    if kind is SplitConformalClassifier:
        return of_sets(conformal.predict_set(everything)[1][..., 0], targets)
    return of_intervals(*conformal.predict_interval(everything)[1][..., 0].T, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--resamples", type=int, default=200)
    arguments = parser.parse_args()
    print(
        "| Table | Rows | pbtune: size | under 90% | MAPIE: size | under 90% | Ratio of sizes |\n| --- |"
        + " ---: |" * 6
    )
    tables = {
        "letter": ("letter", HistGradientBoostingClassifier(max_iter=20, random_state=0)),
        "california-housing": ("median_house_value", HistGradientBoostingRegressor(random_state=0)),
    }
    for name, (target, model) in tables.items():
        frame = pd.read_csv(arguments.folder / f"{name}.csv").sample(frac=1, random_state=0)
        targets = frame.pop(target).to_numpy()
        targets = np.unique(targets, return_inverse=True)[1] if name == "letter" else targets
        inputs = frame.select_dtypes("number").to_numpy()
        model = remembering(model.fit(inputs[:TRAINED], targets[:TRAINED]), inputs[TRAINED:])
        for count in (500, 5000):
            resamples = np.random.default_rng(0).integers(len(targets) - TRAINED, size=(arguments.resamples, count))
            found = [
                np.array([method(model, targets[TRAINED:], rows) for rows in resamples]) for method in (ours, theirs)
            ]
            sizes = [each[:, 0].mean() for each in found]
            cells = [
                f"{size:,.{3 * (size < 100)}f} | {(each[:, 1] < COVERAGE).sum()}"
                for size, each in zip(sizes, found, strict=True)
            ]
            print(f"| {name} | {count:,} | {' | '.join(cells)} | {sizes[0] / sizes[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
