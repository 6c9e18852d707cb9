"""Certificates of a study's network on fresh rows, and the refusal of rows that are not fresh."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pbtune
from pbtune import InputError, VerificationError
from tests.support import ROOT, blobs, customers, invoke, pictures, run, tiny, write_study

RECALL = [{"metric": "recall", "at_least": 0.7}, "false_positive_rate"]


def visits(seed):
    return customers(seed=seed).assign(person=[f"p{seed}-{row // 2}" for row in range(400)])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    home = tmp_path_factory.mktemp("study")
    visits(0).to_csv(home / "visits.csv", index=False)
    data = {
        "source": "visits.csv",
        "target": "outcome",
        "positive": "leaves",
        "group": "person",
        "test": 0.2,
        "sealed": 0,
    }
    return run(write_study(home / "s.yaml", tiny(data=data, claims=RECALL, prior__epochs=8)), home / "runs").path


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests" / "released" / "format-1", tmp_path / "home")


@pytest.mark.parametrize("network", ["best", "drawn"])
def test_a_network_keeps_its_threshold_and_its_group(study, tmp_path, capsys, network):
    fresh, own = visits(5), pbtune.load(study, network)
    result = pbtune.certify(fresh, model=study, network=network, out=tmp_path / "out")
    stated, carried = result.certificate, pbtune.load(result.path)
    assert stated["given"]["empirical_risk"] == pytest.approx((own.predict(fresh) != fresh["outcome"]).mean())
    assert (stated["group"], stated["given"]["m"], stated["overlap"]["study_rows"]) == ("person", 200, 400)
    assert stated["given"]["sha256"] == own.certificate[own.name]["sha256"]
    assert (carried.threshold, carried.bound) == (own.threshold, result.bound)
    assert carried.predict(fresh).tolist() == own.predict(fresh).tolist()
    assert carried.predict_proba(fresh) == pytest.approx(own.predict_proba(fresh))
    assert "As in its study, it predicts 'leaves'" in " ".join(capsys.readouterr().out.split())
    assert pbtune.verify(result.path, data=fresh).risks_measured


def test_a_new_requirement_moves_the_threshold_of_every_loader(study, tmp_path):
    (fresh := visits(5)).to_csv(rows := tmp_path / "fresh.csv", index=False)
    claims = [{"metric": "false_positive_rate", "at_most": 0.15}]
    result = pbtune.certify(rows, model=study, claims=claims, out=tmp_path / "out")
    invoke("predict", result.path, rows, "--out", tmp_path / "predicted.csv", "--probabilities")
    predicted = pd.read_csv(tmp_path / "predicted.csv")["prediction"]
    assert (predicted != fresh["outcome"]).mean() == pytest.approx(result.certificate["given"]["empirical_risk"])
    assert predicted.tolist() != pbtune.load(study).predict(fresh).tolist()
    assert "ok: the risks were measured again" in invoke("verify", result.path)
    (result.path / "model" / "holdout.json").write_text("{}")
    with pytest.raises(VerificationError, match="was changed"):
        pbtune.load(result.path)


@pytest.mark.slow
def test_mlflow_loads_the_network_at_the_certified_threshold(study, tmp_path):
    import mlflow.pyfunc

    claims, fresh = [{"metric": "false_positive_rate", "at_most": 0.15}], visits(5)
    path = pbtune.certify(fresh, model=study, claims=claims, out=tmp_path / "out").path
    assert mlflow.pyfunc.load_model(str(path)).predict(fresh).tolist() == pbtune.load(path).predict(fresh).tolist()


def test_the_studys_claims_are_certified_only_if_they_are_given(study, tmp_path, capsys):
    def said(out, **options):
        pbtune.certify(visits(5), model=study, out=tmp_path / out, **options)
        return " ".join(" ".join(capsys.readouterr()).split())

    first, again = said("first"), said("again", claims=RECALL)
    assert ("own claims are not certified here" in first, "own claims are not certified here" in again) == (True, False)
    assert "so predict with this folder" in again


def test_the_studys_rows_and_groups_are_refused(study, tmp_path):
    renamed = visits(0).assign(person=lambda rows: "new " + rows["person"])
    one_known = visits(5).replace({"person": {"p5-7": "p0-7"}})
    cases = [
        (renamed, "more than chance"),
        (pd.concat([visits(5), renamed.sample(20, random_state=0)]), "more than chance"),
        (renamed.assign(age=renamed["age"].astype("float32").astype(float)), "more than chance"),
        (one_known, "'p0-7'"),
        (visits(5).drop(columns="person"), "no such column"),
    ]
    for rows, cause in cases:
        for model in ({"model": study}, {"model": pbtune.load(study)}, {"predictions": "guess", "study": study}):
            with pytest.raises(InputError, match=cause):
                pbtune.certify(rows.assign(guess="stays"), out=tmp_path / "out", **model)
    assert list(tmp_path.iterdir()) == []


def test_groups_that_the_study_ignored_are_compared_too(tmp_path):
    visits(0).to_csv(tmp_path / "visits.csv", index=False)
    data = {"source": "visits.csv", "target": "outcome", "ignore": ["person"], "sealed": 0}
    study = run(write_study(tmp_path / "s.yaml", tiny(data=data)), tmp_path / "runs").path
    with pytest.raises(InputError, match="200 groups"):
        pbtune.certify(visits(5).assign(person=visits(0)["person"]), model=study, group="person", out=tmp_path / "out")


def test_a_released_study_whose_rows_have_moved(released, tmp_path):
    study, fresh = released / "runs" / "stored", customers(seed=9)
    assert pbtune.certify(fresh, model=study, out=tmp_path / "a").certificate["overlap"]["study_rows"] == 80
    moved = (released / "customers.csv").rename(released / "moved.csv")
    result = pbtune.certify(fresh, model=study, rows_are_new=True, out=tmp_path / "b")
    assert "rows-are-new" in result.certificate["assumption_ids"]
    assert pbtune.verify(result.path, data=fresh).risks_measured
    with pytest.raises(InputError, match="more than chance"):
        pbtune.certify(moved, model=study, study_data=moved, out=tmp_path / "c")
    with pytest.raises(InputError, match="--study-data"):
        pbtune.certify(fresh, model=study, study_data=released / "people.csv", out=tmp_path / "c")


@pytest.fixture
def own_file(tmp_path):
    """A study's file, with the study in `runs/s` beside it."""
    customers().to_csv(tmp_path / "rows.csv", index=False)
    run(
        write_study(tmp_path / "s.yaml", tiny(data={"source": "rows.csv", "target": "outcome", "sealed": 0})),
        tmp_path / "runs",
    )
    return tmp_path / "rows.csv"


