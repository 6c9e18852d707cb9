"""A statement about one network's true risk, and all that it is computed from."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

import numpy as np

from pbtune.certification.metrics import Measurement, Metric
from pbtune.errors import VerificationError
from pbtune.theory.accounting import Ledger
from pbtune.theory.bounds import BOUNDS, Evidence


class NetworkKind(StrEnum):
    DRAWN = "drawn"
    HOLDOUT = "holdout"


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What is certified and how it is paid for. All of it is fixed before a bound row is read."""

    metric: Metric
    ledger: Ledger
    draw_method: str


@dataclass(frozen=True, kw_only=True)
class BoundArguments:
    """All that a bound takes apart from the rows. `candidates` is K, and `divergence` the method's own."""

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
        )

    def unit_bound(self, measured: Measurement, samples: int = 1) -> float:
        """The bound on the risk, in [0, 1]."""
        return BOUNDS[self.method](self.evidence(measured, samples))


@dataclass(frozen=True, kw_only=True)
class Statement(BoundArguments):
    """The true value of `metric` is at most `bound`, except with probability `delta`.

    `estimate` is its value on `rows` bound rows. Both are in the metric's units, which reach up to `scale`.
    """

    metric: str
    bound: float
    estimate: float
    rows: int
    scale: float = 1.0

    @property
    def measured(self) -> Measurement:
        return Measurement(min(1.0, self.estimate / self.scale), self.rows)

    def recomputed(self) -> float:
        """The bound that the statement's other entries give."""
        return self.unit_bound(self.measured) * self.scale

    def among(self, studies: int) -> float:
        """The bound at delta/n: what is true of the best of n studies that were fixed in advance."""
        return replace(self, delta=self.delta / studies).recomputed()


@dataclass(frozen=True)
class Assessment:
    """All the statements about one network, which hold together. The first is about its error."""

    statements: tuple[Statement, ...]

    @property
    def error(self) -> Statement:
        return self.statements[0]

    @property
    def score(self) -> float:
        """What networks are ranked by. Smaller is better."""
        return self.error.bound


def assess(predictions: np.ndarray, targets: np.ndarray, metric: Metric, arguments: BoundArguments) -> Assessment:
    """Bounds a network's risk from its predictions on the bound rows."""
    return state(metric.measure(predictions, targets), metric, arguments)


def state(measured: Measurement, metric: Metric, arguments: BoundArguments) -> Assessment:
    statement = Statement(
        **asdict(arguments),
        metric=metric.name,
        bound=arguments.unit_bound(measured) * metric.scale,
        estimate=measured.risk * metric.scale,
        rows=measured.rows,
        scale=metric.scale,
    )
    return Assessment((statement,))


def check_statements(name: str, stated: Sequence[Statement], metric: Metric, arguments: BoundArguments) -> None:
    """Raises VerificationError unless each bound follows from its own estimate and from `arguments`."""
    expect(f"the number of {name}.claims", len(stated), 1)
    for key, value in asdict(state(stated[0].measured, metric, arguments).error).items():
        expect(f"{name}.claims[0].{key}", getattr(stated[0], key), value, slack=1e-9 * (key == "divergence"))


def expect(what: str, stated: object, computed: object, slack: float = 0.0) -> None:
    """Raises VerificationError unless an entry is what it works out as, up to rounding or `slack`."""
    if isinstance(computed, float) and isinstance(stated, int | float):
        agree = math.isclose(stated, computed, rel_tol=1e-9, abs_tol=slack)
    else:
        agree = stated == computed
    if not agree:
        raise VerificationError(f"{what} is stated as {stated!r}, and works out as {computed!r}")
