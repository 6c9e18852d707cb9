"""The bound of a default study on a table, beside ten lines of scikit-learn, and its cost beside the release's.

Usage: python -m benchmarks.beside_trees FOLDER [--tables adult,phoneme] [--seeds 0,1,2] [--costed-seeds 1]

The rival is HistGradientBoosting (for text, logistic regression on TF-IDF) with its defaults. It is trained on the 70%
of the rows that come first in the study's own order, and certified on the rest with all of delta, by the exact
binomial tail or, for a regression, by betting. Costs are without Ray and MLflow, which would bring the ratio nearer 1.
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

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import pbtune
from benchmarks.processes import measure
from benchmarks.release import unpack_release
from pbtune.config.document import to_yaml
from pbtune.config.spec import read_spec
from pbtune.data.split import partition

RIVALS_SPLIT = 0.7
# The release has no --in-process. Its own benchmarks ran studies this way.
RELEASED_RUN = (
    "import sys, pathlib, torch; sys.path.insert(0, sys.argv[1]); torch.set_num_threads(1); "
    "from benchmarks import in_process; in_process.run(*map(pathlib.Path, sys.argv[2:]))"
)


@dataclass(frozen=True)
class Table:
    target: str
    clip: float | None = None  # of a regression's absolute error
    text: str | None = None

    def study(self, source: Path, seed: int) -> dict[str, Any]:
        """Return the study of this table, with all else left to the defaults."""
        study: dict[str, Any] = {"name": "study", "seed": seed, "data": {"source": str(source), "target": self.target}}
        if self.clip:
            study |= {"task": "regression", "loss": {"name": "absolute", "clip": self.clip}}
        if self.text:
            study["data"]["text"] = [self.text]
            study["prior"] = {"weights_never_saw_data": True}
        return study


TABLES = {
    "adult": Table("Income"),
    "phoneme": Table("sound"),
    "letter": Table("letter"),
    "california-housing": Table("median_house_value", clip=200_000),
    "banking77": Table("category", text="text"),
}


@dataclass(frozen=True)
class Run:
    ours: float
    rival: float
    seconds: float
    released_seconds: float | None


def rivals_bound(table: Table, source: Path, seed: int, folder: Path) -> float:
    rows = partition(read_spec(table.study(source, seed)).load_dataset(folder, folder / "cache"), seed, None)
    train, held_out = rows.prior_rows(RIVALS_SPLIT), rows.bound_rows(RIVALS_SPLIT)
    frame = pd.read_csv(source, skipinitialspace=True)
    targets = frame.pop(table.target)
    if table.text:
        inputs = frame[table.text]
        model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10, max_iter=300))
    else:
        inputs = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
        kind = HistGradientBoostingRegressor if table.clip else HistGradientBoostingClassifier
        model = kind(loss="absolute_error" if table.clip else "log_loss", random_state=seed)
    predicted = model.fit(inputs.iloc[train], targets.iloc[train]).predict(inputs.iloc[held_out])
    scored = pd.DataFrame({"truth": targets.iloc[held_out].to_numpy(), "predicted": predicted})
    loss = {"task": "regression", "loss": "absolute", "clip": table.clip} if table.clip else {}
    with redirect_stdout(io.StringIO()):
        return pbtune.certify(scored, target="truth", predictions="predicted", out=folder / "rival", **loss).bound


def core_seconds(*arguments: str | Path) -> float:
    cost = measure([sys.executable, *map(str, arguments)])
    if cost.status:
        raise SystemExit(f"this ended with status {cost.status}: python {' '.join(map(str, arguments))}")
    return cost.core_seconds


def run(table: Table, source: Path, seed: int, release: Path | None) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (file := folder / "study.yaml").write_text(to_yaml(table.study(source, seed)))
        seconds = core_seconds("-m", "pbtune", "run", file, "--in-process", "--no-mlflow", "--workspace", folder / "a")
        released = core_seconds("-c", RELEASED_RUN, release, file, folder / "b") if release and not table.text else None
        bound = pbtune.Study(folder / "a" / "study").status()["certified_bound"]
        return Run(bound, rivals_bound(table, source, seed, folder), seconds, released)


def report(name: str, runs: list[Run]) -> float:
    """Print a table's line, and return the ratio of the mean bounds."""
    ours, rival = statistics.fmean(each.ours for each in runs), statistics.fmean(each.rival for each in runs)
    shown = "{:,.0f}".format if ours > 1 else "{:.4f}".format
    cells = [name, shown(ours), "; ".join(shown(each.ours) for each in runs), shown(rival), f"{ours / rival:.3f}"]
    cells.append(f"{statistics.fmean(each.seconds for each in runs):.0f}")
    ratios = [each.seconds / each.released_seconds for each in runs if each.released_seconds]
    cells.append(f"{max(ratios):.2f}" if ratios else "")
    print(f"| {' | '.join(cells)} |", flush=True)
    return ours / rival


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help=f"holds NAME.csv for each of {', '.join(TABLES)}")
    parser.add_argument("--tables", type=lambda text: text.split(","), default=list(TABLES))
    parser.add_argument("--seeds", type=lambda text: [int(each) for each in text.split(",")], default=[0, 1, 2])
    parser.add_argument("--costed-seeds", type=int, default=1, help="for how many seeds the release is run too")
    arguments = parser.parse_args()
    sources = {name: arguments.folder.resolve() / f"{name}.csv" for name in arguments.tables}
    for name, source in sources.items():
        if name not in TABLES or not source.is_file():
            parser.error(f"there is no {source}" if name in TABLES else f"{name} is not one of {', '.join(TABLES)}")
    print("| Table | pbtune, mean | By seed | scikit-learn, mean | Ratio | Core-seconds | Cost over the release's |")
    print("| --- |" + " ---: |" * 6)
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(Path(folder)) if arguments.costed_seeds else None
        for name, source in sources.items():
            runs = [
                run(TABLES[name], source, seed, release if position < arguments.costed_seeds else None)
                for position, seed in enumerate(arguments.seeds)
            ]
            ratios[name] = report(name, runs)
    if of_trees := [ratio for name, ratio in ratios.items() if not TABLES[name].text]:
        print(f"\nGeometric mean of our bound over the trees': {statistics.geometric_mean(of_trees):.3f}")


if __name__ == "__main__":
    main()
