"""Where texts are encoded: on a GPU if there is one, and on a node that has neither the study nor the encoder."""

import os

import numpy as np
import pytest

import pbtune
from tests.gpu.pretend import pretend_gpu
from tests.pretrained.tiny_models import on_text, tickets, write_encoder
from tests.stack.services import ray_cluster
from tests.support import ROOT, Study, command, run, write_study

pytestmark = pytest.mark.slow


def test_a_study_on_text_takes_the_gpu_for_its_features_alone_unless_its_file_decides(tmp_path):
    encoder, table = write_encoder(tmp_path / "encoder"), tickets(100)
    with pretend_gpu() as card:
        on_gpu = run(on_text(encoder), tmp_path / "gpu", table)
        encoded_there = card.products
        declined = run(on_text(encoder, resources__gpus=0), tmp_path / "declined", table)
    assert (encoded_there > 0, card.products) == (True, encoded_there)
    assert [each.store.settings()["resources"]["encoder_gpus"] for each in (on_gpu, declined)] == [1, 0]
    assert {trial.device for trial in on_gpu.store.trials()} == {"cpu"}
    assert pbtune.verify(on_gpu.bundle).risks_measured


def test_trials_on_a_frozen_encoder_get_the_gpu_that_the_file_asks_for(tmp_path):
    encoder = write_encoder(tmp_path / "encoder")
    with pretend_gpu():
        study = run(on_text(encoder, resources__gpus=1), tmp_path, tickets(100))
    assert {trial.device for trial in study.store.trials()} == {"Pretend GPU"}
    assert pbtune.verify(study.bundle).risks_measured


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a node its own view of the disk needs root")
def test_a_node_gets_the_encoder_and_the_texts_from_the_driver(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    (table := tickets(100)).to_csv(tmp_path / "tickets.csv", index=False)
    settings = on_text(write_encoder(tmp_path / "encoder"), data__source="tickets.csv", prior__split=[0.4, 0.6])
    file = write_study(tmp_path / "study.yaml", settings)
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', tmp_path, "env"]
    own = [f"TMPDIR={tmp_path_factory.mktemp('node')}", "HF_HUB_OFFLINE=1"]
    with ray_cluster() as cluster:
        cluster.start_node("--num-cpus", "1", prefix=[*hide, *own])
        options = ["--workspace", tmp_path / "ray", "--address", cluster.address, "--no-mlflow"]
        ended = command("run", file, *options, env=os.environ | cluster.access)
    assert ended.returncode == 0, ended.stderr
    here, there = run(file, tmp_path / "here"), Study(tmp_path / "ray" / "study")
    assert np.array_equal(*(pbtune.load(each.bundle, "holdout").predict_proba(table) for each in (here, there)))
