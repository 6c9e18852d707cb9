"""These are the divergences of Q = N(w, s^2) from P = N(v, sigma^2), summed over the weights.

All take `shift` = (w - v)/sigma and `log_scale` = ln(s/sigma), which is None where s = sigma. In
float32 they give training its gradients; in float64 they go into certificates.
"""

import math
from bisect import bisect_left
from functools import cache

import torch
from torch import Tensor

from pbtune.common.heartbeat import beat

_LARGEST_ALPHA = 1e6
_ALPHAS = [1 + 10 ** (eighths / 8) for eighths in range(-32, 33)]  # a factor of 1.33 loses under 1%
_PART = 1 << 15  # weights, whose intermediate values stay in a processor's cache


def kl(shift: Tensor, log_scale: Tensor | None) -> Tensor:
    """Return KL(Q||P), as in Viallard et al. (2023), Corollary 8."""
    means = shift.dot(shift) / 2
    if log_scale is None:
        return means
    return means + (torch.expm1(2 * log_scale) / 2 - log_scale).sum().clamp(min=0)


def renyi(shift: Tensor, log_scale: Tensor | None, alpha: float) -> Tensor:
    """Return D_alpha(Q||P) (Gil, Alajaji and Linder, 2013); infinite once s^2 >= sigma^2 alpha/(alpha - 1)."""
    if log_scale is None:
        return alpha * shift.dot(shift) / 2
    excess = (1 - alpha) * torch.expm1(2 * log_scale)
    terms = alpha / 2 * shift.square() / (1 + excess) - torch.log1p(excess) / (2 * (alpha - 1)) - log_scale
    return torch.where(excess > -1, terms, math.inf).sum().clamp(min=0)


def log_ratio(shift: Tensor, log_scale: Tensor | None, normals: Tensor) -> Tensor:
    """Return l = ln Q(h)/P(h) at h = w + s * normals, as in Viallard et al. (2023), Corollary 7."""
    if log_scale is None:
        return shift.dot(shift) / 2 + shift.dot(normals)
    spread = (torch.expm1(2 * log_scale) * normals.square() / 2 - log_scale).sum()
    return shift.dot(shift) / 2 + shift.dot(log_scale.exp() * normals) + spread


def best_alpha(shift: Tensor, log_scale: Tensor | None, delta: float) -> float:
    """Return the order that makes Theorem 2' tightest. It reads Q and P alone, so it precedes the draw."""
    confidence = math.log(2) - math.log(delta)
    if log_scale is None:
        squared = float(shift.dot(shift))
        return min(1 + math.sqrt(2 * confidence / squared), _LARGEST_ALPHA) if squared else _LARGEST_ALPHA

    parts = list(zip(shift.split(_PART), log_scale.split(_PART), strict=True)) if shift.is_cpu else [(shift, log_scale)]

    @cache
    def complexity(position: int) -> float:
        beat()
        alpha = _ALPHAS[position]
        return sum(float(renyi(shifts, scales, alpha)) for shifts, scales in parts) + alpha / (alpha - 1) * confidence

    def stops_falling(position: int) -> bool:
        return complexity(position) <= complexity(position + 1)

    # (alpha - 1) D_alpha is convex in alpha (van Erven and Harremoës, 2014, Corollary 2), so the term has one valley.
    return _ALPHAS[bisect_left(range(len(_ALPHAS) - 1), True, key=stops_falling)]
