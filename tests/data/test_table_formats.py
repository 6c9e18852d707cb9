"""JSON Lines and saved Hugging Face Datasets give the rows of the same table in any other format."""

import gzip
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pbtune
from pbtune.data.settings import DataSettings
from pbtune.data.tables import json_lines
from pbtune.errors import InputError
from tests.support import customers, invoke, load_dataset, run, tiny, write_study

TABLE = customers(200)
CLASSES = ["stays", "leaves"]  # not in the order of the alphabet


def read(path, **settings):
    settings = replace(DataSettings(source=path.name, target="outcome"), **settings)
    return load_dataset(settings, path.parent, path.parent / "scratch", regression=False)


def write_lines(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def as_dataset(datasets):
    def as_dataset(frame, labels=None):
        numbered = frame.assign(outcome=frame["outcome"].map(CLASSES.index) if labels is None else labels)
        return datasets.Dataset.from_pandas(numbered).cast_column("outcome", datasets.ClassLabel(names=CLASSES))

    return as_dataset


@pytest.mark.parametrize("batch", [7, 200_000])
def test_json_lines_give_the_rows_of_the_same_csv_file(tmp_path, monkeypatch, batch):
    monkeypatch.setattr(json_lines, "_CELLS_PER_BATCH", batch)
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    text = TABLE.to_json(orient="records", lines=True)
    rows = list(map(json.loads, text.splitlines()))
    forms = {
        "plain.jsonl": text.encode(),
        "lines.json": text.encode(),
        "windows.ndjson": text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "packed.jsonl.gz": gzip.compress(text.strip().encode()),
        "words.jsonl": text.replace("null", '"N/A"').encode(),
        "python.jsonl": text.replace("null", "NaN").replace(".0,", ",").encode(),
        "sparse.jsonl": "\n".join(json.dumps({k: v for k, v in row.items() if v is not None}) for row in rows).encode(),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert read(tmp_path / name).fingerprint() == read(tmp_path / "t.csv").fingerprint(), name


def test_a_json_number_keeps_its_point_and_a_key_may_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_CELLS_PER_BATCH", 1)
    rows = [{"x": 1.234, "outcome": True}, {"outcome": False, "x": "0,5", "late": 2**70}]
    data = read(write_lines(tmp_path / "t.jsonl", rows))
    np.testing.assert_array_equal(data.inputs, [[1.234, np.nan], [0.5, 2.0**70]])
    assert data.schema.classes == ("False", "True")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"x": 3, "outc', "row 4 is no JSON object .*one object in each line"),
        ('{"x": 3, "outcome": "a"}{"x": 4, "outcome": "a"}', "row 4 is no JSON object .Extra data"),
        ('[3, "a"]', "row 4 begins a JSON list"),
        ("3", "row 4 is no JSON object, but '3'"),
        ('{"x": ' + "[" * 100_000, "row 4 is no JSON object"),
        ('{"x": 3, "x": 4, "outcome": "a"}', "row 4: the key 'x' is given twice"),
        ('{"x": "\\ud83d", "outcome": "a"}', "row 4: .* is half of a character"),
        ({"x": 3}, "row 4, column 'outcome': '' is a missing target"),
        ({"x": {"a": 1}, "outcome": "a"}, "row 4, column 'x' holds several values.*data.ignore"),
        ({"x": 3, "outcome": ["a", "b"]}, "row 4, column 'outcome' .* a row can have only one label"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_line_is_named(tmp_path, last, message):
    with pytest.raises(InputError, match=message):
        read(write_lines(tmp_path / "t.jsonl", [{"x": 1, "outcome": "a"}, "", {"x": 2, "outcome": "b"}, last]))


@pytest.mark.parametrize("options", [{}, {"orient": "records"}, {"orient": "split"}, {"indent": 2}])
def test_one_json_document_is_told_from_json_lines(tmp_path, options):
    TABLE.to_json(tmp_path / "t.json", **options)
    with pytest.raises(InputError, match="lines=True"):
        read(tmp_path / "t.json")


def test_a_row_can_have_only_one_label(tmp_path, datasets):
    tagged = TABLE.assign(outcome=[["a"], ["a", "b"]] * 100, guess="a")
    tagged.to_parquet(tmp_path / "t.parquet")
    datasets.Dataset.from_pandas(tagged).save_to_disk(tmp_path / "saved")
    for use in (
        lambda: read(tmp_path / "t.parquet"),
        lambda: read(tmp_path / "saved"),
        lambda: pbtune.check(tiny(data__target="outcome"), data=tagged),
        lambda: pbtune.certify(tagged, target="outcome", predictions="guess", out=tmp_path / "out"),
    ):
        with pytest.raises(InputError, match="a row can have only one label") as caught:
            use()
        assert "data.ignore" not in str(caught.value)


def test_json_lines_beside_images_hold_their_labels_but_for_a_stored_study(tmp_path):
    names = [f"{folder}/{number}.png" for folder in "ab" for number in (folder * 2, folder * 3)]
    for name in names:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / "set" / name)
    rows = [{"file_name": name, "outcome": label} for name, label in zip(names, "xyxy", strict=True)]
    write_lines(tmp_path / "set" / "metadata.jsonl", rows)
    assert read(tmp_path / "set").schema.classes == ("x", "y")
    assert read(tmp_path / "set", reader=2).schema.classes == ("a", "b")


def test_a_saved_dataset_gives_its_rows_and_its_class_names(tmp_path, as_dataset):
    TABLE[::-1].to_csv(tmp_path / "t.csv", index=False)
    backwards = as_dataset(TABLE).select(range(199, -1, -1)).with_format("numpy", columns=["age"])
    backwards.save_to_disk(tmp_path / "my [set]", num_shards=3)
    data, plain = read(tmp_path / "my [set]"), read(tmp_path / "t.csv")
    assert data.schema.classes == tuple(CLASSES)
    np.testing.assert_array_equal(data.inputs, plain.inputs)
    np.testing.assert_array_equal(data.targets, 1 - plain.targets)


def test_the_splits_of_a_dataset_dict(tmp_path, datasets, as_dataset):
    splits = {"train": as_dataset(TABLE), "validation": as_dataset(customers(20)), "test": as_dataset(customers(30))}
    datasets.DatasetDict(splits).save_to_disk(whole := tmp_path / "whole")
    datasets.DatasetDict(splits | {"test": as_dataset(customers(30), -1)}).save_to_disk(tmp_path / "hidden")
    datasets.DatasetDict(all=splits["train"]).save_to_disk(tmp_path / "one")
    datasets.DatasetDict(a=splits["train"], b=splits["test"]).save_to_disk(tmp_path / "unnamed")
    for data, test_rows, unused in (
        (read(whole), 30, "'validation'"),
        (read(whole, test="whole/validation"), 20, "'test'"),
        (read(tmp_path / "hidden"), 0, "'validation', 'test'"),
        (read(tmp_path / "one"), 0, None),
        (read(whole / "train"), 0, None),
    ):
        assert (data.given_training_rows, data.given_test_rows) == (200, test_rows)
        assert [each for each in data.notes if "not used" in each] == [f"not used: the splits {unused}"] * bool(unused)
    with pytest.raises(InputError, match="holds the splits 'a', 'b'; give the folder of one"):
        read(tmp_path / "unnamed")
    with pytest.raises(InputError, match="holds the splits"):  # `train` would be the worst guess
        pbtune.certify(whole, target="outcome", predictions="plan", out=tmp_path / "out")
    invoke("init", whole, "--out", tmp_path / "s.yaml")
    assert 'target: "outcome"' in (tmp_path / "s.yaml").read_text()


@pytest.mark.parametrize("guess", ["leaves", 1])
def test_predictions_may_name_or_number_the_classes_of_a_saved_dataset(tmp_path, as_dataset, guess):
    as_dataset(TABLE.assign(guess=guess)).save_to_disk(tmp_path / "saved")
    given = pbtune.certify(tmp_path / "saved", target="outcome", predictions="guess", out=tmp_path / "out")
    assert pbtune.verify(given.path).record.given.empirical_risk == (TABLE["outcome"] == "stays").mean()


def test_a_saved_dataset_that_cannot_be_read_says_why(tmp_path, datasets, as_dataset, monkeypatch):
    photos = datasets.Dataset.from_dict({"image": [Image.new("L", (4, 4))] * 2, "outcome": [0, 1]})
    photos.save_to_disk(tmp_path / "photos")
    with pytest.raises(InputError, match="column 'image' holds an image.*torch Dataset"):
        read(tmp_path / "photos")
    as_dataset(TABLE).save_to_disk(tmp_path / "cut", num_shards=2)
    next((tmp_path / "cut").glob("*.arrow")).unlink()
    with pytest.raises(InputError, match="datasets cannot load"):
        read(tmp_path / "cut")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="install pbtune's `datasets` extra"):
        read(tmp_path / "photos")


@pytest.mark.parametrize("suffix", [".jsonl", ""])
def test_every_command_takes_the_format(tmp_path, datasets, as_dataset, suffix):
    def tagged(rows, seed):
        return customers(rows, seed).assign(tags=[["a"], ["b", "c"]] * (rows // 2))

    source, fresh = tmp_path / f"rows{suffix}", tmp_path / f"fresh{suffix}"
    data = {"source": source.name, "target": "outcome", "ignore": ["tags"]}
    if suffix:
        for path, rows, seed in ((source, 200, 0), (tmp_path / "test.jsonl", 30, 1), (fresh, 100, 2)):
            tagged(rows, seed).to_json(path, orient="records", lines=True)
    else:
        datasets.DatasetDict(train=as_dataset(tagged(200, 0)), dev=as_dataset(tagged(30, 1))).save_to_disk(source)
        as_dataset(tagged(100, 2)).save_to_disk(fresh)
    data["test"] = "test.jsonl" if suffix else "rows/dev"
    study = run(write_study(tmp_path / "s.yaml", tiny(data=data)), tmp_path / "runs")
    assert study.store.manifest.data.test_rows == 30

    count = study.save_open_rows(tmp_path / "open.jsonl")
    assert count == study.certificate["data"]["training_rows"] < 200
    exported = pd.read_json(tmp_path / "open.jsonl", lines=True)
    assert set(map(tuple, exported["tags"])) == {("a",), ("b", "c")}
    for name in ("open.parquet", "open.csv"):
        study.save_open_rows(tmp_path / name)
        again = read(tmp_path / name, ignore=("tags",))
        np.testing.assert_array_equal(again.inputs, read(tmp_path / "open.jsonl", ignore=("tags",)).inputs)
    assert read(tmp_path / "open.parquet", ignore=("tags",)).schema == study.store.manifest.data.row_schema

    network = study.load()
    assert list(network.predict(fresh)) == list(network.predict(tagged(100, 2)))
    assert pbtune.verify(shutil.copytree(study.bundle, tmp_path / "handed on"), data=source).risks_measured
    with pytest.raises(InputError, match="rows"):  # they are known again in another format
        pbtune.certify(tagged(200, 0), model=study.path, out=tmp_path / "seen", workspace=tmp_path / "runs")
    given = pbtune.certify(fresh, model=study.path, out=tmp_path / "given", workspace=tmp_path / "runs")
    errors = network.predict(fresh) != tagged(100, 2)["outcome"]
    assert pbtune.verify(given.path).record.given.empirical_risk == errors.mean()
    assert pbtune.verify(pbtune.unseal(study.path, in_process=True, mlflow=False).path).risks_measured
