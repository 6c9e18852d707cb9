"""Keeps the values of single rows out of all that is fitted, and so out of a certificate.

The rule is that whatever is stored was shared by at least `FEWEST_SHARING` units, or is a mean of as many values.
A unit is a group, or else a row. For numbers this is microaggregation: fitting sees only means of neighbouring values.
"""

import numpy as np

FEWEST_SHARING = 5
LARGEST = 1e150  # its square is still finite


def unit_counts(values: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values in rising order, each row's position among them, and how many units have each."""
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    if groups is not None and len(distinct):
        pairs = np.unique(groups.astype(np.int64) * len(distinct) + which)
        counts = np.bincount(pairs % len(distinct))
    return distinct, which, counts


def pooled(column: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Replace each rare value with the mean of a pool of its neighbours. Common values and gaps stay.

    A pool that is too small gets the value of the pool or common value below it, or else of the lowest. If there is
    none, all is NaN. Sums are taken in a fixed order, so every machine gives the same bits.
    """
    is_known = ~np.isnan(column)
    known_groups = None if groups is None else groups[is_known]
    distinct, which, counts = unit_counts(column[is_known].clip(-LARGEST, LARGEST), known_groups)
    result = np.full(len(column), np.nan)
    if not len(distinct):
        return result

    pools = _pools(counts)
    sizes = np.bincount(pools, counts)
    means = np.bincount(pools, distinct * counts) / sizes
    is_common = counts >= FEWEST_SHARING
    means[pools[is_common]] = distinct[is_common]  # without the rounding of a mean

    large = np.flatnonzero(sizes >= FEWEST_SHARING)
    if len(large):
        below = np.searchsorted(large, pools, side="right") - 1
        result[is_known] = means[large[below.clip(0)]][which]
    return result


def _pools(counts: np.ndarray) -> np.ndarray:
    """Number the pool of each distinct value. A common value is alone, and a run of rare ones is cut at even counts."""
    is_common = counts >= FEWEST_SHARING
    starts_run = is_common | np.append(True, is_common[:-1])
    units_before = counts.cumsum() - counts
    run_start = np.maximum.accumulate(np.where(starts_run, units_before, 0))
    part = (units_before - run_start) // FEWEST_SHARING
    starts_pool = starts_run | np.append(True, part[1:] != part[:-1])
    return starts_pool.cumsum() - 1
