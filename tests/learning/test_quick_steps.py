"""What makes a posterior's step cheap changes nothing that it learns from."""

import math
from itertools import islice

import pytest
import torch
from scipy import stats

from pbtune.gaussian.training_noise import pooled_normals
from pbtune.gaussian.weights import WeightSpace
from pbtune.training.device import random_stream


@pytest.mark.parametrize("size", [5, 2000])
def test_pooled_noise_is_standard_normal_and_independent_for_each_weight(size):
    with random_stream(0, torch.device("cpu")):
        noise = torch.stack(list(islice(pooled_normals(torch.zeros(size)), 640))).double()
    assert noise.shape == (640, size)
    assert len(noise[:, 0].unique()) == 640
    assert stats.kstest(noise[:, 0], "norm").pvalue > 1e-3 < stats.kstest(noise[0], "norm").pvalue
    # Noise that came back for the same weight would add up, and training could learn to cancel it.
    assert stats.kstest(noise.sum(0) / math.sqrt(640), "norm").pvalue > 1e-3
    assert abs((noise[1:] * noise[:-1]).mean()) < 4 / math.sqrt(noise.numel())


def test_a_training_call_that_fails_leaves_the_module_its_own_weights():
    space = WeightSpace(module := torch.nn.Linear(3, 2))
    weights = space.unflatten(torch.ones(space.size, requires_grad=True))
    assert space.call(weights, torch.ones(1, 3)).tolist() == [[4, 4]]
    with pytest.raises(RuntimeError):
        space.call(weights, torch.ones(1, 4))
    assert [id(each) for each in module.parameters()] == [id(each) for each in space.parameters]
