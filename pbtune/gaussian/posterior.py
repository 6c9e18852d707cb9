"""A posterior N(w, s^2) beside its prior N(v, sigma^2), and draws from it."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pbtune.hashing import random_words


@dataclass(frozen=True)
class Posterior:
    """Flat vectors on the CPU: the means in float32; sigma, and s for each weight or for all, in float64."""

    v: Tensor
    sigma: float
    w: Tensor
    s: Tensor

    def standardized(self) -> tuple[Tensor, Tensor | None]:
        """(w - v)/sigma and ln(s/sigma) in float64, as the divergences take them."""
        shift = (self.w.double() - self.v.double()) / self.sigma
        if bool((self.s == self.sigma).all()):
            return shift, None
        return shift, (self.s / self.sigma).log().expand_as(shift)

    def weights_at(self, normals: Tensor) -> Tensor:
        """The draw w + s * normals. Rounding it to float32 is part of the network that it defines."""
        return (self.w.double() + self.s * normals).float()

    def digest(self) -> str:
        return hashlib.sha256(self.w.numpy().tobytes() + self.s.numpy().tobytes()).hexdigest()


def certified_normals(seed: int, count: int) -> Tensor:
    """Standard normals from a stream that nothing but certification reads."""
    words = np.frombuffer(random_words(seed, count), dtype=">u8")
    return torch.from_numpy(ndtri(((words >> 12) + 0.5) / 2**52))


def scratch_normals(seed: int, count: int) -> Tensor:
    return torch.randn(count, generator=torch.Generator().manual_seed(seed)).double()
