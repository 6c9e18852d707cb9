"""Which rows are sealed, what each statement pays, and that a study owes nothing to a sealed row."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pbtune
from pbtune.data.inventory import Inventory
from pbtune.data.seal import is_drawn, tickets_of
from pbtune.theory.accounting import FIRST_STUDY, Shares, opening_weight, try_weight
from pbtune.theory.bounds import BOUNDS, Evidence
from tests.seal.helpers import HERE, Home, bound_rows, is_sealed, salt_of, visits
from tests.support import Study, blobs, create, pictures, snapshot, tiny, write_study


def test_the_published_positions_are_sealed():
    sealed = np.flatnonzero(is_drawn(tickets_of(hashlib.sha256().hexdigest(), map(str, range(1000))), 0.3))
    assert (sealed[:6].tolist(), len(sealed)) == ([0, 6, 10, 11, 14, 16], 307)


@pytest.mark.parametrize(
    ("weight", "method", "priors", "divergence", "level", "errors", "rows", "bound"),
    [
        (FIRST_STUDY, "holdout", 4, 0, 0.0015, 874, 6720, 0.142654),
        (opening_weight(1), "holdout", 1, 0, 0.03, 1260, 9600, 0.137889),
        (opening_weight(1), "hammer", 1, 5, 0.006, 1250, 9600, 0.147243),
        (opening_weight(2), "holdout", 1, 0, 0.002, 120, 900, 0.168896),
    ],
)
def test_the_published_levels_and_bounds(weight, method, priors, divergence, level, errors, rows, bound):
    shares = Shares(delta=0.05, weight=weight)
    delta = shares.holdout_share if method == "holdout" else shares.draw_share(1)
    evidence = Evidence(risk=errors / rows, m=rows, priors=priors, delta=delta, divergence=divergence)
    assert (delta / priors, BOUNDS[method](evidence)) == pytest.approx((level, bound), abs=1e-6)


def test_all_certificates_of_a_data_set_and_all_tries_share_one_delta():
    assert 0.9999 < FIRST_STUDY + sum(map(opening_weight, range(1, 10_000))) <= 1
    assert 0.9999 < sum(map(try_weight, range(1, 10_000))) <= 1


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ({}, lambda table: range(400)),
        ({"id": "visit"}, lambda table: table["visit"]),
        ({"group": "shop", "id": "visit"}, lambda table: table["shop"].astype(int)),
    ],
)
def test_an_opening_measures_on_just_the_rows_that_the_rule_seals(tmp_path, data, names):
    home = Home(tmp_path, visits().assign(shop=[f"{each % 80:03d}" for each in range(400)]).sample(frac=1))
    first = home.run("a", data={"ignore": ["visit"] if "group" in data else ["visit", "shop"]} | data)
    sealed = {row for row, name in enumerate(names(home.table)) if is_sealed(salt_of(first), name)}
    final = home.unseal("a")
    assert bound_rows(final) == bound_rows(final, "drawn") == sealed
    assert not bound_rows(first) & sealed
    assert first.certificate["data"]["training_rows"] == 400 - len(sealed)
    assert all(pbtune.verify(each.path).risks_measured for each in (first, final))


def test_no_setting_and_no_format_changes_the_seal_in_another_workspace(tmp_path):
    home = Home(tmp_path)
    home.table.to_csv(german := tmp_path / "german.csv", sep=";", decimal=",", index=False)
    variants = [
        home.document("a"),
        home.document("b", home.save(home.table, "t.parquet"), {"target": "plan"}, seed=5),
        home.document("c", home.save(home.table, "t.xlsx"), {"ignore": ["visit", "age"], "categorical": ["spend"]}),
        home.document("d", german),
        home.document("e", home.save(home.table[home.table.columns[::-1]], "reversed.csv")),
    ]
    assert len({pbtune.check(each, workspace=tmp_path / "new").settings["standing"]["salt"] for each in variants}) == 1


def test_copies_are_dropped_after_the_positions_are_counted(tmp_path):
    table = visits(300).drop(columns="visit")
    home = Home(tmp_path, pd.concat([table[:100], table]))
    first = home.run("a", data={"ignore": [], "copies": "drop"})
    kept = [*range(100), *range(200, 400)]
    assert bound_rows(home.unseal("a")) == {row for row in kept if is_sealed(salt_of(first), row)}


def without_hashes(files):
    """Hashes of the data, the times and the study's own id may differ."""
    pattern = rb'[0-9a-f]{24,}|"(time|started|ended|created|search_seconds)": [\d.e-]+'
    return {name: re.sub(pattern, b"", content) for name, content in files.items() if name != "row-hashes.json"}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_values_of_sealed_rows_change_nothing_that_a_study_stores_or_prints(tmp_path, monkeypatch, capsys, task):
    monkeypatch.setattr(Inventory, "digest", lambda self: "held")
    table = visits()
    sealed = np.array([is_sealed("held", row) for row in range(400)])
    other = visits(seed=9).assign(plan="Gold", age=-1e6, spend=np.nan, visit="secret_7.png")
    changed, found = table.mask(pd.Series(sealed), other, axis=0), []
    for number, rows in enumerate((table, changed)):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        rows.to_csv("visits.csv", index=False)
        data = {"source": "visits.csv", "target": "outcome" if task == "classification" else "weight", "test": 0.1}
        file = write_study(Path("s.yaml"), tiny(task=task, data=data | {"ignore": ["visit"]}, prior__bins=8))
        cached = snapshot(create(file, folder / "unstarted").path / "cache")
        checked, study = str(pbtune.check(file)), pbtune.run(file, **HERE)
        stored = {name: content.replace(bytes(folder), b"") for name, content in snapshot(study.path).items()}
        found.append((checked, str(study), capsys.readouterr(), cached, without_hashes(stored)))
    assert found[0] == found[1]


