"""What keeps large networks and large data affordable changes no result."""

import threading

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import pbtune
from benchmarks import operations, probed_study
from benchmarks.steps import BINNED_TABLE, IMAGES
from pbtune.data import arrays, dataset, rows
from pbtune.data.settings import DataSettings
from pbtune.data.tables import table
from pbtune.errors import DamagedFileError
from pbtune.models.dense import mlp
from pbtune.theory import divergences
from pbtune.training.prior_trainer import PriorTrainer
from pbtune.trial import prior_cache, scoring
from tests.support import blobs, create, customers, invoke, resume, run, tiny

WIDE = {"prior__model_args": {"width": 600}, "prior__train_only": ["head"], "prior__epochs": 3}
BODY = 4 * 600 * 600


def size_of(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


@pytest.mark.parametrize("is_given", [True, False])
def test_frozen_weights_are_stored_once_and_the_certificate_is_whole(tmp_path, is_given):
    save_file(mlp((6,), 3, width=600).state_dict(), tmp_path / "body.safetensors")
    given = {"prior__weights": str(tmp_path / "body.safetensors"), "prior__weights_never_saw_data": True}
    study = run(tiny(**WIDE, **given if is_given else {}), tmp_path, blobs())
    stored = [
        path for folder in ("weights", "priors", "trials", "rounds") for path in study.path.glob(f"{folder}/**/*")
    ]
    assert BODY < size_of(stored) < 1.2 * BODY
    assert load_file(study.bundle / "drawn.safetensors").keys() == mlp((6,), 3).state_dict().keys()
    assert pbtune.verify(study.bundle).risks_measured


def test_changed_frozen_weights_never_reach_a_certificate(tmp_path):
    study = run(tiny(**WIDE), tmp_path, blobs())
    [frozen] = study.path.glob("priors/frozen-*")
    frozen.write_bytes(frozen.read_bytes()[:-8] + bytes(8))
    (study.bundle / "drawn.safetensors").unlink()
    with pytest.raises(DamagedFileError, match="frozen-.* has changed"):
        resume(study.path)


def test_a_finished_study_drops_the_epochs_that_no_extension_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_CURVE_ROWS", 20)
    study = run(tiny(prior__epochs=6, search={"trials": 1}), tmp_path, blobs())
    assert len(list(study.path.glob("priors/*/epoch-*.safetensors"))) <= 2
    monkeypatch.delattr(PriorTrainer, "train_epoch")
    extended = resume(study.path, trials=2, overrides={"posterior.start": "last"})
    assert [trial["state"] for trial in extended.status()["trials"]] == ["complete"] * 2


def test_the_next_epoch_trains_while_a_slow_write_goes_on(tmp_path, monkeypatch):
    expected = probed_study.results(run(tiny(), tmp_path / "quick", blobs()).store)
    second_trained, train_epoch, create_tensors = (
        threading.Event(),
        PriorTrainer.train_epoch,
        prior_cache.create_tensors,
    )

    def training(trainer, epoch):
        loss = train_epoch(trainer, epoch)
        if epoch == 2:
            second_trained.set()
        return loss

    def slowly(*arguments, **options):
        assert second_trained.wait(60)
        return create_tensors(*arguments, **options)

    monkeypatch.setattr(PriorTrainer, "train_epoch", training)
    monkeypatch.setattr(prior_cache, "create_tensors", slowly)
    assert probed_study.results(run(tiny(), tmp_path / "slow", blobs()).store) == expected


def test_rows_that_are_encoded_batch_by_batch_give_the_same_study_and_no_file(tmp_path, monkeypatch):
    document = tiny(data__target="outcome", prior__bins=8)
    expected = probed_study.results(run(document, tmp_path / "held", customers()).store)
    monkeypatch.setattr(rows, "RESIDENT_ON_HOST", 0)
    monkeypatch.setattr(rows, "_FETCHED_BYTES", 4000)
    study = create(document, tmp_path / "fetched", customers())
    context = study.context()
    context.prepare(context.spec.settings_at({})[0])
    assert not list(study.path.glob("cache/encoded*"))
    assert probed_study.results(resume(study.path).store) == expected


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_array_is_mapped_and_reads_as_a_small_one(tmp_path, monkeypatch, save):
    inputs, labels = blobs()
    save(path := tmp_path / "rows.npz", x_train=inputs.astype(float), y_train=labels, x_test=inputs, y_test=labels)

    def read():
        return arrays.load_npz(path, DataSettings(), regression=False)

    small = read()
    monkeypatch.setattr(arrays, "_MAPPED_FROM", 5000)
    monkeypatch.setattr(dataset, "_BYTES_PER_CHUNK", 1000)
    assert (type(read().inputs), read().fingerprint()) == (np.memmap, small.fingerprint())
    inputs[250, 1] = np.inf
    save(path, x=inputs, y=labels)
    with pytest.raises(pbtune.InputError, match="row 250 holds inf"):
        read()


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_predict_reads_a_table_in_pieces_and_leaves_no_file_after_a_late_error(tmp_path, monkeypatch, name):
    study, fresh = run(tiny(data__target="outcome"), tmp_path, customers()), customers(60_000, seed=1)
    save = pd.DataFrame.to_csv if name.endswith("csv") else pd.DataFrame.to_parquet
    save(fresh, source := tmp_path / name, index=False)
    monkeypatch.setattr(table, "_PIECE_CELLS", 100_000)
    network = pbtune.load(study.path)
    assert [len(each["prediction"]) for each in network.predict_pieces(source)] == [25_000, 25_000, 10_000]
    assert "60,000 predictions" in invoke("predict", study.path, source, "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == network.predict(fresh).tolist()
    save(fresh.assign(age=[*fresh["age"][:-1].astype(str), "old"]), source, index=False)
    with pytest.raises(pbtune.InputError, match=r"row 60,?00[01]"):
        invoke("predict", study.path, source, "--out", tmp_path / "late.csv")
    assert not (tmp_path / "late.csv").exists()


def test_new_categories_are_judged_over_all_pieces_of_a_table(tmp_path, monkeypatch):
    network, fresh = pbtune.load(run(tiny(data__target="outcome"), tmp_path, customers()).path), customers(60_000, 1)
    monkeypatch.setattr(table, "_PIECE_CELLS", 4_000)
    fresh.loc[59_000:, "plan"] = "platinum"
    fresh.to_parquet(source := tmp_path / "new.parquet")
    assert len(network.predict(source)) == 60_000
    fresh.loc[20_000:, "plan"] = "platinum"
    fresh.to_parquet(source)
    with pytest.raises(pbtune.InputError, match="40,000 of its 60,000 values are unknown"):
        network.predict(source)


@pytest.mark.parametrize(("moved", "spread"), [(1e-4, 1e-4), (0.05, 0.01), (0.0, 0.2), (3.0, 0.1)])
def test_the_search_for_alpha_finds_the_best_of_its_grid(moved, spread):
    shift, log_scale = torch.randn(2, 500, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    shift, log_scale = moved * shift, (spread * log_scale).clamp(max=0.3)

    def complexity(alpha):
        return float(divergences.renyi(shift, log_scale, alpha)) + alpha / (alpha - 1) * np.log(2 / 0.01)

    grid = [1 + 10 ** (eighths / 8) for eighths in range(-32, 33)]
    assert divergences.best_alpha(shift, log_scale, 0.01) == min(grid, key=complexity)


def test_a_step_launches_few_kernels():
    assert operations.of_posterior("tabular", BINNED_TABLE, 128) <= 90
    assert operations.of_prior("resnet20", IMAGES, 32, "muon") <= 320


def test_a_model_may_set_the_flags_of_cudnn(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n"
        "    def forward(self, rows):\n"
        "        with torch.backends.cudnn.flags(enabled=False):\n"
        "            return super().forward(rows)\n"
    )
    assert run(tiny(prior__model=f"{tmp_path}/net.py:Net"), tmp_path, blobs()).certificate["bound"] < 1
    assert torch.backends.cudnn.allow_tf32
