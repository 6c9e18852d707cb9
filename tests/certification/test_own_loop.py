import pytest
import torch
from torch import nn

from pbtune.core import GaussianPosterior
from pbtune.theory.bounds import bound


class Thrifty(nn.Linear):
    """Writes each batch's outputs into the same memory."""

    def __init__(self):
        super().__init__(1, 2, bias=False)
        self.weight.data, self.memory = torch.tensor([[-1.0], [1.0]]), torch.zeros(4096, 2)

    def forward(self, inputs):
        return torch.matmul(inputs, self.weight.T, out=self.memory[: len(inputs)])


def test_a_module_that_uses_its_outputs_memory_again_is_measured_on_every_batch():
    inputs, labels = torch.ones(2048, 1), torch.ones(2048)
    inputs[:1024] = -1
    assert GaussianPosterior(Thrifty(), variance=1e-6).certify(inputs, labels).empirical_risk == 0.5


def test_priors_and_draws_are_paid_for():
    inputs = torch.linspace(-1, 1, 200)[:, None]
    found = GaussianPosterior(Thrifty(), variance=1.0).certify(inputs, inputs[:, 0] > 0.2, priors=6, draws=5, delta=0.1)
    assert found.bound == pytest.approx(bound("hammer", risk=found.empirical_risk, m=200, priors=6, delta=0.02))
