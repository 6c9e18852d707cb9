"""`load` runs the network that was certified, whatever has become of the user's code, or else it refuses."""

import importlib.util
import shutil
import sys
from unittest import mock

import numpy as np
import pytest

import pbtune
from tests.support import blobs, resume, run, tiny, write_study

NETS = """
from torch import nn

def make(in_features, outputs):
    return nn.Sequential(nn.Linear(in_features, 16), nn.ReLU(), nn.Linear(16, outputs))
"""
MASKED = """
import numpy as np, torch

class Net(torch.nn.Linear):
    def __init__(self, in_features, outputs):
        super().__init__(in_features, outputs)
        self.mask = torch.as_tensor(torch.tensor({}.normal(size=in_features)).float())

    def forward(self, rows):
        return super().forward(rows * self.mask)
"""


class EditableFinder:
    """Finds one package outside `sys.path`, as the hook of `pip install -e .` does."""

    def __init__(self, folder):
        self.folder = folder

    def find_spec(self, name, path=None, target=None):
        is_own = name == self.folder.name
        return importlib.util.spec_from_file_location(name, self.folder / "__init__.py") if is_own else None


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "theirs").mkdir()
    (file := tmp_path / "theirs" / "nets.py").write_text(NETS)
    yield file
    forget_their_modules()


def forget_their_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] == "theirs"]:
        del sys.modules[name]


@pytest.mark.parametrize("model", ["theirs.nets:make", "mine.py:make"])
@pytest.mark.parametrize("layout", ["editable", "bare folder"])
def test_own_code_away_from_the_study_file_is_copied_too(tmp_path, monkeypatch, nets, layout, model):
    if layout == "editable":
        (nets.parent / "__init__.py").touch()
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder(nets.parent)])
    else:
        monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "configs" / "mine.py").write_text("from theirs.nets import make")
    study = run(write_study(tmp_path / "configs" / "a.yaml", tiny(prior__model=model)), tmp_path / "runs", blobs())
    before = pbtune.load(study.bundle, allow_code=True).predict_proba(blobs(20, 1)[0])
    nets.write_text(NETS.replace("ReLU", "Sigmoid"))
    forget_their_modules()
    assert np.array_equal(pbtune.load(study.bundle, allow_code=True).predict_proba(blobs(20, 1)[0]), before)


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("theirs.deep.nets:make", {"theirs/deep/__init__.py": "", "theirs/deep/nets.py": NETS}),
        ("mine.py:make", {"theirs/nets.py": "from .layers import make", "theirs/layers.py": NETS}),
        ("theirs.nets:make", {"theirs/nets.py": f"import theirs.core{NETS}", "site-packages/theirs/core.py": ""}),
    ],
    ids=["deep", "relative", "partly installed"],
)
def test_the_copy_of_a_bare_folder_is_whole_and_is_what_runs(tmp_path, monkeypatch, nets, model, files):
    nets.unlink()
    for name, content in (files | {"configs/mine.py": "from theirs.nets import make"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)
    study = run(write_study(tmp_path / "configs" / "a.yaml", tiny(prior__model=model)), tmp_path / "runs", blobs())
    shutil.rmtree(nets.parent)
    forget_their_modules()
    assert pbtune.verify(study.bundle, allow_code=True).risks_measured


def test_an_editable_package_reads_the_files_that_the_study_lists(tmp_path, monkeypatch, nets):
    nets.with_name("__init__.py").touch()
    nets.with_name("width.txt").write_text("16")
    nets.write_text(f"import pathlib\npathlib.Path(__file__).with_name('width.txt').read_text(){NETS}")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder(nets.parent)])
    document = tiny(prior__model="theirs.nets:make", files=["../theirs/width.txt"])
    study = run(write_study(tmp_path / "configs" / "a.yaml", document), tmp_path / "runs", blobs())
    shutil.rmtree(nets.parent)
    assert pbtune.verify(study.bundle, allow_code=True).risks_measured


def test_a_study_that_took_own_code_for_installed_still_resumes(tmp_path, monkeypatch, nets):
    (packages := tmp_path / "site-packages").mkdir()
    nets.rename(packages / "their_zoo.py")
    nets.write_text("from their_zoo import make")
    monkeypatch.syspath_prepend(packages)
    monkeypatch.syspath_prepend(tmp_path)
    document = tiny(prior__model="theirs.nets:make", posterior__lr=[1e-4, 1e-3], search__trials=1)
    with mock.patch("pbtune.common.usercode.find_own_module", return_value=None):
        study = run(document, tmp_path / "runs", blobs())
    assert list(study.store.manifest.installed) == ["theirs.nets:make"]
    assert resume(study.path, trials=2).certificate["trials"] == 2


def test_a_network_that_an_upgraded_package_builds_otherwise_is_not_loaded(tmp_path, monkeypatch, nets):
    (packages := tmp_path / "site-packages").mkdir()
    nets.parent.rename(packages / "theirs")
    monkeypatch.syspath_prepend(packages)
    study = run(tiny(prior__model="theirs.nets:make"), tmp_path / "runs", blobs())
    assert pbtune.load(study.bundle, allow_code=True).bound < 1
    (packages / "theirs" / "nets.py").write_text(NETS.replace("ReLU", "Sigmoid"))
    forget_their_modules()
    with pytest.raises(pbtune.VerificationError, match="builds another network"):
        pbtune.load(study.bundle, allow_code=True)


def test_a_network_that_no_seed_fixes_is_refused_before_it_trains(tmp_path):
    document, file = tiny(prior__model=f"{tmp_path}/net.py:Net"), tmp_path / "net.py"
    file.write_text(MASKED.format("np.random"))
    pbtune.check(document, data=blobs())
    file.write_text(MASKED.format("np.random.default_rng()"))
    with pytest.raises(pbtune.InputError, match="another network each time.*register_buffer"):
        pbtune.check(document, data=blobs())
    file.write_text(file.read_text().replace("torch.as_tensor", "torch.nn.Buffer"))
    assert pbtune.verify(run(document, tmp_path / "runs", blobs()).bundle, allow_code=True).risks_measured


def test_a_users_file_in_the_certificates_folder_is_not_lost_to_a_new_round(tmp_path):
    study = run(tiny(search__sampler="random", search__trials=1, posterior__lr=[1e-4, 1e-3]), tmp_path, blobs())
    (notes := study.bundle / "notes.txt").write_text("mine")
    with pytest.raises(pbtune.InputError, match="first move 'notes.txt'"):
        resume(study.path, trials=2)
    notes.rename(tmp_path / "notes.txt")
    assert resume(study.path, trials=2).certificate["trials"] == 2
