"""Where images' labels are: in folders that may be splits, or in a table."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pbtune
from pbtune.common.caveats import WarningId
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_inputs
from pbtune.errors import InputError
from tests.support import invoke, load_dataset, pictures, run, tiny, write_study

LABELS = "file,label\n1.png,dog\n0.png,cat\n2.png,dog\n"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def put(root):
    def put(*folders, shade=0, names=("0.png", "1.png", "2.png")):
        """Each image's shade tells which it is."""
        for folder in folders:
            (root / folder).mkdir(parents=True, exist_ok=True)
            for number, name in enumerate(names):
                Image.new("L", (4, 4), shade + number).save(root / folder / name)

    return put


@pytest.fixture
def load(tmp_path):
    def load(source="set", by=(), regression=False, **settings):
        settings = DataSettings(source=source, **settings)
        return load_dataset(settings, tmp_path, tmp_path / "scratch", regression=regression, by=by)

    return load


def shades(rows):
    return rows[:, 0, 0, 0].tolist()


def doubts(data):
    return [each.text for each in data.warnings if each.id is WarningId.FOLDERS_AS_CLASSES]


@pytest.mark.parametrize(
    ("train", "others", "test_rows"),
    [
        ("training_set", "test_set/cat test_set/dog", 6),
        ("train", "eval/cat eval/dog", 0),
        ("train", "val/cat val/dog samples", 0),
        ("Train Data", "TestImages/dog", 3),
        ("seg_train/seg_train", "seg_test/seg_test/cat seg_pred/seg_pred", 3),
        ("train", "test/unknown", 0),
        ("train", "test1", 0),
        ("train_resized", "test_resized/cat test_resized/dog", 6),
        ("archive/train", "archive/test/cat", 3),
    ],
)
def test_splits_are_no_classes(put, load, train, others, test_rows):
    put(f"{train}/cat", f"{train}/dog")
    put(*others.split(), shade=100)
    data = load()
    assert (data.schema.classes, data.given_test_rows, doubts(data)) == (("cat", "dog"), test_rows, [])
    assert shades(data.inputs[:6]) == [0, 1, 2] * 2


@pytest.mark.parametrize("folders", ["train_images test_images", "test/a test/b val/a val/b", "train/x test/x"])
def test_splits_without_classes_are_refused(put, load, folders):
    put(*folders.split())
    with pytest.raises(InputError, match="one sub-folder for each class, or give a table"):
        load()


@pytest.mark.parametrize(
    ("folders", "is_doubtful"),
    [
        ("lernen/cat lernen/dog pruefen/cat pruefen/dog", True),
        ("cat dog test_images", True),
        ("train/cat train/dog extra", True),
        ("train/red train/blue car/red car/blue bus/red bus/blue", True),
        (" ".join(f"fold{fold}/{label}" for fold in range(5) for label in "01"), True),
        ("train test_tube", True),
        ("train test_tube car", False),
        ("train/steam train/diesel test_tube/glass test_tube/plastic car/suv", False),
        ("train/steam train/diesel car/sedan car/suv", False),
        ("cat/batch1 cat/batch2 dog/batch1 dog/batch2", False),
        (" ".join(f"{label}/{light}" for label in "abcd" for light in ("day", "night")), False),
        ("valid invalid", False),
        ("freight_train passenger_train", False),
        ("test_positive test_negative", False),
        ("bullet_train test_tube car cat dog", False),
        ("cat/train cat/test dog/train dog/test", False),
        ("sick/ann sick/bob well/cy well/di", False),
    ],
)
def test_classes_that_may_be_splits_are_pointed_out(put, load, folders, is_doubtful):
    put(*folders.split())
    data = load()
    assert set(data.schema.classes) == {each.partition("/")[0] for each in folders.split()}
    assert bool(doubts(data)) == is_doubtful


def test_shared_sub_folders_may_be_groups(put, load):
    put("sick/ann", "sick/bob", "well/ann", "well/bob")
    [doubt] = doubts(load())
    assert ("ann" in doubt, doubts(load(group="folder"))) == (False, [])


