"""What is handed on names none of the user's folders, and still verifies where she expects it to."""

import shutil

import pytest
import torch

import pbtune
from pbtune.certificate.private_paths import without_folders, without_private_paths
from pbtune.config.document import read_document
from pbtune.report.page import report_files
from pbtune.report.view import StudyView
from tests.support import customers, invoke, run, snapshot, tiny, write_study

PRIVATE = "Jane Doe"
NET = "import torch\ndef build(in_features, outputs):\n    return torch.nn.Linear(in_features, outputs)\n"
METRIC = "def wrong(predictions, targets):\n    return predictions != targets\n"


def leaks(files):
    return [name for name, content in files.items() if PRIVATE.encode() in content or b"pytest-of" in content]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("paths") / PRIVATE
    for name, content in (("a/net.py", NET), ("b/net.py", NET), ("metric.py", METRIC)):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    for name, seed in (("rows", 0), ("test", 1), ("fresh", 2)):
        customers(seed=seed).to_csv(home / f"{name}.csv", index=False)
    return home


@pytest.fixture(scope="module")
def study(home):
    document = tiny(
        data={"source": str(home / "rows.csv"), "test": f"../{PRIVATE}/test.csv", "target": "outcome"},
        prior__model=[f"{home}/a/net.py:build", f"{home}/b/net.py:build"],
        claims=[{"metric": f"{home}/metric.py:wrong", "zero_one": True}],
    )
    return run(write_study(home / "s.yaml", document), home.parent / "runs")


def test_a_studys_folder_and_page_name_no_folder(study):
    assert leaks(snapshot(study.bundle) | report_files(StudyView.of(study.store))) == []
    assert study.certificate["priors"] == 4


def test_the_study_finds_the_data_and_a_copy_asks_for_it(study, home, tmp_path):
    assert pbtune.verify(study.bundle, allow_code=True, strict=True, require=f"{home}/metric.py:wrong<=1")
    copied = shutil.copytree(study.bundle, tmp_path / "certificate")
    assert "--data" in pbtune.verify(copied, allow_code=True).why_not_measured
    assert pbtune.verify(copied, data=home / "rows.csv", allow_code=True).risks_measured


def test_the_folders_settings_run_again_beside_their_study(study, tmp_path):
    assert pbtune.check(study.bundle / "study.yaml", workspace=tmp_path).priors == 4


def test_a_study_on_settings_that_another_chose_names_neither_its_place_nor_its_rows(study, home, tmp_path):
    study.save_best(tmp_path / "best.yaml")
    document = read_document(tmp_path / "best.yaml")
    document["data"]["source"] = str(home / "fresh.csv")
    second = run(document, tmp_path / "runs")
    assert leaks(snapshot(second.bundle)) == []
    assert document["chosen_on"][0]["footprint"] not in (second.bundle / "study.yaml").read_text()
    with pytest.raises(pbtune.InputError, match="chosen_on"):
        pbtune.certify(home / "rows.csv", model=second.path, allow_code=True, rows_are_new=True, out=tmp_path / "out")


def test_a_folder_of_certify_names_no_folder_and_verifies_where_it_was_written(study, home, tmp_path):
    (home / "given.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(1, 2)\n")
    torch.save(torch.nn.Linear(1, 2).state_dict(), home / "weights.pt")
    factory = {"model": f"{home}/given.py:build", "weights": home / "weights.pt", "ignore": ["plan", "spend"]}
    options = {"target": "outcome", "allow_code": True, "overrides": {"data.root": str(home)}}
    options["claims"] = [{"metric": f"{home}/metric.py:wrong", "zero_one": True}]
    for name, model in (("factory", factory | {"classes": ["stays", "leaves"]}), ("network", {"model": study.path})):
        folder = pbtune.certify(home / "fresh.csv", out=tmp_path / name, **model, **options).path
        assert leaks(snapshot(folder)) == []
        assert "Verified" in invoke("verify", folder, "--allow-code")
        copied = shutil.copytree(folder, tmp_path / "elsewhere" / name)
        assert "--data" in pbtune.verify(copied, allow_code=True).why_not_measured


def test_a_short_name_is_never_taken_for_a_built_in_set_or_a_published_model():
    data = {"source": "/home/jane/mnist", "root": "/home/jane", "test": 0.2}
    prior = {"backbone": ["hf//home/jane/bert", "hf/org/bert"], "weights": "~/jane/w.pt"}
    assert without_private_paths({"data": data, "prior": prior}) == {
        "data": {"source": "./mnist", "root": None, "test": 0.2},
        "prior": {"backbone": ["hf/./bert", "hf/org/bert"], "weights": "w.pt"},
    }


def test_a_failure_is_told_without_its_folders():
    reason = "OSError: no file '/home/Jane Doe/data/a.npy' for 1/2 of the rows (at net.py:3: open(path))"
    assert without_folders(reason) == "OSError: no file 'a.npy' for 1/2 of the rows (at net.py:3: open(path))"
