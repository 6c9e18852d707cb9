"""The optimisers are torch's own, without the cost of its classes."""

from functools import partial

import pytest
import torch

from pbtune.learning.optimizers import OPTIMIZERS, group, optimizer_tensors, restore_optimizer

TORCHS = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}


def groups():
    generator = torch.Generator().manual_seed(0)
    kernel, matrix, bias, unused = (torch.randn(shape, generator=generator) for shape in ((4, 3, 2, 2), (5, 7), 5, 2))
    kernel = kernel.to(memory_format=torch.channels_last)
    made = [group([kernel, matrix], 0.1, 0.05), group([unused, bias], 0.03)]
    for each in (kernel, matrix, bias, unused):
        each.requires_grad_()
    return made, [kernel, matrix, bias]


def take_steps(optimizer, used, count):
    for _ in range(count):
        optimizer.zero_grad()
        sum(each.sin().square().sum() for each in used).backward()
        optimizer.step()


@pytest.mark.parametrize("name", TORCHS)
def test_an_optimiser_goes_on_from_the_state_of_torchs_and_takes_the_same_steps(name):
    (theirs, expected), (fresh, first), (resumed, second) = groups(), groups(), groups()
    reference = TORCHS[name](theirs, fused=True)
    take_steps(reference, expected, 2)
    with torch.no_grad():
        for parameter, value in zip(second, expected, strict=True):
            parameter.copy_(value)
    stored = reference.state_dict()["state"]
    tensors = {f"{place}.{key}": value.contiguous() for place in stored for key, value in stored[place].items()}
    restore_optimizer(later := OPTIMIZERS[name](resumed), tensors)
    take_steps(later, second, 3)
    take_steps(reference, expected, 3)
    take_steps(whole := OPTIMIZERS[name](fresh), first, 5)
    assert all(map(torch.equal, first, expected)) and all(map(torch.equal, second, expected))
    assert optimizer_tensors(whole).keys() == tensors.keys()
