"""Verifying a bundle, and predicting with it."""

import csv
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy import stats

import pbtune
from pbtune.certificate.wording import breakdown, rounded_up
from pbtune.common.hashing import file_digest
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.locations import open_storage
from pbtune.store.tensors import read_tensors, write_tensors
from tests.support import customers, invoke, numbers, pictures, reseal, run, tiny, write_study

LABELS = ("stays", "=1+1")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    home = tmp_path_factory.mktemp("table")
    customers(labels=LABELS).to_csv(home / "customers.csv", index=False)
    customers(60, seed=1, labels=LABELS).to_csv(home / "later.csv", index=False)
    document = tiny(
        data={"source": "customers.csv", "target": "outcome", "test": "later.csv", "sealed": 0}, prior__epochs=8
    )
    return run(write_study(home / "churn.yaml", document), home / "runs")


@pytest.fixture
def bundle(study, tmp_path):
    return shutil.copytree(study.path, tmp_path / "copy") / "certificate"


def rehash(bundle, name):
    def change(certificate):
        certificate["files"][name] = file_digest(bundle / name)
        for network in ("drawn", "holdout"):
            certificate[network]["sha256"] = certificate["files"][f"{network}.safetensors"]

    reseal(bundle / "certificate.json", change)


def test_a_copied_bundle_verifies_with_and_without_its_data(study, tmp_path):
    bundle = shutil.copytree(study.bundle, tmp_path / "shipped")
    assert "measured again" in invoke("verify", study.bundle)
    assert "NOT checked: the risks" in invoke("verify", bundle, "--no-strict")
    assert pbtune.verify(bundle, data=study.path.parents[1] / "customers.csv").risks_measured


def test_every_number_that_a_bound_rests_on_is_checked_even_under_a_forged_checksum(study, bundle):
    told_only = {"trials", "rounds", "trial", "prior_epoch", "test_rows", "baseline"}
    paths = [path for path in numbers(study.certificate) if path[-1] not in told_only]
    assert len(paths) > 40
    for *holders, key in paths:

        def change(content, holders=holders, key=key):
            for holder in holders:
                content = content[holder]
            content[key] = content[key] + 1 if isinstance(content[key], int) else content[key] * 0.9 + 1e-3

        shutil.copy(study.bundle / "certificate.json", bundle)
        reseal(bundle / "certificate.json", change)
        with pytest.raises(pbtune.VerificationError):
            pbtune.verify(bundle)


def test_any_other_edit_breaks_the_checksum(bundle):
    path = bundle / "certificate.json"
    path.write_text(path.read_text().replace('"trials": 1', '"trials": 2'))
    with pytest.raises(pbtune.VerificationError, match="checksum"):
        pbtune.verify(bundle)


@pytest.mark.parametrize(("network", "cause"), [("drawn", "not the draw"), ("holdout", "empirical_risk")])
def test_a_changed_weight_fails_even_with_new_hashes(bundle, network, cause):
    path = bundle / f"{network}.safetensors"
    tensors = read_tensors(store := ArtifactStore(open_storage(bundle)), path.name)
    tensors["head.bias"][0] += 3
    write_tensors(store, path.name, tensors)
    with pytest.raises(pbtune.VerificationError, match="was changed"):
        pbtune.load(bundle)
    rehash(bundle, path.name)
    with pytest.raises(pbtune.VerificationError, match=cause):
        pbtune.verify(bundle)


def test_swapped_labels_fail(bundle):
    reseal(bundle / "drawn.json", lambda content: content["preprocessing"]["schema"]["classes"].reverse())
    rehash(bundle, "drawn.json")
    with pytest.raises(pbtune.VerificationError, match="preprocessing"):
        pbtune.verify(bundle)


def test_other_data_fails(bundle, tmp_path):
    frame = customers(labels=LABELS)
    frame.loc[3, "age"] += 1
    frame.to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(pbtune.VerificationError, match="not the data"):
        pbtune.verify(bundle, data=tmp_path / "other.csv")


