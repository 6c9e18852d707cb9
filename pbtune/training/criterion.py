"""What a posterior minimises on one mini-batch: a surrogate loss and a divergence, in an objective."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pbtune.common.usercode import is_reference
from pbtune.theory import divergences
from pbtune.theory.bounds import Evidence
from pbtune.theory.losses import Loss
from pbtune.theory.objectives import GIBBS, OBJECTIVES, gibbs
from pbtune.theory.surrogates import BOUNDED_SURROGATE, Surrogate
from pbtune.theory.tail_objective import log_delta_n
from pbtune.training.emphasis import Emphasis
from pbtune.training.hyperparameters import PosteriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network
from pbtune.training.task_losses import task_losses
from pbtune.training.user_functions import UserFormula, surrogate_named


@dataclass(frozen=True)
class Criterion:
    """What a posterior minimises. `evidence` holds m, K, delta and the prior's risk. `eps` is only read by `gibbs`."""

    network: Network
    settings: PosteriorSettings
    loss: Loss
    evidence: Evidence
    eps: float = 1.0
    emphasis: Emphasis = Emphasis()
    user_objective: UserFormula | None = None
    user_surrogate: Surrogate | None = None

    def with_user_functions(self, sources: ModelSources) -> "Criterion":
        """Load the objective and the surrogate, where the settings name the user's own."""
        objective, surrogate = self.settings.objective, self.settings.surrogate or ""
        return replace(
            self,
            user_objective=UserFormula(sources.user_callable(objective)) if is_reference(objective) else None,
            user_surrogate=surrogate_named(surrogate, sources) if is_reference(surrogate) else None,
        )

    def __call__(
        self,
        outputs: Tensor,
        targets: Tensor,
        shift: Tensor,
        log_scale: Tensor | None,
        normals: Tensor,
        bound_parameter: Tensor,
    ) -> Tensor:
        losses, evidence = self.row_losses(outputs, targets), self.evidence
        if self.settings.objective == GIBBS:
            return self._gibbs(losses, targets, divergences.kl(shift, log_scale))
        risk = task_losses(self.network, self.loss).bounded_risk(
            losses, outputs, targets, self.emphasis, self.user_surrogate
        )

        def quantity(name: str) -> Any:
            if name == "kl":
                return divergences.kl(shift, log_scale)
            if name == "renyi2":
                return divergences.renyi(shift, log_scale, 2.0)
            if name == "log_ratio":
                return divergences.log_ratio(shift, log_scale, normals)
            return risk if name == "risk" else getattr(evidence, name)

        if self.user_objective is not None:
            return self.user_objective.of_tensors(quantity)
        objective = OBJECTIVES[self.settings.objective]
        return objective.formula(risk, quantity(objective.divergence.replace("-", "_")), evidence, bound_parameter)

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's differentiable loss, unclipped."""
        return task_losses(self.network, self.loss).row_losses(
            outputs, targets, self.settings, self.emphasis, self.user_surrogate
        )

    def in_epoch(self, epoch: int) -> "Criterion":
        if epoch > self.settings.warm_up_epochs:
            return self
        settings = replace(self.settings, surrogate=BOUNDED_SURROGATE, sharpness=1.0)
        return replace(self, settings=settings, user_surrogate=None)

    def first_bound_parameter(self) -> Tensor:
        """Return where the objective's own learned parameter starts, if it has one."""
        objective = OBJECTIVES.get(self.settings.objective)
        return torch.zeros(()) if objective is None else objective.first_parameter(self.evidence)

    def _gibbs(self, losses: Tensor, targets: Tensor, kl: Tensor) -> Tensor:
        settings, m = self.settings, self.evidence.m
        consistency = torch.zeros_like(kl)
        if settings.lambda_:
            consistency = log_delta_n(losses, eps=self.eps, n=m, model=settings.tail)
            consistency = consistency.clamp(min=math.log(settings.floor))
        gamma = settings.gamma or m / self.loss.clip
        return gibbs(self.emphasis.mean(losses, targets), consistency, kl, weight=settings.lambda_, gamma=gamma)
