"""The core for a training loop of one's own."""

import doctest
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

import pbtune
from pbtune import core
from pbtune.core import GaussianPosterior, bounded_cross_entropy
from pbtune.theory import bounds
from pbtune.theory.objectives import OBJECTIVES
from tests.certificate import formulas
from tests.support import ROOT, blobs

INPUTS, LABELS = map(torch.from_numpy, blobs())
ALL_ELSE = "ray optuna mlflow pandas pydantic ruamel safetensors filelock typer rich PIL sklearn psutil matplotlib"


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).double()


def trained(module, name="seeger", steps=40, **options):
    torch.manual_seed(0)
    posterior = GaussianPosterior(module, **{"variance": 0.05} | options).train()
    optimizer = torch.optim.AdamW(posterior.parameters(), lr=0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        posterior.objective(bounded_cross_entropy(posterior(INPUTS), LABELS).mean(), m=3000, name=name).backward()
        optimizer.step()
    return posterior


def test_the_example_needs_only_torch_numpy_and_scipy_and_its_bound_holds_on_fresh_rows():
    example = (ROOT / "examples" / "own_loop.py").read_text()
    assert len(example.splitlines()) <= 40
    fresh = """
fresh = torch.randn(100_000, 10)
truth = fresh[:, 0] * fresh[:, 1] > 0
errors = [(each(fresh).argmax(1) != truth).float().mean() for each in (certificate.network, model)]
assert errors[0] < min(certificate.bound, errors[1]) and certificate.bound < 0.25, (errors, certificate.bound)
"""
    program = f"import sys; sys.modules.update(dict.fromkeys({ALL_ELSE.split()}))\n{example}{fresh}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "is at most" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("module", [core, bounds])
def test_the_docstrings_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert (failed, attempted > 0) == (0, True)


def test_divergences_and_the_bound_are_those_of_the_returned_network():
    module = nn.Linear(6, 3)
    posterior = trained(module, learn_variance=True)
    prior = Normal(flat(module), math.sqrt(0.05))
    learned = Normal(prior.mean + posterior.move.detach(), prior.stddev * posterior.log_scale.detach().exp())
    assert posterior.kl().item() == pytest.approx(kl_divergence(learned, prior).sum().item(), rel=1e-4)
    certificate = posterior.certify(INPUTS, LABELS, method="rivasplata", priors=7, draws=4, delta=0.1)
    drawn = flat(certificate.network)
    log_ratio = (learned.log_prob(drawn) - prior.log_prob(drawn)).sum().item()
    error = (certificate.network(INPUTS).argmax(1) != LABELS).double().mean().item()
    found = {"risk": error, "rows": 300, "delta": 0.1 / 4, "candidates": 7, "divergence": log_ratio}
    assert certificate.bound == pytest.approx(formulas.unit_bound(found | {"method": "rivasplata"}), abs=1e-5)


def test_asking_again_gives_the_same_draw_and_another_posterior_another():
    posterior = GaussianPosterior(nn.Linear(6, 3), variance=0.05)
    first, again = (flat(posterior.certify(INPUTS.numpy(), LABELS.numpy()).network) for _ in range(2))
    posterior.move.data[0] += 1e-3
    assert torch.equal(first, again)
    assert (first - flat(posterior.certify(INPUTS, LABELS).network)).std() > 0.1


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_learns(name):
    torch.manual_seed(0)
    assert trained(nn.Linear(6, 3), name).certify(INPUTS, LABELS).empirical_risk < 0.25


def test_training_changes_neither_the_prior_nor_what_gets_no_noise():
    module = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    drawn = trained(module, noise_on="head").certify(INPUTS, LABELS).network.state_dict()
    assert {name for name in before if not torch.equal(before[name], drawn[name])} == {"3.weight", "3.bias"}
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


def test_a_regression_is_certified_for_its_clipped_loss():
    certificate = GaussianPosterior(nn.Linear(6, 1), variance=1e-4).certify(
        INPUTS, INPUTS[:, 0], loss="absolute", clip=2
    )
    losses = (certificate.network(INPUTS)[:, 0] - INPUTS[:, 0]).abs().clamp(max=2)
    assert certificate.empirical_risk == pytest.approx(losses.mean().item(), rel=1e-5)
    assert certificate.empirical_risk < certificate.bound < 2


class Centring(nn.Linear):
    def forward(self, rows):
        return super().forward(rows - rows.mean(0))


@pytest.mark.parametrize(
    ("module", "targets", "options", "message"),
    [
        (Centring(6, 3), LABELS, {}, "depends on the other rows"),
        (nn.Linear(6, 2), LABELS, {}, "one logit for each class"),
        (nn.Linear(6, 3), LABELS[:5], {}, "one target for each row"),
        (nn.Linear(6, 3), LABELS - 1, {}, "classes from 0"),
        (nn.Linear(6, 3), LABELS, {"method": "holdout"}, "method must be one of"),
        (nn.Linear(6, 3), LABELS, {"priors": 0}, "priors must be"),
        (nn.Linear(6, 1), LABELS, {"loss": "squared"}, "clip must be"),
        (nn.Linear(6, 1), LABELS, {"loss": "squared", "clip": 1, "method": "binomial"}, "method must be one of"),
        (nn.Linear(6, 1), np.full(300, np.nan), {"loss": "squared", "clip": 1}, "finite"),
    ],
)
def test_what_could_not_be_certified_is_refused(module, targets, options, message):
    with pytest.raises(pbtune.InputError, match=message):
        GaussianPosterior(module, variance=0.01).certify(INPUTS, targets, **options)
