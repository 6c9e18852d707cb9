"""One trial: the priors, the choice among them, the posterior and its score."""

import math
import traceback
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from pbtune.errors import DamagedFileError, PbtuneError, StorageError
from pbtune.gaussian.posterior import Posterior
from pbtune.gaussian.weights import load_tensors
from pbtune.hashing import digest, seed_of
from pbtune.learning.criterion import Criterion
from pbtune.learning.measure import check_network, per_row, risk
from pbtune.learning.posterior import PosteriorTrainer, as_posterior
from pbtune.theory.bounds import BOUNDS, Evidence, holdout_method
from pbtune.theory.objectives import GIBBS
from pbtune.trial.events import Epoch, Event, Failure, Notice, Outcome, checkpoint_file, posterior_file
from pbtune.trial.priors import StoredPriors
from pbtune.trial.scoring import glance, score, tail_estimates
from pbtune.trial.workbench import Workbench

# Curves need no more bound rows than these. Choices and scores use all of them.
_GLANCED_ROWS = 2048


def run_trial(bench: Workbench, number: int, params: Mapping[str, Any]) -> Iterator[Event]:
    """Ends with an Outcome or a Failure. Run again, it repeats its events and redoes no stored work.

    Errors of the disk or the GPU are raised: the trial can go on in a new worker, or once the cause is gone.
    """
    notices: list[str] = []
    try:
        for event in _Trial(bench, number, params, notices).events():
            while notices:
                yield Notice(notices.pop(0))
            yield event
    except (StorageError, torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except PbtuneError as error:
        yield Failure(str(error))
    except Exception as error:
        yield Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


class _Trial:
    def __init__(self, bench: Workbench, number: int, params: Mapping[str, Any], notices: list[str]) -> None:
        self.spec, self.shelf, self.number, self.notices = bench.spec, bench.shelf, number, notices
        self.prior, self.settings = self.spec.settings_at(params)
        self.stage = bench.stage(self.prior)
        self.priors = StoredPriors(bench, self.stage, notices.append)
        self.loss, self.network = self.spec.certified_loss, self.stage.network
        self.m = len(self.stage.bound_rows)

    def events(self) -> Iterator[Event]:
        chosen = yield from self._prior_epochs()
        if finished := self._stored(posterior_file(self.number)):
            yield from (Epoch(**epoch) for epoch in finished[1]["curve"])
            yield Outcome(**finished[1]["outcome"])
            return
        load_tensors(self.network.module, self.priors.weights(chosen.epoch))
        check_network(self.network, self.stage.bound_rows)
        criterion = self._criterion(chosen)
        posterior, curve = yield from self._posterior_epochs(criterion)
        outcome = self._outcome(chosen, posterior, criterion)
        note = {"outcome": asdict(outcome), "curve": curve}
        self.shelf.write_tensors(posterior_file(self.number), {"w": posterior.w, "s": posterior.s}, note)
        self.shelf.remove(checkpoint_file(self.number))
        yield outcome

    def _prior_epochs(self) -> Generator[Event, None, Epoch]:
        candidates, epochs = [], self.prior.stored_epochs
        for epoch in epochs:
            training_loss = self.priors.ensure(epoch)["loss"]
            if training_loss is None:
                raise PbtuneError(f"the prior diverged in epoch {epoch}; lower prior.lr or prior.variance")
            eligible = self.settings.start == "best" or epoch == epochs[-1]
            count = self.m if eligible else min(self.m, _GLANCED_ROWS)
            unit_risk = self.priors.remember(epoch, f"on-{count}", partial(self._mean_risk, epoch, count))["risk"]
            bound = self._holdout(unit_risk, self.spec.priors, self.spec.ledger.holdout_share)
            metrics = {"risk": unit_risk * self.loss.clip, "bound": bound} | ({"loss": training_loss} if epoch else {})
            event = Epoch("prior", epoch, epochs[-1], metrics, measured_on_all_rows=count == self.m)
            if eligible:
                candidates.append(event)
            yield event
        return min(reversed(candidates), key=lambda event: event.metrics["risk"])

    def _mean_risk(self, epoch: int, count: int) -> dict[str, float]:
        load_tensors(self.network.module, self.priors.weights(epoch))
        return {"risk": risk(self.network, self.stage.bound_rows.first(count), self.loss)}

    def _holdout(self, unit_risk: float, priors: int, delta: float) -> float:
        evidence = Evidence(risk=unit_risk, m=self.m, priors=priors, delta=delta)
        return BOUNDS[holdout_method(zero_one=self.loss.zero_one)](evidence) * self.loss.clip

    def _criterion(self, chosen: Epoch) -> Criterion:
        unit_risk = min(1.0, chosen.metrics["risk"] / self.loss.clip)
        price = Evidence(risk=unit_risk, m=self.m, priors=self.spec.priors, delta=self.spec.ledger.draw_share(1))
        criterion = Criterion(self.network, self.settings, self.loss, price)
        if self.settings.objective != GIBBS:
            return criterion
        spread = float(per_row(self.network, self.stage.bound_rows, criterion.row_losses).std(correction=0))
        return replace(criterion, eps=self.settings.eps or 2 * (spread or self.loss.clip) / math.sqrt(self.m))

    def _posterior_epochs(self, criterion: Criterion) -> Generator[Event, None, tuple[Posterior, list[Any]]]:
        epochs, curve = self.settings.epochs_at(self.prior.split), list[Any]()
        if not epochs:
            return as_posterior(self.network, self.prior.variance), curve
        trainer = PosteriorTrainer(
            self.network,
            self.stage.training_rows if self.settings.rows == "all" else self.stage.bound_rows,
            self.settings,
            criterion,
            variance=self.prior.variance,
            epochs=epochs,
            seed=seed_of(self.spec.seed, "posterior", self.number),
            compile=self.spec.resources.compile,
        )
        if checkpoint := self._stored(checkpoint_file(self.number)):
            trainer.restore(checkpoint[0])
            curve = checkpoint[1]["curve"]
        yield from (Epoch(**epoch) for epoch in curve)
        for epoch in range(len(curve) + 1, epochs + 1):
            objective, posterior = trainer.train_epoch(epoch), trainer.posterior()
            if not (math.isfinite(objective) and posterior.w.isfinite().all() and posterior.s.isfinite().all()):
                raise PbtuneError(f"the posterior diverged in epoch {epoch}; lower posterior.lr")
            metrics = glance(self.spec, self.stage, posterior, self.stage.bound_rows.first(_GLANCED_ROWS))
            event = Epoch("posterior", epoch, epochs, metrics | {"objective": objective})
            curve.append(asdict(event))
            self.shelf.write_tensors(checkpoint_file(self.number), trainer.state(), {"curve": curve})
            yield event
        return trainer.posterior(), curve

    def _outcome(self, chosen: Epoch, posterior: Posterior, criterion: Criterion) -> Outcome:
        spec, stage, warnings = self.spec, self.stage, list[str]()
        metrics = score(spec, stage, posterior)
        before = {"risk": metrics["risk/bound_rows"], "bound": metrics["score"]}
        if self.settings.epochs_at(self.prior.split):
            unmoved = partial(glance, spec, stage, as_posterior(self.network, self.prior.variance), stage.bound_rows)
            noise = digest(self.prior.variance, self.prior.noise_on)[:12]
            before = self.priors.remember(chosen.epoch, f"noise-{noise}", unmoved)
        metrics |= {
            "before/risk": before["risk"],
            "before/bound": before["bound"],
            "risk/prior_mean": chosen.metrics["risk"],
            "bound/holdout": chosen.metrics["bound"],
            "paper_bound/holdout": self._holdout(
                criterion.price.risk, len(self.prior.stored_epochs), spec.certificate.delta
            ),
        }
        if not self.loss.zero_one or self.settings.objective == GIBBS:
            estimates, warnings = tail_estimates(spec, stage, posterior, criterion)
            metrics |= estimates
        return Outcome(metrics, chosen.epoch, warnings)

    def _stored(self, name: str) -> tuple[dict[str, Any], dict[str, Any]] | None:
        try:
            return self.shelf.read_tensors(name)
        except DamagedFileError as error:
            self.notices.append(f"{error.path} is damaged ({error.reason}); this trial's posterior starts again")
            self.shelf.remove(name)
            return None
