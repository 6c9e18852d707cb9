import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pbtune
from tests.support import blobs, customers, pictures, run, tiny, write_study

HEADER = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
LANGUAGE_MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 8)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
        self.memory = nn.GRU(8, 8, batch_first=True)
        self.out = nn.Linear(8, 5, bias=False)
        self.out.weight = self.words.weight
        self.register_buffer("places", torch.randn(6, 8) / 10, persistent=False)
    def forward(self, x):
        return self.out(self.memory(self.attention(self.words(x) + self.places))[0][:, -1])
"""
VIEWING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.last = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.LazyLinear(2)
    def forward(self, x):
        x -= 0.5
        return self.last(F.dropout(self.norm(self.conv(x)).view(len(x), -1), 0.1, self.training))
"""
CACHING = """
class Net(nn.Linear):
    cached = None
    def train(self, mode=True):
        self.cached = None
        return super().train(mode)
    def forward(self, x):
        if self.training or self.cached is None:
            self.cached = self.bias.detach().clone() * 3
        return super().forward(x) + self.cached
"""


def tokens():
    inputs = np.random.default_rng(0).integers(5, size=(200, 6))
    return inputs, inputs[:, -1]


def model_file(folder, source):
    (folder / "net.py").write_text(HEADER + source)
    return f"{folder}/net.py:Net"


@pytest.mark.parametrize(
    ("source", "data", "changes"),
    [
        (LANGUAGE_MODEL, tokens, {"data__standardize": False, "prior__epochs": 8}),
        (VIEWING, pictures, {"prior__epochs": 12, "prior__batch_size": 10}),
        (CACHING, blobs, {"prior__epochs": 15, "certificate__draws": 3}),
    ],
    ids=["embeddings, attention and tied weights", "batch norm, dropout and views", "a cache"],
)
def test_an_unmodified_module_is_certified_and_loads_only_if_allowed(tmp_path, source, data, changes):
    folder = run(tiny(prior__model=model_file(tmp_path, source), **changes), tmp_path / "runs", data())
    (tmp_path / "net.py").unlink()
    assert folder.certificate["drawn"]["empirical_risk"] < 0.35
    with pytest.raises(pbtune.InputError, match="allow-code"):
        pbtune.load(folder.bundle)
    assert not pbtune.verify(folder.bundle).risks_measured
    assert pbtune.verify(folder.bundle, allow_code=True).risks_measured


def test_a_torchvision_model_by_its_module_name(tmp_path):
    images, labels = pictures(60, side=16)
    study = tiny(
        prior__model="torchvision.models:shufflenet_v2_x0_5", prior__model_args={"num_classes": 2}, prior__epochs=1
    )
    folder = run(study, tmp_path, (images.repeat(3, axis=1), labels))
    assert pbtune.verify(folder.bundle, allow_code=True).risks_measured


def linear_with(forward):
    return f"class Net(nn.Linear):\n    def forward(self, x):\n        {forward}\n"


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (linear_with("return super().forward(F.dropout(x, 0.5))"), "self.training"),
        (linear_with("return super().forward(x - x.mean(0))"), "other rows"),
        (linear_with("return super().forward(x / x.abs().max())"), "other rows"),
        (linear_with("return super().forward(x.cumsum(0))"), "other rows"),
        ("def Net(): return nn.Sequential(nn.BatchNorm1d(6, track_running_stats=False), nn.Linear(6, 3))", "running"),
        (linear_with("self.bias.data += 1e-3; return super().forward(x)"), "changes bias"),
        ("def Net(): return nn.Linear(6, 1)", "3 logits"),
        ("def Net(): return nn.Linear(5, 3)", "fails on rows of shape"),
        ("def Net(): return 3", "not a torch.nn.Module"),
        ("def Net(): return nn.Flatten()", "3 logits"),
        ("def Net(:", "SyntaxError"),
        ("def Net(): return nn.__dict__.setdefault('kept_by_a_test', nn.Linear(6, 3))", "returned before"),
        (
            "def Net():\n    torch.manual_seed(0)\n    return nn.Sequential(nn.Linear(6, 30), nn.Linear(30, 3))",
            "never_saw",
        ),
    ],
)
def test_a_module_that_cannot_be_certified_is_refused_with_the_remedy(tmp_path, source, remedy):
    with pytest.raises(pbtune.InputError, match=remedy):
        pbtune.check(tiny(prior__model=model_file(tmp_path, source)), data=blobs())


