"""As a training term, ln delta_n is the differentiable twin of `tails.log_delta_n`, in its smooth form.

Every step is a fixed sequence of tensor operations, so nothing waits for the device. Cases without a
value are computed on harmless stand-ins and masked afterwards, since a masked NaN still spoils a gradient.
Losses are measured in units of eps throughout, and the upper and lower tails are the two rows of a tensor.
"""

import math

import torch
from torch import Tensor

from pbtune.errors import InputError

_LARGEST_LOSS = 1e100
_GRID_POINTS = 16
_GRID_ROUNDS = 4
# This many standard errors out, ln delta_n is far below any floor and its gradient would overflow.
_FARTHEST = 1e6
_NO_TAIL = -1e300


def log_delta_n(losses: Tensor, *, eps: float, n: int, model: str) -> Tensor:
    """Return ln P(|mean of n losses - risk| >= eps), estimated from a mini-batch: [U] equation 12, corrected.

    The result is -inf where the model puts no mass that far out, and 0 where the batch supports no estimate
    (a non-finite loss, or a negative one under the Gamma model). In both cases the gradient is zero.
    """
    if model not in _MODELS:
        raise InputError(f"the tail model must be one of {', '.join(TAIL_MODELS)}, not {model!r}")
    if not 0 < eps < math.inf or n < 1 or losses.numel() == 0:
        raise InputError(f"delta_n needs a finite eps > 0, n >= 1 and some losses; got eps={eps}, n={n}")
    scaled = losses.flatten().double() / eps
    usable = scaled.abs() < _LARGEST_LOSS
    if model == "gamma":
        usable &= scaled >= 0
    scaled = torch.where(usable, scaled, 0.0)
    if len(scaled) == 1:
        scaled = scaled.expand(2)

    rate, spread, exists = _MODELS[model](scaled)
    u = spread * math.sqrt(n)
    exists = exists & (u < _FARTHEST)
    tails = torch.log(torch.special.erfcx(u / math.sqrt(2)) / 2) - n * rate
    total = torch.where(exists, tails, _NO_TAIL).logsumexp(0).clamp(max=0.0)
    total = torch.where(exists.any(), total, -math.inf)
    return torch.where(usable.all(), total, 0.0).to(torch.result_type(losses, 1.0))


def _centred(losses: Tensor) -> Tensor:
    # Taking the minimum off first makes constant losses exactly zero, however large they are.
    shifted = losses - losses.detach().min()
    return shifted - shifted.mean()


def _gamma(losses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return I, |t| sqrt(Lam''(t)) and whether t exists, for the Gamma law with the batch's mean and variance."""
    variance = _centred(losses).square().mean()
    varies = variance > _FARTHEST**-2
    variance = torch.where(varies, variance, 1.0)
    mean = torch.where(varies, losses.mean(), 1.0)
    step = torch.stack([1 / mean, -1 / mean])
    exists = varies & (step > -1)
    step = torch.where(exists, step, 0.0)
    rate = mean.square() / variance * (step - step.log1p())
    return rate, variance.rsqrt().expand(2), exists


def _empirical(losses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return I, |t| sqrt(Lam''(t)) and whether t exists, for the batch's own law."""
    centred = _centred(losses)
    sides = torch.stack([centred, -centred])
    # I and the spread do not depend on the unit of the losses, so the unit needs no gradient.
    reach = sides.detach().amax(1, keepdim=True)
    exists = reach > 1
    reach = torch.where(exists, reach, 2.0)
    stand_in = torch.linspace(0, 2, len(losses), dtype=losses.dtype, device=losses.device)
    gaps = torch.where(exists, 1 - sides / reach, stand_in)
    target = (1 - 1 / reach).clamp(1e-9, 1 - 1e-12)

    # One more Newton step, taken with a gradient, gives t the derivative that its equation implies.
    tilt = _solve(gaps.detach(), target)
    mean, variance = _moments(gaps, tilt)
    tilt = tilt + (mean - target) / variance.detach()

    rate = math.log(len(losses)) - tilt * target - (-tilt * gaps).logsumexp(1, keepdim=True)
    spread = tilt * _moments(gaps, tilt)[1].sqrt()
    return rate[:, 0], spread[:, 0], exists[:, 0]


def _moments(gaps: Tensor, tilt: Tensor) -> tuple[Tensor, Tensor]:
    weights = (-tilt * gaps).softmax(1)
    mean = (weights * gaps).sum(1, keepdim=True)
    return mean, (weights * (gaps - mean).square()).sum(1, keepdim=True).clamp(min=1e-60)


def _solve(gaps: Tensor, target: Tensor) -> Tensor:
    """Return the t at which gaps of minimum 0 and mean 1, weighted by exp(-t gap), have the mean `target`.

    Newton's method alone overshoots on heavy tails, so grids in ln t close in first: a grid costs as few
    operations as one bisection. The weighted mean lies between exp(-t max gap) and ln(rows)/t.
    """
    low = (-target.log() / gaps.amax(1, keepdim=True)).log()
    width = (math.log(gaps.shape[1]) / target).log() - low
    steps = torch.arange(1, _GRID_POINTS, dtype=gaps.dtype, device=gaps.device)
    exponents, excess = -gaps[:, None, :], (gaps - target)[:, :, None]
    for _ in range(_GRID_ROUNDS):
        width = width / _GRID_POINTS
        tilts = torch.addcmul(low, width, steps).exp()
        # exp is many times slower where it underflows.
        weights = (tilts[:, :, None] * exponents).clamp_(min=-200).exp_()
        low = low + width * (weights @ excess > 0).sum(1)
    tilt = (low + width / 2).exp()
    mean, variance = _moments(gaps, tilt)
    return (tilt + (mean - target) / variance).clamp(low.exp(), (low + width).exp())


_MODELS = {"empirical": _empirical, "gamma": _gamma}
TAIL_MODELS = tuple(_MODELS)
