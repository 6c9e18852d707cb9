"""Whole studies on the pretend GPU, whose certificates are then verified without it."""

import gc
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pbtune
from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.loop import Loop
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import build_network, count_values
from tests.gpu.pretend import pretend_gpu
from tests.support import ROOT, blobs, customers, pictures, resume, run, tiny

slow = pytest.mark.slow

CUDA_FACTORY = """
import torch
from torch import nn

DEVICE = torch.device("cuda")

class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body, self.head = nn.Linear(inputs, 8, device="cuda:0"), nn.Linear(8, outputs).cuda()
        self.scale = torch.full((8,), 2.0).cuda()

    def forward(self, rows):
        return self.head(self.body(rows.to(DEVICE)).relu() * self.scale + torch.zeros(8, device=DEVICE))

def net(in_features, outputs):
    return Net(in_features, outputs).to("cuda")
"""
CONVNET = {"prior__model": "convnet", "prior__model_args": {"width": 4}}


def on_gpu(**overrides):
    return tiny(resources__gpus=0.5, **overrides)


def regression():
    inputs, _ = blobs()
    return inputs, inputs[:, 0] * 3.0 + 10


def bounds(study):
    return [study.certificate[kind]["bound"] for kind in ("drawn", "holdout")]


def test_a_factory_that_names_the_gpu_is_checked_trained_and_verified_anywhere(tmp_path):
    (tmp_path / "mine.py").write_text(CUDA_FACTORY)
    document, data = on_gpu(prior__model=f"{tmp_path}/mine.py:net"), blobs()
    assert pbtune.check(document, data=data).trials == 1
    with pretend_gpu() as card:
        study = run(document, tmp_path, data)
        there = study.load(allow_code=True, device="cuda").predict(data[0])
    assert (card.products > 0, card.fraction) == (True, 1)
    assert pbtune.verify(study.path, allow_code=True).risks_measured
    assert (study.load(allow_code=True).predict(data[0]) == there).all()
    assert (there.astype(int) == data[1]).mean() > 0.5  # of three classes


@slow
def test_a_factory_that_names_the_gpu_trains_on_the_cpu_too(tmp_path):
    (tmp_path / "mine.py").write_text(CUDA_FACTORY)
    assert run(tiny(prior__model=f"{tmp_path}/mine.py:net"), tmp_path, blobs()).certificate["bound"] < 0.5


@pytest.mark.parametrize("epoch", [pytest.param(2, marks=slow, id="prior"), pytest.param(4, id="posterior")])
def test_an_interrupted_study_ends_as_an_undisturbed_one(tmp_path, monkeypatch, epoch):
    document, calls, run_epoch = on_gpu(data__target="outcome", posterior__epochs=2), itertools.count(1), Loop.run_epoch

    def interrupted(*arguments):
        if next(calls) == epoch:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    with pretend_gpu() as card:
        whole = run(document, tmp_path / "whole", customers(200))
        monkeypatch.setattr(Loop, "run_epoch", interrupted)
        card.generator.manual_seed(1)
        with pytest.raises(KeyboardInterrupt):
            run(document, tmp_path / "cut", customers(200))
        resumed = resume(tmp_path / "cut" / "study")
    assert resumed.certificate["drawn"]["sha256"] == whole.certificate["drawn"]["sha256"]
    assert bounds(resumed) == bounds(whole)
    assert pbtune.verify(resumed.path).risks_measured


