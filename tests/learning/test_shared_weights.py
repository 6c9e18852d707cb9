"""Noise reaches every use of a weight, never stays in the prior, and is paid for once."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pbtune
from pbtune.core import GaussianPosterior, bounded_cross_entropy
from pbtune.gaussian.training_noise import OutputNoise
from pbtune.gaussian.weights import WeightSpace, load_tensors, select_parameters, tensor_digest, tensors_of
from pbtune.models.placement import move
from pbtune.models.registry import call_factory
from tests.learning import modules
from tests.support import blobs, run_as_released, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|weight_norm)")
INPUTS, LABELS = map(torch.tensor, blobs(60))
ALL = modules.SECOND_NAMES + modules.SHARING


def built(factory):
    torch.manual_seed(0)
    return call_factory(factory, {}, (6,), 3).eval()


@pytest.mark.parametrize("factory", ALL)
def test_sampled_weights_act_as_loaded_ones_and_leave_no_trace(factory):
    module, other = built(factory), built(factory)
    space, before, outputs = WeightSpace(module), tensor_digest(tensors_of(module)), module(INPUTS)
    assert space.size == sum(each.numel() for each in module.parameters())
    draw = (space.flatten() + torch.randn(space.size)).requires_grad_()
    sampled = space.call(space.unflatten(draw), INPUTS)
    load_tensors(other, space.tensors_at(draw.detach()))
    loaded = other(INPUTS)
    assert torch.allclose(sampled, loaded, atol=1e-5)
    assert not torch.allclose(sampled, outputs, atol=0.1)
    gradients = torch.autograd.grad(loaded.sum(), list(other.parameters()))
    expected = torch.cat([each.reshape(-1) for each in gradients])
    assert torch.allclose(torch.autograd.grad(sampled.sum(), draw)[0], expected, atol=1e-3)
    with pytest.raises(RuntimeError):
        space.call(space.unflatten(draw), INPUTS[:1, :5])
    assert tensor_digest(tensors_of(module)) == before
    assert torch.equal(module(INPUTS), outputs)


def own_loop(module):
    torch.manual_seed(1)
    posterior = GaussianPosterior(module, variance=0.01)
    optimizer = torch.optim.SGD(posterior.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        posterior.objective(bounded_cross_entropy(posterior(INPUTS), LABELS).mean(), m=60).backward()
        optimizer.step()
    return posterior.certify(INPUTS, LABELS, draws=2)


@pytest.mark.parametrize("factory", ALL)
def test_an_own_loops_network_is_the_measured_one_and_shares_nothing_with_the_module(factory):
    torch.manual_seed(0)
    module = factory()
    result = own_loop(module)
    if factory in modules.SECOND_NAMES:
        assert result.bound == own_loop(built(modules.Plain)).bound
    assert all(each.grad is None for each in module.parameters())
    outputs = result.network(INPUTS)
    assert result.empirical_risk == pytest.approx(float((outputs.argmax(1) != LABELS).double().mean()))
    for parameter in module.parameters():
        parameter.data.zero_()
    assert torch.equal(result.network(INPUTS), outputs)


def test_an_own_loop_refuses_what_it_cannot_copy_or_put_noise_on():
    module = modules.Plain()
    module.scale = module.out.bias.mul
    with pytest.raises(pbtune.InputError, match="original's layers"):
        GaussianPosterior(module, variance=0.01)
    with pytest.raises(pbtune.InputError, match="without torch.jit.script"):
        GaussianPosterior(torch.jit.script(modules.Recurrent()), variance=0.01)(INPUTS)


def test_distributed_data_parallel_is_only_a_wrapper():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def distributed():
        return nn.parallel.DistributedDataParallel(modules.Plain())

    with pytest.raises(pbtune.InputError, match="return the plain module"):
        built(distributed)
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        assert own_loop(built(distributed)).bound == own_loop(built(modules.Plain)).bound
    finally:
        torch.distributed.destroy_process_group()


def study_of(folder, name, **changes):
    """A factory's name seeds its weights, so all get the same."""
    folder.mkdir()
    (folder / "net.py").write_text(f"{Path(modules.__file__).read_text()}\nNet = {name}\n")
    settings = {"prior__variance": 0.01, "prior__batch_size": 50, "certificate__draws": 2} | changes
    return run_as_released(tiny(prior__model=f"{folder}/net.py:Net", **settings), folder, blobs(200))


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (["Unused", "Closed", "parallel", "scripted"], {}),
        (["Unused"], {"prior__noise_on": "head", "posterior__sampling": "outputs"}),
    ],
)
def test_second_names_and_wrappers_change_no_certificate(tmp_path, names, changes):
    def figures(study):
        return [study.certificate[kind][key] for kind in ("drawn", "holdout") for key in ("bound", "empirical_risk")]

    plain = figures(study_of(tmp_path / "plain", "Plain", **changes))
    for name in names:
        study = study_of(tmp_path / name, name, **changes)
        assert figures(study) == plain
        assert pbtune.verify(study.bundle, allow_code=True).risks_measured


@pytest.mark.parametrize(
    ("name", "reader", "is_warned"), [("Unused", 1, True), ("Unused", 2, False), ("Plain", 1, False)]
)
def test_an_earlier_study_with_a_second_name_is_warned_of(tmp_path, name, reader, is_warned):
    study = study_of(tmp_path / name, name, versions={"reader": reader})
    for shown in (study.status()["warnings"], pbtune.verify(study.bundle).warnings):
        assert any("'hidden.weight' is also called" in text for text in shown) == is_warned


def test_head_is_the_last_layer_by_its_first_name_but_for_reader_1():
    assert select_parameters(modules.Unused(), ["head"]) == ["out.weight", "out.bias"]
    assert select_parameters(modules.Unused(), ["head"], by_first_name=False) == ["hidden.weight", "hidden.bias"]


@pytest.mark.parametrize("factory", [modules.Listed, modules.Closed, modules.tied])
def test_sampling_outputs_spreads_a_rows_logits_as_sampling_weights_does(factory):
    space = WeightSpace(built(factory))
    mean, noise = space.flatten(), OutputNoise(space)

    def outputs():
        return space.call(space.unflatten(mean + 0.3 * torch.randn_like(mean)), INPUTS[:1])

    expected = torch.cat([outputs() for _ in range(400)]).std(0)
    with noise.applied(space.unflatten(mean), space.unflatten(torch.full_like(mean, 0.09))):
        found = torch.cat([outputs() for _ in range(400)]).std(0)
    np.testing.assert_allclose(found, expected, rtol=0.2)


def test_a_shared_buffer_stays_shared():
    def factory():
        module = modules.Plain()
        for layer, name in ((module.hidden, "count"), (module.out, "count"), (module.out, "again")):
            layer.register_buffer(name, getattr(module.hidden, "count", torch.zeros(1, dtype=torch.float64)))
        return module

    module = move(built(factory), torch.device("meta"))
    assert module.hidden.count is module.out.count is module.out.again