def test_no_sealed_image_is_left_in_a_study_and_an_image_keeps_its_side_when_others_come(tmp_path):
    def save(images, labels, stem):
        for row, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder := tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0]).save(folder / f"{row}{stem}.png")

    images, labels = pictures()
    save(images, labels, "a")
    document = tiny(name="a", data={"source": str(tmp_path / "images")})
    study = create(document, tmp_path / "runs")
    everything = b"".join(snapshot(tmp_path / "runs").values())
    is_open = [not is_sealed(salt_of(study), f"{label}/{row}a.png") for row, label in enumerate(labels)]
    assert [image.tobytes() in everything for image in images] == is_open
    save(*pictures(40, seed=1), "b")  # they are listed between the others
    later = pbtune.run(document | {"name": "b"}, overrides={"data.image_size": 8}, workspace=tmp_path / "runs", **HERE)
    assert salt_of(Study(later.path)) == salt_of(study)
    assert pbtune.verify(pbtune.unseal(later.path, **HERE).path).risks_measured


@pytest.mark.parametrize("source", ["arrays", "digits", "dataset.py:make"])
def test_every_kind_of_source_is_sealed_and_opened(tmp_path, source):
    (tmp_path / "dataset.py").write_text(
        "import torch\ndef make():\n    x = torch.randn(200, 5)\n"
        "    return torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long())\n"
    )
    file = write_study(tmp_path / "s.yaml", tiny(data={} if source == "arrays" else {"source": source}))
    data = blobs() if source == "arrays" else None
    final = Study(pbtune.run(file, data=data, workspace=tmp_path / "runs", unseal=True, **HERE).path)
    rows = final.certificate["data"]["training_rows"]
    assert bound_rows(final) == {row for row in range(rows) if is_sealed(salt_of(final), row)}
    assert pbtune.verify(final.path, allow_code=True).risks_measured
    assert Study(tmp_path / "runs" / "s").save_open_rows(tmp_path / "open.npz") == rows  # all are open now


def test_the_open_rows_are_exported_as_they_stand(tmp_path):
    home = Home(tmp_path)
    home.table.assign(age=-home.table["age"]).to_csv(home.file, sep=";", decimal=",", index=False)
    study = home.run("a")
    header, *lines = home.file.read_text().splitlines()
    study.save_open_rows(tmp_path / "open.csv")
    kept = [line for row, line in enumerate(lines) if not is_sealed(salt_of(study), row)]
    assert (tmp_path / "open.csv").read_text().splitlines() == [header, *kept]
    with pytest.raises(pbtune.InputError, match="exists already"):
        study.save_open_rows(home.file)
    home.unseal("a")
    assert study.save_open_rows(tmp_path / "all.csv") == 400
