"""Trains a prior's mean. Nothing here can reach a bound row."""

import math
import re
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch import _foreach_add as foreach_add  # torch documents its operations on lists under such names

from pbtune.common.hashing import seed_of
from pbtune.common.usercode import is_reference
from pbtune.data.rows import PriorRows
from pbtune.theory.losses import Loss
from pbtune.training import lightning
from pbtune.training.augment import augment
from pbtune.training.device import random_stream, training_precision
from pbtune.training.fine_tuning import FineTuned
from pbtune.training.hooks import Step, augment_of, loss_and_metrics, optimizer_of, schedule_of, step_of
from pbtune.training.hyperparameters import LIGHTNING_OPTIMIZER, LIGHTNING_STEP, PriorSettings
from pbtune.training.loop import Loop, compiled
from pbtune.training.model_sources import ModelSources, training_references
from pbtune.training.network import Network
from pbtune.training.task_losses import task_losses
from pbtune.training.user_functions import surrogate_named

_LEAST_HEAD_LR = 3e-3  # on a text encoder, at whose own small rate a new head would hardly learn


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
        self.own_metrics: dict[str, float] = {}  # the last epoch's means of what the user's step returned
        self._totals: dict[str, list[Any]] = {}
        seed = seed_of(seed, "prior", settings.seed_key)
        replayable = network.is_built_in and not (compile or training_references(settings))
        with random_stream(seed_of(seed, "hooks"), network.device):  # the user's code may draw numbers as it is built
            self._code = [sources.user_callable(each) for each in training_references(settings)]
            self.loop = self._new_loop(rows, sources, seed, replayable=replayable)
            self._augment = augment_of(settings, sources, network.class_count)
            self._own_step: Step | None = lightning.training_step if settings.step == LIGHTNING_STEP else None
            if is_reference(settings.step or ""):
                self._own_step = step_of(settings, sources, network.class_count)
        self._class_weights = class_weights
        self._surrogate = surrogate_named(settings.surrogate, sources)
        self._precision = training_precision(settings.precision, network.module, network.device)
        # A bound method would be a reference cycle, which keeps the network in memory after its trial.
        self._risk = compiled(PriorTrainer._batch_risk, network.device) if compile else PriorTrainer._batch_risk
        self._losses = task_losses(network, loss)

    def train_epoch(self, epoch: int) -> float:
        self._totals = {}
        self.network.module.train()
        with ExitStack() as stack:
            stack.callback(self.network.module.eval)
            for code in self._code:  # an import inside a function must get a fresh module too, from the frozen copy
                stack.enter_context(code.importable())
            loss = self.loop.run_epoch(epoch, self._step)
        means = {name: float(sum(values)) / len(values) for name, values in self._totals.items()}
        self.own_metrics = {name: mean for name, mean in means.items() if math.isfinite(mean)}
        return loss

    def _new_loop(self, rows: PriorRows, sources: ModelSources, seed: int, *, replayable: bool) -> Loop:
        settings, module = self.settings, self.network.module
        if settings.optimizer == LIGHTNING_OPTIMIZER:
            optimizer, schedule, schedules_epochs = lightning.configured(module)
        else:
            optimizer = optimizer_of(settings, self._trained_parameters(), sources, module=module)
            schedule, schedules_epochs = schedule_of(settings, sources), settings.schedule_every == "epoch"
        return Loop(
            rows=rows,
            optimizer=optimizer,
            batch_size=settings.batch_size,
            epochs=settings.epochs,
            steps=settings.steps,
            schedule=schedule,
            seed=seed,
            accumulate=settings.accumulate,
            clip_gradients=settings.clip_gradients,
            schedules_epochs=schedules_epochs,
            replayable=replayable,
        )

    def _trained_parameters(self) -> list[Any]:
        """Return the parameters to train. For a built-in optimiser, they are in groups with and without decay."""
        trained = [parameter for parameter in self.network.module.parameters() if parameter.requires_grad]
        if is_reference(self.settings.optimizer):
            return trained
        decay = self.settings.optimizer_args.get("weight_decay", self.settings.weight_decay)

        def groups(parameters: list[Any], lr: float) -> list[Any]:
            return [
                {"params": [each for each in parameters if each.ndim > 1], "weight_decay": decay, "lr": lr},
                {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0.0, "lr": lr},
            ]

        module, lr = self.network.module, self.settings.lr
        if not (isinstance(module, FineTuned) and self.network.text_encoder):
            return groups(trained, lr)
        encoder, head = ([each for each in part.parameters() if each.requires_grad] for part in module)
        return groups(encoder, lr) + groups(head, max(lr, _LEAST_HEAD_LR))

    def _step(self, rows: Tensor, targets: Tensor) -> Tensor:
        settings, space = self.settings, self.network.space
        inputs = self.network.inputs(augment(rows, shift=settings.shift, flip=settings.flip))
        normals = torch.randn(space.size, device=rows.device) if settings.train_noise else None
        if self._augment:
            inputs, targets = self._augment(inputs, targets)
        if self._own_step is None:
            return self._risk(self, inputs, targets, normals)
        step = partial(self._own_step, self.network.module, inputs, self._losses.in_output_units(targets))
        with self._precision:
            loss, metrics = loss_and_metrics(space.run(self._noisy(normals), step), settings.step)
        for name, value in metrics.items():
            self._totals.setdefault(re.sub(r"[^\w-]", "_", str(name))[:100], []).append(value)
        return loss

    def _batch_risk(self, inputs: Tensor, targets: Tensor, normals: Tensor | None) -> Tensor:
        noisy = self._noisy(normals)
        with self._precision:
            outputs = self.network.call(noisy, inputs).float()
        return self._losses.prior_risk(outputs, targets, self.settings, self._surrogate, self._class_weights)

    def _noisy(self, normals: Tensor | None) -> dict[str, Tensor]:
        if normals is None:
            return {}
        space, sigma = self.network.space, math.sqrt(self.settings.variance)
        noisy = foreach_add(tuple(space.parameters), list(space.unflatten(normals).values()), alpha=sigma)
        return dict(zip(space.names, noisy, strict=True))
