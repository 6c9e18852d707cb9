"""Finds rows that nearly copy one another and share their target, where no column says why."""

from dataclasses import dataclass

import numpy as np

from pbtune.data.diagnostics.survey import Survey, is_lower, shuffled, standardized, unlike, unlike_by_chance

_FEWEST_ROWS = 50
_FEWEST_INPUTS, _MOST_INPUTS = 3, 128
_FEWEST_VALUES = 10  # in a column with fewer, rows agree by chance
_EXAMINED_ROWS = 600
_MOST_NEIGHBOURS = 250
_GAP = 2  # how many times further off than a row's near-copies all other rows are
_GAP_AFTER_ONE = 3  # in few dimensions, one row often lies close by chance
# The share of a nearest neighbour's errors that near-copies take away. A network gains far less from them.
_LEAST_EFFECT = 1 / 3


@dataclass(frozen=True)
class NearCopies:
    share: float  # of the rows that were examined
    example: tuple[int, int]  # the positions of two


def find_near_copies(survey: Survey, positions: np.ndarray) -> NearCopies | None:
    """Rows that nearly agree in these inputs, if they predict each other's targets.

    They must predict better than the nearest row that is no copy, for a smooth target makes any neighbours alike.
    """
    if len(survey.rows) < _FEWEST_ROWS:
        return None
    rows = survey.sample()
    inputs = _varied_inputs(survey, rows, positions)
    if inputs is None:
        return None
    outcomes = survey.outcomes(rows)
    examined, most = np.arange(len(rows)), np.full(len(rows), len(rows) // 8)
    if survey.classes is not None:
        sizes = np.bincount(outcomes)[outcomes]
        examined = np.argsort(examined * sizes, kind="stable")  # as many rows of a rare class as of a common one
        most = sizes // 3  # a whole class may well lie close together
    examined = examined[:_EXAMINED_ROWS]
    nearest, distances = _neighbours(inputs, examined, min(len(rows) // 6, _MOST_NEIGHBOURS))
    is_gap = distances[:, 1:] > _GAP**2 * distances[:, :-1]
    is_gap[:, 0] = distances[:, 1] > _GAP_AFTER_ONE**2 * distances[:, 0]
    is_gap &= np.arange(2, distances.shape[1] + 1) <= most[examined, None]
    found = np.flatnonzero(is_gap.any(axis=1))
    if not len(found):
        return None
    beyond = is_gap.shape[1] - is_gap[found, ::-1].argmax(axis=1)
    own = outcomes[examined[found]]
    to_copy, to_other = unlike(own, outcomes[nearest[found, 0]]), unlike(own, outcomes[nearest[found, beyond]])
    errors = unlike(outcomes[examined], outcomes[nearest[:, 0]])
    errors[found] = to_other
    # A sample holds only some of a row's copies.
    gain = float((to_other - to_copy).sum()) * min(len(survey.rows) / len(rows), len(examined) / len(found))
    matters = gain >= _LEAST_EFFECT * max(errors.sum(), 0.3 * unlike_by_chance(outcomes[examined]) * len(examined))
    if not matters or not is_lower(to_copy, to_other, 1):
        return None
    typical = found[np.argsort(distances[found, 0])[len(found) // 4]]
    first, second = sorted(rows[[examined[typical], nearest[typical, 0]]].tolist())
    return NearCopies(len(found) / len(examined), (first, second))


def _varied_inputs(survey: Survey, rows: np.ndarray, positions: np.ndarray) -> np.ndarray | None:
    """Standardised inputs with many values, if they leave independent rows no real chance to agree."""
    positions = shuffled(positions, 4 * _MOST_INPUTS)
    ordered = np.sort(survey.inputs[np.ix_(rows[:1000], positions)], axis=0)
    is_varied = (ordered[1:] > ordered[:-1]).sum(axis=0) + 1 >= _FEWEST_VALUES
    cells = survey.inputs[np.ix_(rows, positions[is_varied][:_MOST_INPUTS])]
    if cells.shape[1] < _FEWEST_INPUTS:
        return None
    inputs = standardized(cells.reshape(-1, 1) if survey.has_one_scale else cells).reshape(cells.shape)
    chance = np.prod((inputs[1:] == inputs[:-1]).mean(axis=0))
    return inputs if chance * len(rows) < 0.01 else None


def _neighbours(inputs: np.ndarray, examined: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each examined row, the nearest other rows and their squared distances, nearest first."""
    lengths, nearest, distances = (inputs**2).sum(axis=1), [], []
    for block in np.array_split(examined, 1 + len(examined) // 64):
        squares = lengths[block, None] - 2 * inputs[block] @ inputs.T + lengths
        squares[np.arange(len(block)), block] = np.inf
        near = np.argpartition(squares, count, axis=1)[:, :count]
        near = np.take_along_axis(near, np.take_along_axis(squares, near, axis=1).argsort(axis=1), axis=1)
        nearest.append(near)
        distances.append(np.take_along_axis(squares, near, axis=1))
    return np.concatenate(nearest), np.maximum(np.concatenate(distances), 1e-5 * inputs.shape[1])  # float32's rounding
