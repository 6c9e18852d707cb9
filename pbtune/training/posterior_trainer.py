"""Learns a posterior by gradient descent on a bound. The module, which holds the prior, is only read."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from pbtune.common.usercode import is_reference
from pbtune.data.rows import BoundRows, TrainingRows
from pbtune.gaussian.posterior import LOG_SCALE_RANGE, Posterior
from pbtune.gaussian.training_noise import OutputNoise, pooled_normals
from pbtune.theory.kl_table import table_on
from pbtune.training.criterion import Criterion
from pbtune.training.device import training_precision
from pbtune.training.hooks import optimizer_of, schedule_of
from pbtune.training.hyperparameters import PosteriorSettings
from pbtune.training.loop import Loop, compiled
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network

_BOUND_PARAMETER = "knob"  # its name in stored checkpoints
_BOUND_PARAMETER_LR = 1e-2


def as_posterior(network: Network, variance: float) -> Posterior:
    """Return the prior that the module holds, as a posterior that has not moved."""
    mean, std = network.space.flatten(), math.sqrt(variance)
    return Posterior(mean, std, mean, mean.new_full((1,), std, dtype=torch.float64))


class PosteriorTrainer:
    def __init__(
        self,
        network: Network,
        rows: BoundRows | TrainingRows,
        settings: PosteriorSettings,
        criterion: Criterion,
        *,
        variance: float,
        epochs: int,
        seed: int,
        compile: bool = False,
        sources: ModelSources | None = None,
    ) -> None:
        sources = sources or ModelSources(Path(), frozen=False)
        space, device = network.space, network.device
        self.network, self._prior_std = network, math.sqrt(variance)
        self._criterion = self._final_criterion = criterion
        if compile:
            table_on(device)  # or the making of the table would be compiled too
        self._prior_mean = space.flatten()
        self._normals = pooled_normals(self._prior_mean)
        self._learned = {
            "move": torch.zeros_like(self._prior_mean),
            _BOUND_PARAMETER: criterion.first_bound_parameter().to(device),
        }
        groups = [
            {"params": [self._learned["move"]], "lr": settings.lr},
            {"params": [self._learned[_BOUND_PARAMETER]], "lr": _BOUND_PARAMETER_LR},
        ]
        if settings.variance != "fixed":
            count = space.size if settings.variance == "weight" else len(space.sizes)
            self._learned["log_scale"] = torch.zeros(count, device=device)
            groups.append({"params": [self._learned["log_scale"]], "lr": settings.variance_lr})
        for tensor in self._learned.values():
            tensor.requires_grad_()
        runs_own_code = criterion.user_objective or criterion.user_surrogate or is_reference(settings.optimizer)
        self.loop = Loop(
            rows=rows,
            optimizer=optimizer_of(settings, groups, sources),
            batch_size=settings.batch_size,
            epochs=epochs,
            schedule=schedule_of(settings, sources),
            seed=seed,
            replayable=network.is_built_in and not (compile or runs_own_code),
        )
        self._output_noise = OutputNoise(space) if settings.sampling == "outputs" else None
        self._precision = training_precision(settings.precision, network.module, device)
        # A bound method would be a reference cycle, which keeps the network in memory after its trial.
        objective = PosteriorTrainer._batch_objective
        self._objective = compiled(objective, device) if compile else objective
        for parameter in network.module.eval().parameters():  # TorchScript has no `requires_grad_`
            parameter.requires_grad_(False)

    def train_epoch(self, epoch: int) -> float:
        self._criterion = self._final_criterion.in_epoch(epoch)
        self._normals = pooled_normals(self._prior_mean)  # an epoch draws from its own stream alone
        # cuDNN's recurrent kernels have no backward pass in evaluation mode.
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.network.module.modules())
        with torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext():
            return self.loop.run_epoch(epoch, self.batch_loss)

    def posterior(self) -> Posterior:
        return Posterior.moved(self._prior_mean, self._prior_std, self._learned["move"], self._log_scale())

    def state(self) -> dict[str, Tensor]:
        learned = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._learned.items()}
        return learned | self.loop.state()

    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        """Go on from the `state` that was stored at the end of this epoch."""
        with torch.no_grad():
            for name, tensor in self._learned.items():
                tensor.copy_(state[name])
        self.loop.restore({name: tensor for name, tensor in state.items() if name not in self._learned}, epoch)

    def _log_scale(self) -> Tensor | None:
        if "log_scale" not in self._learned:
            return None
        log_scale, space = self._learned["log_scale"].clamp(*LOG_SCALE_RANGE), self.network.space
        if len(log_scale) == space.size:
            return log_scale
        return torch.cat([each.expand(size) for each, size in zip(log_scale.unbind(), space.sizes, strict=True)])

    def batch_loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        """Compute the objective on one mini-batch, with fresh noise."""
        if "log_scale" in self._learned:
            # Projected, since a value left outside the range would get no gradient to come back by.
            self._learned["log_scale"].data.clamp_(*LOG_SCALE_RANGE)
        return self._objective(self, self.network.inputs(rows), targets, next(self._normals))

    def _batch_objective(self, inputs: Tensor, targets: Tensor, normals: Tensor) -> Tensor:
        space, move, log_scale = self.network.space, self._learned["move"], self._log_scale()
        noise = normals if log_scale is None else normals * log_scale.exp()
        sampled_outputs: AbstractContextManager[None] = nullcontext()
        if self._output_noise is not None:
            ratios = torch.ones_like(move) if log_scale is None else (2 * log_scale).exp()
            means, variances = space.unflatten(self._prior_mean + move), space.unflatten(ratios * self._prior_std**2)
            sampled_outputs = self._output_noise.applied(means, variances)
        weights = self._prior_mean.add(noise, alpha=self._prior_std).add_(move)
        with self._precision, sampled_outputs:
            outputs = self.network.call(space.unflatten(weights), inputs).float()
        return self._criterion(
            outputs, targets, move / self._prior_std, log_scale, normals, self._learned[_BOUND_PARAMETER]
        )
