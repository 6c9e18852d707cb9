"""Networks are sized before they are built, and `check` says what a study will need."""

import sys

import pytest
import torch

import pbtune
from pbtune.models.placement import on_meta
from pbtune.store.folder import FolderStorage
from tests.support import blobs, run, tiny

FACTORIES = """
import torch
from torch import nn

def huge(in_features, outputs):
    return nn.Sequential(nn.Linear(in_features, 10**6), nn.Linear(10**6, 10**6), nn.Linear(10**6, outputs)).cuda()

def lazy(outputs):
    return nn.Sequential(nn.Linear(6, 10**6), nn.LazyLinear(10**6), nn.LazyLinear(outputs))

def reads_values(in_features, outputs):
    width = int(torch.tensor([2, 3]).sum())
    return nn.Sequential(nn.Linear(in_features, width), nn.Linear(width, outputs))
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(FACTORIES)
    return f"{tmp_path}/mine.py"


@pytest.mark.parametrize("model", ["mlp", "{}:huge", "{}:lazy"])
def test_an_absurd_model_is_refused_by_check_and_run(tmp_path, mine, model):
    arguments = {"width": {"values": [8, 10**6]}} if model == "mlp" else {}
    document = tiny(prior__model=model.format(mine), prior__model_args=arguments)
    with pytest.raises(pbtune.InputError, match=r"prior.model = .*has 1,000,0\d\d,000,003 weights.*12.0 TB"):
        pbtune.check(document, data=blobs())
    with pytest.raises(pbtune.InputError, match="12.0 TB"):
        run(document, tmp_path / "runs", blobs())
    assert not (tmp_path / "runs" / "study").exists()


def test_a_factory_that_needs_real_tensors_still_works(mine):
    assert "Noisy weights: 53 in" in str(pbtune.check(tiny(prior__model=f"{mine}:reads_values"), data=blobs()))


def test_a_library_that_is_imported_on_the_meta_device_keeps_real_tensors(tmp_path, monkeypatch):
    (tmp_path / "library_with_a_table.py").write_text("import torch\nTABLE = torch.ones(3)")
    monkeypatch.syspath_prepend(tmp_path)
    with on_meta():
        __import__("library_with_a_table")
        own = torch.ones(3)
    assert (own.is_meta, sys.modules.pop("library_with_a_table").TABLE.is_meta) == (True, False)


@pytest.mark.parametrize("variance", ["fixed", pytest.param("weight", marks=pytest.mark.slow)])
def test_the_estimate_of_disk_is_what_a_study_stores(tmp_path, variance):
    document = tiny(
        prior__model_args={"width": 256},
        prior__lr=[0.01, 0.02],
        prior__epochs=1,
        posterior__variance=variance,
        posterior__keep="last",
    )
    checked, study = pbtune.check(document, data=blobs()), run(document, tmp_path, blobs())

    def stored(*folders):
        return sum(path.stat().st_size for name in folders for path in (study.path / name).rglob("*") if path.is_file())

    disk, found = checked.disk, [stored("priors"), stored("trials"), stored("rounds", "certificate")]
    assert found == pytest.approx([disk.priors, disk.posteriors, disk.certificate], rel=0.04)
    assert "547 kB for 2 stored epochs" in str(checked)


def test_the_estimate_of_disk_has_room_for_the_checkpoints_of_running_trials(tmp_path, monkeypatch):
    document = tiny(prior__model_args={"width": 256}, posterior__lr=[1e-4, 1e-3], search__parallel=1)
    sizes, write = [], FolderStorage.write

    def noting(self, name, content, **options):
        sizes.append(len(content) * ("checkpoint" in name))
        write(self, name, content, **options)

    monkeypatch.setattr(FolderStorage, "write", noting)
    run(document, tmp_path, blobs())
    assert 2 * max(sizes) <= pbtune.check(document, data=blobs()).disk.checkpoints <= 3 * max(sizes)


def test_the_estimate_of_memory_counts_what_a_batch_keeps():
    memory = pbtune.check(tiny(prior__model_args={"width": 100}), data=blobs()).memory
    assert (memory.activations, memory.rows) == (50 * 4 * (6 + 100 + 100), 300 * 6 * 4)
