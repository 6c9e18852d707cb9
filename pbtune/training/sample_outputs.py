"""A network's outputs on made-up rows, which show whether the user's code builds the same network again.

Stored tensors do not fix a network that depends on a changed package, an unseeded generator or the order of a set.
"""

from contextlib import suppress

import numpy as np
import torch

from pbtune.data.preprocessing import Preprocessing
from pbtune.training.device import exact_float32, random_stream
from pbtune.training.network import Network

SampleOutputs = list[list[float]]

_ROWS = 2  # of each kind
_TOLERANCE = 0.01  # of a row's largest output, or of 1, which is far more than another device's rounding


def sample_outputs(network: Network) -> SampleOutputs:
    """Return the outputs for the made-up rows. There are none if the module insists on real rows."""
    rows = _made_up_rows(network.preprocessing).to(network.device)
    with suppress(Exception), torch.no_grad(), exact_float32(network.device), random_stream(0, network.device):
        features = rows if network.fixed_map is None else network.features(rows)
        outputs = network.call({}, network.inputs(features))
        return outputs.reshape(len(rows), -1).nan_to_num(0, 0, 0).tolist()
    return []


def are_alike(first: SampleOutputs, second: SampleOutputs) -> bool:
    if np.shape(first) != np.shape(second):
        return False
    scales = np.abs(first).max(axis=-1, keepdims=True, initial=1)
    return bool((np.abs(np.subtract(first, second)) <= _TOLERANCE * scales).all())


def _made_up_rows(preprocessing: Preprocessing) -> torch.Tensor:
    """Return rows of zeros and ones, which pass for tokens too, and rows of fractions, which have a logarithm."""
    stream, shape = np.random.RandomState(0), (_ROWS, *preprocessing.shape)  # a stream that numpy never changes
    bits = stream.randint(2, size=shape)
    if preprocessing.schema.kind == "tokens":
        return torch.tensor(bits, dtype=torch.int64)
    return torch.tensor(np.concatenate([bits, stream.uniform(0.05, 0.95, shape)]), dtype=torch.float32)
