"""docs/recompute.md is enough to recompute a certificate."""

import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch

import pbtune
from pbtune.certificate.study_network import raw_outputs
from pbtune.gaussian.weights import tensors_of
from tests.certificate import outsider
from tests.certificate.outsider_networks import outputs_of
from tests.deploy.built_in import SETTINGS, random_network
from tests.support import ROOT, blobs, customers, reseal, resume, run, tiny


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    home, table = tmp_path_factory.mktemp("outsider"), customers(900)
    table["plan"] = table["plan"].mask(table.index % 11 == 0).mask(table.index % 13 == 0, " 007.50")
    table.assign(person=np.arange(900) * 7 % 300, old=table["age"] > 40).to_csv(home / "rows.csv", index=False)
    np.savez(home / "rows.npz", **dict(zip("xy", blobs(), strict=True)))
    rows = {"source": str(home / "rows.csv"), "sealed": 0.3}
    studies = {
        "threshold": tiny(
            data=rows | {"target": "outcome", "positive": "leaves", "ignore": ["person"], "test": 0.29},
            claims=[
                {"metric": "recall", "at_least": 0.6},
                {"metric": "false_positive_rate"},
                {"metric": "precision", "by": "old"},
            ],
            prior={
                "split": 0.57,
                "model": "tabular",
                "bins": 8,
                "epochs": 3,
                "lr": 0.02,
                "variance": [1e-4, 1e-3],
                "train_noise": False,
            },
            seed=7,
            certificate__draws=3,
            certificate__extra_bits=1,
        ),
        "groups": tiny(
            task="regression",
            data=rows | {"target": "age", "group": "person"},
            loss={"name": "huber"},
            claims=[{"metric": "miss", "tolerance": 5, "by": "plan"}],
            prior__model_args={"width": {"values": [4, 8]}},
            search__trials=1,
        ),
        "digits": tiny(
            data__source="digits",
            claims=[
                {"metric": "answered_error", "at_most": 0.2},
                {"metric": "abstention"},
                {"metric": "balanced_error"},
            ],
            prior__model="convnet",
            prior__model_args={"width": 4},
            prior__noise_on=["head"],
            posterior__variance="weight",
            certificate__bound="renyi-alpha",
        ),
        "sets": tiny(
            data__source=str(home / "rows.npz"),
            prior__model="ensemble",
            claims=[
                {"metric": "coverage", "at_least": 0.8},
                {"metric": "set_size"},
                {"metric": "f1"},
                {"metric": "auroc", "by": "class"},
                {"metric": "top_k_error", "k": 2},
            ],
        ),
        "intervals": tiny(
            task="regression", data=rows | {"target": "age"}, claims=[{"metric": "coverage", "at_least": 0.8}]
        ),
        "data-free": tiny(
            data={"source": str(home / "rows.npz"), "standardize": False},
            claims=[{"metric": "recall", "by": "class"}],
            prior={"split": 0, "variance": 0.03, "model": "linear"},
            posterior__lr=0.05,
            certificate__bound="catoni",
        ),
    }
    done = {name: run(study | {"name": name}, home / name) for name, study in studies.items()}
    resume(done["groups"].path, trials=2)
    opening = pbtune.unseal(done["groups"].path, in_process=True, mlflow=False)
    return [*(each.bundle for each in done.values()), opening.path / "certificate"]


@pytest.mark.slow
def test_a_script_that_imports_no_pbtune_agrees_with_every_statement(folders):
    command = [sys.executable, "-m", "tests.certificate.outsider", *folders]
    beside_the_data = {"cwd": folders[0].parents[2], "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    found = subprocess.run(command, **beside_the_data, capture_output=True, text=True)
    assert (found.stderr, found.stdout.split()) == ("", ["10", "12", "8", "16", "4", "8", "12"])


@pytest.mark.slow
def test_the_script_notices_a_bound_that_is_a_little_too_low(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(folders[0].parents[2])
    folder = shutil.copytree(folders[0], tmp_path / "certificate")
    reseal(
        folder / "certificate.json",
        lambda each: (claim := each["drawn"]["claims"][2]).update(bound=claim["bound"] - 1e-7),
    )
    with pytest.raises(AssertionError, match="the bound on drawn's false_positive_rate"):
        outsider.recompute(folder)


@pytest.mark.parametrize(
    ("requirement", "others"),
    [
        ({"metric": "coverage", "at_least": 0.8}, ["coverage"]),
        ({"metric": "recall", "at_least": 0.6}, ["error", "recall", "false_positive_rate", "precision", "f1"]),
        ({"metric": "false_positive_rate", "at_most": 0.4}, ["error", "recall"]),
        ({"metric": "recall", "at_least": 0.4, "by": "class"}, ["false_positive_rate"]),
    ],
)
def test_the_script_knows_which_statements_pay_for_the_grid(requirement, others, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs, labels = blobs()
    np.savez("rows.npz", x=inputs, y=(labels == 0).astype(int))
    claims = [requirement, *({"metric": each, "by": "class"} for each in others)]
    study = run(tiny(data__source="rows.npz", claims=claims, prior__lr=0.05, search__trials=1), tmp_path / "runs")
    assert outsider.recompute(study.bundle) == 2 * len(study.certificate["holdout"]["claims"])


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_the_page_has_the_layers_of_every_model_and_map(name):
    network, pixels = random_network(SETTINGS[name])
    fixed = tensors_of(network.fixed_map) if network.fixed_map else {}
    found = outputs_of(torch.tensor(pixels) / 255, asdict(SETTINGS[name]), tensors_of(network.module), fixed)
    [expected] = raw_outputs(network, pixels, np.arange(len(pixels)))
    assert np.abs(found.numpy() - expected).max() < 1e-2 * expected.std(0).mean()
    assert all(f"| `{each}` |" in (ROOT / "docs" / "recompute.md").read_text() for each in name.split("+"))
