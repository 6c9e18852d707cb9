"""Trains a prior's mean. Nothing here can reach a bound row."""

import math

import torch
from torch import Tensor

from pbtune.common.hashing import seed_of
from pbtune.data.rows import PriorRows
from pbtune.theory.losses import Loss
from pbtune.training.augment import augment
from pbtune.training.device import training_precision
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.loop import Loop, compiled
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network
from pbtune.training.optimizers import OPTIMIZERS, SCHEDULES
from pbtune.training.task_losses import task_losses
from pbtune.training.user_functions import surrogate_named


class PriorTrainer:
    """Trains the network's own module in place."""

    def __init__(
        self,
        network: Network,
        rows: PriorRows,
        settings: PriorSettings,
        loss: Loss,
        sources: ModelSources,
        *,
        seed: int,
        class_weights: Tensor | None = None,
        compile: bool = False,
    ) -> None:
        if not isinstance(rows, PriorRows):
            raise TypeError("a prior may be trained on prior rows only")
        self.network, self.settings = network, settings
        trained: list[Tensor] = [parameter for parameter in network.module.parameters() if parameter.requires_grad]
        decayed = [parameter for parameter in trained if parameter.ndim > 1]
        undecayed = [parameter for parameter in trained if parameter.ndim <= 1]
        groups = [
            {"params": decayed, "weight_decay": settings.weight_decay},
            {"params": undecayed, "weight_decay": 0.0},
        ]
        self.loop = Loop(
            rows=rows,
            optimizer=OPTIMIZERS[settings.optimizer](groups, lr=settings.lr),
            batch_size=settings.batch_size,
            epochs=settings.epochs,
            steps=settings.steps,
            schedule=SCHEDULES[settings.schedule],
            seed=seed_of(seed, "prior", settings.seed_key),
        )
        self._class_weights = class_weights
        self._surrogate = surrogate_named(settings.surrogate, sources)
        self._precision = training_precision(settings.precision, network.module, network.device)
        # A bound method would be a reference cycle, which keeps the network in memory after its trial.
        self._risk = compiled(PriorTrainer._batch_risk, network.device) if compile else PriorTrainer._batch_risk
        self._losses = task_losses(network, loss)

    def train_epoch(self, epoch: int) -> float:
        self.network.module.train()
        try:
            return self.loop.run_epoch(epoch, self._step)
        finally:
            self.network.module.eval()

    def _step(self, rows: Tensor, targets: Tensor) -> Tensor:
        settings, space = self.settings, self.network.space
        rows = augment(rows, shift=settings.shift, flip=settings.flip)
        normals = torch.randn(space.size, device=rows.device) if settings.train_noise else None
        return self._risk(self, self.network.inputs(rows), targets, normals)

    def _batch_risk(self, inputs: Tensor, targets: Tensor, normals: Tensor | None) -> Tensor:
        settings, space, noisy = self.settings, self.network.space, {}
        if normals is not None:
            sigma = math.sqrt(settings.variance)
            pieces = zip(space.parameters, space.unflatten(normals).items(), strict=True)
            noisy = {name: mean.add(noise, alpha=sigma) for mean, (name, noise) in pieces}
        with self._precision:
            outputs = self.network.call(noisy, inputs).float()
        return self._losses.prior_risk(outputs, targets, settings, self._surrogate, self._class_weights)
