"""Writes Adult with its high incomes thinned to 4% of the rows, for studies/adult-rare.yaml.

Usage: python -m benchmarks.rare_adult ADULT.csv OUT.csv

Each high income is kept by a coin of its own, so the rows that remain are still independent draws.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

KEPT = 0.13  # of the 24% that are high incomes


def write_rare_adult(source: Path, out: Path) -> None:
    table = pd.read_csv(source, skipinitialspace=True)
    kept = (table["Income"] != ">50K") | (np.random.default_rng(0).random(len(table)) < KEPT)
    table[kept].to_csv(out, index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    write_rare_adult(**vars(parser.parse_args()))
