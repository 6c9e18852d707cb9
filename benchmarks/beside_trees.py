"""The bound that `pbtune run --unseal` gives a table with all defaults, beside that of slowly boosted trees.

Usage: python -m benchmarks.beside_trees FOLDER [--tables adult,phoneme] [--seeds 0,1,2]

FOLDER holds the files of `benchmarks.public_tables`. The rival is scikit-learn's HistGradientBoosting with 300 trees
of 15 leaves, a rate of 0.02 and 70% of the columns; for text, logistic regression on TF-IDF. Both sides have the same
open rows, sealed rows and level. Costs are without Ray and MLflow. Some of the files are sorted or have near-copies,
so both sides state `data.independent`.
"""

import argparse
import io
import statistics
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import pbtune
from benchmarks.processes import measure
from benchmarks.public_tables import TABLES, Table
from pbtune.config.document import to_yaml
from pbtune.store import layout

_FIRST_TRY = 0.9  # the share of delta that `certify` gives a first try
_TREES = {"max_iter": 300, "learning_rate": 0.02, "max_leaf_nodes": 15, "max_features": 0.7, "early_stopping": False}


def study_of(table: Table, source: Path, seed: int) -> dict[str, Any]:
    """Return the study of a table, with all else left to the defaults."""
    data: dict[str, Any] = {"source": str(source), "target": table.target, "independent": True}
    study: dict[str, Any] = {"name": "study", "seed": seed, "data": data}
    if table.clip:
        study |= {"task": "regression", "loss": {"name": "absolute", "clip": table.clip}}
    if table.text:
        data["text"] = [table.text]
        study["prior"] = {"weights_never_saw_data": True}
    return study


@dataclass(frozen=True)
class Run:
    ours: float
    rival: float
    seconds: float


def rivals_bound(table: Table, source: Path, seed: int, sealed: np.ndarray, level: float, folder: Path) -> float:
    """Train the rival on the open rows, and certify it on the sealed ones at the level of our hold-out network."""
    frame = pd.read_csv(source, skipinitialspace=True)
    targets, is_sealed = frame.pop(table.target), frame.index.isin(sealed)
    if table.text:
        inputs = frame[table.text]
        model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10, max_iter=300))
    else:
        inputs = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
        kind = HistGradientBoostingRegressor if table.clip else HistGradientBoostingClassifier
        model = kind(loss="absolute_error" if table.clip else "log_loss", random_state=seed, **_TREES)
    predicted = model.fit(inputs[~is_sealed], targets[~is_sealed]).predict(inputs[is_sealed])
    scored = pd.DataFrame({"truth": targets[is_sealed].to_numpy(), "predicted": predicted})
    options: dict[str, Any] = {"out": folder / "rival", "workspace": folder / "rivals-runs"}
    options["delta"] = level / _FIRST_TRY
    options["overrides"] = {"data.independent": True}  # the errors on neighbouring districts are alike
    if table.clip:
        options |= {"task": "regression", "loss": "absolute", "clip": table.clip}
    with redirect_stdout(io.StringIO()):
        return pbtune.certify(scored, target="truth", predictions="predicted", **options).bound


def run(table: Table, source: Path, seed: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (file := folder / "study.yaml").write_text(to_yaml(study_of(table, source, seed)))
        command = ["pbtune", "run", str(file), "--unseal", "--in-process", "--no-mlflow", "--workspace", name]
        cost = measure([sys.executable, "-m", *command])
        if cost.status:
            raise SystemExit(f"this ended with status {cost.status}: {' '.join(command)}")
        opening = pbtune.Study(folder / "study-final")
        sealed = load_file(opening.path / layout.CERTIFICATE_FOLDER / "holdout-rows.safetensors")["bound"]
        rival = rivals_bound(table, source, seed, sealed, opening.certificate["holdout"]["delta"], folder)
        return Run(opening.certificate["bound"], rival, cost.core_seconds)


def report(name: str, runs: list[Run]) -> float:
    """Print a table's line, and return the ratio of the mean bounds."""
    ours, rival = statistics.fmean(each.ours for each in runs), statistics.fmean(each.rival for each in runs)
    written = "{:,.0f}".format if ours > 1000 else "{:.4f}".format
    by_seed, seconds = "; ".join(written(each.ours) for each in runs), statistics.fmean(each.seconds for each in runs)
    print(
        f"| {name} | {written(ours)} | {by_seed} | {written(rival)} | {ours / rival:.3f} | {seconds:.0f} |", flush=True
    )
    return ours / rival


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help=f"holds NAME.csv for each of {', '.join(TABLES)}")
    parser.add_argument("--tables", type=lambda text: text.split(","), default=list(TABLES))
    parser.add_argument("--seeds", type=lambda text: [int(each) for each in text.split(",")], default=[0])
    arguments = parser.parse_args()
    sources = {name: arguments.folder.resolve() / f"{name}.csv" for name in arguments.tables}
    for name, source in sources.items():
        if name not in TABLES or not source.is_file():
            parser.error(f"there is no {source}" if name in TABLES else f"{name} is not one of {', '.join(TABLES)}")
    print("| Table | pbtune, mean | By seed | scikit-learn, mean | Ratio | Core-seconds |\n| --- |" + " ---: |" * 5)
    ratios = {
        name: report(name, [run(TABLES[name], source, seed) for seed in arguments.seeds])
        for name, source in sources.items()
    }
    if of_trees := [ratio for name, ratio in ratios.items() if not TABLES[name].text]:
        print(f"\nGeometric mean of our bound over the trees': {statistics.geometric_mean(of_trees):.3f}")


if __name__ == "__main__":
    main()
