"""Finds rows that give each other away, by their effect.

Each row is predicted from the others twice: with the rows that share its unit, and without them. If the loss rises by
half, then "a new row" has two meanings, more of the same units or of new ones, and a bound for the first is far too
low for the second. docs/data.md describes the test, and benchmarks/dependence.py measures how often it errs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pbtune.checks.survey import FEWEST_ROWS, Survey, correlation, ranks
from pbtune.checks.units import Unit, UnitKind, is_collected_by
from pbtune.common.spelling import quoted


class _Limits(NamedTuple):
    """The limits on how much the loss must rise. Each is the least that counts."""

    ratio: float
    rise: float  # where a guess loses about 0.5
    z: float  # of the paired test


_USUAL = _Limits(ratio=1.5, rise=0.01, z=8)
_RATIO_OF_NUMBERS = 2
# Less is asked where there is other evidence: that a column names subjects, or that equal rows are no chance.
_OF_SUSPECTS = {UnitKind.LABEL: _Limits(ratio=1.5, rise=0.002, z=4.5), UnitKind.COPY: _USUAL._replace(z=3)}
_MEASUREMENT = 0.4  # the correlation from which a number acts through its size
_NEIGHBOURS = 10
_MOST_PARTS = 100
_AS_GOOD = 0.7  # of the largest rise


@dataclass(frozen=True, kw_only=True)
class Dependence:
    """A unit whose rows give each other away, and the two losses that show it."""

    unit: Unit
    predicted: str  # "target", or "error" for that of a given model
    part: str  # the rows on which it shows, such as " of class 'rare'"; empty for all
    loss_with: float
    loss_without: float

    @property
    def rise(self) -> float:
        return self.loss_without - self.loss_with


def likeliest(found: list[Dependence]) -> Dependence | None:
    """Choose the one to name: the most useful kind, among those that explain nearly as much as any."""
    overall = [each for each in found if not each.part] or found
    largest = max((each.rise for each in overall), default=0.0)
    good = [each for each in overall if each.rise >= _AS_GOOD * largest]
    return min(good, key=lambda each: (each.unit.kind, -each.rise), default=None)


def dependence_of(survey: Survey, unit: Unit) -> Dependence | None:
    """Test one proposed unit. Rows of one declared group never predict each other, since they are split together."""
    mates = unit.mates(survey.groups)
    if len(unit.rows) < 2 * FEWEST_ROWS or not mates.any():
        return None
    distances = survey.distances(unit.rows, unit.left_out)
    groups = unit.rows if survey.groups is None else survey.groups[unit.rows]
    distances[groups[:, None] == groups] = np.inf
    apart = np.where(mates, np.inf, distances)
    nearest_apart = apart.argmin(axis=1)
    nearest = _nearest_beside_chance_mates(survey, unit, distances, mates)
    limits = _limits_for(survey, unit)
    is_measurement = _goes_with_neighbours(unit, nearest_apart)
    for predicted, outcomes in _outcomes(survey, unit.rows).items():
        pairs = [] if is_measurement else [(outcomes[nearest], outcomes[nearest_apart])]
        if unit.has_offsets:
            pairs += _with_and_without_offsets(unit, outcomes, apart, mates)
        for pair in pairs:
            with_mates, without = (((each - outcomes) ** 2).sum(axis=1) / 2 for each in pair)
            for part, chosen in _parts(survey, unit):
                if _rises(with_mates[chosen], without[chosen], limits):
                    losses = {"loss_with": with_mates[chosen].mean(), "loss_without": without[chosen].mean()}
                    return Dependence(unit=unit, predicted=predicted, part=part, **losses)
    return None


def _limits_for(survey: Survey, unit: Unit) -> _Limits:
    """Return how much the loss must rise. A squared loss must double, unless the unit is beyond doubt."""
    limits = _OF_SUSPECTS.get(unit.kind, _USUAL)
    if survey.classes is not None or unit.kind is UnitKind.COPY:
        return limits
    if unit.kind is UnitKind.LABEL and unit.clue and not unit.pattern and is_collected_by(unit.clue):
        return limits
    return limits._replace(ratio=_RATIO_OF_NUMBERS)


def _goes_with_neighbours(unit: Unit, nearest_apart: np.ndarray) -> bool:
    """Tell whether the unit is a number whose size shows in the other inputs. Equal values then only mean near rows."""
    if not (unit.clue and unit.may_be_measurement):
        return False
    sizes = ranks(unit.clue.values[unit.rows])
    return correlation(sizes, sizes[nearest_apart]) > _MEASUREMENT


def _nearest_beside_chance_mates(survey: Survey, unit: Unit, distances: np.ndarray, mates: np.ndarray) -> np.ndarray:
    """Find each row's nearest neighbour, once as many rows are barred at random as its unit would bar of each class.

    A unit that is only a class by another name, or a window in a file that is sorted by class, then has no effect.
    """
    if survey.classes is None:
        return distances.argmin(axis=1)
    labels = survey.targets[unit.rows]
    stand_in = np.empty(len(labels), dtype=int)
    stand_in[np.argsort(labels, kind="stable")] = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    return np.where(mates[stand_in][:, stand_in], np.inf, distances).argmin(axis=1)


def _outcomes(survey: Survey, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return what is to be predicted, scaled so that half the squared distance is 1 for a wrong class."""
    if survey.classes is None:
        outcomes = {"target": _as_column(survey.targets[rows])}
    else:
        labels = survey.targets[rows]
        outcomes = {"target": (labels[:, None] == np.unique(labels)).astype(np.float32)}
    if survey.errors is not None:
        outcomes["error"] = _as_column(survey.errors[rows])
    return outcomes


