"""Whatever a module returns is read in one way, and `check` finds what fails only in training."""

from pathlib import Path

import numpy as np
import pytest
import torch

import pbtune
from pbtune.core import GaussianPosterior, bounded_cross_entropy
from tests.learning import modules
from tests.support import blobs, run, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
INPUTS, LABELS = blobs(120)[0], blobs(120)[1] % 2


def study(folder, source, **changes):
    (folder / "net.py").write_text(f"{Path(modules.__file__).read_text()}\n{source}\n")
    return tiny(**{"prior__model": f"{folder}/net.py:Net"} | changes)


def returning(folder, kind, **changes):
    return study(folder, f"def Net(): return Returning({kind!r})", **changes)


@pytest.mark.parametrize("kind", modules.RETURNS)
def test_each_usual_output_is_read_as_the_plain_logits_are(tmp_path, kind):
    found = []
    for name, factory in (("plain", lambda: modules.Plain(2)), ("other", lambda: modules.Returning(kind))):
        torch.manual_seed(0)
        module = factory()
        drawn = GaussianPosterior(module, variance=0.01).certify(INPUTS, LABELS)
        given = pbtune.certify(
            (INPUTS, LABELS), model=module, classes=["0", "1"], out=tmp_path / name, workspace=tmp_path / f"runs-{name}"
        )
        found.append((drawn.bound, given.certificate["bound"]))
    assert found[0] == found[1]
    pbtune.check(returning(tmp_path, kind, prior__batch_size=1, posterior__batch_size=1), data=(INPUTS, LABELS))


def test_an_own_loop_gets_a_traced_modules_tuple():
    posterior = GaussianPosterior(torch.jit.trace(modules.Returning("tuple"), torch.zeros(2, 6)), variance=0.01)
    assert [each.shape[1] for each in posterior(torch.tensor(INPUTS))] == [2, 6]


def test_a_single_logit_speaks_for_the_second_class(tmp_path):
    labels = np.where(INPUTS[:, 0] > 1, "yes", "no")
    done = run(returning(tmp_path, "one logit", prior__epochs=10), tmp_path, (INPUTS, labels))
    network = pbtune.load(done.bundle, allow_code=True)
    assert (network.predict(INPUTS) == labels).mean() > 0.75 > (labels == "no").mean()
    assert pbtune.verify(done.bundle, allow_code=True).risks_measured
    single, targets = torch.tensor([2.0, -1.0]), torch.tensor([1, 1])
    both = torch.tensor([[0.0, 2.0], [0.0, -1.0]])
    assert torch.equal(bounded_cross_entropy({"logits": single}, targets), bounded_cross_entropy(both, targets))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("two that fit", r"more than one tensor.*output\[1\].*under the key 'logits'"),
        ("none that fits", r"no tensor has the shape.*'features'"),
        ("probability", "remove the final sigmoid"),
    ],
)
def test_an_unclear_output_is_refused(tmp_path, kind, cause):
    with pytest.raises(pbtune.InputError, match=cause):
        pbtune.check(returning(tmp_path, kind), data=(INPUTS, LABELS))
    with pytest.raises(pbtune.InputError, match=cause):
        GaussianPosterior(modules.Returning(kind), variance=0.01).certify(INPUTS, LABELS)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_may_name_its_features(tmp_path, frozen):
    source = """
class Net(Plain):
    def __init__(self):
        super().__init__()
    def forward(self, x):
        return {"last_hidden_state": x, "pooler_output": super().forward(x)}
"""
    changes = {"prior__model": "linear", "prior__backbone": f"{tmp_path}/net.py:Net", "prior__frozen": frozen}
    done = run(study(tmp_path, source, **changes), tmp_path, (INPUTS, LABELS))
    assert list(pbtune.load(done.bundle, allow_code=True).module.parameters())[-2].shape == (2, 3)


def plain_with(forward):
    return f"class Net(Plain):\n    def forward(self, x):\n        z = super().forward(x)\n        {forward}"


NORMED = "def Net(): return nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))"
GLOBAL = """
KEPT = []
class Net(Plain):
    def __init__(self):
        super().__init__()
        self.number = len(KEPT)
        KEPT.append(self.out.weight)
    def forward(self, x):
        return self.hidden(x) @ KEPT[self.number].T
"""


@pytest.mark.parametrize(
    ("source", "changes", "cause"),
    [
        (NORMED, {"prior__batch_size": [20, 1]}, "prior.batch_size = 1: the prior cannot train on one row"),
        (NORMED, {"prior__split": [0.5, 0.02]}, "prior.split: the prior cannot train on one row"),
        (plain_with("return z[:, :2] if self.training else z"), {}, "step of the prior fails: .* 3 logits"),
        (plain_with("return (x[:, :3] * self.out.bias, z) if self.training else z"), {}, "main output first"),
        (plain_with("return z if self.training else z.sigmoid().mul_(2)"), {}, "step of the posterior .* inplace"),
        ("def Net(): return torch.jit.script(Recurrent())", {}, "without torch.jit.script"),
        ("def Net(): return torch.jit.trace(nn.Sequential(nn.Dropout(), Plain()), torch.zeros(2, 6))", {}, "plain"),
        (GLOBAL, {}, "global variable"),
    ],
)
def test_check_refuses_what_would_fail_or_mislead_in_training(tmp_path, source, changes, cause):
    with pytest.raises(pbtune.InputError, match=cause):
        pbtune.check(study(tmp_path, source, **changes), data=blobs(60))


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        (NORMED, {"prior__batch_size": 29, "posterior__batch_size": 1}),
        (NORMED, {"prior__batch_size": 1, "prior__epochs": 0}),
        (plain_with("return z.view(20, 3) if self.training else z"), {}),
        (plain_with("return (x[:, :3] * self.out.bias if self.training else z), x"), {}),
        (plain_with("assert not (self.training and x.any()); return z + torch.rand(1) * 0"), {}),
        (plain_with("return z, x + torch.randn_like(x)"), {}),
    ],
    ids=["a last batch of one row", "no training", "one batch size only", "a dropped layer", "no real row", "random"],
)
def test_check_passes_what_trains_and_moves_no_random_stream(tmp_path, source, changes):
    state = torch.get_rng_state()
    pbtune.check(study(tmp_path, source, **changes), data=blobs(60))
    assert torch.equal(torch.get_rng_state(), state)
