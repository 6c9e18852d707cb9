"""Computes a trial's metrics, from the prior's mean and from scratch draws. None of them is a certificate.

The choice among a posterior's epochs reads bound rows and scratch draws, as all posterior learning may, so the
certificate pays nothing for it.
"""

import math
from bdb import BdbQuit
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, pstdev

import numpy as np
import torch
from torch import Tensor

from pbtune.certification.assessment import Budget, assess, plan
from pbtune.certification.decisions import WIDEST, Answers, Predictions, answer
from pbtune.certification.drawn import PosteriorEvidence
from pbtune.certification.metrics import Measurement, unit_means
from pbtune.certification.statements import Assessment, BoundArguments, Statement
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.hashing import digest, seed_of
from pbtune.gaussian.posterior import Posterior
from pbtune.store.records import DrawEstimate, MeanEstimate, Outcome
from pbtune.theory.bounds import BOUNDS, bounds_for_one_draw
from pbtune.theory.objectives import GIBBS
from pbtune.theory.tail_analysis import HEAVY_TAIL_WARNING, analyse
from pbtune.training.device import random_stream
from pbtune.training.measure import per_row, predict, predict_each
from pbtune.trial.claim_keys import KEPT_EPOCH, SCORE_BEFORE, claim_metrics
from pbtune.trial.setup import Trial

_CURVE_ROWS = 2048  # a curve of the error needs no more bound rows than these; choices and scores use all of them

Metrics = dict[str, float]


@dataclass(frozen=True)
class _ScratchDraw:
    assessment: Assessment
    log_ratio: float


def final_posterior(trial: Trial, start: MeanEstimate, trained: Mapping[int, Posterior]) -> tuple[Posterior, Outcome]:
    """Choose the posterior that the trial ends with.

    `trained` holds the last epoch, and the best on the learning curve.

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


def measure_mean(trial: Trial, epoch: int, *, on_all_rows: bool) -> MeanEstimate:
    """Measure what one epoch's mean would earn as the hold-out network."""
    data, m = trial.data, len(trial.data.bound_rows)
    # An epoch whose weights were dropped was measured on all rows first.
    count = m if on_all_rows or not trial.prior_cache.holds(epoch) else _curve_rows(trial)

    def measure() -> MeanEstimate:
        trial.prior_cache.load(epoch)
        predictions = predict(data.network, data.bound_rows.first(count), trial.claims)
        found = _assess(trial, predictions, trial.holdout_budget(epoch))
        return MeanEstimate(
            epoch=epoch,
            on_all_rows=count == m,
            error=found.error,
            score=found.score,
            threshold=None if found.unmet else found.threshold,
        )

    return trial.prior_cache.measured(epoch, f"mean-on-{count}", MeanEstimate, measure)


def curve_metrics(trial: Trial, error: Statement, score: float) -> Metrics:
    own = {} if trial.claims.is_plain else {"score": score}
    return {"risk": error.value_of(error.risk), "bound": error.bound} | own


def quick_estimate(trial: Trial, start: MeanEstimate, posterior: Posterior) -> Metrics:
    """Estimate a point of the posterior's curves, from one scratch draw."""
    evidence = trial.draw_plan(start.epoch).evidence(posterior)
    [draw] = _scratch_draws(trial, start, evidence, 1, _curve_rows(trial))
    own = {f"bound/{name}": values[0] for name, values in _user_bounds(trial, evidence, [draw]).items()}
    return curve_metrics(trial, draw.assessment.error, draw.assessment.score) | {"kl": evidence.kl} | own


def outcome_of(trial: Trial, start: MeanEstimate, posterior: Posterior, metrics: Metrics, before: Metrics) -> Outcome:
    """Return the trial's outcome. `metrics` are those of the posterior, and `before` those of its prior."""
    mean = start.error
    as_in_paper = replace(mean, candidates=len(trial.prior.stored_epochs), delta=trial.spec.certificate.delta)
    metrics = metrics | {
        "before/risk": before["risk/bound_rows"],
        "before/bound": before[f"bound/{trial.spec.method}"],
        "risk/prior_mean": mean.value_of(mean.risk),
        "bound/holdout": mean.bound,
        "paper_bound/holdout": as_in_paper.recomputed(),
    }
    estimates, warnings = _tail_estimates(trial, start, posterior)
    return Outcome(metrics=metrics | estimates, prior_epoch=start.epoch, warnings=warnings)


def _curve_rows(trial: Trial) -> int:
    m = len(trial.data.bound_rows)
    return min(m, _CURVE_ROWS) if trial.claims.is_plain else m


