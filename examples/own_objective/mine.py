"""An objective and a bound to compare with pbtune's. Each gets the arguments that its signature names."""

import math

import torch


def bernstein(risk, kl, m, priors, delta):
    """Return an objective: a relaxation of the kl bound that is tight at small risks. It gets tensors."""
    complexity = (kl + math.log(2 * priors * math.sqrt(m) / delta)) / m
    return risk + torch.sqrt(2 * risk * complexity) + 2 * complexity


def pinsker(risk, log_ratio, m, priors, delta):
    """Return a bound: the `rivasplata` bound, relaxed by Pinsker's inequality. It gets numbers."""
    return risk + math.sqrt(max(0, log_ratio + math.log(2 * priors * math.sqrt(m) / delta)) / (2 * m))