def test_a_bundle_runs_its_own_copy_of_imported_files(tmp_path, monkeypatch):
    (tmp_path / "own_blocks.py").write_text(HEADER + "def build(): return nn.Linear(6, 3)")
    reference = model_file(tmp_path, "from own_blocks import build\ndef Net(): return build()")
    folder = run(tiny(prior__model=reference), tmp_path / "runs", blobs())
    impostor = type(sys)("own_blocks")
    monkeypatch.setitem(sys.modules, "own_blocks", impostor)
    (tmp_path / "own_blocks.py").unlink()
    assert pbtune.verify(folder.bundle, allow_code=True).risks_measured
    assert sys.modules["own_blocks"] is impostor
    [code] = (folder.bundle / "code").iterdir()
    shutil.copytree(code, code / "own_blocks")
    with pytest.raises(pbtune.VerificationError, match="not part of the certificate"):
        pbtune.load(folder.bundle, allow_code=True)


def test_code_from_other_folders_and_late_imports_travels_too(tmp_path, monkeypatch):
    (tmp_path / "library" / "far_away").mkdir(parents=True)
    (tmp_path / "library" / "far_away" / "__init__.py").write_text("from .sizes import CLASSES")
    (tmp_path / "library" / "far_away" / "sizes.py").write_text("CLASSES = 3")
    (tmp_path / "nearby.py").write_text("from far_away import CLASSES")
    reference = model_file(tmp_path, "def Net():\n    import nearby\n    return nn.Linear(6, nearby.CLASSES)")
    monkeypatch.syspath_prepend(tmp_path / "library")
    folder = run(tiny(prior__model=reference), tmp_path / "runs", blobs())
    monkeypatch.setattr(sys.modules["far_away"], "CLASSES", 99)
    assert {path.name for path in folder.bundle.rglob("*.py")} == {"net.py", "nearby.py", "__init__.py", "sizes.py"}
    assert pbtune.verify(folder.bundle, allow_code=True).risks_measured


def test_a_notebooks_factory_is_stored_as_source(tmp_path):
    width = 12

    class Block(torch.nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.layer = torch.nn.Linear(inputs, width)

        def forward(self, rows):
            return self.layer(rows).relu()

    def make(in_features, num_classes):
        return torch.nn.Sequential(Block(in_features), torch.nn.Linear(width, num_classes))

    folder = run(tiny(data__target="outcome"), tmp_path, customers(), make)
    assert pbtune.load(folder.bundle, allow_code=True).module[0].layer.out_features == 12
    assert str(tmp_path) not in "".join(path.read_text() for path in folder.path.rglob("*.[jy][sa][om]*"))


def test_a_notebooks_factory_cannot_smuggle_data():
    inputs, labels = blobs()

    def make():
        return torch.nn.Linear(inputs.shape[1], 3)

    with pytest.raises(pbtune.InputError, match="`inputs`, a ndarray"):
        pbtune.check(tiny(), data=(inputs, labels), model=make)


def test_given_weights_need_the_statement_and_stay_frozen_outside_train_only(tmp_path):
    given = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.ReLU(), torch.nn.Linear(16, 10))
    save_file(given.state_dict(), tmp_path / "start.safetensors")
    np.savez(tmp_path / "blobs.npz", **dict(zip("xy", blobs(), strict=True)))
    model_file(tmp_path, "def Net(): return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))")
    document = tiny(
        data__source="blobs.npz",
        prior__model="net.py:Net",
        prior__weights="start.safetensors",
        prior__train_only="head",
    )
    with pytest.raises(pbtune.InputError, match="weights_never_saw_data"):
        pbtune.check(write_study(tmp_path / "s.yaml", document))
    document["prior"]["weights_never_saw_data"] = True
    folder = run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs")
    assert torch.equal(load_file(folder.bundle / "drawn.safetensors")["0.weight"], given[0].weight)
    assert any("never saw" in text for text in folder.certificate["assumptions"])


@pytest.mark.slow
def test_a_pretrained_backbone_frozen_and_fine_tuned(tmp_path):
    hub, name = pytest.importorskip("huggingface_hub"), "timm/resnet18.a1_in1k"
    if not isinstance(cached := hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    prior = {"backbone": name, "backbone_size": 32, "weights_never_saw_data": True, "noise_on": "head", "epochs": 1}
    for frozen in (True, False):
        study = tiny(name=str(frozen))
        study["prior"] |= prior | {"frozen": frozen, "model": "linear", "variance": [1e-6, 1e-5][: 1 + frozen]}
        folder = run(study, tmp_path / str(frozen), pictures(60))
        stem, key = ("drawn-features", "network.conv1.weight") if frozen else ("drawn", "backbone.network.conv1.weight")
        assert (
            torch.equal(load_file(folder.bundle / f"{stem}.safetensors")[key], load_file(cached)["conv1.weight"])
            == frozen
        )
        assert pbtune.verify(folder.bundle).risks_measured
