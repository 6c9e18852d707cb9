"""What a posterior minimises on one mini-batch: a surrogate loss and a divergence, in an objective."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pbtune.learning.network import Network
from pbtune.learning.settings import PosteriorSettings
from pbtune.theory import divergences
from pbtune.theory.bounds import Evidence
from pbtune.theory.losses import BOUNDED_SURROGATE, SURROGATES, UNBOUNDED_SURROGATE, Loss
from pbtune.theory.objectives import GIBBS, OBJECTIVES, gibbs
from pbtune.theory.tail_objective import log_delta_n


@dataclass(frozen=True)
class Criterion:
    """`price` holds m, K, delta and the prior's risk. `eps` is only read by `gibbs`."""

    network: Network
    settings: PosteriorSettings
    loss: Loss
    price: Evidence
    eps: float = 1.0

    def __call__(
        self,
        outputs: Tensor,
        targets: Tensor,
        shift: Tensor,
        log_scale: Tensor | None,
        normals: Tensor,
        knob: Tensor,
    ) -> Tensor:
        losses = self.row_losses(outputs, targets)
        if self.settings.objective == GIBBS:
            return self._gibbs(losses, divergences.kl(shift, log_scale))
        objective = OBJECTIVES[self.settings.objective]
        if objective.divergence == "kl":
            divergence = divergences.kl(shift, log_scale)
        elif objective.divergence == "renyi2":
            divergence = divergences.renyi(shift, log_scale, 2.0)
        else:
            divergence = divergences.log_ratio(shift, log_scale, normals)
        risk = losses.mean() if self.loss.zero_one else losses.clamp(max=self.loss.clip).mean() / self.loss.clip
        return objective.formula(risk, divergence, self.price, knob)

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Differentiable losses: a classifier's surrogate, or a regression's own loss, unclipped."""
        settings = self.settings
        if not self.loss.zero_one:
            return self.loss.of_residuals(self.network.values(outputs) - targets)
        usual = UNBOUNDED_SURROGATE if settings.objective == GIBBS else BOUNDED_SURROGATE
        return SURROGATES[settings.surrogate or usual](outputs * settings.sharpness, targets, settings.z)

    def in_epoch(self, epoch: int) -> "Criterion":
        if epoch > self.settings.warm_up_epochs:
            return self
        return replace(self, settings=replace(self.settings, surrogate=BOUNDED_SURROGATE, sharpness=1.0))

    def first_knob(self) -> Tensor:
        objective = OBJECTIVES.get(self.settings.objective)
        if objective is None or not objective.knob_starts:
            return torch.zeros(())
        risk, still = torch.tensor(self.price.risk), torch.zeros(())
        starts = [torch.tensor(start) for start in objective.knob_starts]
        return min(starts, key=lambda knob: float(objective.formula(risk, still, self.price, knob)))

    def _gibbs(self, losses: Tensor, kl: Tensor) -> Tensor:
        settings, m = self.settings, self.price.m
        consistency = torch.zeros_like(kl)
        if settings.lambda_:
            consistency = log_delta_n(losses, eps=self.eps, n=m, model=settings.tail)
            consistency = consistency.clamp(min=math.log(settings.floor))
        gamma = settings.gamma or m / self.loss.clip
        return gibbs(losses.mean(), consistency, kl, weight=settings.lambda_, gamma=gamma)
