"""These functions check arguments that several formulas share."""

import numpy as np
from numpy.typing import ArrayLike

from pbtune.errors import InputError

# Squares and sums of such losses still fit in float64.
LARGEST_LOSS = 1e150


def require(name: str, value: object, holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}, not {value}")


def as_array(name: str, values: ArrayLike, *, dimensions: int = 1) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error
    if array.ndim != dimensions or array.size == 0:
        raise InputError(f"{name} must be a non-empty {dimensions}-D array, not one of shape {array.shape}")
    return array


def as_losses(losses: ArrayLike) -> np.ndarray:
    values = as_array("losses", losses)
    bad = np.flatnonzero(~(np.abs(values) <= LARGEST_LOSS))
    if bad.size:
        raise InputError(
            f"losses must be finite and at most {LARGEST_LOSS:g} in size; {bad.size} of {values.size} "
            f"are not, the first being {values[bad[0]]} at index {bad[0]}"
        )
    return values


def as_probabilities(name: str, values: ArrayLike, *, dimensions: int = 1) -> np.ndarray:
    """Return the values as an array whose last axis is a distribution."""
    array = as_array(name, values, dimensions=dimensions)
    totals = array.sum(axis=-1, keepdims=True)
    if not ((array >= 0).all() and (np.abs(totals - 1) < 1e-6).all()):
        raise InputError(f"{name} must be probabilities: none negative, and summing to 1")
    return array / totals
