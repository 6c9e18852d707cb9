"""The values that one key under `prior` or `posterior` may take: a list of them, or a range."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pbtune.common.hashing import digest
from pbtune.config.document import plain
from pbtune.config.keys import Key, known_entries, refuse_unstorable
from pbtune.errors import SettingError

FINE_POINTS, GRID_POINTS = 64, 4  # of a range that must be finite: under `prior`, and in a grid
MAX_POINTS = 10_000
SEARCH_KEYS = ("values", "value", "min", "max", "log", "points", "step", "distribution")
_DISTRIBUTIONS = {"uniform": False, "int_uniform": False, "log_uniform_values": True}

Check = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return plain(value) in plain(self.values)

    def position(self, value: Any) -> int:
        return plain(self.values).index(plain(value))

    def written(self) -> Any:
        return plain(self.values[0] if len(self.values) == 1 else {"values": self.values})


@dataclass(frozen=True)
class Range:
    """A range of numbers. Only a posterior-side key can keep one: a prior-side range becomes its points."""

    low: float
    high: float
    log: bool
    whole: bool

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def written(self) -> Any:
        return {"min": self.low, "max": self.high, "log": self.log}

    def points(self, count: int) -> Choice:
        shares = [step / (count - 1) for step in range(1, count - 1)]
        inner = [
            self.low ** (1 - share) * self.high**share if self.log else self.low * (1 - share) + self.high * share
            for share in shares
        ]
        rounded = [round(value) if self.whole else float(f"{value:.12g}") for value in inner]
        return Choice(tuple(sorted({self.low, self.high, *(value for value in rounded if value in self)})))


Dimension = Choice | Range
Dimensions = dict[str, Dimension]  # by full dotted name


def size_of(dimension: Dimension) -> float:
    return len(dimension.values) if isinstance(dimension, Choice) else math.inf


def joined(dimensions: Sequence[Dimension]) -> Dimension:
    """Return one dimension that covers them all. With a range among them, it is a range over all their numbers."""
    values = [value for each in dimensions for value in values_of(each)]
    if not (ranges := [each for each in dimensions if isinstance(each, Range)]):
        return Choice(tuple({digest(value): value for value in values}.values()))
    numbers = [value for value in values if type(value) in (int, float)]
    return Range(min(numbers), max(numbers), ranges[0].log and min(numbers) > 0, all(each.whole for each in ranges))


def values_of(dimension: Dimension) -> tuple[Any, ...]:
    """Return every value of a finite dimension, or the two ends of a range."""
    return dimension.values if isinstance(dimension, Choice) else (dimension.low, dimension.high)


def as_declared(value: Any, dimension: Dimension | None) -> Any:
    """Return the value as it is declared.

    A trial that is given 8.0 runs with the declared 8, so that is what its record says and what a grid skips.
    """
    if isinstance(dimension, Choice) and value in dimension:
        return dimension.values[dimension.position(value)]
    return value


def holds(dimensions: Dimensions, point: Mapping[str, Any]) -> bool:
    """Tell whether a point has just these dimensions, and a value of each."""
    return point.keys() == dimensions.keys() and all(point[name] in each for name, each in dimensions.items())


def literal(path: str, value: Any) -> Any:
    """Check an argument for the user's code, which may be any value that can be stored."""
    refuse_unstorable(path, value)
    return value


def is_search(value: Any) -> bool:
    return isinstance(value, dict) and bool({"values", "value", "min", "max"} & set(value))


def read_dimension(path: str, given: Any, check: Check, key: Key | None, usual_points: int | None) -> Dimension:
    """Read one key. A range that names no points of its own gets `usual_points`, or without those stays a range."""
    takes_mapping = key is None or dict in key.types
    if not isinstance(given, dict) or (takes_mapping and not is_search(given)):
        return Choice((check(path, given),))
    known_entries(path, given, SEARCH_KEYS)
    if set(given) == {"value"}:
        return Choice((check(path, given["value"]),))
    if set(given) == {"values"}:
        return _choice(path, given["values"], check)
    if not {"min", "max"} <= set(given) or {"values", "value"} & set(given):
        raise SettingError(path, given, "give either `values`, or `min` and `max` (with `log` and `points` if need be)")
    return _range(path, given, check, usual_points)


def _choice(path: str, values: Any, check: Check) -> Choice:
    if not isinstance(values, list) or not 0 < len(values) <= MAX_POINTS:
        raise SettingError(path, values, f"`values` must list between 1 and {MAX_POINTS:,} values")
    checked = tuple(check(path, value) for value in values)
    if len({digest(value) for value in checked}) < len(checked):
        raise SettingError(path, values, "a value is listed twice; remove one")
    return Choice(checked)


def _range(path: str, given: dict[str, Any], check: Check, usual_points: int | None) -> Dimension:
    low, high = check(path, given["min"]), check(path, given["max"])
    distribution, points = given.get("distribution", "uniform"), given.get("points")
    if not isinstance(distribution, str) or distribution not in _DISTRIBUTIONS:
        raise SettingError(path, given, f"`distribution` must be one of {', '.join(_DISTRIBUTIONS)}")
    log = given.get("log", _DISTRIBUTIONS[distribution])
    if not {type(low), type(high)} <= {int, float}:
        raise SettingError(path, given, "only numbers have a range; list the choices under `values`")
    if low > high:
        raise SettingError(path, given, "the range is empty; `min` must not be above `max`")
    if not isinstance(log, bool) or (log and low <= 0):
        raise SettingError(path, given, "`log` must be true or false, and a logarithmic range needs `min` above 0")
    if low == high:
        return Choice((low,))
    if points is not None and (type(points) is not int or not 2 <= points <= MAX_POINTS):
        raise SettingError(path, given, f"`points` must be a whole number from 2 to {MAX_POINTS:,}")
    span = Range(low, high, log, whole=isinstance(low, int) and isinstance(high, int))
    if "step" in given:
        return _stepped(path, given, span, check)
    count = points or usual_points
    return span.points(count) if count else span


def _stepped(path: str, given: dict[str, Any], span: Range, check: Check) -> Choice:
    step = given["step"]
    if type(step) not in (int, float) or not step > 0 or span.log or "points" in given:
        raise SettingError(path, given, "`step` must be a number above 0, and goes with neither `log` nor `points`")
    if (steps := (span.high - span.low) / step + 1e-9) >= MAX_POINTS:
        raise SettingError(path, given, f"that gives over {MAX_POINTS:,} values; raise `step`")
    values = (span.low + step * count for count in range(math.floor(steps) + 1))
    return _choice(path, [float(f"{each:.12g}") if isinstance(each, float) else each for each in values], check)
