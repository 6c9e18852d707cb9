"""Runs networks on rows in exact float32, as certification needs them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import Predictions
from pbtune.data.rows import Rows, in_full_batch
from pbtune.gaussian.behaviour import CHECKED_ROWS, check_rowwise
from pbtune.training.device import exact_float32
from pbtune.training.network import Network

_GROUP_BYTES = 1 << 26
_LARGEST_GROUP = 16


def outputs_of(network: Network, weights: dict[str, Tensor], encoded: Tensor) -> Tensor:
    """Compute the outputs for up to one evaluation batch. Certifying and predicting both come through here."""

    def call(batch: Tensor) -> Tensor:
        return network.call(weights, network.inputs(batch))

    with exact_float32(network.device):
        return in_full_batch(call, encoded, network.batch_size(tuple(encoded.shape[1:])))


def per_row(
    network: Network, rows: Rows, score: Callable[[Tensor, Tensor], Tensor], draw: Tensor | None = None
) -> Tensor:
    """Return score(outputs, targets) for each row, in float64. Without a draw, the module runs as it is."""
    with torch.no_grad():
        parts = [score(outputs, targets) for [outputs], targets in _batches(network, rows, [draw])]
    return torch.cat(parts).double().cpu()


def predict_each(
    network: Network, rows: Rows, claims: ClaimSet | None, draws: Iterable[Tensor | None]
) -> Iterator[Predictions]:
    """Yield the predictions of the network with each draw's weights. Only a few draws are held at a time."""
    draws = iter(draws)
    row_bytes = 16 + (4 * (network.class_count or 0) if claims and claims.reads_scores else 0)
    size = min(_LARGEST_GROUP, max(1, _GROUP_BYTES // (4 * network.space.size + row_bytes * len(rows))))

    def predictions_of(readings: np.ndarray) -> Predictions:
        found = network.task.predictions(readings, claims.rule if claims else None)
        return claims.needed_of(found) if claims else replace(found, by_class=None)

    while group := list(islice(draws, size)):
        batches = [
            [predictions_of(each) for each in torch.stack([*map(network.readings, outputs)]).cpu().numpy()]
            for outputs, _ in _batches(network, rows, group)
        ]
        yield from map(Predictions.joined, zip(*batches, strict=True))


def predict(network: Network, rows: Rows, claims: ClaimSet | None = None, draw: Tensor | None = None) -> Predictions:
    return next(predict_each(network, rows, claims, [draw]))


def check_network(network: Network, rows: Rows) -> None:
    """Refuse a module that, with the weights it has now, is no fixed function of one row."""
    picked = torch.arange(CHECKED_ROWS) % len(rows)
    with exact_float32(network.device):
        check_rowwise(network.module, partial(network.call, {}), network.inputs(rows.inputs(picked)))


def _batches(network: Network, rows: Rows, draws: Sequence[Tensor | None]) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Yield each batch's outputs under each draw, and its targets. A batch is fetched once."""
    weights = [{} if flat is None else network.space.unflatten(flat.to(network.device)) for flat in draws]
    for encoded, targets in rows.in_order(network.batch_size(rows.shape)):
        # A module may write into its input, or use its output's memory again.
        outputs = [outputs_of(network, each, encoded.clone()).clone() for each in weights[:-1]]
        yield [*outputs, outputs_of(network, weights[-1], encoded)], targets
