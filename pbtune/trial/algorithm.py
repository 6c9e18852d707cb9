"""The algorithm of a trial: train a prior, learn a posterior from its best epoch, and keep the best of that."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing

from pbtune.certification.undrawn import PriorMean
from pbtune.errors import PbtuneError
from pbtune.gaussian.posterior import Posterior
from pbtune.store.records import Epoch, MeanEstimate, Phase
from pbtune.trial.events import Event, ReadingBoundRows
from pbtune.trial.scoring import curve_metrics, final_posterior, measure_mean, quick_estimate
from pbtune.trial.setup import Trial


def train_and_score(trial: Trial) -> Iterator[Event]:
    start = yield from train_prior(trial)
    trial.start_from(start.epoch)
    with closing(trial.posterior_cache):
        trained = yield from learn_posterior(trial, start)
    yield trial.posterior_cache.save_result(*final_posterior(trial, start, trained))


def train_prior(trial: Trial) -> Generator[Event, None, MeanEstimate]:
    """Train the prior, and return the epoch's mean that the posterior starts from.

    Each epoch on the prior rows gives one prior. The bound rows choose among them, which the bound pays for.
    """
    epochs, starts = trial.prior.stored_epochs, []
    for epoch in epochs:
        stored = trial.prior_cache.train(epoch)
        if stored.loss is None:
            raise PbtuneError(f"the prior diverged in epoch {epoch}; lower prior.lr or prior.variance")
        if epoch == epochs[0]:
            yield ReadingBoundRows()
        may_start = trial.posterior.start == "best" or epoch == epochs[-1]
        mean = measure_mean(trial, epoch, on_all_rows=may_start)
        if may_start:
            starts.append(mean)
        if mean.on_all_rows and epoch in trial.eligible_epochs:
            yield PriorMean(epoch, mean.score)  # a candidate for the hold-out network
        metrics = curve_metrics(trial, mean.error, mean.score) | ({"loss": stored.loss} if epoch else {})
        metrics |= {f"own/{name}": each for name, each in stored.own_metrics.items()}
        yield Epoch(phase=Phase.PRIOR, epoch=epoch, epochs=epochs[-1], metrics=metrics, sha256=stored.sha256)
    return min(reversed(starts), key=lambda mean: (mean.score, mean.error.risk))


def learn_posterior(trial: Trial, start: MeanEstimate) -> Generator[Event, None, dict[int, Posterior]]:
    """Learn the posterior by gradient descent on the objective, starting from the prior.

    It may use the bound rows, since the divergence pays.

    Return the epochs that the trial may end with.
    """
    epochs = trial.posterior_epochs
    if not epochs:
        return {}
    trainer = trial.posterior_trainer(start)
    done = trial.posterior_cache.restore(trainer)
    yield from done
    for epoch in range(len(done) + 1, epochs + 1):
        objective, posterior = trainer.train_epoch(epoch), trainer.posterior()
        if not (math.isfinite(objective) and posterior.is_finite()):
            if trial.spec.standing.opening:  # it cannot be run again, and the prior is a posterior too
                return trial.posterior_cache.best_on_curve()
            raise PbtuneError(f"the posterior diverged in epoch {epoch}; lower posterior.lr")
        metrics = quick_estimate(trial, start, posterior) | {"objective": objective}
        point = Epoch(phase=Phase.POSTERIOR, epoch=epoch, epochs=epochs, metrics=metrics)
        yield trial.posterior_cache.save_epoch(trainer, point, posterior)
    return trial.posterior_cache.best_on_curve() | {epochs: trainer.posterior()}
