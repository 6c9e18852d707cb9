"""Spares a posterior on a fine-tuned network's head from running the backbone, whose weights it cannot change."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from pbtune.common.usercode import is_reference
from pbtune.data.rows import Rows, in_full_batch, resident
from pbtune.gaussian.weights import WeightSpace
from pbtune.training.device import exact_float32
from pbtune.training.fine_tuning import FineTuned
from pbtune.training.network import Network
from pbtune.trial.context import PreparedData

SomeRows = TypeVar("SomeRows", bound=Rows)


def on_head_alone(data: PreparedData, *, with_training_rows: bool) -> PreparedData:
    """Return the head and the backbone's features in place of the network and its rows, if only the head has noise.

    The noisy weights keep their order, so a posterior of the head is one of the whole network. Certification measures
    the whole network all the same.
    """
    network, module = data.network, data.network.module
    if not isinstance(module, FineTuned) or not all(name.startswith("head.") for name in network.space.names):
        return data
    space = WeightSpace(module.head, [name.removeprefix("head.") for name in network.space.names])
    as_features = partial(_as_features, network, module)
    return replace(
        data,
        network=replace(network, space=space, channels_last=False, is_built_in=not is_reference(data.settings.model)),
        bound_rows=as_features(data.bound_rows),
        test_rows=as_features(data.test_rows) if len(data.test_rows) else data.test_rows,
        training_rows=as_features(data.training_rows) if with_training_rows else data.training_rows,
    )


def _as_features(network: Network, module: FineTuned, rows: SomeRows) -> SomeRows:
    size = network.batch_size(rows.shape)
    with exact_float32(network.device):
        parts = [in_full_batch(module.features, network.inputs(each), size).cpu() for each, _ in rows.in_order(size)]
    return rows.with_inputs(resident(torch.cat(parts).numpy(), network.device))
