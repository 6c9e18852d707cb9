"""Modules as people write them. Each of SECOND_NAMES computes what `Plain` does, from the same first weights."""

import copy
from collections import namedtuple
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune


class Plain(nn.Module):
    def __init__(self, num_classes=3):
        super().__init__()
        self.hidden, self.out = nn.Linear(6, 8), nn.Linear(8, num_classes)

    def forward(self, x):
        return self.out(self.hidden(x).relu())


class Unused(Plain):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(self.hidden, nn.ReLU(), self.out)
        self.first = self.hidden


class Copied(Plain):
    def __init__(self):
        super().__init__()
        self.again = copy.copy(self.hidden)


class Listed(Plain):
    def __init__(self):
        super().__init__()
        self.steps, self.kept = [self.hidden], {"out": (self.out.weight, self.out.bias)}

    def forward(self, x):
        weight, bias = self.kept["out"]
        return functional.linear(self.steps[0](x).relu(), weight, bias=bias)


class Closed(Plain):
    def __init__(self):
        super().__init__()
        weight = self.out.weight
        self.first, self.rest = self.hidden.forward, lambda x, out=self.out: functional.linear(x, weight, out.bias)
        self.whole = lambda x: self.rest(self.first(x).relu())

    def forward(self, x):
        return self.whole(x)


def parallel():
    module = Plain()
    module.out = nn.DataParallel(module.out)
    return nn.DataParallel(module).cpu()  # on a machine with one GPU, it has moved there


def never_compile(graph, inputs):
    raise AssertionError


def compiled():
    module = Plain()
    module.hidden = torch.compile(module.hidden, backend=never_compile)
    module.out.compile(backend=never_compile)
    return torch.compile(module, backend=never_compile)


def scripted():
    return torch.jit.script(Plain())


def partly_scripted():
    module = Plain()
    module.hidden = torch.jit.script(module.hidden)
    return module


def traced():
    return torch.jit.trace(Plain(), torch.zeros(2, 6))


SECOND_NAMES = [Unused, Copied, Listed, Closed, parallel, compiled, scripted, partly_scripted, traced]


def used_twice():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(6, 3))


def tied():
    module = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 3))
    module[2].weight = module[0].weight
    return module


def normed():
    return nn.Sequential(
        parametrizations.weight_norm(nn.Linear(6, 6)),
        parametrizations.spectral_norm(nn.Linear(6, 6)),
        nn.utils.weight_norm(nn.Linear(6, 6)),
        prune.l1_unstructured(nn.Linear(6, 3), "weight", 0.3),
    )


def scripted_with_state():
    return torch.jit.script(nn.Sequential(*tied()[:3], nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(2, 3, batch_first=True)
        self.again = self.memory

    def forward(self, x):
        return self.memory(x.view(-1, 3, 2))[0][:, -1]


SHARING = [used_twice, tied, normed, scripted_with_state, Recurrent]

Both = namedtuple("Both", ["hidden", "scores"])


@dataclass
class Output:
    loss: torch.Tensor | None
    logits: torch.Tensor
    other: torch.Tensor


RETURNS = {
    "tuple": lambda z, x, training: (z, x),
    "list": lambda z, x, training: [x, (z.argmax(1), z.sum()), z],
    "named tuple": lambda z, x, training: Both(x, z),
    "dict": lambda z, x, training: {"other": -z, "logits": z},
    "object": lambda z, x, training: Output(None, z, -z),
    "more in training": lambda z, x, training: (z, -z) if training else z,
    "one logit": lambda z, x, training: z[:, 1:] - z[:, :1],
    "one squeezed logit": lambda z, x, training: ((z[:, 1] - z[:, 0]).squeeze(), x),
}
UNCLEAR = {
    "two that fit": lambda z, x, training: (z, -z),
    "none that fits": lambda z, x, training: {"features": x},
    "probability": lambda z, x, training: z[:, 1].sigmoid(),
}


class Returning(Plain):
    def __init__(self, kind):
        super().__init__(2)
        self.kind = kind

    def forward(self, x):
        return (RETURNS | UNCLEAR)[self.kind](super().forward(x), x, self.training)
