"""Small studies and data for the tests."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from typer.testing import CliRunner

import pbtune
from benchmarks.unstarted import unstarted_study
from pbtune.cli.main import app
from pbtune.common.hashing import digest
from pbtune.config.document import overridden, to_yaml
from pbtune.config.sections import Versions
from pbtune.data.sources import read_source
from pbtune.store.study_store import StudyStore
from pbtune.trial.context import TrialContext

ROOT = Path(__file__).parents[1]
_held_sockets = []

TINY = {
    "data": {"sealed": 0},
    "prior": {"split": 0.5, "variance": 1e-4, "model": "mlp", "epochs": 2, "lr": 0.02, "batch_size": 20},
    "posterior": {"lr": 1e-4, "epochs": 1, "batch_size": 50},
    "certificate": {"samples": 2},
    "search": {"sampler": "grid"},
}


def tiny(**overrides):
    """The tiny study, with `prior__lr=..` for `prior.lr`."""
    return overridden(TINY, {key.replace("__", "."): value for key, value in overrides.items()})


def write_study(path, document):
    path.write_text(to_yaml(document))
    return path


def blobs(rows=300, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    return (random.normal(size=(rows, 6)) + 2.5 * np.eye(6)[labels]).astype(np.float32), labels


def pictures(rows=120, side=12, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    images = random.integers(0, 100, size=(rows, 1, side, side), dtype=np.uint8)
    images[labels == 1, :, ::3] += 150
    return images, labels


def customers(rows=400, seed=0, labels=("stays", "leaves")):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(40, 10, rows).round(1),
            "plan": random.choice(["basic", "plus", "pro"], rows),
            "spend": np.where(random.random(rows) < 0.1, np.nan, random.gamma(2, 50, rows).round(2)),
        }
    )
    leaves = (frame["age"] < 38) ^ (frame["plan"] == "pro") ^ (random.random(rows) < 0.05)
    return frame.assign(outcome=np.where(leaves, labels[1], labels[0]))


class Study(pbtune.Study):
    """A study, with what the tests look at inside it."""

    def __init__(self, path):
        super().__init__(path)
        self.store, self.bundle = StudyStore.open(path), self.path / "certificate"

    def context(self):
        return TrialContext.open(self.store, torch.device("cpu"))


def run(study, workspace, data=None, model=None):
    return Study(pbtune.run(study, workspace=workspace, data=data, model=model, in_process=True, mlflow=False).path)


def resume(path, **options):
    return Study(pbtune.resume(path, in_process=True, mlflow=False, **options).path)


def create(study, workspace, data=None):
    """A study whose trials have not begun."""
    return Study(unstarted_study(study, workspace, data).location)


def load_dataset(*arguments, **options):
    """All the rows of a source, as a study without a seal gets them."""
    return read_source(*arguments, **options).divided(None).rows


def closed_port():
    """An address on which nothing listens, for as long as this process lives."""
    _held_sockets.append(holder := socket.socket())
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def invoke(*arguments):
    """A command in this process. Errors propagate; `command` shows how they end."""
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False).stdout


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "pbtune", *map(str, arguments)], capture_output=True, text=True, **options
    )


def reseal(path, change):
    """Edits a stored JSON file as a forger would, with a checksum to match."""
    content = json.loads(path.read_text())
    format, _ = content.pop("format"), content.pop("checksum")
    change(content)
    path.write_text(json.dumps({"format": format, **content, "checksum": digest(content)}))


def numbers(content, path=()):
    """The path to each number in a JSON document."""
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        if isinstance(value, dict | list):
            yield from numbers(value, (*path, key))
        elif type(value) in (int, float):
            yield (*path, key)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def run_as_released(study, workspace, *objects):
    """Run a new study under the `versions` that it names, as an earlier release would have."""
    with mock.patch.object(Versions, "refuse_earlier"):
        return run(study, workspace, *objects)
