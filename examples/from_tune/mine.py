"""A researcher's own model and training code. `plain_tune.py` and `study.yaml` both use it, unchanged."""

import torch
from torch import nn
from torch.nn import functional


def make_model(in_features, num_classes, width=64):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_features, width), nn.GELU(), nn.Linear(width, num_classes))


class SignMomentum(torch.optim.Optimizer):
    """Steps against the sign of the gradient's running mean."""

    def __init__(self, parameters, lr, beta=0.9):
        super().__init__(parameters, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                mean = self.state[parameter].setdefault("mean", torch.zeros_like(parameter))
                parameter -= group["lr"] * mean.lerp_(parameter.grad, 1 - group["beta"]).sign()


def make_schedule(optimizer, steps):
    return torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0.01, total_iters=steps)


def mixup(inputs, targets, num_classes, alpha=0.2):
    share, partners = torch.distributions.Beta(alpha, alpha).sample().item(), torch.randperm(len(inputs))
    targets = functional.one_hot(targets, num_classes).float()
    return inputs.lerp(inputs[partners], share), targets.lerp(targets[partners], share)