def test_a_later_format_is_refused_with_the_remedy(bundle):
    path = bundle / "certificate.json"
    path.write_text(path.read_text().replace('"format": 3', '"format": 4'))
    with pytest.raises(pbtune.InputError, match="upgrade"):
        pbtune.load(bundle)


@pytest.mark.parametrize("network", ["drawn", "holdout"])
def test_predictions_on_the_bound_rows_have_the_certificates_error(study, tmp_path, network):
    rows = customers(labels=LABELS).iloc[load_file(study.bundle / f"{network}-rows.safetensors")["bound"].numpy()]
    rows[["spend", "plan", "age"]].to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    invoke("predict", study.bundle, tmp_path / "in.csv", "--out", tmp_path / "out.csv", "--network", network)
    with (tmp_path / "out.csv").open(newline="") as file:
        written = [row["prediction"] for row in csv.DictReader(file)]
    assert set(written) == {"stays", "'=1+1"}
    errors = np.array([label.lstrip("'") for label in written]) != rows["outcome"].to_numpy()
    assert errors.mean() == study.certificate[network]["empirical_risk"] < 0.3


def test_unseen_categories_missing_values_and_single_rows(study):
    network, frame = pbtune.load(study.bundle), customers(20, seed=2)
    assert [network.predict(frame.iloc[[row]])[0] for row in range(20)] == list(network.predict(frame))
    assert network.predict(pd.DataFrame({"age": [np.nan], "plan": ["gold"], "spend": [1e300]}))[0] in LABELS
    with pytest.raises(pbtune.InputError, match="plan"):
        network.predict(frame.drop(columns="plan"))


def test_predict_never_overwrites_its_input(study):
    table = study.path.parents[1] / "later.csv"
    with pytest.raises(pbtune.InputError, match="would be lost"):
        invoke("predict", study.bundle, table, "--out", table)


def test_mlflow_loads_the_bundle_and_nothing_is_unpickled(bundle, monkeypatch):
    import mlflow.pyfunc

    for module, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.delattr(module, name)
    frame = customers(30, seed=3).drop(columns="outcome")
    assert list(mlflow.pyfunc.load_model(str(bundle)).predict(frame)) == list(pbtune.load(bundle).predict(frame))


def test_an_image_folder_with_fixed_features_goes_from_files_to_labels(tmp_path):
    for number, (image, label) in enumerate(zip(*pictures(), strict=True)):
        (folder := tmp_path / "photos" / ("plain", "striped")[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"{number}.png")
    document = tiny(data__source="photos", prior__features="gradients+fourier", prior__feature_args={"count": 200})
    study = run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs")
    assert pbtune.verify(study.bundle).risks_measured
    invoke("predict", study.bundle, tmp_path / "photos", "--out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert (written["file"].str.partition("/")[0] == written["prediction"]).mean() > 0.9


def test_printed_bounds_round_up():
    printed = [rounded_up(value) for value in (0.0123401, 0.5, 0.99999, 40000.2)]
    assert printed == ["0.01235", "0.5000", "1.0000", "40010"]


def test_the_parts_of_a_bound_are_what_each_cost_adds(study):
    holdout, parts = study.certificate["holdout"], breakdown(study.store.certificate(), "holdout")
    candidates = 2 if holdout["prior_epoch"] == 8 else 2 * 7
    errors, m = round(holdout["empirical_risk"] * holdout["m"]), holdout["m"]
    alone, searched = (stats.beta.isf(level, errors + 1, m - errors) for level in (0.05, 0.04 / candidates))
    expected = {"measured risk": errors / m, "sample size": alone - errors / m, "divergence": 0}
    assert parts == pytest.approx(expected | {"search": searched - alone})


def test_a_certificate_must_list_each_assumption_by_its_id(bundle):
    def reword(certificate):
        certificate["assumptions"][1] = "The columns were known."

    def drop(certificate):
        del certificate["assumptions"][1], certificate["assumption_ids"][1]

    reseal(bundle / "certificate.json", reword)
    assert pbtune.verify(bundle).checked
    reseal(bundle / "certificate.json", drop)
    with pytest.raises(pbtune.VerificationError, match="leaves out an assumption: schema-known"):
        pbtune.verify(bundle)
