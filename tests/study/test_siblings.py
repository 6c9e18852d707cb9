"""Studies of one workspace that share their rows."""

import html
import shutil

import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune.common.caveats import ANOTHER_STUDY
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.row_sketch import RowSketch
from tests.support import ROOT, Study, create, customers, invoke, pictures, resume, run, tiny

TABLE = customers(200).assign(visits=np.random.default_rng(1).poisson(20, 200))


def on_table(name="later", **changes):
    return tiny(**{"name": name, "data__target": "outcome", "prior__model": "linear", "prior__epochs": 1} | changes)


def of_siblings(warnings):
    return " ".join(text for text in warnings if ANOTHER_STUDY in text)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run(on_table("first"), tmp_path_factory.mktemp("runs"), TABLE)


@pytest.fixture
def first(alone, tmp_path):
    return Study(shutil.copytree(alone.path, tmp_path / "first"))


def test_both_studies_name_each_other_and_no_bound_changes(first, tmp_path, capsys):
    assert of_siblings(first.status()["warnings"]) == ""
    second = run(on_table("second"), tmp_path, TABLE)
    assert "'first'" in capsys.readouterr().err
    assert "another study of this workspace: 'first'." in of_siblings(second.certificate["warnings"])
    assert all(second.certificate[key] == first.certificate[key] for key in ("bound", "drawn", "holdout"))
    assert of_siblings(first.certificate["warnings"]) == ""
    for shown in (invoke("status", first.path), str(first), str(first.load()), invoke("verify", first.path)):
        assert "'second'" in shown
    assert "workspace: 'second'" in html.unescape(pbtune.write_report(first, tmp_path / "r.html").read_text())
    assert "sibling-studies" in first.dataframe()["warnings"][0]


def test_a_sibling_that_was_deleted_is_still_named(first, tmp_path):
    second = run(on_table("second"), tmp_path, TABLE)
    shutil.rmtree(first.path)
    shutil.rmtree(second.bundle)
    assert "'first'" in of_siblings(resume(second.path).certificate["warnings"])


@pytest.mark.parametrize(
    ("table", "changes", "shared"),
    [
        (TABLE, {"seed": 5, "data__test": 0.2}, True),
        (TABLE, {"data__target": "plan"}, True),
        (TABLE, {"data__target": "age", "task": "regression"}, True),
        (TABLE.sample(frac=1, random_state=0), {"data__ignore": ["age"]}, True),
        (TABLE.sample(frac=0.6, random_state=0).iloc[:, ::-1], {}, True),
        (customers(200, seed=1).assign(visits=np.random.default_rng(2).poisson(20, 200)), {}, False),
        (customers(200, seed=1), {"data__target": "plan"}, False),
    ],
)
def test_check_tells_the_same_rows_from_fresh_ones(first, tmp_path, table, changes, shared):
    checked = pbtune.check(on_table(**changes), data=table, workspace=tmp_path)
    assert ("'first'" in of_siblings(checked.warnings), "'first'" in str(checked)) == (shared, shared)


def test_a_file_that_has_gained_rows_and_a_column_is_the_same_data_and_one_of_fresh_rows_is_not(tmp_path):
    fresh = customers(300, seed=1).assign(visits=np.random.default_rng(2).poisson(20, 300))
    TABLE.to_csv(file := tmp_path / "rows.csv", index=False)
    run(on_table("first", data__source=str(file)), tmp_path)
    grown = pd.concat([TABLE, fresh]).assign(extra=np.arange(500) % 7)
    unrelated = fresh.rename(columns={"plan": "a", "spend": "b", "visits": "c"})
    for table, shared in [(grown, True), (fresh, False), (unrelated, False)]:
        table.to_csv(file, index=False)
        checked = pbtune.check(on_table(data__source=str(file)), workspace=tmp_path)
        assert ("'first'" in of_siblings(checked.warnings)) == shared


def test_what_is_no_other_look_at_the_rows_is_not_named(first, tmp_path):
    create(on_table("unstarted"), tmp_path, TABLE)
    (tmp_path / "latest").symlink_to(first.path)
    (tmp_path / "notes.txt").write_text("")
    for name, content in {"foreign": "[1]", "cut": '{"format": 2, "id', "later": '{"format": 9}'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "study.json").write_text(content)
    assert of_siblings(pbtune.check(on_table("first"), data=TABLE, workspace=tmp_path).warnings) == ""
    copy = Study(shutil.copytree(first.path, tmp_path / "copy"))
    assert of_siblings(first.status()["warnings"]) == ""
    record = copy.store.rounds()[0]
    copy.store.save_round(record.model_copy(update={"drawn": record.drawn.model_copy(update={"trial": 1})}))
    assert "another study of this workspace: 'copy'." in of_siblings(first.status()["warnings"])


@pytest.mark.parametrize(("bits", "ending"), [(3, "and there are more."), (4, "fixed before any was run.")])
def test_many_siblings_are_counted_against_the_extra_bits_even_if_damaged(first, tmp_path, bits, ending):
    for number in range(11):
        (tmp_path / f"s{number}").mkdir()
        shutil.copy(first.path / "study.json", tmp_path / f"s{number}")
    checked = pbtune.check(on_table(certificate__extra_bits=bits), data=TABLE, workspace=tmp_path)
    text = of_siblings(checked.warnings)
    assert ("12 other studies" in text, "and 4 more" in text, text.endswith(ending)) == (True, True, True)


def test_studies_of_format_1_on_one_file_name_each_other():
    runs = ROOT / "tests" / "released" / "format-1" / "runs"
    named = {name: of_siblings(pbtune.Study(runs / name).status()["warnings"]) for name in ("table", "stored")}
    assert ("'regression'" in named["table"], named["stored"]) == (True, "")


def test_a_refusal_that_suggests_another_study_says_what_that_costs(first, tmp_path):
    for attempt in (lambda: run(on_table("first"), tmp_path, TABLE), lambda: resume(first.path, overrides={"seed": 1})):
        with pytest.raises(pbtune.InputError, match=ANOTHER_STUDY):
            attempt()


def sketch(inputs):
    schema = Schema(kind="array", shape=inputs.shape[1:], classes=("a", "b"))
    return RowSketch.of(Dataset(inputs=inputs, targets=np.zeros(len(inputs), int), schema=schema))


def test_a_sketch_knows_a_part_of_the_images_and_their_copies():
    images = pictures(2000)[0]
    assert sketch(images).overlaps(sketch(images[::-5]))
    assert sketch(images).overlaps(sketch(np.concatenate([images, images[:900]])))
    assert not sketch(images[:1000]).overlaps(sketch(images[1000:]))


@pytest.mark.parametrize(("columns", "values"), [(1, 1000), (3, 2), (10, 2), (4, 5), (3, 30), (2000, 3)])
def test_fresh_rows_of_few_values_are_not_taken_for_the_same(columns, values):
    random = np.random.default_rng(0)
    for numbered in (False, True):
        samples = [random.integers(values, size=(100, columns)).astype(float) for _ in range(8)]
        first, *others = (sketch(np.c_[np.arange(100), each] if numbered else each) for each in samples)
        assert not any(map(first.overlaps, others))
