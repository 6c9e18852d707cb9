"""What studies/parkinsons.yaml certifies by person, what it would claim by row, and the loss on people left out.

Usage: python -m benchmarks.people PARKINSONS.csv

A quarter of the people are left out of both studies. Their loss is the mean of each person's own mean.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pbtune
from pbtune.certificate.wording import rounded_up

STUDY = Path(__file__).parents[1] / "studies" / "parkinsons.yaml"
PERSON, TARGET = "subject#", "total_UPDRS"
STUDIES = {
    "by person": {},
    "by row": {"data.group": None, "data.ignore": [PERSON, "motor_UPDRS"], "data.independent": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    table = pd.read_csv(parser.parse_args().table)
    people = np.random.default_rng(0).permutation(table[PERSON].unique())
    is_left_out = table[PERSON].isin(people[: len(people) // 4])
    left_out = table[is_left_out]
    print("| Split | Bound | Measured | On | Loss on the people left out |\n| --- | ---: | ---: | ---: | ---: |")
    for name, overrides in STUDIES.items():
        with tempfile.TemporaryDirectory() as workspace:
            study = pbtune.run(
                STUDY, data=table[~is_left_out], overrides=overrides, workspace=workspace, in_process=True, mlflow=False
            )
            network = study.load()
            losses = (network.predict(left_out) - left_out[TARGET]).abs().clip(upper=network.certificate["clip"])
            means, error = losses.groupby(left_out[PERSON]).mean(), network.certificate[network.name]["claims"][0]
        print(
            f"| {name} | {rounded_up(error['bound'])} | {error['estimate']:.2f} | {error['rows']:,} {error['unit']}s "
            f"| {means.mean():.2f} ± {means.sem():.2f}, on {len(means)} people |",
            flush=True,
        )


if __name__ == "__main__":
    main()
