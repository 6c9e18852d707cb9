"""The loop trains with any torch optimiser and scheduler, and resumes exactly from their stored state."""

from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn, optim
from torch.optim import lr_scheduler

from pbtune.data.rows import PriorRows
from pbtune.errors import InputError
from pbtune.training.loop import Loop
from pbtune.training.optimizers import OPTIMIZERS, SCHEDULES

EPOCHS, STEPS = 3, 12
TORCHS_OPTIMIZERS = (
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adamax",
    "LBFGS",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
)
TORCHS_SCHEDULES = {
    "one-cycle": lambda optimizer, steps: lr_scheduler.OneCycleLR(optimizer, 0.1, steps),
    "cyclic": lambda optimizer, steps: lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 3, mode="triangular2"),
    "milestones": lambda optimizer, steps: lr_scheduler.MultiStepLR(optimizer, [2, 6, 9]),
    "restarts": lambda optimizer, steps: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3, 2),
    "numpy": lambda optimizer, steps: lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / steps)),
    "sequential": lambda optimizer, steps: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, steps)], [6]
    ),
}


class Training:
    """A small convolutional network in a loop, which notes the learning rate of each step."""

    def __init__(self, make_optimizer, schedule, layout=torch.channels_last):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 2)).to(memory_format=layout)
            rows = PriorRows(torch.randn(16, 2, 3, 3), torch.arange(16) % 2, np.arange(16), torch.device("cpu"))
        self.optimizer = make_optimizer(self.module.parameters(), lr=0.1)
        self.loop = Loop(rows=rows, optimizer=self.optimizer, schedule=schedule, batch_size=4, epochs=EPOCHS, seed=0)
        self.rates = []

    def loss(self, inputs, targets):
        self.rates.append(self.optimizer.param_groups[0]["lr"])
        return nn.functional.cross_entropy(self.module(inputs), targets)

    def train(self, *epochs):
        return [self.loop.run_epoch(epoch, self.loss) for epoch in epochs]


def assert_resumes_exactly(make, state_of=lambda training: training.loop.state()):
    whole, resumed = make(), make()
    whole.train(1)
    resumed.module.load_state_dict(whole.module.state_dict())
    resumed.loop.restore(load(save(state_of(whole))), 1)
    assert resumed.train(2) == whole.train(2)
    resumed.loop.restore(load(save(resumed.loop.state())), 2)
    assert resumed.train(3) == whole.train(3)
    torch.testing.assert_close(resumed.module.state_dict(), whole.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_built_in_optimiser_learns_and_resumes_exactly(name):
    make = partial(Training, OPTIMIZERS[name], SCHEDULES["one-cycle"])
    first, _, last = make().train(1, 2, 3)
    assert last < first
    assert_resumes_exactly(make)


@pytest.mark.parametrize("name", TORCHS_OPTIMIZERS)
def test_each_of_torchs_optimisers_resumes_exactly(name):
    assert_resumes_exactly(partial(Training, getattr(optim, name), SCHEDULES["cosine"], torch.contiguous_format))


@pytest.mark.parametrize("name", TORCHS_SCHEDULES)
def test_torchs_schedulers_resume_exactly(name):
    assert_resumes_exactly(partial(Training, OPTIMIZERS["sgd"], TORCHS_SCHEDULES[name]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_state_of_formats_1_and_2_resumes_with_its_moments_and_its_place_in_the_schedule(name):
    def as_released(training):
        states = training.optimizer.state_dict()["state"]
        return {
            f"{position}.{key}": tensor.contiguous()
            for position, state in states.items()
            for key, tensor in state.items()
            if key == "velocity" or "velocity" not in state
        }

    assert_resumes_exactly(partial(Training, OPTIMIZERS[name], SCHEDULES["one-cycle"]), as_released)


@pytest.mark.parametrize(("name", "peak"), [("cosine", 0), ("one-cycle", 2)])
def test_a_schedule_spans_all_epochs_and_wastes_no_step(name, peak):
    training = Training(OPTIMIZERS["sgd"], SCHEDULES[name])
    training.train(1, 2, 3)
    assert (len(training.rates), np.argmax(training.rates)) == (STEPS, peak)
    assert 0 < training.rates[-1] == min(training.rates) < 0.01 < 0.09 < max(training.rates) <= 0.1


def test_a_state_that_only_pickle_could_store_is_refused():
    training = Training(OPTIMIZERS["sgd"], SCHEDULES["constant"])
    training.optimizer.param_groups[0]["helper"] = range(3)
    with pytest.raises(InputError, match="holds a range"):
        training.loop.state()
