"""A Gaussian posterior beside its Gaussian prior, and draws from it."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pbtune.common.hashing import random_words

# A learned ln(std/prior_std) stays in this range: from twice the prior's variance on, the Rényi divergence of
# order 2 is infinite.
LOG_SCALE_RANGE = (-20.0, 0.3)
_PART = 1 << 21  # weights that are drawn at a time, since float64 would take six times their memory


@dataclass(frozen=True)
class Posterior:
    """N(mean, std^2) and its prior N(prior_mean, prior_std^2), as flat vectors on one device.

    The means are in float32. `std` is in float64, with one entry for each weight or one for all. A certified draw
    is made on the CPU alone, so that it is the same on every machine.
    """

    prior_mean: Tensor
    prior_std: float
    mean: Tensor
    std: Tensor

    @classmethod
    def moved(cls, prior_mean: Tensor, prior_std: float, move: Tensor, log_scale: Tensor | None) -> "Posterior":
        """Build the posterior that training has learned as a move of the mean, and as ln(std/prior_std)."""
        with torch.no_grad():
            scale = move.new_ones(1, dtype=torch.float64) if log_scale is None else log_scale.double().exp()
            return cls(prior_mean, prior_std, prior_mean + move, prior_std * scale)

    def cpu(self) -> "Posterior":
        return Posterior(self.prior_mean.cpu(), self.prior_std, self.mean.cpu(), self.std.cpu())

    def standardized(self) -> tuple[Tensor, Tensor | None]:
        """Return (mean - prior_mean)/prior_std and ln(std/prior_std) in float64, as the divergences take them."""
        shift = self.mean.double().sub_(self.prior_mean).div_(self.prior_std)
        if bool((self.std == self.prior_std).all()):
            return shift, None
        return shift, (self.std / self.prior_std).log_().expand_as(shift)

    def weights_at(self, normals: Tensor) -> Tensor:
        """Return the draw mean + std * normals. Rounding it to float32 is part of the network that it defines."""
        weights = torch.empty_like(self.mean)
        vectors = (weights, self.mean, self.std.expand_as(self.mean), normals)
        for part, mean, std, own in zip(*(each.split(_PART) for each in vectors), strict=True):
            part.copy_(mean.double() + std * own)
        return weights

    def is_finite(self) -> bool:
        return bool(self.mean.isfinite().all() and self.std.isfinite().all())

    def digest(self) -> str:
        return posterior_digest(self.mean, self.std)


def posterior_digest(mean: Tensor, std: Tensor) -> str:
    content = hashlib.sha256(mean.contiguous().numpy().data)
    content.update(std.contiguous().numpy().data)
    return content.hexdigest()


def certified_normals(seed: int, count: int) -> Tensor:
    """Draw standard normals from a stream that nothing but certification reads."""
    words = np.frombuffer(random_words(seed, count), dtype=">u8")
    uniforms = (words >> 12) + 0.5
    uniforms /= 2**52
    return torch.from_numpy(ndtri(uniforms, out=uniforms))
