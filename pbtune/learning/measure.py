"""Runs networks on rows in exact float32, as certification needs them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pbtune.data.rows import Rows, evaluation_batch_size, in_full_batch
from pbtune.gaussian.rowwise import CHECKED_ROWS, check_rowwise
from pbtune.learning.device import exact_float32
from pbtune.learning.network import Network

_GROUP_BYTES = 1 << 23
_LARGEST_GROUP = 16


def outputs_of(network: Network, weights: dict[str, Tensor], encoded: Tensor) -> Tensor:
    """The outputs for up to one evaluation batch. Certifying and predicting both come through here."""

    def call(batch: Tensor) -> Tensor:
        return network.space.call(weights, network.inputs(batch))

    return in_full_batch(call, encoded, evaluation_batch_size(tuple(encoded.shape[1:])))


def per_row(
    network: Network,
    rows: Rows,
    score: Callable[[Tensor, Tensor], Tensor],
    draws: Sequence[Tensor | None] = (None,),
) -> Tensor:
    """score(outputs, targets) for each draw and row. A batch is fetched once; None is the module as it is."""
    weights = [{} if flat is None else network.space.unflatten(flat.to(network.device)) for flat in draws]
    size = evaluation_batch_size(rows.shape)
    scores = torch.empty(len(draws), len(rows), dtype=torch.float64, device=network.device)
    with exact_float32(network.device):
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            encoded = rows.inputs(part)
            for position, each in enumerate(weights, start=1):
                # A module may write into its input.
                batch = encoded if position == len(weights) else encoded.clone()
                scores[position - 1, part] = score(outputs_of(network, each, batch), rows.targets[part])
    return scores.cpu()


def predict_each(network: Network, rows: Rows, draws: Iterable[Tensor | None]) -> Iterator[np.ndarray]:
    """The predictions of the network with each draw's weights. Only a few draws are held at a time."""
    draws = iter(draws)
    size = min(_LARGEST_GROUP, max(1, _GROUP_BYTES // (4 * network.space.size + 8 * len(rows))))
    while group := list(islice(draws, size)):
        yield from per_row(network, rows, lambda outputs, targets: network.predictions(outputs), group).numpy()


def predict(network: Network, rows: Rows, draw: Tensor | None = None) -> np.ndarray:
    return next(predict_each(network, rows, [draw]))


def check_network(network: Network, rows: Rows) -> None:
    """Refuses a module that, with the weights it has now, is no fixed function of one row."""
    picked = torch.arange(CHECKED_ROWS) % len(rows)
    with exact_float32(network.device):
        check_rowwise(network.module, partial(network.space.call, {}), network.inputs(rows.inputs(picked)))
