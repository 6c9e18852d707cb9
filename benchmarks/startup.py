"""What a study costs whose trials do nothing: `pbtune run` on Ray with MLflow, beside an earlier release.

Usage: python -m benchmarks.startup [--rounds 3] [--data table,digits]

Every process counts. Each run has a new workspace and empty caches, as on a user's first day. Both sources are
compiled beforehand, as pip does. The two runs of a round start together, and so meet the same load.
The median ratio counts.
"""

import argparse
import compileall
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.processes import Cost, measure
from benchmarks.release import RELEASE, unpack_release

SOURCES = {"table": "{source: rows.csv, target: label}", "digits": "{source: digits}"}

# Four trials, in which a linear model takes one step as a prior and one as a posterior.
STUDY = """
prior: {model: linear, split: 0.5, variance: 1e-4, epochs: 1, lr: [0.01, 0.02], batch_size: 1024}
posterior: {epochs: 1, lr: [1e-5, 1e-4], batch_size: 1024}
search: {sampler: grid}
"""


def write_study(folder: Path, data: str) -> None:
    rows = np.random.default_rng(0).normal(size=(200, 3))
    table = np.column_stack([rows[:, :2], rows.sum(1) > 0])
    np.savetxt(folder / "rows.csv", table, "%g", ",", header="a,b,label", comments="")
    (folder / "study.yaml").write_text(f"data: {SOURCES[data]}{STUDY}")


def first_run(source: Path, data: str) -> Cost:
    """Measure the cost of a first study.

    It runs in a folder of its own, since Ray's workers would import a pbtune that lies in the current one.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_study(Path(folder), data)
        variables = [f"PYTHONPATH={source}", f"XDG_CACHE_HOME={folder}/cache", f"MPLCONFIGDIR={folder}/matplotlib"]
        cost = measure(["env", *variables, sys.executable, "-m", "pbtune", "run", "study.yaml"], cwd=folder)
        if cost.status or not list(Path(folder).glob("runs/mlartifacts/**/certificate*")):
            raise SystemExit(f"the study of {source} did not end with its certificate in MLflow")
        return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", default=",".join(SOURCES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        released, today = unpack_release(Path(scratch, "released")), Path(scratch, "today")
        shutil.copytree(Path(__file__).parents[1] / "pbtune", today / "pbtune")
        for source in (released, today):
            compileall.compile_dir(source / "pbtune", quiet=2)
        print(f"| Data | Core-seconds | At {RELEASE} | Ratio | Seconds | At {RELEASE} |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
        for data in options.data.split(","):
            with ThreadPoolExecutor(2) as pool:
                rounds = [list(pool.map(first_run, (today, released), (data, data))) for _ in range(options.rounds)]
            ratio = statistics.median(ours.core_seconds / theirs.core_seconds for ours, theirs in rounds)
            sides = list(zip(*rounds, strict=True))
            cores = " | ".join(f"{statistics.median(each.core_seconds for each in side):.1f}" for side in sides)
            walls = " | ".join(f"{statistics.median(each.wall_seconds for each in side):.0f}" for side in sides)
            print(f"| {data} | {cores} | {ratio:.2f} | {walls} |", flush=True)


if __name__ == "__main__":
    main()
