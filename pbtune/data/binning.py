"""Chooses the edges at which a column of numbers is encoded piecewise-linearly (Gorishniy et al., 2022).

Edges go where the target changes, as a tree's splits on that one column do. A column that alone says nothing of the
target gets only coarse quantiles: finer ones would hand a network the means to memorise its rows.
"""

import heapq

import numpy as np

_MOST_CLASSES = 32  # the most frequent ones guide the edges
_LEAST_GAIN = 8.0  # a chi-squared statistic; by chance, the best cut of a column seldom gains more
_LEAST_ROWS = 3  # on each side of a cut
_FEWEST_QUANTILES = 4
_ROWS_FOR_A_QUANTILE = 200


def guide_of(targets: np.ndarray, *, regression: bool) -> np.ndarray:
    """What the edges are to explain, of shape (rows, k): indicators of the classes, or the targets' ranks.

    Whole numbers, so that their sums, and with them the edges, are the same on every machine.
    """
    if regression:
        return np.searchsorted(np.sort(targets), targets)[:, None]
    frequent = np.argsort(-np.bincount(targets), kind="stable")[:_MOST_CLASSES]
    return (targets[:, None] == frequent).astype(np.int64)


def edges_of(column: np.ndarray, guide: np.ndarray, bins: int) -> tuple[float, ...]:
    """The rising edges of at most `bins` bins, or none. All are values of the pooled column, without gaps.

    They are its two ends, quantiles of its rows and of its distinct values, and the two sides of each cut.
    """
    order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
    values, starts = np.unique(column[order], return_index=True)
    if len(values) <= 2:  # the plain value says all
        return ()
    parts = max(_FEWEST_QUANTILES, len(order) // _ROWS_FOR_A_QUANTILE)
    parts = max(1, min(parts, bins // 6))  # the two kinds of quantile take at most a third of the bins
    steps = np.arange(parts + 1)
    by_rows = np.searchsorted(starts, steps * (len(order) - 1) // parts, side="right") - 1
    chosen = {*by_rows.tolist(), *(steps * (len(values) - 1) // parts).tolist()}
    cuts = _cuts(guide[order], starts, (bins + 1 - len(chosen)) // 2)
    chosen |= {*cuts, *(cut - 1 for cut in cuts)}
    return tuple(values[sorted(chosen)].tolist()) if len(chosen) > 2 else ()


def _cuts(guide: np.ndarray, starts: np.ndarray, most: int) -> list[int]:
    """Grows a regression tree, best cut first. Cut `i` lies before the rows that begin at `starts[i]`."""
    rows = np.append(starts, len(guide))
    sums = np.vstack([np.zeros_like(guide[0]), guide.cumsum(0)])[rows]
    least = _LEAST_GAIN * guide.var(0).sum()
    waiting: list[tuple[float, int, int, int]] = []

    def offer(low: int, high: int) -> None:
        count, left = rows[high] - rows[low], rows[low + 1 : high] - rows[low]
        excess = sums[low + 1 : high] - sums[low] - (left / count)[:, None] * (sums[high] - sums[low])
        gains = (excess**2).sum(1) * count / (left * (count - left)) * (np.minimum(left, count - left) >= _LEAST_ROWS)
        if len(gains) and gains.max() > least:
            heapq.heappush(waiting, (-gains.max(), low, low + 1 + int(gains.argmax()), high))

    cuts: list[int] = []
    offer(0, len(starts))
    while waiting and len(cuts) < most:
        _, low, cut, high = heapq.heappop(waiting)
        cuts.append(cut)
        offer(low, cut)
        offer(cut, high)
    return cuts
