"""How training follows a study's goal and requirement. None of it enters a certified loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pbtune.certification.claim_set import ClaimSet
from pbtune.data.rows import PriorRows, Rows
from pbtune.training.hyperparameters import PriorSettings

_SOFTNESS = 0.25  # of the tolerance: how wide the step from a hit to a miss is made


def balanced_weights(rows: Rows, classes: int) -> Tensor:
    """Return a weight for each class, with which all that occur count alike. The rows' mean weight is 1."""
    counts = torch.bincount(rows.targets, minlength=classes).float()
    return len(rows) / (counts > 0).sum() / counts.clamp(min=1)


def prior_class_weights(settings: PriorSettings, claims: ClaimSet, rows: PriorRows) -> Tensor | None:
    wanted = settings.class_weights == "balanced" or (settings.class_weights == "auto" and claims.weighs_classes)
    classes = claims.vocabulary.classes
    return balanced_weights(rows, len(classes)) if wanted and classes else None


@dataclass(frozen=True)
class Emphasis:
    """Makes a posterior's surrogate stand for the goal, and not for the plain error."""

    class_weights: Tensor | None = None
    logit_offsets: Tensor | None = None  # they move the surrogate's boundary to where the threshold lies
    tolerance: float | None = None  # where the goal is to miss rarely

    @classmethod
    def of(cls, claims: ClaimSet, rows: Rows, threshold: float | None) -> "Emphasis":
        """Work out the emphasis that the claims call for.

        `rows` give the classes' weights. `threshold` is the one that the prior's mean needs, if it has one.
        """
        classes, offsets = claims.vocabulary.classes or (), None
        if threshold is not None and claims.rule and claims.rule.positive is not None:
            offsets = -threshold * (torch.arange(2, device=rows.device) == claims.rule.positive)
        weights = balanced_weights(rows, len(classes)) if claims.weighs_classes else None
        steering = (claims.claims[claims.goal].declared, claims.requirement)
        return cls(weights, offsets, next((each.tolerance for each in steering if each and each.tolerance), None))

    def mean(self, losses: Tensor, targets: Tensor) -> Tensor:
        if self.class_weights is None:
            return losses.mean()
        weights = self.class_weights[targets]
        return (weights * losses).sum() / weights.sum()

    def effective_share(self, rows: Rows) -> float:
        """Return how many rows a weighted mean is worth, as a share of all (Kish's effective sample size)."""
        if self.class_weights is None:
            return 1.0
        weights = self.class_weights[rows.targets]
        return float(weights.mean().square() / weights.square().mean())

    def soft_miss(self, residuals: Tensor) -> Tensor:
        """Return a smooth step from 0 within the tolerance to 1 beyond it, which still has a slope far out."""
        assert self.tolerance
        return 0.5 + torch.atan((residuals.abs() / self.tolerance - 1) / _SOFTNESS) / torch.pi