def test_of_a_file_that_has_grown_only_the_appended_rows_are_new(own_file, tmp_path):
    study, appended = tmp_path / "runs" / "s", customers(100, seed=3)
    appended.to_csv(own_file, mode="a", header=False, index=False)
    for rows in (own_file, pd.concat([customers(10), customers().head(20), appended])):
        with pytest.raises(InputError, match="more than chance"):
            pbtune.certify(rows, model=study, rows_are_new=True, out=tmp_path / "out")
    stated = pbtune.certify(appended, model=study, out=tmp_path / "out").certificate
    assert stated["overlap"]["study_rows"] == 400 and "rows-are-new" not in stated["assumption_ids"]


def test_a_study_knows_its_rows_after_its_file_was_replaced(own_file, tmp_path):
    study = tmp_path / "runs" / "s"
    customers().sample(300, random_state=0).to_csv(own_file, index=False)
    with pytest.raises(InputError, match="more than chance"):
        pbtune.certify(own_file, model=study, rows_are_new=True, out=tmp_path / "out")
    customers(seed=3).to_csv(own_file, index=False)
    assert (
        "rows-are-new" not in pbtune.certify(own_file, model=study, out=tmp_path / "out").certificate["assumption_ids"]
    )


def test_a_released_study_whose_file_was_replaced_takes_the_users_word(released, tmp_path):
    customers(seed=3).to_csv(own_file := released / "customers.csv", index=False)
    study = released / "runs" / "stored"
    with pytest.raises(InputError, match="(?s)has changed.*--rows-are-new"):
        pbtune.certify(own_file, model=study, out=tmp_path / "out")
    printed = invoke("certify", own_file, "--model", study, "--rows-are-new", "--out", tmp_path / "out")
    assert "As the user states" in printed and "Verified" in invoke("verify", tmp_path / "out")


def test_a_network_away_from_its_study_is_refused_in_every_form(own_file, tmp_path):
    study, fresh = tmp_path / "runs" / "s", customers(seed=3)
    copied = shutil.copytree(study / "certificate", tmp_path / "copied")
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", copied)
    carrier = pbtune.certify(customers(seed=4), model=study, out=tmp_path / "carrier").path
    forms = (copied, zipped, pbtune.load(copied), pbtune.load(copied).predict, carrier / "model", pbtune.load(carrier))
    for number, model in enumerate(forms):
        out = tmp_path / f"out-{number}"
        with pytest.raises(InputError, match="(?s)--study-data.*--rows-are-new"):
            pbtune.certify(fresh, model=model, out=out)
        with pytest.raises(InputError, match="the very rows"):
            pbtune.certify(own_file, model=model, rows_are_new=True, out=out)
        assert pbtune.certify(fresh, model=model, study_data=own_file, out=out).certificate["overlap"]