def _assess(trial: Trial, predictions: Predictions, budget: Budget) -> Assessment:
    """Bound the claims from predictions on the bound rows.

    Predictions on only the first bound rows count as if they were on all of them.
    """
    sample, claims = trial.data.bound_sample, trial.claims
    if len(predictions.values) == len(sample):
        return assess(predictions, sample, claims, budget)
    measured = claims.error.measure(Answers(predictions.values), sample.first(len(predictions.values)))
    error = plan(claims, budget)[0].of_measurement(replace(measured, rows=len(sample)))
    return Assessment((error,), None, budget.delta, budget.candidates)


def _scratch_normals(trial: Trial, posterior: Posterior, count: int) -> Iterator[Tensor]:
    """Yield the same normals for every trial, so that luck plays less part in comparing them."""
    device = posterior.mean.device

    def normals(draw: int) -> Tensor:
        with random_stream(seed_of(trial.spec.seed, "scratch", draw), device):
            return torch.randn(len(posterior.mean), device=device).double()

    return map(normals, range(count))


def _first_draw(trial: Trial, posterior: Posterior) -> Tensor:
    return posterior.weights_at(next(_scratch_normals(trial, posterior, 1)))


def _scratch_draws(
    trial: Trial, start: MeanEstimate, evidence: PosteriorEvidence, count: int, rows: int | None = None
) -> list[_ScratchDraw]:
    data, draw_plan = trial.data, trial.draw_plan(start.epoch)
    predictor = partial(predict_each, data.network, data.bound_rows.first(rows or len(data.bound_rows)), trial.claims)
    draws = evidence.predict_draws(predictor, _scratch_normals(trial, evidence.posterior, count))
    return [_ScratchDraw(_assess(trial, each, draw_plan.budget(evidence, ratio)), ratio) for each, ratio in draws]


def draw_from_prior(trial: Trial, start: MeanEstimate) -> Metrics:
    """Return the risk and the bound of one scratch draw from the prior."""

    def measure() -> DrawEstimate:
        evidence = trial.draw_plan(start.epoch).evidence(trial.unmoved_posterior())
        error = _scratch_draws(trial, start, evidence, 1)[0].assessment.error
        return DrawEstimate(risk=error.value_of(error.risk), bound=error.bound, kl=evidence.kl)

    draw = trial.prior_cache.measured(start.epoch, f"noise-{_noise_key(trial)}", DrawEstimate, measure)
    return {"risk/bound_rows": draw.risk, f"bound/{trial.spec.method}": draw.bound}


def unmoved_metrics(trial: Trial, start: MeanEstimate) -> Metrics:
    """Return the metrics of a posterior that is still its prior. All trials that start there share them."""

    def measure() -> Outcome:
        return Outcome(metrics=posterior_metrics(trial, start, trial.unmoved_posterior()), prior_epoch=start.epoch)

    return trial.prior_cache.measured(start.epoch, f"unmoved-{_noise_key(trial)}", Outcome, measure).metrics


def _noise_key(trial: Trial) -> str:
    return digest(trial.prior.variance, trial.prior.noise_on)[:12]


def posterior_metrics(trial: Trial, start: MeanEstimate, posterior: Posterior) -> Metrics:
    """Compute the score and the other metrics of a posterior, as means over scratch draws on all bound rows."""
    spec, data, scale = trial.spec, trial.data, trial.loss.clip
    evidence = trial.draw_plan(start.epoch).evidence(posterior)
    draws = _scratch_draws(trial, start, evidence, spec.certificate.samples)
    risks, log_ratios = [draw.assessment.error.risk for draw in draws], [draw.log_ratio for draw in draws]
    metrics = {
        "divergence/kl": evidence.kl,
        "divergence/renyi2": evidence.renyi2,
        "divergence/renyi-alpha": evidence.renyi_alpha,
        "divergence/log-ratio": fmean(log_ratios),
        "divergence_std/log-ratio": pstdev(log_ratios),
        "alpha": evidence.alpha,
        "risk/bound_rows": fmean(risks) * scale,
        "risk_std/bound_rows": pstdev(risks) * scale,
        **_error_bounds(trial, "bound", evidence, draws),
    }
    paper = PosteriorEvidence(posterior, len(trial.prior.stored_epochs), spec.certificate.delta)
    metrics |= _error_bounds(trial, "paper_bound", paper, [_paying_only(paper, draw) for draw in draws])
    if len(data.test_rows):
        predictions = predict(data.network, data.test_rows, trial.claims, _first_draw(trial, posterior))
        answers = answer(predictions, trial.claims.rule, draws[0].assessment.threshold)
        metrics["risk/test"] = trial.claims.error.measure(answers, data.test_sample).risk * scale
    if spec.claims:
        metrics |= _claim_means([draw.assessment for draw in draws])
    metrics["score"] = fmean(draw.assessment.score for draw in draws)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _paying_only(evidence: PosteriorEvidence, draw: _ScratchDraw) -> _ScratchDraw:
    error = replace(draw.assessment.error, candidates=evidence.candidates, delta=evidence.delta)
    return replace(draw, assessment=replace(draw.assessment, statements=(error,)))