def test_reader_1_keeps_its_classes_and_warns(put, load):
    put("training_set/cat", "training_set/dog", "test_set/cat", "test_set/dog")
    data = load(reader=1)
    assert (data.schema.classes, len(doubts(data))) == (("test_set", "training_set"), 1)


@pytest.mark.parametrize("source", ["set", "set/labels.csv"])
@pytest.mark.parametrize("form", ["{}.png", "{}", "images/{}.png", "images\\{}", "/old/place/images/{}.png"])
def test_a_table_labels_the_images_that_it_names(put, load, root, source, form):
    put("images", names=("0.png", "1.png", "2.png", "unlabelled.png"))
    pd.DataFrame({"y": ["dog", "cat", "dog"], "id": map(form.format, "102")}).to_csv(root / "labels.csv", index=False)
    data = load(source)
    assert (shades(data.inputs), data.schema.classes, data.targets.tolist()) == ([1, 0, 2], ("cat", "dog"), [1, 0, 1])


@pytest.mark.parametrize("source", ["set", "set/train.csv"])
def test_test_images_with_the_same_names_are_kept_apart(put, load, root, source):
    put("train_images")
    put("test_images", shade=100)
    for name in ("train.csv", "test.csv", "sample_submission.csv"):
        (root / name).write_text(LABELS)
    data = load(source, test="set/test.csv")
    assert (shades(data.inputs), data.given_test_rows) == ([1, 0, 2, 101, 100, 102], 3)
    rows, names = read_inputs(root / "sample_submission.csv", data.schema, DataSettings())
    assert (shades(rows), names[0]) == ([101, 100, 102], "test_images/1.png")
    (root / "train_images/2.png").unlink()
    with pytest.raises(InputError, match="1 cannot be found .*'2.png'"):
        load(source)


def test_other_columns_are_groups_subgroups_or_a_regressions_target(put, load, root):
    put("images", names=("007.png", "008.png", "009.png"))
    (root / "meta.csv").write_text("id;who;site;age;dx\n7;a;n;1,5;x\n8;a;s;2;y\n9;b;n;3;x\n")
    data = load(target="dx", group="who", by=("site",))
    assert (data.groups.codes.tolist(), data.subgroups["site"].names) == ([0, 0, 1], ("n", "s"))
    assert load(target="age", regression=True).targets.tolist() == [1.5, 2, 3]
    assert load("set/meta.csv", target="dx", ignore=("id",)).schema.kind == "table"
    assert load("set/meta.csv", target="dx", reader=1).schema.kind == "table"
    with pytest.raises(InputError, match="data.target: name the column"):
        load()


