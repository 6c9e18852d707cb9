"""A study that was stored without the warning of a misreading gains it, once, wherever it can be known."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pbtune
from pbtune.data import reader_1
from pbtune.data.images import image_sets, pixels
from tests.support import customers, resume, run, run_as_released, tiny

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FORGED = "x\nFORGED\x1b[2K"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_released(**settings):
    """Reader 1 without its warnings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader_1, "table_warnings", lambda *_: [])
        patch.setattr(image_sets, "split_warnings", lambda *_, **__: [])
        patch.setattr(pixels.PixelLoss, "warnings", lambda *_, **__: [])
        return run_as_released(
            tiny(versions__reader=1, prior__model="linear", prior__lr=[0.01, 0.1], **settings), Path("runs")
        )


def put_images(*folders, kind):
    random = np.random.default_rng(0)
    for folder in folders:
        Path(folder).mkdir(parents=True)
        for number in range(20):
            Image.fromarray(random.integers(0, 120, (8, 8)).astype(kind)).save(f"{folder}/{number}.png")


def counts(study, words):
    """In status, a loaded network, and verify."""
    shown = (study.status()["warnings"], pbtune.load(study.path).warnings, pbtune.verify(study.path).warnings)
    return [sum(words in text for text in each) for each in shown]


def test_what_takes_the_data_is_shown_by_verify_and_stored_by_resume():
    put_images("set/a", "set/b", kind="uint16")
    study = as_released(data__source="set", search__trials=1)
    assert counts(study, "grey levels") == [0, 0, 1]
    resume(study.path, trials=2)
    assert counts(study, "grey levels") == [1, 1, 1]
    assert "pixels-lost" in study.certificate["warning_ids"]


def test_splits_as_classes_show_in_a_folder_that_has_left_its_study():
    put_images("set/training_set/cat", "set/test_set/cat", kind="uint8")
    study = as_released(data__source="set")
    assert counts(study, "look like splits") == [1, 1, 1]
    assert str(pbtune.load(shutil.copytree(study.bundle, "alone"))).count("look like splits") == 1


@pytest.mark.parametrize(("header", "count"), [("0.5,-1.5,0.25", 1), ("1990,2000,2010", 0)])
def test_a_first_row_that_became_the_header_shows_without_the_data(header, count):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    lines = (f"{a:.2f},{b:.2f},{c:.2f},{'ab'[int(a > 0)]}\n" for a, b, c in rows)
    Path("t.csv").write_text(f"{header},a\n" + "".join(lines))
    study = as_released(data__source="t.csv", data__target="a")
    assert counts(study, "keeps reader 1")[: 2 + count] == [count] * (2 + count)


def test_no_name_forges_a_line_of_a_statement_or_a_notice(capsys):
    customers(120).assign(**{FORGED: np.arange(120) // 2}).to_csv("t.csv", index=False)
    study = run(tiny(data={"source": "t.csv", "target": "outcome", "group": FORGED}), Path(FORGED))
    (study.bundle / "MLmodel").unlink()
    resume(study.path)
    for text in (capsys.readouterr().err, str(pbtune.load(study.path)), str(pbtune.verify(study.path))):
        assert "x\\nFORGED" in text
        assert ("\nFORGED" in text, "\x1b" in text) == (False, False)
