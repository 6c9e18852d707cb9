"""The kl inverse for training, with its derivatives, read from a table. No certificate uses it.

Solving for it takes over a hundred operations, each of which is a kernel launch on a GPU, and reading its result on
the host would make every step wait. The table's values are within 0.2% of the true ones.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_REACH = 21.0  # the table covers logit(q) and ln(psi) from minus this to plus this
_POINTS = 384  # on each axis
_LEAST = 1e-10  # beyond the table, whose edge then counts
_NEWTON_STEPS = 6

_tables: dict[torch.device, Tensor] = {}


def kl_inverse(q: Tensor, psi: Tensor) -> Tensor:
    """Return the p at which kl(q||p) = psi, as a function that torch can differentiate."""
    arguments = torch.stack([q, psi]).double()
    with torch.no_grad():
        place = torch.stack([arguments[0].logit(_LEAST), arguments[1].clamp(min=_LEAST).log()]) / _REACH
        logarithms = functional.grid_sample(
            table_on(q.device), place.view(1, 1, 1, 2), padding_mode="border", align_corners=True
        )
        found = logarithms.exp().view(3)
    linear = arguments.dot(found[1:])
    return linear + (found[0] - linear.detach())


def table_on(device: torch.device) -> Tensor:
    if device not in _tables:
        _tables[device] = _table().to(device, non_blocking=True)
    return _tables[device]


def release_tables() -> None:
    """Give back the devices' copies of the table."""
    _tables.clear()


@cache
def _table() -> Tensor:
    """Return the logarithms of p and of its derivatives by q and by psi, as the channels of an image."""
    axis = np.linspace(-_REACH, _REACH, _POINTS)
    q, psi = 1 / (1 + np.exp(-axis)), np.exp(axis)[:, None]
    table = np.stack(_solve(q, psi))
    table[2, 0] = -1000  # a psi of 0 or less is not worth lowering
    return torch.from_numpy(table[None])


def _solve(q: np.ndarray, psi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the logarithms of p and of its two derivatives (Viallard et al., 2023, Appendix I.1)."""
    rest = 1 - q
    level = psi - q * np.log(q) - rest * np.log(rest)
    # In x = -ln(1 - p), kl is convex and nearly linear far out, so Newton's method falls to the
    # root from any upper bound. Two such bounds make the start.
    relaxed = (q + np.sqrt(2 * q * rest * psi) + 2 * rest * psi).clip(max=1)
    with np.errstate(divide="ignore"):
        x = np.minimum(-np.log1p(-relaxed), level / rest)
    for _ in range(_NEWTON_STEPS):
        p = -np.expm1(-x)
        x = x - (rest * x - q * np.log(p) - level) * p / (p - q)
    p = -np.expm1(-x)
    log_by_psi = np.log(p / (p - q)) - x
    return np.log(p), log_by_psi + np.log(x + np.log(rest * p / q)), log_by_psi
