"""The search space of `prior` or `posterior`. With `one_of` it is a tree, and each leaf is a plain space."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Generic

from pbtune.config.dimensions import (
    Choice,
    Dimension,
    Dimensions,
    as_declared,
    holds,
    is_search,
    joined,
    literal,
    read_dimension,
    size_of,
    values_of,
)
from pbtune.config.keys import Key, Section, keys_of, known_entries
from pbtune.errors import SettingError

ONE_OF = "one_of"
_MOST_LEAVES = 64
_MOST_EXAMPLES = 32


@dataclass(frozen=True)
class Space(Generic[Section]):
    """One side's dimensions. A fixed key is a choice of one.

    Attributes:
        own: The dimensions that are declared at this level. A leaf has all of its own.
        one_of: The branches, each of which replaces or adds some dimensions.
        choices: For a leaf, the product of the numbers of branches on its path. Its weight is 1 over that.
    """

    side: str
    section: type[Section]
    own: Dimensions
    one_of: tuple["Space[Section]", ...] = ()
    choices: int = 1

    @cached_property
    def leaves(self) -> tuple["Space[Section]", ...]:
        """Return the plain spaces of which this one is the union. Their weights sum to 1."""
        if not self.one_of:
            return (self,)
        return tuple(
            replace(leaf, own=_merged(self.own, leaf.own), choices=leaf.choices * len(self.one_of))
            for branch in self.one_of
            for leaf in branch.leaves
        )

    @cached_property
    def dimensions(self) -> Dimensions:
        """Return all that each key may be, in whichever branch."""
        if not self.one_of:
            return self.own
        names = dict.fromkeys(name for leaf in self.leaves for name in leaf.own)
        return {name: joined([leaf.own[name] for leaf in self.leaves if name in leaf.own]) for name in names}

    @cached_property
    def searched(self) -> Dimensions:
        """Return the dimensions that a trial's params name: those with several values, and those of a branch."""
        return {
            name: each
            for name, each in self.dimensions.items()
            if size_of(each) > 1 or any(leaf.own.get(name) != self.own.get(name) for leaf in self.leaves)
        }

    @property
    def size(self) -> float:
        """Count the points, which are infinitely many if any dimension is a range."""
        return sum(math.prod(float(size_of(each)) for each in leaf.own.values()) for leaf in self.leaves)

    def values(self, key: str) -> tuple[Any, ...]:
        """Return every value of a finite key, or the two ends of a range."""
        found = Choice(tuple(value for leaf in self.leaves for value in values_of(leaf.own[f"{self.side}.{key}"])))
        return values_of(joined([found]) if self.one_of else found)

    def leaves_with(self, params: Mapping[str, Any]) -> list["Space[Section]"]:
        """Return the leaves that agree best with some params, and first any that needs no others."""
        given = self._own_params(params)

        def disagreements(leaf: Space[Section]) -> int:
            return sum(name not in leaf.own or value not in leaf.own[name] for name, value in given.items())

        fewest = min(map(disagreements, self.leaves))
        agreeing = [leaf for leaf in self.leaves if disagreements(leaf) == fewest]
        return sorted(agreeing, key=lambda leaf: not self.searched.keys() & leaf.own.keys() <= given.keys())

    def first_point(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the first value of each dimension, in the leaf that agrees best with some params."""
        return {name: values_of(each)[0] for name, each in self.leaves_with(params)[0].own.items()}

    def leaves_of(self, settings: Section) -> list["Space[Section]"]:
        """Return the leaves in which these settings lie."""
        return [leaf for leaf in self.leaves if holds(leaf.own, dict(self._flattened(settings, leaf.own)))]

    def fixing(self, params: Mapping[str, Any]) -> "Space[Section]":
        """Return a plain space with this side's `params` held at their values, whether or not it declared them."""
        fixed: Dimensions = {}
        for name, value in self._own_params(params).items():
            _, key, *argument = name.split(".", 2)
            fixed[name] = Choice(((literal if argument else self.keys[key].check)(name, value),))
        return Space(self.side, self.section, _merged(self.leaves_with(params)[0].own, fixed))

    def at(self, params: Mapping[str, Any]) -> Section:
        """Return the settings at one point. A point outside the declared space is refused: K did not pay for it."""
        dimensions, values = self.leaves_with(params)[0].own, dict[str, Any]()
        for name in self._own_params(params).keys() - dimensions.keys():
            raise SettingError(name, params[name], f"no branch of {self.side}.one_of has it beside the other settings")
        for name, dimension in dimensions.items():
            value = params.get(name)
            if name not in params and isinstance(dimension, Choice) and len(dimension.values) == 1:
                value = dimension.values[0]
            elif value not in dimension:
                raise SettingError(name, value, f"the study declared {dimension.written()}, and paid for nothing else")
            else:
                value = as_declared(value, dimension)
            _, key, *argument = name.split(".", 2)
            if argument:
                values.setdefault(key, {})[argument[0]] = value
            else:
                values[self.keys[key].field.name] = value
        return self.section(**values)

    def examples(self, varied: tuple[str, ...], always: tuple[str, ...] = ()) -> list[Section]:
        """Return settings to try, in which the keys `varied` and their arguments take their values.

        Those are all combinations if they are few. Otherwise each value comes once, and the keys `always` are combined.
        """
        if self.one_of:
            return [settings for leaf in self.leaves for settings in leaf.examples(varied, always)]
        first = self.first_point({})
        axes = {
            name: _telling(each)
            for name, each in self.searched.items()
            if name.split(".")[1].removesuffix("_args") in varied
        }
        points: list[dict[str, Any]] = []
        if math.prod(map(len, axes.values())) > _MOST_EXAMPLES:
            points = [{name: value} for name, values in axes.items() for value in values[:_MOST_EXAMPLES]]
            axes = {name: values for name, values in axes.items() if name.removeprefix(f"{self.side}.") in always}
        points += [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        return [self.at(first | point) for point in points]

    def written(self) -> dict[str, Any]:
        """Return the section of a study file that reads back as this space."""
        document: dict[str, Any] = {}
        for name, dimension in self.own.items():
            _, key, *argument = name.split(".", 2)
            text = dimension.written()
            if isinstance(text, dict) and size_of(dimension) == 1 and (argument or is_search(text)):
                text = {"value": text}  # a literal mapping, which must not be read back as a search
            if argument:
                document.setdefault(key, {})[argument[0]] = text
            else:
                document[key] = text
        return document | ({ONE_OF: [each.written() for each in self.one_of]} if self.one_of else {})

    def has_key(self, name: str) -> bool:
        """Tell whether a dotted name is one of this side's keys, or an argument under one that takes arguments."""
        side, _, rest = name.partition(".")
        key, _, argument = rest.partition(".")
        return side == self.side and key in self.keys and (not argument or dict in self.keys[key].types)

    @property
    def keys(self) -> dict[str, Key]:
        return keys_of(self.section)  # type: ignore[arg-type]

    def _own_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in params.items() if self.has_key(name)}

    def _flattened(self, settings: Section, like: Dimensions) -> Iterator[tuple[str, Any]]:
        for key in self.keys.values():
            name, value = f"{self.side}.{key.name}", getattr(settings, key.field.name)
            if name in like:
                yield name, value
            else:
                yield from ((f"{name}.{argument}", each) for argument, each in value.items())


def _telling(dimension: Dimension) -> tuple[Any, ...]:
    """Return the values that are worth trying. Of a fine grid of numbers, those are its ends and one in between."""
    values = values_of(dimension)
    if len(values) > 8 and all(type(value) in (int, float) for value in values):
        return values[0], values[1], values[-1]
    return values


def _merged(above: Dimensions, below: Dimensions) -> Dimensions:
    """Put some dimensions in the place of others. Single arguments are added, and a whole mapping replaces them all."""
    with_arguments = {key_of(name) for name in below if name != key_of(name)}
    kept = {name: each for name, each in above.items() if name in below or key_of(name) not in below}
    return {name: each for name, each in (kept | below).items() if name not in with_arguments}


def key_of(name: str) -> str:
    """Return the dotted name of a key, given that or the name of one of its arguments."""
    return ".".join(name.split(".")[:2])


def mentioned(given: Any) -> dict[str, Any]:
    """Return the entries of a section as the user wrote it, with those of all its branches."""
    return {key: value for path in given_paths(given) for key, value in path.items()}


def given_paths(given: Any) -> list[dict[str, Any]]:
    """Return, for each leaf in its order, the entries that the user wrote on the way to it."""
    entries = dict(given or {})
    branches = entries.pop(ONE_OF, None) or []
    return [entries | path for branch in branches for path in given_paths(branch)] or [entries]


def read_space(section: type[Section], side: str, given: Any, *, points: int | None) -> Space[Section]:
    """Read a section. A range that names no points of its own gets `points`, or without those stays continuous."""
    keys = keys_of(section)  # type: ignore[arg-type]
    defaults = {name: key.default for name, key in keys.items()}
    space = _read_branch(section, side, defaults | known_entries(side, given, [*keys, ONE_OF]), points)
    if len(space.leaves) > _MOST_LEAVES:
        raise SettingError(f"{side}.{ONE_OF}", None, f"it has over {_MOST_LEAVES} branches; list values in their place")
    return space


def _read_branch(section: type[Section], side: str, given: Any, points: int | None) -> Space[Section]:
    keys = keys_of(section)  # type: ignore[arg-type]
    entries = known_entries(f"{side}.{ONE_OF}", given, [*keys, ONE_OF])
    branches, dimensions = entries.pop(ONE_OF, None), Dimensions()
    if branches is not None and not (isinstance(branches, list) and branches):
        raise SettingError(f"{side}.{ONE_OF}", branches, "it must be a list of mappings, one for each branch")
    for name, value in entries.items():
        path, key = f"{side}.{name}", keys[name]
        if dict in key.types and value and isinstance(value, dict) and not is_search(value):
            for argument, each in value.items():
                where = f"{path}.{argument}"
                dimensions[where] = read_dimension(where, each, literal, None, points)
        else:
            listed = {"values": value} if isinstance(value, list) and tuple not in key.types else value
            dimensions[path] = read_dimension(path, listed, key.check, key, points)
    return Space(side, section, dimensions, tuple(_read_branch(section, side, each, points) for each in branches or []))
