"""Bounds serve here as differentiable training objectives. No step of them waits for the device.

`risk` is a mini-batch's surrogate loss. `evidence` carries m, K and delta. `bound_parameter` is the objective's
own learned parameter on an unconstrained scale. [V] is Viallard et al. (2023).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pbtune.theory.bounds import CATONI_GRID, DivergenceName, Evidence, blanchard_grid_size
from pbtune.theory.kl_table import kl_inverse


def renyi(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return [V] equation I10."""
    return kl_inverse(risk, (divergence + evidence.maurer + math.log(8) - 2 * math.log(evidence.delta)) / evidence.m)


def seeger(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return the bound of Seeger (2002) and Maurer (2004) with KL; with l in its place, [V] equation I11."""
    return kl_inverse(risk, _complexity(divergence, evidence))


def blanchard(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return [V] equation I12, with b = e^bound_parameter."""
    b = bound_parameter.exp()
    union = evidence.union + math.log(blanchard_grid_size(evidence.m))
    return kl_inverse(risk, ((1 + 1 / b) * divergence.clamp(min=0) + torch.log1p(b) + union) / evidence.m)


def catoni(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return [V] equation I13, with c = e^bound_parameter."""
    c = bound_parameter.exp()
    psi = (divergence + evidence.union + math.log(len(CATONI_GRID))) / evidence.m
    return torch.expm1(-c * risk - psi) / torch.expm1(-c)


def mcallester(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return McAllester's bound, from Seeger's by Pinsker's inequality ([V] section 2.4)."""
    return risk + torch.sqrt(_complexity(divergence, evidence) / 2)


def quadratic(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return the quadratic bound of Pérez-Ortiz et al. (2021)."""
    half = _complexity(divergence, evidence) / 2
    return (torch.sqrt(risk + half) + torch.sqrt(half)).square()


def lambda_bound(risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor) -> Tensor:
    """Return the PAC-Bayes-lambda bound of Thiemann et al. (2017), with lambda = 2 sigmoid(bound_parameter)."""
    weight = 2 * bound_parameter.sigmoid()
    return (risk + _complexity(divergence, evidence) / weight) / (1 - weight / 2)


def _complexity(divergence: Tensor, evidence: Evidence) -> Tensor:
    return (divergence + evidence.maurer) / evidence.m


@dataclass(frozen=True)
class Objective:
    formula: Callable[..., Tensor]
    divergence: DivergenceName
    parameter_starts: tuple[float, ...] = ()  # none where it has no parameter of its own

    def first_parameter(self, evidence: Evidence) -> Tensor:
        """Return the best of the starts, for a posterior that is still its prior."""
        risk, still = torch.tensor(evidence.risk), torch.zeros(())
        starts = map(torch.tensor, self.parameter_starts)
        return min(starts, key=lambda start: float(self.formula(risk, still, evidence, start)), default=torch.zeros(()))


OBJECTIVES = {
    "seeger": Objective(seeger, "kl"),
    "renyi": Objective(renyi, "renyi2"),
    "rivasplata": Objective(seeger, "log-ratio"),
    "blanchard": Objective(blanchard, "log-ratio", tuple(math.log(b) for b in range(1, 20))),
    "catoni": Objective(catoni, "log-ratio", tuple(math.log(c) for c in CATONI_GRID)),
    "mcallester": Objective(mcallester, "kl"),
    "quadratic": Objective(quadratic, "kl"),
    "lambda": Objective(lambda_bound, "kl", (-4.0, -3.0, -2.0, -1.0, 0.0)),
}

# Not a bound, so it takes unbounded losses and has settings of its own.
GIBBS = "gibbs"


def gibbs(risk: Tensor, log_delta_n: Tensor, kl: Tensor, *, weight: float, gamma: float) -> Tensor:
    """Return equations 6 and 8 of the unbounded-losses paper: its minimiser is the pseudo-posterior."""
    return risk + weight * log_delta_n + kl / gamma
