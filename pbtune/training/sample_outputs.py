"""A network's outputs on made-up rows, which show whether the user's code builds the same network again.

Stored tensors do not fix a network that depends on a changed package, an unseeded generator or the order of a set.
"""

import numpy as np
import torch

from pbtune.data.rows import as_inputs
from pbtune.training.device import exact_float32, random_stream
from pbtune.training.network import Network

SampleOutputs = list[list[float]]

_ROWS = 4
_TOLERANCE = 0.01  # of the outputs' scale, which is far more than another device's rounding
_LARGEST = 1e30


def sample_outputs(network: Network) -> SampleOutputs:
    """Return the outputs for fixed rows of zeros and ones, which pass for numbers, pixels and tokens alike."""
    preprocessing = network.preprocessing
    bits = np.random.RandomState(0).randint(2, size=(_ROWS, *preprocessing.shape))  # a stream that numpy never changes
    bits[0] = 0
    dtype = torch.int64 if preprocessing.schema.kind == "tokens" else torch.float32
    rows = torch.tensor(bits, dtype=dtype, device=network.device)
    try:
        return _outputs(network, rows)
    except Exception:  # the module insists on real rows; but it has taken zeros when it was built
        return _outputs(network, torch.zeros_like(rows[:2]))


def are_alike(first: SampleOutputs, second: SampleOutputs) -> bool:
    scale = max(1.0, float(np.abs(first).max()))
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale)


def _outputs(network: Network, rows: torch.Tensor) -> SampleOutputs:
    with torch.no_grad(), exact_float32(network.device), random_stream(0, network.device):
        if network.fixed_map is not None:
            rows = network.features(as_inputs(rows.clone(), network.preprocessing.schema.white, False))
        outputs = network.call({}, network.inputs(rows.clone()))
    return outputs.reshape(len(rows), -1).nan_to_num(0, _LARGEST, -_LARGEST).tolist()