@pytest.mark.slow
def test_a_network_that_mlflow_loaded_needs_its_study(own_file, tmp_path):
    import mlflow.pyfunc

    study, fresh = tmp_path / "runs" / "s", customers(seed=3)
    model = mlflow.pyfunc.load_model(str(study / "certificate"))
    with pytest.raises(InputError, match="(?s)--study.*--rows-are-new"):
        pbtune.certify(fresh, target="outcome", model=model, out=tmp_path / "out")
    assert pbtune.certify(fresh, model=model, study=study, out=tmp_path / "out").certificate["overlap"]


def test_groups_that_cannot_be_compared_take_the_users_word(own_file, tmp_path):
    options = {"model": tmp_path / "runs" / "s", "group": "person", "out": tmp_path / "out"}
    with pytest.raises(InputError, match="(?s)do not name their groups.*--rows-are-new"):
        pbtune.certify(visits(5), **options)
    assert "rows-are-new" in pbtune.certify(visits(5), rows_are_new=True, **options).certificate["assumption_ids"]


def test_classes_names_the_numbers_of_a_network_and_its_own_rows_are_still_refused(tmp_path):
    document = tiny(data={"target": "outcome", "sealed": 0}, claims=RECALL)
    study, fresh = run(document, tmp_path / "runs", data=customers(labels=(0, 1))).path, customers(seed=5)
    options = {"model": study, "classes": ["stays", "leaves"], "out": tmp_path / "out"}
    with pytest.raises(InputError, match="more than chance"):
        pbtune.certify(customers(), **options)
    result = pbtune.certify(fresh, **options)
    named = np.array(options["classes"])[pbtune.load(study).predict(fresh).astype(int)]
    assert pbtune.load(result.path).predict(fresh).tolist() == named.tolist()
    assert result.certificate["given"]["empirical_risk"] == (named != fresh["outcome"]).mean()


def test_a_regression_keeps_its_clip(tmp_path):
    customers().to_csv(tmp_path / "rows.csv", index=False)
    document = tiny(data={"source": "rows.csv", "target": "age"}, task="regression")
    study = run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs")
    result = pbtune.certify(fresh := customers(seed=5), model=study.path, out=tmp_path / "out")
    losses = np.minimum((pbtune.load(result.path).predict(fresh) - fresh["age"]) ** 2, study.certificate["clip"])
    assert result.certificate["given"]["empirical_risk"] == pytest.approx(losses.mean())
    with pytest.raises(InputError, match="needs --clip"):
        pbtune.certify(fresh, model=study.path, loss="absolute", out=tmp_path / "other")


def test_a_folder_of_images(tmp_path):
    study = run(tiny(name="pictures"), tmp_path / "runs", data=pictures()).path
    images, labels = pictures(40, seed=1)
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "fresh" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"{row}.png")
    result = pbtune.certify(tmp_path / "fresh", model=study, out=tmp_path / "a")
    as_arrays = pbtune.certify((images, labels), model=study, out=tmp_path / "b", workspace=tmp_path / "elsewhere")
    assert result.bound == as_arrays.bound
    assert pbtune.verify(result.path).risks_measured
    images[3] = pictures()[0][0]
    with pytest.raises(InputError, match="1 of these 40 rows"):
        pbtune.certify((images, labels), model=study, out=tmp_path / "c")


def test_images_that_were_resized_as_a_studys_for_another_model_verify(tmp_path):
    study = run(tiny(name="pictures"), tmp_path / "runs", data=pictures()).path
    for row, (image, label) in enumerate(zip(*pictures(40, side=24, seed=1), strict=True)):
        (folder := tmp_path / "fresh" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"{row}.png")

    def by_brightness(images):
        return (images.reshape(len(images), 144).mean(1) > 75).astype(int)

    result = pbtune.certify(tmp_path / "fresh", model=by_brightness, study=study, out=tmp_path / "out")
    assert pbtune.verify(result.path, model=by_brightness).risks_measured


def test_a_network_of_ones_own_that_abstains(tmp_path):
    source = "from torch import nn\ndef build(in_features, outputs):\n    return nn.Linear(in_features, outputs)\n"
    (tmp_path / "net.py").write_text(source)
    document = tiny(prior__model="net.py:build", claims=[{"metric": "answered_error", "at_most": 0.05}])
    study, fresh = (
        run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs", data=blobs(900)).path,
        blobs(seed=1),
    )
    with pytest.raises(InputError, match="--allow-code"):
        pbtune.certify(fresh, model=study, out=tmp_path / "out")
    result = pbtune.certify(fresh, model=study, allow_code=True, out=tmp_path / "out")
    predicted = pbtune.load(result.path, allow_code=True).predict(fresh[0])
    assert None in predicted.tolist()
    assert predicted.tolist() == pbtune.load(study, allow_code=True).predict(fresh[0]).tolist()
    assert (predicted != fresh[1]).mean() == pytest.approx(result.certificate["given"]["empirical_risk"])
    assert "--allow-code" in pbtune.verify(result.path, data=fresh).why_not_measured
    assert pbtune.verify(result.path, data=fresh, allow_code=True).risks_measured
