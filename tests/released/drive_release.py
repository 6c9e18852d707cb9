"""Runs small studies with the source of release 641da71, which must be the current folder.

Usage: python drive_release.py HOME

HOME/runs gets each study finished, HOME/extended the same with one more trial, and HOME/prior, HOME/posterior
and HOME/round the same cut short at that point. HOME/predictions.json has what each finished network predicts.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, "")

from pbtune.store.bench import open_workbench

import pbtune
from benchmarks import in_process
from pbtune.certificate.rounds import open_round
from pbtune.search.dispatch import Dispatcher
from pbtune.store.folder import StudyFolder
from pbtune.trial.run import run_trial
from tests.support import customers, pictures, tiny, write_study

MODEL = """from torch import nn


def make(in_features, num_classes):
    return nn.Sequential(nn.Linear(in_features, 4), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Linear(4, num_classes))
"""
COMMON = {"prior__lr": [0.02, 0.05], "posterior__lr": [1e-4, 1e-3], "posterior__epochs": 2, "search__trials": 3}
STUDIES = {
    "table": tiny(
        data={"source": "people.csv", "target": "outcome"},
        prior__model="model.py:make",
        posterior__variance="layer",
        certificate={"samples": 2, "draws": 3, "extra_bits": 1},
        **COMMON,
    ),
    "regression": tiny(
        data={"source": "people.csv", "target": "age", "test": 0.2},
        task="regression",
        loss={"name": "huber", "second_moment": 900},
        prior__model="linear",
        certificate={"samples": 2, "bound": "renyi-alpha"},
        **COMMON,
    ),
    "images": tiny(
        data={"source": "pictures.npz"},
        prior__model="linear",
        prior__features="gradients+fourier",
        prior__feature_args={"count": 20},
        prior__train_noise=False,
        prior__variance=[1e-4, 1e-2],
        posterior__start="last",
        posterior__objective="catoni",
        **COMMON,
    ),
}


def cut_in_a_trial(folder, events):
    """The first trial finishes, and the second stops after so many events."""
    bench = open_workbench(folder, in_process.CPU)
    dispatcher = Dispatcher(folder, bench.spec, bench.spec.budget, in_process.Notices())
    for count in (None, events):
        record = dispatcher.next_trial()
        dispatcher.started(record.number, 1.0)
        trial = run_trial(bench, record.number, record.params)
        dispatcher.report(record.number, list(trial) if count is None else [next(trial) for _ in range(count)])


def main(home):
    torch.set_num_threads(1)
    customers(120).to_csv(home / "people.csv", index=False)
    np.savez_compressed(home / "pictures.npz", **dict(zip("xy", pictures(60), strict=True)))
    (home / "model.py").write_text(MODEL)
    predictions = {}
    for name, document in STUDIES.items():
        file = write_study(home / f"{name}.yaml", document)
        cut_in_a_trial(in_process.create(file, home / "prior"), 1)
        cut_in_a_trial(in_process.create(file, home / "posterior"), 3)
        folder = in_process.create(file, home / "runs")
        in_process.search(folder)
        open_round(StudyFolder(shutil.copytree(folder.path, home / "round" / name)))
        in_process.certify(folder)
        extended = StudyFolder(shutil.copytree(folder.path, home / "extended" / name))
        in_process.search(extended, 4)
        in_process.certify(extended)
        predictions[name] = {
            network: pbtune.load(folder.bundle, network, allow_code=True)
            .predict(home / document["data"]["source"])
            .tolist()
            for network in ("drawn", "holdout")
        }
    (home / "predictions.json").write_text(json.dumps(predictions))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