def _as_column(values: np.ndarray) -> np.ndarray:
    """Scale ranks so that two random rows have a loss of 0.5, as two tosses of a coin do."""
    ranked = ranks(values)
    return (ranked / (math.sqrt(2 * ranked.var()) or 1))[:, None].astype(np.float32)


def _with_and_without_offsets(
    unit: Unit, outcomes: np.ndarray, apart: np.ndarray, mates: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Predict from several neighbours of other units, and again with the mean of what they miss in the row's own unit.

    That finds an animal that is always heavier, or a level that drifts, though no input betrays it.
    """
    neighbours = np.argpartition(apart, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    without = outcomes[neighbours].mean(axis=1)
    without += (outcomes - without).mean(axis=0)  # where distances tie, all rows share some neighbours, and their luck
    offsets = mates.astype(np.float32) @ (outcomes - without) / (mates.sum(axis=1, keepdims=True) + 1)
    if unit.may_be_measurement and unit.clue:
        by_value = offsets[np.unique(unit.clue.values[unit.rows], return_index=True)[1]]
        by_value -= by_value.mean(axis=0)
        if correlation(by_value[1:], by_value[:-1]) > _MEASUREMENT:
            return []
    return [(without + offsets, without)]


def _parts(survey: Survey, unit: Unit) -> Iterator[tuple[str, np.ndarray]]:
    """Yield all the rows; and for copies each class and subgroup too, since a rare one is often oversampled."""
    yield "", np.ones(len(unit.rows), dtype=bool)
    if unit.kind not in (UnitKind.COPY, UnitKind.NEAR_COPY):
        return
    for code, name in enumerate((survey.classes or ())[:_MOST_PARTS]):
        yield f" of class {quoted(name)}", survey.targets[unit.rows] == code
    for column, each in survey.subgroups.items():
        for code, name in enumerate(each.names):
            yield f" whose {quoted(column)} is {quoted(name)}", each.codes[unit.rows] == code


def _rises(with_mates: np.ndarray, without: np.ndarray, limits: _Limits) -> bool:
    if len(without) < FEWEST_ROWS:
        return False
    rises = without - with_mates
    is_large = rises.mean() >= limits.rise and without.mean() >= limits.ratio * with_mates.mean()
    return bool(is_large and rises.mean() > limits.z * rises.std() / math.sqrt(len(rises)))
