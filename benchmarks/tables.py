"""CPU time and peak memory of the table reader, as a table grows.

Usage: python benchmarks/tables.py ADULT.csv [--target Income]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import load_table

REPEATS = 3


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(path: Path, target: str) -> tuple[float, float, int]:
    start, after_imports = time.process_time(), peak_megabytes()
    rows = len(load_table(path, DataSettings(target=target), regression=False).targets)
    return time.process_time() - start, peak_megabytes() - after_imports, rows


def write_repeated(source: Path, path: Path, times: int) -> None:
    header, body = source.read_bytes().split(b"\n", 1)
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body.rstrip() + b"\n"] * times])


def write_distinct(path: Path, rows: int, target: str) -> None:
    with path.open("w") as file:
        file.write(f"name,size,{target}\n")
        file.writelines(f"user-{row:07},{row * 0.37:.2f},{row % 2}\n" for row in range(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--target", default="Income")
    arguments = parser.parse_args()
    print("| Table | Rows | File, MB | CPU seconds | Peak memory above the imports, MB |")
    print("| --- | ---: | ---: | ---: | ---: |")
    # A process for each run, since peak memory never falls.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder) / "table.csv"

        def report(name: str) -> None:
            runs = sorted(fresh.submit(measure, path, arguments.target).result() for _ in range(REPEATS))
            seconds, megabytes, rows = runs[REPEATS // 2]
            print(f"| {name} | {rows:,} | {path.stat().st_size / 1e6:.1f} | {seconds:.2f} | {megabytes:.0f} |")

        for times in (1, 10):
            write_repeated(arguments.table, path, times)
            report(f"{arguments.table.name} x {times}")
        for rows in (100_000, 1_000_000):
            write_distinct(path, rows, arguments.target)
            report("distinct texts and numbers")


if __name__ == "__main__":
    main()
