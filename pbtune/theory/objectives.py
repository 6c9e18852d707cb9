"""Bounds serve here as differentiable training objectives. No step of them waits for the device.

`risk` is a mini-batch's surrogate loss. `evidence` carries m, K and delta. `bound_parameter` is the objective's
own learned parameter on an unconstrained scale. [V] is Viallard et al. (2023).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbtune.theory.bounds import CATONI_GRID, DivergenceName, Evidence, blanchard_grid_size

_NEWTON_STEPS = 6
_Q_RANGE, _PSI_RANGE = (1e-12, 1 - 1e-9), (1e-12, 1e6)

Inverse = Callable[[Tensor, Tensor], Tensor]


def kl_inverse(q: Tensor, psi: Tensor) -> Tensor:
    """Return the kl inverse with its derivatives ([V] Appendix I.1). It is for training, and does not round up."""
    q, psi = q.double(), psi.double().clamp(*_PSI_RANGE)
    with torch.no_grad():
        p, by_q, by_psi = _solve(torch, q.clamp(*_Q_RANGE), psi)
    linear = by_q * q + by_psi * psi
    return p + (linear - linear.detach())


def kl_inverse_on_host(q: Tensor, psi: Tensor) -> Tensor:
    """Return the kl inverse of single numbers on the CPU, where a hundred of torch's operations cost as much as a small
    network.
    """
    at_q, at_psi = q.item(), psi.item()
    within = _clamped(at_psi, *_PSI_RANGE)
    with np.errstate(all="ignore"):
        p, by_q, by_psi = map(float, _solve(np, _clamped(at_q, *_Q_RANGE), within))
    if not math.isfinite(p + by_q + by_psi + at_psi):
        return kl_inverse(q, psi)
    by_psi *= within == at_psi
    return (q * by_q).add(psi, alpha=by_psi) + (p - by_q * at_q - by_psi * at_psi)


def _clamped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _solve(xp: Any, q: Any, psi: Any) -> tuple[Any, Any, Any]:
    """Return the p at which kl(q||p) = psi, and its derivatives by q and by psi. `xp` is torch or numpy."""
    rest = 1 - q
    level = psi - q * xp.log(q) - rest * xp.log(rest)
    # In x = -ln(1 - p), kl is convex and nearly linear far out, so Newton's method falls to the
    # root from any upper bound. Two such bounds make the start.
    relaxed = (q + xp.sqrt(2 * q * rest * psi) + 2 * rest * psi).clip(max=1)
    x = xp.minimum(-xp.log1p(-relaxed), level / rest)
    for _ in range(_NEWTON_STEPS):
        p = -xp.expm1(-x)
        x = x - (rest * x - q * xp.log(p) - level) * p / (p - q)
    p = -xp.expm1(-x)
    by_psi = p * xp.exp(-x) / (p - q)
    return p, by_psi * (x + xp.log(rest * p / q)), by_psi


def renyi(
    risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor, invert: Inverse = kl_inverse
) -> Tensor:
    """Return [V] equation I10."""
    return invert(risk, (divergence + evidence.maurer + math.log(8) - 2 * math.log(evidence.delta)) / evidence.m)


def seeger(
    risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor, invert: Inverse = kl_inverse
) -> Tensor:
    """Return the bound of Seeger (2002) and Maurer (2004) with KL; with l in its place, [V] equation I11."""
    return invert(risk, _complexity(divergence, evidence))


def blanchard(
    risk: Tensor, divergence: Tensor, evidence: Evidence, bound_parameter: Tensor, invert: Inverse = kl_inverse
) -> Tensor:
    """Return [V] equation I12, with b = e^bound_parameter."""
    b = bound_parameter.exp()
    union = evidence.union + math.log(blanchard_grid_size(evidence.m))
    return invert(risk, ((1 + 1 / b) * divergence.clamp(min=0) + torch.log1p(b) + union) / evidence.m)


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

    @property
    def inverts_kl(self) -> bool:
        """Tell whether its formula takes the kl inverse to use as a fifth argument."""
        return self.formula in (renyi, seeger, blanchard)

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
