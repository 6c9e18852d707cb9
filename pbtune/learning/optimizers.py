"""Optimisers, learning-rate schedules, and an optimiser's state as plain tensors.

They take the steps of torch's fused optimisers, bit for bit, through its functional interface. Its classes would
import its compiler, which costs each worker as much as torch itself.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from pbtune.learning.muon import muon_step

Group = dict[str, Any]
State = dict[str, Tensor]  # of one parameter, under the names that torch gives them; empty before its first step
Rule = Callable[[Group, list[Tensor], list[State]], None]  # moves a group's parameters that have a gradient

_WARM_UP = 0.2


class Optimizer:
    """Applies a rule to groups of parameters, and keeps its state."""

    def __init__(self, rule: Rule, groups: list[Group]) -> None:
        self.param_groups, self._rule = groups, rule
        self.parameters: list[Tensor] = [parameter for each in groups for parameter in each["params"]]
        self.state: dict[Tensor, State] = {parameter: {} for parameter in self.parameters}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        with torch.no_grad():
            for each in self.param_groups:
                if moved := [parameter for parameter in each["params"] if parameter.grad is not None]:
                    self._rule(each, moved, [self.state[parameter] for parameter in moved])


def _adam(group: Group, parameters: list[Tensor], states: list[State], *, decoupled: bool) -> None:
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
    adam(
        parameters,
        _gradients(parameters),
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
        fused=True,
        decoupled_weight_decay=decoupled,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        eps=1e-8,
        maximize=False,
    )


def _nesterov(group: Group, parameters: list[Tensor], states: list[State]) -> None:
    momenta: list[Any] = [state.get("momentum_buffer") for state in states]  # the first step fills them in
    sgd(
        parameters,
        _gradients(parameters),
        momenta,
        fused=True,
        weight_decay=group["weight_decay"],
        momentum=0.9,
        lr=group["lr"],
        dampening=0,
        nesterov=True,
        maximize=False,
    )
    for state, momentum in zip(states, momenta, strict=True):
        state["momentum_buffer"] = momentum


def _muon(group: Group, parameters: list[Tensor], states: list[State]) -> None:
    """Muon for convolution kernels, and AdamW for the rest."""
    for parameter, state in zip(parameters, states, strict=True):
        if parameter.ndim > 2:
            muon_step(parameter, state, group["lr"], group["weight_decay"])
        else:
            _adam(group, [parameter], [state], decoupled=True)


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if any(gradient.is_sparse for gradient in gradients):
        raise RuntimeError("the optimisers take no sparse gradients; build the layer with sparse=False")
    return gradients


OPTIMIZERS: dict[str, Callable[[list[Group]], Optimizer]] = {
    "adamw": partial(Optimizer, partial(_adam, decoupled=True)),
    "adam": partial(Optimizer, partial(_adam, decoupled=False)),
    "muon": partial(Optimizer, _muon),
    "sgd": partial(Optimizer, _nesterov),
}

# The share of the peak rate, by the share of the training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "one-cycle": lambda done: min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)),
}


def group(parameters: list[Tensor], peak: float, weight_decay: float = 0.0) -> Group:
    return {"params": parameters, "lr": peak, "peak": peak, "weight_decay": weight_decay}


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"{position}.{name}": value.detach().to("cpu", copy=True).contiguous()
        for position, parameter in enumerate(optimizer.parameters)
        for name, value in optimizer.state[parameter].items()
    }


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    optimizer.state = {parameter: {} for parameter in optimizer.parameters}
    for key, value in tensors.items():
        position, name = key.split(".")
        parameter = optimizer.parameters[int(position)]
        if name == "step":
            restored = value.to(parameter.device, torch.float32, copy=True)
        else:  # fused kernels take a moment to be laid out like its parameter, channels-last included
            restored = torch.empty_like(parameter.detach()).copy_(value)
        optimizer.state[parameter][name] = restored
