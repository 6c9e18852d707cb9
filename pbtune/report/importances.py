"""Finds which settings mattered: the share of the variance of the trials' scores that each explains.

Trials are grouped by a setting's value, so neither tied scores nor the shape of its effect matter. The setting that
explains most is taken first, and each further one gets only what it adds. So a setting gets no credit for having been
proposed together with a good one, as a sampler that learns does. Nothing here is random.
"""

import json
from collections.abc import Sequence

import numpy as np

from pbtune.store.records import Params

_FEWEST_TRIALS = 3
_TRIALS_IN_A_GROUP = 5
_MOST_GROUPS = 8


def importances(settings: Sequence[Params], scores: Sequence[float]) -> dict[str, float]:
    """Return each varied setting's share, the largest first, from each trial's settings and its score.

    Settings that always changed together cannot be told apart, and share one entry. What the shares leave of 1 is
    due to chance, or to settings in combination.
    """
    if len(scores) < _FEWEST_TRIALS or len(set(scores)) == 1:
        return {}
    waiting, targets = _varied(settings), np.array(scores)
    taken, explained, shares = np.ones((len(scores), 1)), 0.0, {}
    while waiting:
        fits = {name: _explained(np.hstack([taken, groups]), targets) for name, groups in waiting.items()}
        name = max(fits, key=lambda each: round(fits[each], 9))
        groups, shares[name] = waiting.pop(name), max(0.0, fits[name] - explained)
        if shares[name]:
            taken, explained = np.hstack([taken, groups]), fits[name]
    return dict(sorted(shares.items(), key=lambda each: -each[1]))


def _varied(settings: Sequence[Params]) -> dict[str, np.ndarray]:
    """Return for each setting that varies a matrix with a row for each trial, which marks the trial's group."""
    names: dict[tuple[int, ...], list[str]] = {}
    for key in dict.fromkeys(key for each in settings for key in each):
        groups = _groups([each.get(key) for each in settings])
        if max(groups):
            names.setdefault(groups, []).append(key)
    return {" & ".join(keys): np.eye(max(groups) + 1)[list(groups)] for groups, keys in names.items()}


def _groups(values: list[object]) -> tuple[int, ...]:
    """Number the groups of equal values. Where numbers are too many for that, neighbours share a group."""
    numbers = sorted({each for each in values if isinstance(each, int | float)})
    most = min(max(2, len(values) // _TRIALS_IN_A_GROUP), _MOST_GROUPS)
    ranges = {number: place * most // len(numbers) for place, number in enumerate(numbers)}
    labels = [ranges[each] if isinstance(each, int | float) else json.dumps(each, sort_keys=True) for each in values]
    order = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    return tuple(order[label] for label in labels)


def _explained(groups: np.ndarray, scores: np.ndarray) -> float:
    """Return the adjusted R² of a least-squares fit, which is about 0 for groups that only fit noise."""
    effects, _, rank, _ = np.linalg.lstsq(groups, scores, rcond=1e-9)
    if rank >= len(scores):
        return 0.0
    unexplained = np.sum((scores - groups @ effects) ** 2) / (len(scores) - rank)
    return float(1 - unexplained / scores.var(ddof=1))
