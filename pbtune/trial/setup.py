"""The parts that one trial works with, put together from its settings."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from pbtune.certification.assessment import Budget
from pbtune.certification.drawn import DrawPlan
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.common.hashing import seed_of
from pbtune.common.usercode import name_in
from pbtune.gaussian.posterior import Posterior
from pbtune.store.records import MeanEstimate
from pbtune.theory.bounds import Evidence
from pbtune.theory.objectives import GIBBS
from pbtune.training.criterion import Criterion
from pbtune.training.emphasis import Emphasis
from pbtune.training.measure import check_network, per_row
from pbtune.training.posterior_trainer import PosteriorTrainer, as_posterior
from pbtune.training.user_functions import UserFormula
from pbtune.trial.context import TrialContext
from pbtune.trial.head_alone import on_head_alone
from pbtune.trial.posterior_cache import PosteriorCache
from pbtune.trial.prior_cache import PriorCache


class Trial:
    def __init__(self, context: TrialContext, number: int, params: Mapping[str, Any], notices: list[str]) -> None:
        self.spec, self.number, self.notices, self._sources = context.spec, number, notices, context.sources
        self.terms, self.loss = context.terms, self.spec.certified_loss
        self.claims = self.terms.claims
        self.prior, self.posterior = self.spec.settings_at(params)
        self.posterior_epochs = self.posterior.epochs_at(self.prior.split)
        self.keeps_best_epoch = (self.posterior.keep or self.spec.rules.kept_epoch) == "best"
        self.data = context.prepare(self.prior)
        self.prior_cache = PriorCache(context, self.data, notices.append)
        self.posterior_cache = PosteriorCache(context.store, number, notices.append, keeps_best=self.keeps_best_epoch)
        self.eligible_epochs = self.spec.weights.eligible_epochs(self.prior)

    def holdout_budget(self, epoch: int) -> Budget:
        """Return the hold-out budget of an epoch's mean.

        An epoch that cannot be certified has no weight. Its curve shows what the last one would pay.
        """
        paid = epoch if epoch in self.eligible_epochs else self.eligible_epochs[-1]
        return holdout_budget(self.terms, self.spec.weights.candidates(NetworkKind.HOLDOUT, self.prior, paid))

    def draw_plan(self, epoch: int) -> DrawPlan:
        """Return the first round's draw plan.

        It serves in every round, so that scores stay comparable when a study is extended.
        """
        candidates = self.spec.weights.candidates(NetworkKind.DRAWN, self.prior, epoch)
        return DrawPlan.of_round(self.terms, candidates, self.spec.seed, 1)

    @cached_property
    def user_bounds(self) -> dict[str, UserFormula]:
        return {
            name_in(each): UserFormula(self._sources.user_callable(each)) for each in self.spec.certificate.also_log
        }

    def start_from(self, epoch: int) -> None:
        """Give the network the weights of the prior's epoch from which the posterior is learned."""
        self.prior_cache.release()
        self.prior_cache.load(epoch)
        check_network(self.data.network, self.data.bound_rows)
        self.data = on_head_alone(self.data, with_training_rows=self.posterior.rows == "all")

    def unmoved_posterior(self) -> Posterior:
        """Return the prior that the network now holds, as a posterior."""
        return as_posterior(self.data.network, self.prior.variance)

    def criterion(self, start: MeanEstimate) -> Criterion:
        data, plan = self.data, self.draw_plan(start.epoch)
        emphasis = Emphasis.of(
            self.claims, data.prior_rows if len(data.prior_rows) else data.bound_rows, start.threshold
        )
        m = max(1, round(start.error.rows * emphasis.effective_share(data.bound_rows)))
        evidence = Evidence(risk=start.error.risk, m=m, priors=plan.candidates, delta=plan.delta)
        criterion = Criterion(data.network, self.posterior, self.loss, evidence, emphasis=emphasis)
        return criterion.with_user_functions(self._sources)

    def posterior_trainer(self, start: MeanEstimate) -> PosteriorTrainer:
        data, criterion = self.data, self.criterion(start)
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
            sources=self._sources,
        )
