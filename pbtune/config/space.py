"""The search space: the values that each key under `prior` or `posterior` may take, and those to start with."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from pbtune.common.hashing import digest
from pbtune.config.document import plain
from pbtune.config.keys import Key, Section, keys_of, known_entries, refuse_unstorable, suggestion
from pbtune.errors import SettingError, with_error_prefix
from pbtune.store.records import Params

DEFAULT_POINTS = 4
MAX_POINTS = 10_000
SEARCH_KEYS = ("values", "value", "min", "max", "log", "points", "distribution")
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


@dataclass(frozen=True)
class Space(Generic[Section]):
    """One side's dimensions, by full dotted name. A fixed key is a choice of one."""

    side: str
    section: type[Section]
    dimensions: dict[str, Dimension]

    @property
    def searched(self) -> dict[str, Dimension]:
        return {name: each for name, each in self.dimensions.items() if size_of(each) > 1}

    def values(self, key: str) -> tuple[Any, ...]:
        """Return every value of a finite key, or the two ends of a range."""
        dimension = self.dimensions[f"{self.side}.{key}"]
        return dimension.values if isinstance(dimension, Choice) else (dimension.low, dimension.high)

    def fixing(self, params: Mapping[str, Any]) -> "Space[Section]":
        """Return the space with those of `params` that are its keys held at their values, whether or not it declared
        them.
        """
        keys, fixed = keys_of(self.section), dict[str, Dimension]()  # type: ignore[arg-type]
        for name in params.keys() & self.dimensions.keys():
            _, key, *argument = name.split(".", 2)
            fixed[name] = Choice(((_literal if argument else keys[key].check)(name, params[name]),))
        return replace(self, dimensions=self.dimensions | fixed)

    def at(self, params: Mapping[str, Any]) -> Section:
        """Return the settings at one point. A point outside the declared space is refused: K did not pay for it."""
        keys, values = keys_of(self.section), dict[str, Any]()  # type: ignore[arg-type]
        for name, dimension in self.dimensions.items():
            value = params.get(name)
            if name not in params and isinstance(dimension, Choice) and len(dimension.values) == 1:
                value = dimension.values[0]
            elif value not in dimension:
                raise SettingError(name, value, f"the study declared {dimension.written()}, and paid for nothing else")
            elif isinstance(dimension, Choice):
                value = dimension.values[dimension.position(value)]
            _, key, *argument = name.split(".", 2)
            if argument:
                values.setdefault(key, {})[argument[0]] = value
            else:
                values[keys[key].field.name] = value
        return self.section(**values)

    def written(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name, dimension in self.dimensions.items():
            _, key, *argument = name.split(".", 2)
            text = dimension.written()
            if isinstance(text, dict) and size_of(dimension) == 1 and (argument or _is_search(text)):
                text = {"value": text}  # a literal mapping, which must not be read back as a search
            if argument:
                document.setdefault(key, {})[argument[0]] = text
            else:
                document[key] = text
        return document


def size_of(dimension: Dimension) -> float:
    return len(dimension.values) if isinstance(dimension, Choice) else math.inf


def read_space(section: type[Section], side: str, given: Any, *, finite: bool) -> Space[Section]:
    keys = keys_of(section)  # type: ignore[arg-type]
    entries = known_entries(side, given, keys)
    dimensions: dict[str, Dimension] = {}
    for name, key in keys.items():
        path, value = f"{side}.{name}", entries.get(name, key.default)
        if dict in key.types and value and isinstance(value, dict) and not _is_search(value):
            for argument, each in value.items():
                where = f"{path}.{argument}"
                dimensions[where] = _dimension(where, each, _literal, None, finite)
        else:
            bare_list = isinstance(value, list) and tuple not in key.types
            dimensions[path] = _dimension(path, {"values": value} if bare_list else value, key.check, key, finite)
    return Space(side, section, dimensions)


def _literal(path: str, value: Any) -> Any:
    refuse_unstorable(path, value)
    return value


def _is_search(value: Any) -> bool:
    return isinstance(value, dict) and bool({"values", "value", "min", "max"} & set(value))


def _dimension(path: str, given: Any, check: Check, key: Key | None, finite: bool) -> Dimension:
    takes_mapping = key is None or dict in key.types
    if not isinstance(given, dict) or (takes_mapping and not _is_search(given)):
        return Choice((check(path, given),))
    known_entries(path, given, SEARCH_KEYS)
    if set(given) == {"value"}:
        return Choice((check(path, given["value"]),))
    if set(given) == {"values"}:
        return _choice(path, given["values"], check)
    if not {"min", "max"} <= set(given) or {"values", "value"} & set(given):
        raise SettingError(path, given, "give either `values`, or `min` and `max` (with `log` and `points` if need be)")
    return _range(path, given, check, finite)


def _choice(path: str, values: Any, check: Check) -> Choice:
    if not isinstance(values, list) or not 0 < len(values) <= MAX_POINTS:
        raise SettingError(path, values, f"`values` must list between 1 and {MAX_POINTS:,} values")
    checked = tuple(check(path, value) for value in values)
    if len({digest(value) for value in checked}) < len(checked):
        raise SettingError(path, values, "a value is listed twice; remove one")
    return Choice(checked)


def _range(path: str, given: dict[str, Any], check: Check, finite: bool) -> Dimension:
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
    return span.points(points or DEFAULT_POINTS) if finite or points else span


def read_starts(entries: Sequence[Mapping[str, Any]], sides: Sequence[Space[Any]], *, grid: bool) -> list[Params]:
    """Read each entry by dotted name. In a grid, a key that is left out takes its first value.

    Keys are not looked up in the space here, since the data's defaults may yet add to it.
    """
    refuse_unstorable("search.start_with", entries)
    dimensions = {name: each for side in sides for name, each in side.dimensions.items()}
    sections: dict[str, type] = {side.side: side.section for side in sides}
    keys = {f"{side}.{name}": key for side, section in sections.items() for name, key in keys_of(section).items()}
    firsts = {name: each.values[0] for name, each in dimensions.items() if grid and isinstance(each, Choice)}
    starts = []
    for position, entry in enumerate(entries):
        with with_error_prefix(f"search.start_with[{position}]"):
            given = dict(_dotted(entry, dimensions))
            given |= {name: keys[name].check(name, value) for name, value in given.items() if name in keys}
            starts.append(
                plain(firsts | {name: _as_declared(each, dimensions.get(name)) for name, each in given.items()})
            )
    return starts


def check_start(start: Params, dimensions: Mapping[str, Dimension]) -> None:
    """Refuse an unknown key, and a prior-side value that K does not count."""
    for name, value in start.items():
        if name not in dimensions:
            remedy = suggestion(name, dimensions).strip() or "give the study's own keys under prior and posterior"
            raise SettingError(name, value, f"unknown key; {remedy}")
        if name.startswith("prior.") and value not in dimensions[name]:
            problem = f"the study declares {dimensions[name].written()}, and pays for nothing else; add it to {name}"
            raise SettingError(name, value, problem)


def _as_declared(value: Any, dimension: Dimension | None) -> Any:
    """Return the value as it is declared.

    A trial that is given 8.0 runs with the declared 8, so that is what its record says and what a grid skips.
    """
    if isinstance(dimension, Choice) and value in dimension:
        return dimension.values[dimension.position(value)]
    return value


def _dotted(entry: Mapping[str, Any], dimensions: Mapping[str, Dimension], lead: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict) and f"{lead}{key}" not in dimensions:
            yield from _dotted(value, dimensions, f"{lead}{key}.")
        else:
            yield f"{lead}{key}", value