def _error_bounds(trial: Trial, prefix: str, evidence: PosteriorEvidence, draws: list[_ScratchDraw]) -> Metrics:
    """Bound the draws' error under every method, each paying what the error's own statement does."""
    paid, scale, metrics = draws[0].assessment.error, trial.loss.clip, Metrics()

    def arguments(method: str, log_ratio: float) -> BoundArguments:
        return replace(evidence.bound_arguments(method, log_ratio), candidates=paid.candidates, delta=paid.delta)

    bounds = {
        method: [arguments(method, each.log_ratio).unit_bound(each.assessment.error.measured) * scale for each in draws]
        for method in bounds_for_one_draw(zero_one=trial.spec.zero_one)
    }
    for name, values in (bounds | _user_bounds(trial, evidence, draws)).items():
        metrics |= {f"{prefix}/{name}": fmean(values), f"{prefix}_std/{name}": pstdev(values)}
    average = Measurement(fmean(draw.assessment.error.risk for draw in draws), paid.rows)
    for method in (name for name, bound in BOUNDS.items() if bound.holds_for == "average"):
        metrics[f"{prefix}/{method}"] = arguments(method, 0).unit_bound(average, len(draws)) * scale
    return metrics


def _claim_means(assessments: Sequence[Assessment]) -> Metrics:
    values = defaultdict(list)
    for each in assessments:
        chosen = {} if each.threshold is None else {"threshold": each.threshold}
        for key, value in (claim_metrics(each.statements) | chosen).items():
            values[key].append(value)
    return {key: WIDEST if WIDEST in each else fmean(each) for key, each in values.items()}  # a sum would overflow


def _user_bounds(trial: Trial, evidence: PosteriorEvidence, draws: list[_ScratchDraw]) -> dict[str, list[float]]:
    """Evaluate each of the user's bounds on each draw. One that fails is left out, and costs the trial nothing."""
    bounds = {}
    for name, formula in list(trial.user_bounds.items()):
        try:
            values = [formula.of_numbers(_quantities(evidence, draw)) * trial.loss.clip for draw in draws]
            if not all(map(math.isfinite, values)):
                raise ValueError("its value is not finite")
        except BdbQuit:
            raise
        except Exception as error:
            trial.notices.append(f"bound/{name} is no longer logged: it raised {type(error).__name__}: {error}")
            del trial.user_bounds[name]
        else:
            bounds[name] = values
    return bounds


def _quantities(evidence: PosteriorEvidence, draw: _ScratchDraw) -> dict[str, float]:
    error = draw.assessment.error
    divergences = {"kl": evidence.kl, "renyi2": evidence.renyi2, "log_ratio": draw.log_ratio}
    return divergences | {"risk": error.risk, "m": error.rows, "priors": error.candidates, "delta": error.delta}


def _tail_estimates(trial: Trial, start: MeanEstimate, posterior: Posterior) -> tuple[Metrics, list[Caveat]]:
    """Return estimates and warnings from the unclipped losses of one scratch draw, where a loss is unbounded."""
    data, loss, sample = trial.data, trial.loss, trial.data.bound_sample
    if loss.zero_one and trial.posterior.objective != GIBBS:
        return {}, []
    draw = _first_draw(trial, posterior)
    if loss.zero_one:
        losses = per_row(data.network, data.bound_rows, trial.criterion(start).row_losses, draw).numpy()
    else:
        losses = loss.per_row(predict(data.network, data.bound_rows, None, draw).values, sample.targets)
    losses = unit_means(losses, sample.groups)
    if len(losses) < 2:
        return {}, []
    if not np.isfinite(losses).all():
        text = "Some losses are not finite, so the unclipped risk is not either."
        return {}, [Caveat(WarningId.NON_FINITE_LOSS, text)]
    analysis = analyse(losses.clip(min=0), eps=trial.posterior.eps)
    estimates = {f"estimate/{name}": value for name, value in analysis.metrics().items()}
    return estimates, [Caveat(WarningId.HEAVY_TAIL, HEAVY_TAIL_WARNING)] if analysis.heavy_tailed else []
