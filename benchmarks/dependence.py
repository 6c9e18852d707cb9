"""How often the test of dependence stops on independent rows, how often it misses, and what it costs.

    python -m benchmarks.dependence [--tables 100] [--first-seed 2000]

A miss counts where the dependence at least doubles the true error: that of extremely randomised trees on new people
or later rows, against their error on a random 30% of the table.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from benchmarks.synthetic_tables import DEPENDENT, INDEPENDENT, Table, in_some_order
from pbtune.checks.findings import Findings, examine
from pbtune.data.settings import DataSettings
from pbtune.data.sources import with_groups
from pbtune.data.tables.clues import read_clues
from pbtune.data.tables.frames import read_frame
from pbtune.data.tables.table import load_table


def findings_of(table: Table) -> Findings:
    settings = DataSettings(target="y", **table.settings)
    dataset = load_table(table.frame, settings, regression=table.regression, named=settings.annotation_keys(()))
    return examine(with_groups(dataset, settings, ()), settings)


def doubles_the_error(table: Table) -> bool:
    frame = pd.concat([table.frame.sample(frac=1, random_state=0), table.new])
    inputs = frame.drop(columns=["y", *table.settings.get("ignore", ())])
    inputs = inputs.apply(lambda column: column if column.dtype.kind in "if" else column.factorize()[0]).to_numpy()
    targets, prior, known = frame["y"].to_numpy(), int(0.7 * len(table.frame)), len(table.frame)
    trees = (ExtraTreesRegressor if table.regression else ExtraTreesClassifier)(20, random_state=0)
    predicted = trees.fit(inputs[:prior], targets[:prior]).predict(inputs)
    losses = (predicted - targets) ** 2 if table.regression else predicted != targets
    return losses[known:].mean() >= 2 * losses[prior:known].mean()


def seconds_on_a_million_rows() -> float:
    """Time the checks on a table of a million rows.

    The table has ten measurements, five counts, three categories, a date and a name, which are all candidates.
    """
    random, rows = np.random.default_rng(0), 1_000_000
    frame = pd.DataFrame(random.normal(size=(rows, 10)).round(3)).add_prefix("x")
    for size in (10, 30, 100, 1000, 10_000):
        frame[f"count{size}"] = random.integers(size, size=rows)
    for size in (3, 12, 500):
        frame[f"kind{size}"] = pd.Series(random.integers(size, size=rows)).map("k{}".format)
    frame["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(1500, size=rows), "D")).astype(str)
    frame["name"] = pd.Series(random.permutation(rows)).map("order_{}.pdf".format)
    frame["y"] = (frame["x0"] + random.normal(size=rows) > 0).astype(int)
    settings = DataSettings(target="y", ignore=("day", "name"))
    dataset = load_table(frame, settings, regression=False)
    grid = read_frame(frame)
    start = time.process_time()
    read_clues(grid, grid.require("data.ignore", (*settings.ignore, "kind500")), None)  # only the checks read these
    examine(dataset, settings)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=2000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    for make in INDEPENDENT:
        tables = {seed: in_some_order(random := np.random.default_rng(seed), make(random)) for seed in seeds}
        stopped = [seed for seed, table in tables.items() if findings_of(table).objection]
        print(f"{make.__name__}: stopped on {len(stopped)} of {len(tables)} {stopped}", flush=True)
    for make in DEPENDENT:
        tables = {seed: make(np.random.default_rng(seed)) for seed in seeds[: len(seeds) // 2]}
        harmful = {seed: table for seed, table in tables.items() if doubles_the_error(table)}
        missed = [seed for seed, table in harmful.items() if not findings_of(table).objection]
        print(f"{make.__name__}: missed {len(missed)} of {len(harmful)} {missed}", flush=True)
    print(f"a million rows: {seconds_on_a_million_rows():.1f} core-seconds")


if __name__ == "__main__":
    main()
