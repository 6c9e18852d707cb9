"""The differentiable losses that each task trains on. None of them is certified."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pbtune.certification.tasks import task_of_loss
from pbtune.common.usercode import is_reference
from pbtune.errors import SettingError
from pbtune.theory.losses import Loss
from pbtune.theory.objectives import GIBBS
from pbtune.theory.surrogates import BOUNDED_SURROGATE, SURROGATES, UNBOUNDED_SURROGATE, Surrogate
from pbtune.training.emphasis import Emphasis
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.network import Network

_PRIOR_Z = 4.0
_TEMPERED_FROM = 100  # typical losses


@dataclass(frozen=True)
class TaskLosses(ABC):
    """Turns a batch of a network's outputs into what its prior and its posterior minimise."""

    network: Network
    loss: Loss

    def in_output_units(self, targets: Tensor) -> Tensor:
        """Return targets as the module itself should give them."""
        return targets

    @abstractmethod
    def prior_risk(
        self, outputs: Tensor, targets: Tensor, settings: PriorSettings, surrogate: Surrogate, weights: Tensor | None
    ) -> Tensor:
        """Return the batch's mean loss for a prior. `weights` are those of the classes, if they have any."""

    @abstractmethod
    def row_losses(
        self, outputs: Tensor, targets: Tensor, settings: PosteriorSettings, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        """Return each row's unclipped loss for a posterior. `own` is the user's surrogate, if there is one."""

    @abstractmethod
    def bounded_risk(
        self, losses: Tensor, outputs: Tensor, targets: Tensor, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        """Return the risk in [0, 1] that a bound takes as an objective, given the `row_losses`."""


class ClassificationLosses(TaskLosses):
    """A classifier trains on a surrogate of its error."""

    def prior_risk(
        self, outputs: Tensor, targets: Tensor, settings: PriorSettings, surrogate: Surrogate, weights: Tensor | None
    ) -> Tensor:
        if settings.surrogate == UNBOUNDED_SURROGATE:
            reduction = "mean" if weights is None else "none"
            losses = functional.cross_entropy(
                outputs, targets, reduction=reduction, label_smoothing=settings.label_smoothing
            )
        elif targets.ndim == 1 or is_reference(settings.surrogate):
            losses = surrogate(outputs, targets, _PRIOR_Z)
        else:
            raise SettingError("prior.surrogate", settings.surrogate, "it takes no mixed targets; use cross-entropy")
        if weights is not None:
            losses = losses * (weights[targets] if targets.ndim == 1 else targets @ weights.to(targets.dtype))
        return losses.mean()

    def row_losses(
        self, outputs: Tensor, targets: Tensor, settings: PosteriorSettings, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        usual = UNBOUNDED_SURROGATE if settings.objective == GIBBS else BOUNDED_SURROGATE
        surrogate = own or SURROGATES[settings.surrogate or usual]
        if emphasis.logit_offsets is not None:
            outputs = outputs + emphasis.logit_offsets
        return surrogate(outputs * settings.sharpness, targets, settings.z)

    def bounded_risk(
        self, losses: Tensor, outputs: Tensor, targets: Tensor, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        return emphasis.mean(losses, targets)


class RegressionLosses(TaskLosses):
    """A regression trains on its own loss, unless the user gives a surrogate."""

    def in_output_units(self, targets: Tensor) -> Tensor:
        preprocessing = self.network.preprocessing
        return ((targets - preprocessing.target_center) / preprocessing.target_scale).float()

    def prior_risk(
        self, outputs: Tensor, targets: Tensor, settings: PriorSettings, surrogate: Surrogate, weights: Tensor | None
    ) -> Tensor:
        """Return the batch's mean loss for a prior.

        Past a hundred typical losses, a loss grows only logarithmically, so that an outlier ruins nothing.
        """
        values = self.network.readings(outputs)
        if is_reference(settings.surrogate):
            return surrogate(values, targets, _PRIOR_Z).mean()
        typical = self.loss.of_residuals(torch.tensor(self.network.preprocessing.target_scale).double())
        losses = self.loss.of_residuals(values - targets) / typical
        beyond = _TEMPERED_FROM * (losses.clamp(min=_TEMPERED_FROM) / _TEMPERED_FROM).log()
        return (losses.clamp(max=_TEMPERED_FROM) + beyond).mean()

    def row_losses(
        self, outputs: Tensor, targets: Tensor, settings: PosteriorSettings, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        values = self.network.readings(outputs)
        if own is None:
            return self.loss.of_residuals(values - targets)
        return own(values, targets, settings.z)

    def bounded_risk(
        self, losses: Tensor, outputs: Tensor, targets: Tensor, emphasis: Emphasis, own: Surrogate | None
    ) -> Tensor:
        if emphasis.tolerance and own is None:
            return emphasis.soft_miss(self.network.readings(outputs) - targets).mean()
        return losses.clamp(max=self.loss.clip).mean() / self.loss.clip


_LOSSES: dict[str, type[TaskLosses]] = {"classification": ClassificationLosses, "regression": RegressionLosses}


def task_losses(network: Network, loss: Loss) -> TaskLosses:
    """Return the training losses of the task that is certified for `loss`."""
    return _LOSSES[task_of_loss(loss).name](network, loss)
