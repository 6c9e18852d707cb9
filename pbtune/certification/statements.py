"""A statement bounds one network's true performance, and holds all that it is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from statistics import fmean
from typing import Literal

from pbtune.certification.metrics import Measurement, Scale
from pbtune.errors import InputError
from pbtune.theory.betting import Histogram
from pbtune.theory.bounds import BOUNDS, Evidence, rows_needed

_TIE_BREAK = 1e-9


class NetworkKind(StrEnum):
    DRAWN = "drawn"
    HOLDOUT = "holdout"
    GIVEN = "given"


@dataclass(frozen=True, kw_only=True)
class BoundArguments:
    """This is all that a bound takes apart from the rows.

    `candidates` stands for K, and `divergence` is the method's own.
    """

    method: str
    delta: float
    candidates: float
    divergence: float = 0.0
    alpha: float = 2.0

    def evidence(self, measured: Measurement, samples: int = 1) -> Evidence:
        return Evidence(
            risk=measured.risk,
            m=measured.rows,
            priors=self.candidates,
            delta=self.delta,
            divergence=self.divergence,
            alpha=self.alpha,
            samples=samples,
            histogram=measured.histogram,
            strata=tuple((measured.class_rows or {}).values()),
        )

    def unit_bound(self, measured: Measurement, samples: int = 1) -> float:
        """Return the bound on the risk, in [0, 1]. Without a row, nothing is known."""
        return _bound(self.method, self.evidence(measured, samples)) if measured.rows else 1.0


@lru_cache(maxsize=1024)  # neighbouring thresholds mostly give the same counts
def _bound(method: str, evidence: Evidence) -> float:
    return BOUNDS[method](evidence)


@dataclass(frozen=True, kw_only=True)
class Statement(Scale, BoundArguments):
    """The true value of `metric`, among the rows `where`, is on the good `side` of `bound`.

    It is false with probability at most `delta`. `estimate` is the value on the `rows` rows or groups that met the
    metric's condition, and `risk` is the same as a loss in [0, 1]. With `parts`, the bound is the mean of theirs.
    """

    metric: str
    where: dict[str, str] | None = None
    bound: float
    estimate: float | None
    risk: float
    rows: int
    unit: Literal["row", "group"] = "row"
    goal: bool = False
    required: float | None = None
    met: bool | None = None
    tolerance: float | None = None
    k: int | None = None
    histogram: Histogram | None = None
    class_rows: dict[str, int] | None = None
    parts: tuple["Statement", ...] = ()

    @property
    def measured(self) -> Measurement:
        return Measurement(self.risk, self.rows, self.histogram, self.class_rows)

    @property
    def lacks_rows(self) -> bool:
        """Tell whether it, or a class that it is a mean over, was measured on no row."""
        return not all([self.rows, *(each.rows for each in self.parts), *(self.class_rows or {}).values()])

    def recomputed(self) -> float:
        """Return the bound that the statement's other entries give."""
        if self.parts:
            return fmean(part.recomputed() for part in self.parts)
        return self.value_of(self.unit_bound(self.measured))

    def rows_needed(self) -> int | None:
        """Return about how many rows like its own would meet its requirement; None if its estimate falls short too."""
        if self.required is None or not self.rows:
            return None
        if self.parts:  # the same margin for each part, so that their mean comes out right
            margin = self.required - self.value_of(self.risk)
            needs = [replace(part, required=part.value_of(part.risk) + margin).rows_needed() for part in self.parts]
            factors = [need / part.rows for need, part in zip(needs, self.parts, strict=True) if need]
            return round(max(factors) * self.rows) if len(factors) == len(needs) else None
        try:
            return rows_needed(self.method, self.evidence(self.measured), self.risk_of(self.required))
        except InputError:
            return None


@dataclass(frozen=True)
class Assessment:
    """All the statements about one network at one threshold hold together. The first is about its error."""

    statements: tuple[Statement, ...]
    threshold: float | None
    delta: float  # the network's whole share
    candidates: float  # 1 over the weight of its prior

    @property
    def error(self) -> Statement:
        return self.statements[0]

    @property
    def unmet(self) -> list[Statement]:
        return [each for each in self.statements if each.met is False]

    @property
    def met(self) -> bool | None:
        """Tell whether the requirement is met; None if there is none."""
        return not self.unmet if any(each.required is not None for each in self.statements) else None

    @property
    def score(self) -> float:
        return score_of(self.statements)


def score_of(statements: Sequence[Statement]) -> float:
    """Return what networks are ranked by: how far the goal's worst bound is from the best possible.

    A network that misses the requirement comes after all that meet it, by how far it misses and then by the goal.
    """
    goals, unmet = [each for each in statements if each.goal], [each for each in statements if each.met is False]
    cost, width = max(each.cost_of(each.bound) for each in goals), goals[0].range[1] - goals[0].range[0]
    if shortfalls := [each.risk_of(each.bound) - each.risk_of(each.required or 0.0) for each in unmet]:
        return width * (1 + max(shortfalls)) + _TIE_BREAK * cost
    return cost
