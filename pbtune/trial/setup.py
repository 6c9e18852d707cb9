"""The parts that one trial works with, put together from its settings."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from pbtune.certification.drawn import DrawPlan
from pbtune.gaussian.posterior import Posterior
from pbtune.hashing import seed_of
from pbtune.learning.criterion import Criterion
from pbtune.learning.measure import per_row
from pbtune.learning.posterior_trainer import PosteriorTrainer, as_posterior
from pbtune.learning.user_functions import UserFormula
from pbtune.theory.bounds import Evidence
from pbtune.theory.objectives import GIBBS
from pbtune.trial.context import TrialContext
from pbtune.trial.posterior_cache import PosteriorCache
from pbtune.trial.prior_cache import PriorCache
from pbtune.usercode import name_in


class Trial:
    def __init__(self, context: TrialContext, number: int, params: Mapping[str, Any], notices: list[str]) -> None:
        self.spec, self.number, self.notices, self._sources = context.spec, number, notices, context.sources
        self.terms, self.loss = self.spec.terms, self.spec.certified_loss
        self.prior, self.posterior = self.spec.settings_at(params)
        self.posterior_epochs = self.posterior.epochs_at(self.prior.split)
        self.data = context.prepare(self.prior)
        self.prior_cache = PriorCache(context, self.data, notices.append)
        self.posterior_cache = PosteriorCache(context.store, number, notices.append)
        # The first round's terms in every round, so that scores stay comparable when a study is extended.
        self.draw_plan = DrawPlan.of_round(self.terms, self.spec.seed, 1)

    @cached_property
    def user_bounds(self) -> dict[str, UserFormula]:
        return {
            name_in(each): UserFormula(self._sources.user_callable(each)) for each in self.spec.certificate.also_log
        }

    def unmoved_posterior(self) -> Posterior:
        """The prior that the network now holds."""
        return as_posterior(self.data.network, self.prior.variance)

    def criterion(self, prior_risk: float) -> Criterion:
        network, rows, plan = self.data.network, self.data.bound_rows, self.draw_plan
        evidence = Evidence(risk=prior_risk, m=len(rows), priors=self.spec.num_priors, delta=plan.delta)
        return Criterion(network, self.posterior, self.loss, evidence).with_user_functions(self._sources)

    def posterior_trainer(self, prior_risk: float) -> PosteriorTrainer:
        data, criterion = self.data, self.criterion(prior_risk)
        if self.posterior.objective == GIBBS:
            spread = float(per_row(data.network, data.bound_rows, criterion.row_losses).std(correction=0))
            two_errors = 2 * (spread or self.loss.clip) / math.sqrt(len(data.bound_rows))
            criterion = replace(criterion, eps=self.posterior.eps or two_errors)
        return PosteriorTrainer(
            data.network,
            data.training_rows if self.posterior.rows == "all" else data.bound_rows,
            self.posterior,
            criterion,
            variance=self.prior.variance,
            epochs=self.posterior_epochs,
            seed=seed_of(self.spec.seed, "posterior", self.number),
            compile=self.spec.resources.compile,
        )
