"""Weights load as people save them, for a study and for `certify`."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from pbtune import InputError
from pbtune.adapters.torch_model import load_weights
from pbtune.gaussian.weights import tensor_digest
from pbtune.training.checkpoints import read_weights
from pbtune.training.weight_names import start_from
from tests.learning.modules import Plain, Unused
from tests.support import blobs, run, tiny

STATE, OTHER = Plain().state_dict(), Plain().state_dict()
OPTIMIZER = {"state": {0: {"exp_avg": torch.zeros(8, 6)}}, "param_groups": [{"lr": 0.1}]}
SETTINGS = [argparse.Namespace(lr=1), Path("data"), np.float64(0.5), np.ones(2), defaultdict(list, a=[1]), nn.ReLU()]


def under(prefix, state=STATE):
    return {prefix + name: tensor for name, tensor in state.items()}


def saved(folder, content):
    torch.save(content, folder / "saved.ckpt")
    return folder / "saved.ckpt"


def for_a_study(module, path):
    start_from(module, read_weights(path), reader=2)


def values(module):
    return [each.tolist() for each in module.parameters()]


@pytest.mark.parametrize("load", [for_a_study, load_weights])
@pytest.mark.parametrize(
    "content",
    [
        STATE,
        under("module."),
        under("_orig_mod.module."),
        {name.replace("out.", "out._orig_mod."): tensor for name, tensor in STATE.items()},
        {"state_dict": under("model.net.") | {"loss.weight": torch.ones(3)}, "hyper_parameters": SETTINGS},
        {"epoch": 3, "model_state_dict": STATE, "optimizer": OPTIMIZER, "loss": torch.tensor(0.1), "a": SETTINGS[:5]},
        {"run": {"model": under("module.")}, "best": STATE},
        {"model_state_dict": STATE, "loss": nn.CrossEntropyLoss(torch.ones(3)), "activation": nn.ReLU},
        (STATE, OPTIMIZER),
    ],
)
def test_a_usual_checkpoint_loads(tmp_path, content, load):
    for module in (Plain(), Unused(), nn.DataParallel(Plain()), nn.ModuleDict({"own": Plain()})):
        load(module, saved(tmp_path, content))
        assert values(module) == [each.tolist() for each in STATE.values()]


@pytest.mark.parametrize("load", [for_a_study, load_weights])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"model": STATE, "ema": OTHER}, "more than one network.*'model.', 'ema.'"),
        ({"state_dict": under("net.") | under("ema.module.", OTHER)}, "more than one network.*'net.', 'ema."),
        (
            under("model.", STATE | {"hidden.bias": torch.ones(2)}),
            r"'model.hidden.bias' has the shape \(2,\), .*\(8,\)",
        ),
        (nn.Sequential(nn.Linear(6, 8)).state_dict(), "lack 'hidden.weight'.* have '0.weight'"),
        ({"epoch": 3, "optimizer": OPTIMIZER}, "no state dict"),
        (STATE | {"out._extra_state": {"scale": 2}}, "out._extra_state is a part of the model"),
        ({"model": Plain(), "ema": STATE}, "whole pickled module"),
    ],
)
def test_a_wrong_file_says_what_is_in_the_way(tmp_path, content, cause, load):
    with pytest.raises(InputError, match=cause):
        load(Plain(), saved(tmp_path, content))


def test_only_a_study_takes_a_part_of_the_weights(tmp_path):
    for module, state, cause in (
        (Plain(5), STATE, "has the shape"),
        (Plain(), STATE | {"more": torch.ones(1)}, "more"),
    ):
        for_a_study(module, path := saved(tmp_path, under("model.", state)))
        assert torch.equal(module.hidden.weight, STATE["hidden.weight"])
        with pytest.raises(InputError, match=cause):
            load_weights(module, path)


@pytest.mark.parametrize("content", [{"state_dict": STATE, "state_dict_ema": OTHER}, STATE | under("ema.", OTHER)])
def test_a_file_that_always_loaded_names_the_weights_that_are_left_out(tmp_path, caplog, content):
    for_a_study(module := Plain(), saved(tmp_path, content))
    assert tensor_digest(module.state_dict()) == tensor_digest(STATE)
    assert "ema" in caplog.text


def test_reader_1_starts_as_its_stored_priors_did():
    start_from(module := Plain(), {name.replace("out.", "out.module."): each for name, each in STATE.items()}, reader=1)
    assert [torch.equal(each, STATE[name]) for name, each in module.state_dict().items()] == [True, True, False, False]


def test_nothing_in_a_checkpoint_is_run(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    assert read_weights(saved(tmp_path, {"state_dict": STATE, "callback": Touching()})).keys() == STATE.keys()
    assert not (tmp_path / "touched").exists()


def test_a_study_starts_from_a_prefixed_file(tmp_path):
    save_file(under("model."), tmp_path / "start.safetensors")
    given = {"prior__weights": str(tmp_path / "start.safetensors"), "prior__weights_never_saw_data": True}
    done = run(tiny(prior__model="tests.learning.modules:Plain", prior__epochs=0, **given), tmp_path, blobs(60))
    assert tensor_digest(load_file(done.bundle / "holdout.safetensors")) == tensor_digest(STATE)
