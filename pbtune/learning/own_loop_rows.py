"""Measures a module on the rows that a user's own training loop hands over."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pbtune.certification.decisions import Predictions, predictions_of
from pbtune.certification.sample import Sample
from pbtune.data.rows import evaluation_batch_size, in_full_batch
from pbtune.errors import InputError, with_error_prefix
from pbtune.gaussian.module_output import as_logits, predictions_in
from pbtune.gaussian.noise_checks import check_single_logit
from pbtune.gaussian.rowwise import CHECKED_ROWS, check_rowwise
from pbtune.gaussian.weights import WeightSpace
from pbtune.learning.device import exact_float32
from pbtune.theory.losses import Loss


class OwnLoopRows:
    """The rows that a caller gave, and a network's predictions on them."""

    def __init__(self, inputs: Any, targets: Any, loss: Loss, device: torch.device) -> None:
        rows, labels = torch.as_tensor(inputs), torch.as_tensor(targets).detach().cpu()
        if not 0 < len(rows) == len(labels) == labels.numel():
            raise InputError(f"give one target for each row, not {tuple(labels.shape)} for {len(rows)} rows")
        if not labels.isfinite().all() or (loss.zero_one and ((labels < 0) | (labels % 1 != 0)).any()):
            raise InputError("the targets must be classes from 0 on; or finite numbers, with `loss` and `clip`")
        self._inputs = rows.float() if rows.is_floating_point() else rows
        self.sample = Sample(labels.double().numpy().ravel())
        self._classes = max(2, int(labels.max()) + 1) if loss.zero_one else None  # at least
        self._device = device

    def predict_each(self, space: WeightSpace, draws: Iterable[Tensor]) -> Iterator[Predictions]:
        return (self._predict(space, space.unflatten(flat.to(self._device))) for flat in draws)

    def predict_checked(self, space: WeightSpace) -> Predictions:
        """The module's own predictions, once it has shown itself to be a fixed function of one row."""
        sample = self._inputs[torch.arange(CHECKED_ROWS) % len(self._inputs)].to(self._device)
        with exact_float32(self._device):
            check_rowwise(space.module, partial(self._call, space, {}), sample)
            if self._classes == 2:
                with with_error_prefix("the module cannot be certified"):
                    check_single_logit(space.module, sample)
        return self._predict(space, {})

    def _call(self, space: WeightSpace, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        returned = space.call(weights, inputs)
        with with_error_prefix("the module cannot be certified"):
            outputs = predictions_in(returned, len(inputs), self._classes)
        return as_logits(outputs) if self._classes == 2 else outputs

    def _predict(self, space: WeightSpace, weights: dict[str, Tensor]) -> Predictions:
        shape, call = tuple(self._inputs.shape[1:]), partial(self._call, space, weights)
        size = evaluation_batch_size(shape, self._device, tokens=not self._inputs.is_floating_point())
        with exact_float32(self._device):
            batches = (batch.to(self._device, copy=True) for batch in self._inputs.split(size))
            # A module may use its output's memory again.
            outputs = torch.cat([in_full_batch(call, batch, size).to("cpu", copy=True) for batch in batches])
        if self._classes and outputs.ndim == 2 and outputs.shape[1] >= self._classes:
            return predictions_of(outputs.numpy())
        if not self._classes and outputs.numel() == len(self.sample):
            return Predictions(outputs.double().numpy().ravel())
        wanted = "one logit for each class" if self._classes else "one number"
        raise InputError(f"the module must give each row {wanted}, not an output of shape {tuple(outputs.shape[1:])}")
