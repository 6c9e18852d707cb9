"""Chooses among a posterior's epochs, so that a trial never ends worse than it began.

The choice reads bound rows and scratch draws, as all posterior learning may, so the certificate pays nothing.
"""

from collections.abc import Mapping

from pbtune.gaussian.posterior import Posterior
from pbtune.store.records import MeanEstimate, Outcome
from pbtune.trial.claim_keys import KEPT_EPOCH, SCORE_BEFORE
from pbtune.trial.scoring import draw_from_prior, outcome_of, posterior_metrics, unmoved_metrics
from pbtune.trial.setup import Trial


def final_posterior(trial: Trial, start: MeanEstimate, trained: Mapping[int, Posterior]) -> tuple[Posterior, Outcome]:
    """The posterior that the trial ends with. `trained` holds the last epoch, and the best on the learning curve.

    The curve has one draw on some rows, so it only proposes. The score itself decides, and a tie goes to more training.
    """
    posteriors = {0: trial.unmoved_posterior(), **trained}
    if not trial.keeps_best_epoch:
        last = posteriors[max(posteriors)]
        metrics = posterior_metrics(trial, start, last)
        before = draw_from_prior(trial, start) if trained else metrics
        return last, outcome_of(trial, start, last, metrics, before)
    scored = {epoch: posterior_metrics(trial, start, each) for epoch, each in trained.items()}
    scored[0] = before = unmoved_metrics(trial, start)
    kept = min(scored, key=lambda epoch: (scored[epoch]["score"], -epoch))
    metrics = scored[kept] | {KEPT_EPOCH: kept, SCORE_BEFORE: before["score"]}
    return posteriors[kept], outcome_of(trial, start, posteriors[kept], metrics, before)
