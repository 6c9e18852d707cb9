"""Certifies a linear head on a frozen DINOv2 with 10,000 images of CIFAR-10, by studies/cifar10-dinov2.yaml.

Usage: python -m benchmarks.cifar10_dinov2 FOLDER [--images 10000] [--workspace DIR]

FOLDER holds train/CLASS/*.jpg. The images are drawn from all its names alike, whatever their class or content.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import pbtune

STUDY = Path(__file__).parents[1] / "studies" / "cifar10-dinov2.yaml"


def copy_sample(source: Path, count: int, out: Path) -> None:
    files = sorted(path for path in source.glob("*/*") if not path.name.startswith("."))
    if len(files) < count:
        raise SystemExit(f"{source} has {len(files):,} files in class folders, and {count:,} are needed")
    for position in np.random.default_rng(0).choice(len(files), count, replace=False):
        copy = out / files[position].relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[position], copy)


def main(folder: Path, images: int, workspace: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        workspace = workspace or Path(scratch)
        copy_sample(folder / "train", images, sample := workspace / f"cifar10-{images}")
        began = time.process_time()
        study = pbtune.run(STUDY, overrides={"data.source": sample}, workspace=workspace, in_process=True, mlflow=False)
        print(study)
        print(f"{images:,} images, {time.process_time() - began:.0f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--workspace", type=Path, help="keeps the images and the study")
    main(**vars(parser.parse_args()))