def test_the_images_may_lie_elsewhere(put, load, root):
    put("photos", "masks", shade=5)
    (root / "tables").mkdir()
    (root / "tables/labels.csv").write_text(LABELS)
    with pytest.raises(InputError, match="3 cannot be found .*data.root"):
        load("set/tables/labels.csv", target="label")
    with pytest.raises(InputError, match="may be any of .*data.root"):
        load("set/tables/labels.csv", root="set")
    assert shades(load("set/tables/labels.csv", root="set/photos").inputs) == [6, 5, 7]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LABELS + "8.png,cat\n9.png,cat\n", "2 cannot be found .*'8.png', '9.png'"),
        (LABELS + "other/1.png,cat\n", "1 cannot be found"),
        (LABELS + "1.png,cat\n", "several rows for 'images/1.png'"),
        (LABELS.replace("cat", ""), "missing target"),
        (LABELS.partition("\n")[2], "header"),
        ("a,b,label\n0.png,1.png,x\n1.png,2.png,y\n", "'a', 'b' all name images"),
        ("name,label\nrex,dog\ntom,cat\n", "No column of labels.csv names these images"),
    ],
)
def test_a_faulty_table_of_labels(put, load, root, table, message):
    put("images")
    (root / "labels.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        load()


def test_a_table_beside_class_folders_counts_only_with_a_target(put, load, root):
    put("part_1", names=("0.png", "1.png"))
    put("part_2", names=("2.png",))
    (root / "labels.csv").write_text(LABELS)
    assert "data.target" in doubts(load())[0]
    assert load(target="label").schema.classes == ("cat", "dog")
    (root / "labels.csv").write_text("file,part\n0.png,one\n1.png,one\n2.png,two\n")
    assert (load().schema.classes, doubts(load())) == (("part_1", "part_2"), [])


def test_an_ordinary_table_beside_figures_stays_a_table(put, load, root):
    put("figures")
    pd.DataFrame({"id": range(20), "visits": [0, 1, 2, 1] * 5, "y": [0, 1] * 10}).to_csv(root / "t.csv", index=False)
    assert load("set/t.csv", target="y").schema.kind == "table"


def test_row_numbers_name_nearby_pictures_only_if_they_fit_them(put, load, root):
    put("figures", names=[f"{number}.png" for number in range(30)])
    for rows, kind in ((10, "table"), (30, "images"), (45, "table")):
        table = pd.DataFrame({"id": range(rows), "size": 1.5, "y": np.arange(rows) % 2})
        table.to_csv(root / "t.csv", index=False)
        assert load("set/t.csv", target="y").schema.kind == kind


def test_a_table_of_other_facts_casts_no_doubt_on_class_folders(put, load, root):
    put("cat", names=("0.png", "1.png"))
    put("dog", names=("2.png",))
    for column, count in (("photographer", 0), ("label", 1)):
        (root / "meta.csv").write_text(LABELS.replace("label", column))
        assert len(doubts(load())) == count


def test_a_changed_table_or_image_changes_the_data(put, load, root):
    put("images")
    seen = set()
    for table in (LABELS, LABELS.replace("2.png,dog", "2.png,cat"), "file,label\n2.png,dog\n0.png,cat\n1.png,dog\n"):
        (root / "labels.csv").write_text(table)
        seen.add(load().fingerprint())
    put("images", shade=9)
    assert len({*seen, load().fingerprint()}) == 4


def test_a_labelled_folder_goes_through_every_command(tmp_path):
    for name, seed in (("old", 0), ("new", 1)):
        images, labels = pictures(seed=seed)
        (tmp_path / name / "images").mkdir(parents=True)
        for row, image in enumerate(images):
            Image.fromarray(image[0]).save(tmp_path / name / f"images/{row}.png")
        table = pd.DataFrame({"kind": np.array(["plain", "striped"])[labels], "file": range(len(labels))})
        table.to_csv(tmp_path / name / "labels.csv", index=False)
    for source in ("old", "old/labels.csv"):
        invoke("init", tmp_path / source, "--out", starter := tmp_path / f"{len(source)}.yaml")
        assert 'target: "kind"' in starter.read_text()
    study = run(write_study(tmp_path / "s.yaml", tiny(data__source="old/labels.csv")), tmp_path / "runs")
    shutil.move(tmp_path / "old", tmp_path / "moved")
    assert pbtune.verify(study.bundle, data=tmp_path / "moved").risks_measured
    error = np.mean(pbtune.load(study.bundle).predict(tmp_path / "new/labels.csv") != table["kind"])
    for number, source in enumerate(("new", "new/labels.csv")):
        given = pbtune.certify(
            tmp_path / source, model=study.path, study_data=tmp_path / "moved", out=tmp_path / f"given{number}"
        )
        assert given.certificate["given"]["empirical_risk"] == pytest.approx(error)
        assert pbtune.verify(given.path).risks_measured
    with pytest.raises(InputError, match="the model has seen them"):
        pbtune.certify(tmp_path / "moved", model=study.path, study_data=tmp_path / "moved", out=tmp_path / "seen")
    (tmp_path / "new/labels.csv").rename(tmp_path / "new/train.csv")
    with pytest.raises(InputError, match="looks like the training split"):
        pbtune.certify(tmp_path / "new", model=study.path, out=tmp_path / "split")
