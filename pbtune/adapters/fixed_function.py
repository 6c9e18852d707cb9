"""Tests by behaviour that a given model is a fixed function of one row, as every bound assumes."""

from typing import Any

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.data.conform import annotation_texts
from pbtune.errors import InputError

_CHECKED_ROWS = 256  # many, since a label changes only for a row near the boundary
_CHECKED_ALONE = 12
_TOLERANCE = 1e-4  # of the outputs' scale: kernels may sum in another order


def check_fixed_function(model: GivenModel, inputs: Any, outputs: np.ndarray) -> None:
    """Refuse a model that does not give some of `outputs` again: in the same batch, and in other batches."""
    picked = np.unique(np.linspace(0, len(outputs) - 1, _CHECKED_ROWS).astype(int))
    first = model.outputs(inputs, picked)
    if not all(agree(model.outputs(inputs, picked), first, outputs) for _ in range(2)):
        raise InputError(
            "the model cannot be certified, because it gives different outputs for the same input: turn off dropout "
            "and sampling, and keep no state between calls"
        )
    # A rank or a batch's mean moves most in a batch of rows with like outputs.
    keys = first.reshape(len(first), -1)[:, -1]
    ordered = picked[np.argsort(keys if keys.dtype.kind == "f" else keys.astype(str), kind="stable")]
    alone = ordered[np.unique(np.linspace(0, len(ordered) - 1, _CHECKED_ALONE).astype(int))]
    batches = [picked[::-1], *np.array_split(ordered, min(4, len(ordered))), *alone[:, np.newaxis]]
    if not agree(first, outputs[picked], outputs) or not all(
        agree(model.outputs(inputs, each), outputs[each], outputs) for each in batches
    ):
        raise InputError(
            "the model cannot be certified, because one row's output depends on the other rows of its batch: take no "
            "mean, rank or range over the rows, as batch norm without running statistics and dynamic quantisation do"
        )


def agree(found: np.ndarray, expected: np.ndarray, outputs: np.ndarray) -> bool:
    """Tell whether two runs gave the same, but for rounding on the scale of all `outputs`."""
    if found.shape != expected.shape:
        return False
    if found.dtype.kind not in "biuf" or expected.dtype.kind not in "biuf":
        return annotation_texts(found) == annotation_texts(expected)
    # A typical size, so that one huge output excuses nothing in the others.
    sizes = np.abs(outputs[np.isfinite(outputs)].astype(np.float64))
    scale = float(np.quantile(sizes, 0.9)) if sizes.size else 0.0
    share = _TOLERANCE if outputs.dtype.kind == "f" else 0.0
    return np.allclose(found.astype(float), expected.astype(float), rtol=share, atol=share * scale, equal_nan=True)