KINDS = {
    "images": (
        pictures,
        CONVNET | {"prior__shift": 1, "prior__flip": True, "prior__optimizer": "muon", "data__test": 0.2},
    ),
    "features": (
        pictures,
        {"prior__model": "linear", "prior__features": "gradients+fourier", "prior__feature_args": {"count": 16}},
    ),
    "variances": (
        blobs,
        {"posterior__variance": ["layer", "weight"], "posterior__sampling": "outputs", "prior__optimizer": "sgd"},
    ),
    "data-free": (pictures, {"prior__split": 0, "prior__model": "linear", "certificate__draws": 3}),
    "regression": (regression, {"task": "regression"}),
    "gibbs": (regression, {"task": "regression", "posterior__objective": "gibbs", "posterior__lambda": 0.01}),
    "claims": (
        customers,
        {
            "data__target": "outcome",
            "claims": [{"metric": "recall", "at_least": 0.5}, {"metric": "false_positive_rate"}],
        },
    ),
    "groups": (lambda: (*blobs(), np.arange(300) // 3), {}),
}


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_study_on_the_gpu_is_verified_on_the_cpu_and_frees_its_memory(tmp_path, kind):
    data, overrides = KINDS[kind]
    with pretend_gpu() as card:
        study = run(on_gpu(**overrides), tmp_path, data())
        assert pbtune.verify(study.path, device="cuda").risks_measured
        gc.collect()
        assert (card.products > 0, card.allocated) == (True, 0)
    assert [trial.reason for trial in study.store.trials() if trial.reason] == []
    assert pbtune.verify(study.path).risks_measured


@slow
def test_a_network_is_certified_on_the_gpu_and_verified_on_the_cpu(tmp_path):
    study, fresh = run(tiny(), tmp_path, blobs()), blobs(seed=1)
    with pretend_gpu() as card:
        network = pbtune.certify(fresh, model=study.path, out=tmp_path / "network", device="cuda")
        module = study.load().module.cuda()
        pbtune.certify(fresh, model=module, classes=[0, 1, 2], out=tmp_path / "module")
    assert card.products > 0
    assert pbtune.verify(network.path, data=fresh, model=study.path).risks_measured
    assert pbtune.verify(tmp_path / "module", data=fresh, model=study.load().module).risks_measured


@slow
def test_a_row_rounds_alike_in_any_company(tmp_path):
    (inputs, _), study = blobs(2500, seed=1), run(tiny(), tmp_path, blobs())
    with pretend_gpu():
        network = study.load(device="cuda")
        assert (network.predict_proba(inputs)[-3:] == network.predict_proba(inputs[-3:])).all()


@slow
@pytest.mark.parametrize("kind", ["images", "variances", "regression", "gibbs", "claims"])
@pytest.mark.parametrize("resident", [True, False])
def test_the_host_waits_in_each_epoch_and_never_in_a_step(tmp_path, monkeypatch, kind, resident):
    data, overrides = KINDS[kind]
    run_epoch, waits = Loop.run_epoch, []

    def counted(*arguments):
        before, loss = card.waits, run_epoch(*arguments)
        waits.append(card.waits - before)
        return loss

    monkeypatch.setattr(Loop, "run_epoch", counted)
    monkeypatch.setattr("pbtune.data.rows._RESIDENT_SHARE", float(resident))
    with pretend_gpu() as card:
        run(on_gpu(**overrides, prior__epochs=1, prior__batch_size=10, posterior__batch_size=10), tmp_path, data())
    assert len(waits) >= 2
    assert set(waits) == {1 if resident else 2}  # for the mean loss, and for the order of rows that lie on the host


@slow
def test_a_timm_backbone_gets_the_batch_of_the_size_that_it_works_at():
    settings = PriorSettings(model="linear", backbone="timm/test_resnet", backbone_size=128, frozen=False)
    parts = settings, Preprocessing(Schema(kind="images", shape=(3, 8, 8), classes=("a", "b"))), ModelSources(Path())
    counted = count_values(*parts)
    with pretend_gpu():
        network = build_network(*parts, seed=0, device=torch.device("cuda"), start={})
    assert network.batch_size((3, 8, 8)) == 32
    assert counted == sum(each.numel() for each in (*network.module.parameters(), *network.module.buffers()))


@slow
def test_the_checks_for_a_real_gpu_pass_on_the_cpu():
    done = subprocess.run([sys.executable, "-m", "benchmarks.gpu", "cpu"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "| `verify` on the CPU | ok |" in done.stdout) == (0, True), done.stdout + done.stderr
