"""The space from which each trial's settings come: an entry of `start_with`, the study's own, or an extension's.

Only the posterior side ever leaves the frozen space, so K and the priors' weights are the same for all trials.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pbtune.common.hashing import digest
from pbtune.config.document import plain
from pbtune.config.space import Choice, Dimension, size_of
from pbtune.config.spec import Spec
from pbtune.store.records import Extension, Params


@dataclass(frozen=True)
class TrialSpace:
    """The values of every key, for the trials from `first_trial` on. A point has a value for every key."""

    first_trial: int
    dimensions: dict[str, Dimension]

    @property
    def searched(self) -> dict[str, Dimension]:
        return {name: each for name, each in self.dimensions.items() if size_of(each) > 1}

    @property
    def size(self) -> float:
        return math.prod(float(size_of(each)) for each in self.dimensions.values())

    def point(self, searched: Params) -> Params:
        return {
            name: plain(each.values[0]) if name not in searched and isinstance(each, Choice) else searched[name]
            for name, each in self.dimensions.items()
        }

    def __contains__(self, point: Params) -> bool:
        return all(point[name] in each for name, each in self.dimensions.items())


class TrialSpaces:
    def __init__(self, spec: Spec, extensions: Sequence[Extension]) -> None:
        self.frozen = TrialSpace(len(spec.starts), spec.dimensions)
        starts = [
            TrialSpace(number, spec.dimensions | {name: Choice((value,)) for name, value in start.items()})
            for number, start in enumerate(spec.starts)
        ]
        later = [TrialSpace(each.first_trial, spec.with_posterior(each.posterior).dimensions) for each in extensions]
        self._spaces = [*starts, self.frozen, *later]
        self.last = self._spaces[-1]

    def of(self, number: int) -> TrialSpace:
        return next(each for each in reversed(self._spaces) if each.first_trial <= number)

    def params(self, number: int, point: Params) -> Params:
        """Return the params that a trial's record holds.

        With the frozen settings alone, they give all of the trial's.
        """
        frozen, searched = self.frozen.dimensions, self.frozen.searched | self.of(number).searched
        return {name: value for name, value in point.items() if name in searched or value not in frozen[name]}

    def grid(self, points_of: Callable[[TrialSpace], Iterator[Params]]) -> Iterator[Params]:
        """Yield each trial's point, in order. Each grid leaves out the points that earlier trials have."""
        taken: set[str] = set()
        for space, next_space in zip(self._spaces, [*self._spaces[1:], None], strict=True):
            fresh = (point for point in points_of(space) if digest(point) not in taken)
            for point in islice(fresh, next_space.first_trial - space.first_trial if next_space else None):
                taken.add(digest(point))
                yield point
