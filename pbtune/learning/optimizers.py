"""Optimisers, learning-rate schedules, and an optimiser's state as plain tensors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from pbtune.learning.muon import Muon

Groups = list[dict[str, Any]]

_WARM_UP = 0.2

OPTIMIZERS: dict[str, Callable[[Groups], Optimizer]] = {
    "adamw": lambda groups: AdamW(groups, fused=True),
    "adam": lambda groups: Adam(groups, fused=True),
    "muon": Muon,
    "sgd": lambda groups: SGD(groups, momentum=0.9, nesterov=True, fused=True),
}

# The share of the peak rate, by the share of the training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "one-cycle": lambda done: min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)),
}


def group(parameters: list[Tensor], peak: float, weight_decay: float = 0.0) -> dict[str, Any]:
    return {"params": parameters, "lr": peak, "peak": peak, "weight_decay": weight_decay}


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"{position}.{name}": value.detach().to("cpu", copy=True).contiguous()
        for position, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    parameters = [parameter for each in optimizer.param_groups for parameter in each["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        position, name = key.split(".")
        parameter = parameters[int(position)].detach()
        # Fused kernels take a moment to be laid out like its parameter, channels-last included.
        alike = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value.clone()
        state.setdefault(int(position), {})[name] = alike
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
