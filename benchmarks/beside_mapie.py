"""The false-positive rate at a certified recall, beside that of MAPIE's BinaryClassificationController.

Usage: python -m benchmarks.beside_mapie [--adult ADULT.csv] [--delta 0.05] [--resamples 200]     (pip install mapie)

Each resample draws independent rows, about 100 of them positive, from a population of scores. Every method gets the
same rows and delta, and its threshold is judged on the whole population, so the rates are true ones. A method that
finds no threshold calls every row positive, and claims nothing.
"""

import argparse
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import pbtune

RECALL = 0.8
POSITIVES = 100
POPULATION = 200_000


@dataclass(frozen=True)
class Population:
    """The probabilities that a classifier gives the rows of each class."""

    name: str
    prevalence: float
    negative: np.ndarray
    positive: np.ndarray

    def draw(self, random: np.random.Generator) -> pd.DataFrame:
        labels = random.random(round(POSITIVES / self.prevalence)) < self.prevalence
        scores = np.where(labels, random.choice(self.positive, len(labels)), random.choice(self.negative, len(labels)))
        return pd.DataFrame({"label": labels.astype(int), "score": scores})


# The rule that a method certifies, as a function of the scores; None if it finds none.
Rule = Callable[[np.ndarray], np.ndarray] | None


def synthetic() -> Iterator[Population]:
    random = np.random.default_rng(0)
    for apart, prevalence in ((1, 0.1), (2, 0.04), (2, 0.1), (2, 0.5), (3, 0.1)):
        values = random.normal(size=(2, POPULATION)) + np.array([[0], [apart]])
        calibrated = expit(apart * (values - apart / 2) + np.log(prevalence / (1 - prevalence)))
        yield Population(f"normal, {apart} apart, {prevalence:.0%} positive", prevalence, *calibrated)
    heavy = expit(random.standard_t(3, size=(2, POPULATION)) + np.array([[-2.5], [0]]))
    yield Population("Student's t(3), 10% positive", 0.1, *heavy)
    yield Population(
        "beta(2, 5) and beta(5, 2), 10% positive", 0.1, *(random.beta(*each, POPULATION) for each in ((2, 5), (5, 2)))
    )


def adult(path: Path) -> Iterator[Population]:
    """Yield populations of scores on one half of Adult, from gradient boosting that is trained on the other half."""
    table = pd.read_csv(path, skipinitialspace=True).sample(frac=1, random_state=0)
    labels, half = table.pop("Income").eq(">50K").to_numpy(), len(table) // 2
    inputs = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    model = HistGradientBoostingClassifier(random_state=0).fit(inputs[:half], labels[:half])
    scores, labels = model.predict_proba(inputs[half:])[:, 1], labels[half:]
    for prevalence in (float(labels.mean()), 0.04):
        yield Population(f"Adult, {prevalence:.0%} positive", prevalence, scores[~labels], scores[labels])


def ours(rows: pd.DataFrame, delta: float, others: tuple[str, ...] = ()) -> Rule:
    claims = [{"metric": "recall", "at_least": RECALL}, *others]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        places = {"out": f"{folder}/out", "workspace": folder}  # so that each resample is a first try
        result = pbtune.certify(rows, target="label", scores="score", claims=claims, delta=delta, **places)
    given = result.certificate["given"]
    return (lambda scores: scores > given["threshold"]) if given["claims"][1]["met"] else None


def theirs(rows: pd.DataFrame, delta: float, **settings: str) -> Rule:
    controller = BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores, scores]), "recall", RECALL, 1 - delta, **settings
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(rows["score"].to_numpy(), rows["label"].to_numpy())
    return None if controller.best_predict_param is None else controller.predict


METHODS = {
    "pbtune": ours,
    "pbtune, FPR claimed too": partial(ours, others=("false_positive_rate",)),
    "MAPIE": theirs,
    "MAPIE fixed_sequence": partial(theirs, fwer_method="fixed_sequence"),
}


def table_row(population: Population, delta: float, resamples: int) -> list[str]:
    random, found = np.random.default_rng(1), {name: [] for name in METHODS}
    for _ in range(resamples):
        rows = population.draw(random)
        for name, method in METHODS.items():
            if (rule := method(rows, delta)) is None:
                found[name].append((1.0, False, True))
            else:
                found[name].append((rule(population.negative).mean(), rule(population.positive).mean() < RECALL, False))
    rates = {name: np.mean(each, axis=0)[0] for name, each in found.items()}
    counts = {name: np.sum(each, axis=0)[1:].astype(int) for name, each in found.items()}
    cells = [
        f"{rates[name]:.3f} ({false}{f'; {none} without' if none else ''})" for name, (false, none) in counts.items()
    ]
    ratios = [rates["pbtune"] / rates["MAPIE"], rates["pbtune, FPR claimed too"] / rates["MAPIE"]]
    ratios.append(rates["pbtune"] / rates["MAPIE fixed_sequence"])
    return [population.name, *cells, *(f"{each:.2f}" for each in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", type=Path)
    parser.add_argument("--delta", type=float, default=0.05)
    parser.add_argument("--resamples", type=int, default=200)
    arguments = parser.parse_args()
    print(f"MAPIE {version('mapie')}, recall at least {RECALL}, delta {arguments.delta}.")
    print(f"Mean true false-positive rate (false recall claims in {arguments.resamples} resamples).\n")
    header = ["Scores", *METHODS, "pbtune / MAPIE", "with FPR / MAPIE", "pbtune / fixed_sequence"]
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for population in (*synthetic(), *(adult(arguments.adult) if arguments.adult else ())):
        print(f"| {' | '.join(table_row(population, arguments.delta, arguments.resamples))} |", flush=True)


if __name__ == "__main__":
    main()
