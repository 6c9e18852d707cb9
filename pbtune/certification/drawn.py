"""The drawn network is one draw from the best posterior, made after that posterior was chosen."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pbtune.certification.assessment import Budget, assess
from pbtune.certification.claim_set import ClaimSet, Terms
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import BoundArguments
from pbtune.common.hashing import seed_of
from pbtune.gaussian.posterior import Posterior, certified_normals
from pbtune.theory import divergences
from pbtune.theory.accounting import NEWEST_RULES, Rules
from pbtune.theory.bounds import BOUNDS

# Gives the predictions on the bound rows of the network with each vector of weights, in order.
Predictor = Callable[[Iterable[Tensor]], Iterable[Predictions]]


@dataclass(frozen=True)
class PosteriorEvidence:
    """This holds a posterior's divergences from its prior, and with them the arguments of any bound on one of its
    draws.
    """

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
        divergence = log_ratio if own == "log-ratio" else 0.0
        if own in ("kl", "renyi2", "renyi-alpha"):
            divergence = getattr(self, own.replace("-", "_"))
        alpha = self.alpha if own == "renyi-alpha" else 2.0
        return BoundArguments(
            method=method, delta=self.delta, candidates=self.candidates, divergence=divergence, alpha=alpha
        )

    def predict_draws(self, predictor: Predictor, normals: Iterable[Tensor]) -> Iterator[tuple[Predictions, float]]:
        """Return the predictions and the log-ratio l of the draw at each of `normals`."""
        log_ratios = []

        def draw_at(own: Tensor) -> Tensor:
            log_ratios.append(self.log_ratio(own))
            return self.posterior.weights_at(own)

        predicted = predictor(map(draw_at, normals))
        return ((predictions, log_ratios[draw]) for draw, predictions in enumerate(predicted))


@dataclass(frozen=True, kw_only=True)
class DrawPlan:
    """Each draw of one round has its own share `delta`, so the best of them may be kept."""

    claims: ClaimSet
    method: str
    candidates: float
    delta: float
    seed: int
    round: int = 1
    draws: int = 1
    rules: Rules = NEWEST_RULES

    @classmethod
    def of_round(cls, terms: Terms, candidates: float, seed: int, number: int) -> "DrawPlan":
        shares = terms.shares
        return cls(
            claims=terms.claims,
            method=terms.draw_method,
            candidates=candidates,
            delta=shares.draw_share(number),
            seed=seed,
            round=number,
            draws=shares.draws,
            rules=shares.rules,
        )

    def evidence(self, posterior: Posterior) -> PosteriorEvidence:
        return PosteriorEvidence(posterior, self.candidates, self.delta)

    def budget(self, evidence: PosteriorEvidence, log_ratio: float) -> Budget:
        """Return a budget in which the declared method serves the error's kind of loss, and the usual one serves the
        other kind.
        """
        declared_kind = self.claims.error.zero_one and self.claims.vocabulary.group is None
        zero_one, bounded = (
            evidence.bound_arguments(
                self.method if kind == declared_kind else self.rules.draw_method(zero_one=kind), log_ratio
            )
            for kind in (True, False)
        )
        chernoff = evidence.bound_arguments("hammer-kl", log_ratio)
        return Budget(zero_one=zero_one, bounded=bounded, chernoff=chernoff, drawn=True)


@dataclass(frozen=True)
class Draw:
    """A certified draw's noise comes from a stream that nothing else reads, and depends on the posterior."""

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

    def budget(self) -> Budget:
        evidence = self.plan.evidence(self.posterior)
        return self.plan.budget(evidence, evidence.log_ratio(self.normals()))


def best_draw(plan: DrawPlan, posterior: Posterior, predictor: Predictor, sample: Sample) -> Draw:
    """Return the best of a round's draws. The choice of the posterior must be recorded before this is called."""
    draws = [Draw(plan, posterior, number) for number in range(plan.draws)]
    if len(draws) == 1:
        return draws[0]
    evidence = plan.evidence(posterior)
    scores = [
        assess(predictions, sample, plan.claims, plan.budget(evidence, log_ratio)).score
        for predictions, log_ratio in evidence.predict_draws(predictor, map(Draw.normals, draws))
    ]
    return draws[scores.index(min(scores))]
