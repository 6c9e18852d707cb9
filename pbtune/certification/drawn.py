"""The drawn network: one draw from the best posterior, made after that posterior was chosen."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from pbtune.certification.metrics import Metric
from pbtune.certification.statements import (
    Assessment,
    BoundArguments,
    NetworkKind,
    Statement,
    Terms,
    assess,
    check_statements,
    expect,
)
from pbtune.errors import VerificationError
from pbtune.gaussian.posterior import Posterior, certified_normals
from pbtune.hashing import seed_of
from pbtune.theory import divergences
from pbtune.theory.bounds import BOUNDS

# Gives the predictions on the bound rows of the network with each vector of weights, in order.
Predictor = Callable[[Iterable[Tensor]], Iterable[np.ndarray]]


@dataclass(frozen=True)
class PosteriorEvidence:
    """A posterior's divergences from its prior, and with them the arguments of any bound on one of its draws."""

    posterior: Posterior
    candidates: float
    delta: float

    @cached_property
    def _standardized(self) -> tuple[Tensor, Tensor | None]:
        return self.posterior.standardized()

    @cached_property
    def alpha(self) -> float:
        return divergences.best_alpha(*self._standardized, self.delta)

    @cached_property
    def kl(self) -> float:
        return float(divergences.kl(*self._standardized))

    @cached_property
    def renyi2(self) -> float:
        return float(divergences.renyi(*self._standardized, 2.0))

    @cached_property
    def renyi_alpha(self) -> float:
        return float(divergences.renyi(*self._standardized, self.alpha))

    def log_ratio(self, normals: Tensor) -> float:
        return float(divergences.log_ratio(*self._standardized, normals))

    def bound_arguments(self, method: str, log_ratio: float) -> BoundArguments:
        own = BOUNDS[method].divergence
        divergence = 0.0 if own is None else log_ratio if own == "log-ratio" else getattr(self, own.replace("-", "_"))
        alpha = self.alpha if own == "renyi-alpha" else 2.0
        return BoundArguments(
            method=method, delta=self.delta, candidates=self.candidates, divergence=divergence, alpha=alpha
        )

    def predict_draws(self, predictor: Predictor, normals: Iterable[Tensor]) -> Iterator[tuple[np.ndarray, float]]:
        """The predictions and the log-ratio l of the draw at each of `normals`."""
        log_ratios = []

        def draws() -> Iterator[Tensor]:
            for each in normals:
                log_ratios.append(self.log_ratio(each))
                yield self.posterior.weights_at(each)

        return ((predictions, log_ratios[draw]) for draw, predictions in enumerate(predictor(draws())))


@dataclass(frozen=True, kw_only=True)
class DrawPlan:
    """The draws of one round. Each has its own share `delta`, so the best of them may be kept."""

    metric: Metric
    method: str
    candidates: float
    delta: float
    seed: int
    round: int = 1
    draws: int = 1

    @classmethod
    def of_round(cls, terms: Terms, seed: int, number: int) -> "DrawPlan":
        ledger = terms.ledger
        return cls(
            metric=terms.metric,
            method=terms.draw_method,
            candidates=ledger.priors,
            delta=ledger.draw_share(number),
            seed=seed,
            round=number,
            draws=ledger.draws,
        )

    def evidence(self, posterior: Posterior) -> PosteriorEvidence:
        return PosteriorEvidence(posterior, self.candidates, self.delta)


@dataclass(frozen=True)
class Draw:
    """One certified draw. Its noise comes from a stream that nothing else reads, and depends on the posterior."""

    plan: DrawPlan
    posterior: Posterior
    number: int

    @property
    def seed(self) -> int:
        return seed_of(self.plan.seed, "certified draw", self.plan.round, self.posterior.digest(), self.number)

    def normals(self) -> Tensor:
        return certified_normals(self.seed, len(self.posterior.mean))

    def weights(self) -> Tensor:
        return self.posterior.weights_at(self.normals())

    def bound_arguments(self) -> BoundArguments:
        evidence = self.plan.evidence(self.posterior)
        return evidence.bound_arguments(self.plan.method, evidence.log_ratio(self.normals()))


def select(scores: Mapping[int, float]) -> int:
    """The trial whose posterior is drawn from. The choice must be recorded before `best_draw` is called."""
    return min(scores, key=lambda trial: (scores[trial], trial))


def best_draw(plan: DrawPlan, posterior: Posterior, predictor: Predictor, targets: np.ndarray) -> Draw:
    draws = [Draw(plan, posterior, number) for number in range(plan.draws)]
    if len(draws) == 1:
        return draws[0]
    evidence = plan.evidence(posterior)
    scores = [
        assess(predictions, targets, plan.metric, evidence.bound_arguments(plan.method, log_ratio)).score
        for predictions, log_ratio in evidence.predict_draws(predictor, map(Draw.normals, draws))
    ]
    return draws[scores.index(min(scores))]


def certify(draw: Draw, predictions: np.ndarray, targets: np.ndarray) -> Assessment:
    """The statements about a draw, given the predictions of the network that has `draw.weights()`."""
    return assess(predictions, targets, draw.plan.metric, draw.bound_arguments())


def verify(stated: Sequence[Statement], draw: Draw, seed: int) -> None:
    if draw.number not in range(draw.plan.draws):
        raise VerificationError("drawn.draw is not one that the study paid for")
    expect("drawn.seed", seed, draw.seed)
    check_statements(NetworkKind.DRAWN, stated, draw.plan.metric, draw.bound_arguments())
