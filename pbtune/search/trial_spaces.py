"""The space from which each trial's settings come: an entry of `start_with`, the study's own, or an extension's.

Only the posterior side ever leaves the frozen space, so K and the priors' weights are the same for all trials.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pbtune.common.hashing import digest
from pbtune.config.dimensions import Choice, Dimensions, holds, size_of, values_of
from pbtune.config.document import plain
from pbtune.config.space import key_of
from pbtune.config.spec import Spec
from pbtune.store.records import Extension, Params


@dataclass(frozen=True)
class TrialSpace:
    """The values of every key, for the trials from `first_trial` on. A point has a value for each key of one branch.

    Attributes:
        searched: The names that a trial's params always hold, if its branch has them.
    """

    first_trial: int
    branches: list[Dimensions]
    searched: set[str]

    @classmethod
    def of(cls, first_trial: int, spec: Spec, start: Params | None = None) -> "TrialSpace":
        """Return a study's space, or the part of it that agrees with an entry of `start_with`."""
        fixed: Dimensions = {name: Choice((value,)) for name, value in (start or {}).items()}
        priors, posteriors = (
            side.leaves_with(start) if start else side.leaves for side in (spec.prior, spec.posterior)
        )
        branches = [prior.own | posterior.own | fixed for prior in priors for posterior in posteriors]
        return cls(first_trial, branches, set(spec.searched))

    @property
    def size(self) -> float:
        return sum(math.prod(float(size_of(each)) for each in branch.values()) for branch in self.branches)

    def __contains__(self, point: Params) -> bool:
        return any(holds(branch, point) for branch in self.branches)


class TrialSpaces:
    def __init__(self, spec: Spec, extensions: Sequence[Extension]) -> None:
        self._spec = spec
        starts = [TrialSpace.of(number, spec, start) for number, start in enumerate(spec.starts)]
        later = [TrialSpace.of(each.first_trial, spec.with_posterior(each.posterior)) for each in extensions]
        self._spaces = [*starts, TrialSpace.of(len(starts), spec), *later]
        self.last = self._spaces[-1]

    def of(self, number: int) -> TrialSpace:
        return next(each for each in reversed(self._spaces) if each.first_trial <= number)

    def point(self, params: Params) -> Params:
        """Return the point of a trial with these params."""
        dimensions = self._spec.prior.fixing(params).own | self._spec.posterior.fixing(params).own
        return {name: params.get(name, plain(values_of(each)[0])) for name, each in dimensions.items()}

    def params(self, number: int, point: Params) -> Params:
        """Return the params that a trial's record holds. With the frozen settings alone, they give its point."""
        frozen, searched = self._spec.dimensions, self._spec.searched.keys() | self.of(number).searched
        params = {
            name: value
            for name, value in point.items()
            if name in searched or name not in frozen or value not in frozen[name]
        }
        dropped = self.point(params).keys() - point.keys()  # arguments that an extension no longer gives
        for key in set(map(key_of, dropped)):
            params |= {key: {}} | {name: value for name, value in point.items() if key_of(name) == key}
        return params

    def grid(self, points_of: Callable[[TrialSpace], Iterator[Params]]) -> Iterator[Params]:
        """Yield each trial's point, in order. Each grid leaves out the points that earlier trials have."""
        taken: set[str] = set()
        for space, next_space in zip(self._spaces, [*self._spaces[1:], None], strict=True):
            fresh = (point for point in points_of(space) if digest(point) not in taken)
            for point in islice(fresh, next_space.first_trial - space.first_trial if next_space else None):
                taken.add(digest(point))
                yield point
