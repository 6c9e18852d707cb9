"""The betting bound on the mean of losses in [0, 1] adapts to their variance, by betting against each candidate mean.

For a stake lam in (0, 1), the product over the rows of 1 + lam (p - x)/(1 - p) has mean 1 where p is the true risk,
and it rises with p. So does E(p), its mean over a fixed set of stakes, and Markov's inequality rules out every p at
which E(p) is large.
"""

import math

import numpy as np

from pbtune.theory.kl import EPSILON, upper_end

# Each loss, and the share of the rows that have it.
Histogram = tuple[tuple[float, float], ...]

# Finer near 0, where most losses of a good network lie.
HISTOGRAM_GRID = np.linspace(0, 1, 129) ** 2


def histogram_of(losses: np.ndarray) -> Histogram:
    """Share out each loss between the two nearest points of a fixed grid, so that its mean is kept.

    The logarithm of a row's factor is concave in its loss, so this can only lower E(p) and raise the bound.
    """
    grid = HISTOGRAM_GRID
    lower = np.minimum(np.searchsorted(grid, losses, side="right") - 1, len(grid) - 2)
    upwards = (losses - grid[lower]) / (grid[lower + 1] - grid[lower])
    shares = (np.bincount(lower, 1 - upwards, len(grid)) + np.bincount(lower + 1, upwards, len(grid))) / len(losses)
    return tuple(zip(grid[shares > 0].tolist(), shares[shares > 0].tolist(), strict=True))


def exact_histogram(losses: np.ndarray) -> Histogram:
    """Return the histogram of a loss that takes few values. If it has many, share them out as `histogram_of` does."""
    values, counts = np.unique(losses, return_counts=True)
    if len(values) > len(HISTOGRAM_GRID):
        return histogram_of(losses)
    return tuple(zip(values.tolist(), (counts / len(losses)).tolist(), strict=True))


def betting_inverse(histogram: Histogram, m: int, log_level: float) -> float:
    """Return the p at which ln E(p) = `log_level` for m rows, rounded up; 1 if there is none."""
    losses, shares = np.array(histogram).T
    stakes = 1 / (1 + 2.0 ** np.arange(-3, math.ceil(math.log2(m) / 2) + 1))

    def surely_beyond(p: float) -> bool:
        factors = np.log1p(np.outer(stakes, (p - losses) / (1 - p)))
        rounding = 64 * EPSILON * m * (1 + np.abs(factors) @ shares)
        return bool(np.logaddexp.reduce(m * (factors @ shares) - rounding) - math.log(len(stakes)) > log_level)

    return 1.0 if surely_beyond(0.0) else upper_end(surely_beyond, 0.0)
