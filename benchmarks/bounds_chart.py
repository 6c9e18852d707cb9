"""Draws the certified bound of each of several studies, split into its parts.

python benchmarks/bounds_chart.py runs/mnist runs/fashion-fast --out docs/bounds.png
"""

import argparse
from dataclasses import replace
from pathlib import Path

from pbtune.bundle.shown import shown_of_study
from pbtune.bundle.wording import breakdown
from pbtune.report.figures import parts_chart
from pbtune.store.study_store import StudyStore


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", help="folders of finished classification studies, on any data")
    parser.add_argument("--out", type=Path, required=True, help="a .png or .svg file")
    given = parser.parse_args(arguments)
    bars, warnings = [], []
    for folder in given.studies:
        store = StudyStore.open(folder)
        certificate, own = shown_of_study(store)
        if certificate is None or certificate.clip is not None:
            parser.error(f"{folder} has no certificate on a classifier's error")
        best = certificate.best
        bars.append((store.folder_name, breakdown(certificate, best), certificate.networks[best].bound))
        warnings += own
    assert certificate is not None
    chart = parts_chart(certificate, bars, "").noting(store.manifest.settings, warnings)
    given.out.write_bytes(replace(chart, width=6.5).render(given.out.suffix.removeprefix(".")))


if __name__ == "__main__":
    main()
