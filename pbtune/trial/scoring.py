"""A trial's metrics, from the prior's mean and from scratch draws. None of them is a certificate."""

import math
from bdb import BdbQuit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, pstdev

import numpy as np
from torch import Tensor

from pbtune.caveats import Caveat, WarningId
from pbtune.certification import holdout
from pbtune.certification.drawn import PosteriorEvidence
from pbtune.certification.holdout import PriorMean
from pbtune.certification.metrics import Measurement
from pbtune.gaussian.posterior import Posterior, scratch_normals
from pbtune.hashing import digest, seed_of
from pbtune.learning.measure import per_row, predict, predict_each
from pbtune.store.records import DrawEstimate, Epoch, MeanRisk, Outcome, Phase
from pbtune.theory.bounds import BOUNDS, bounds_for_one_draw
from pbtune.theory.objectives import GIBBS
from pbtune.theory.tail_analysis import HEAVY_TAIL_WARNING, analyse
from pbtune.trial.setup import Trial

_CURVE_ROWS = 2048  # curves need no more bound rows than these; choices and scores use all of them

ScratchDraw = tuple[Measurement, float]  # its risk, and its log-ratio l


@dataclass(frozen=True)
class MeasuredMean:
    """A prior's mean on the bound rows. `risk` is in [0, 1], and `bound` in the loss's units."""

    epoch: int
    risk: float
    bound: float
    scale: float
    holdout_candidate: PriorMean | None  # only a mean that was measured on all the bound rows is one

    def as_point(self, epochs: int, training_loss: float) -> Epoch:
        metrics = {"risk": self.risk * self.scale, "bound": self.bound} | (
            {"loss": training_loss} if self.epoch else {}
        )
        return Epoch(phase=Phase.PRIOR, epoch=self.epoch, epochs=epochs, metrics=metrics)


def measure_mean(trial: Trial, epoch: int, *, on_all_rows: bool) -> MeasuredMean:
    data, metric, m = trial.data, trial.terms.metric, len(trial.data.bound_rows)
    count = m if on_all_rows else min(m, _CURVE_ROWS)

    def measure() -> MeanRisk:
        trial.prior_cache.load(epoch)
        predictions = predict(data.network, data.bound_rows.first(count))
        return MeanRisk(risk=metric.measure(predictions, data.bound_targets[:count]).risk)

    risk = trial.prior_cache.measured(epoch, f"on-{count}", MeanRisk, measure).risk
    bound = holdout.bound_arguments(trial.terms).unit_bound(Measurement(risk, m)) * metric.scale
    return MeasuredMean(epoch, risk, bound, metric.scale, PriorMean(epoch, bound) if count == m else None)


def quick_estimate(trial: Trial, posterior: Posterior) -> dict[str, float]:
    """A point of the posterior's curves, from one scratch draw on a part of the bound rows."""
    evidence = trial.draw_plan.evidence(posterior)
    draws = _scratch_draws(trial, evidence, 1, _CURVE_ROWS)
    own = {f"bound/{name}": values[0] for name, values in _user_bounds(trial, evidence, draws).items()}
    return _estimate(trial, evidence, draws[0]).model_dump() | own


def outcome_of(trial: Trial, start: MeasuredMean, posterior: Posterior) -> Outcome:
    metrics, m = _posterior_metrics(trial, posterior), len(trial.data.bound_rows)
    before = _draw_from_prior(trial, start.epoch) if trial.posterior_epochs else None
    as_in_paper = replace(
        holdout.bound_arguments(trial.terms),
        candidates=len(trial.prior.stored_epochs),
        delta=trial.spec.certificate.delta,
    )
    metrics |= {
        "before/risk": before.risk if before else metrics["risk/bound_rows"],
        "before/bound": before.bound if before else metrics["score"],
        "risk/prior_mean": start.risk * start.scale,
        "bound/holdout": start.bound,
        "paper_bound/holdout": as_in_paper.unit_bound(Measurement(start.risk, m)) * start.scale,
    }
    estimates, warnings = _tail_estimates(trial, start, posterior)
    return Outcome(metrics=metrics | estimates, prior_epoch=start.epoch, warnings=warnings)


def _scratch_normals(trial: Trial, posterior: Posterior, count: int) -> Iterator[Tensor]:
    """The same normals for every trial, so that luck plays less part in comparing them."""
    return (scratch_normals(seed_of(trial.spec.seed, "scratch", draw), len(posterior.mean)) for draw in range(count))


def _first_draw(trial: Trial, posterior: Posterior) -> Tensor:
    return posterior.weights_at(next(_scratch_normals(trial, posterior, 1)))


def _scratch_draws(trial: Trial, evidence: PosteriorEvidence, count: int, rows: int | None = None) -> list[ScratchDraw]:
    """Measured on the first `rows` bound rows, and counted as if on all of them."""
    data, m = trial.data, len(trial.data.bound_rows)
    predictor = partial(predict_each, data.network, data.bound_rows.first(rows or m))
    return [
        (replace(trial.terms.metric.measure(predictions, data.bound_targets[:rows]), rows=m), log_ratio)
        for predictions, log_ratio in evidence.predict_draws(
            predictor, _scratch_normals(trial, evidence.posterior, count)
        )
    ]


def _estimate(trial: Trial, evidence: PosteriorEvidence, draw: ScratchDraw) -> DrawEstimate:
    (measured, log_ratio), scale = draw, trial.loss.clip
    bound = evidence.bound_arguments(trial.spec.method, log_ratio).unit_bound(measured)
    return DrawEstimate(risk=measured.risk * scale, bound=bound * scale, kl=evidence.kl)


def _draw_from_prior(trial: Trial, epoch: int) -> DrawEstimate:
    def measure() -> DrawEstimate:
        evidence = trial.draw_plan.evidence(trial.unmoved_posterior())
        return _estimate(trial, evidence, _scratch_draws(trial, evidence, 1)[0])

    noise = digest(trial.prior.variance, trial.prior.noise_on)[:12]
    return trial.prior_cache.measured(epoch, f"noise-{noise}", DrawEstimate, measure)


def _posterior_metrics(trial: Trial, posterior: Posterior) -> dict[str, float]:
    spec, data, scale = trial.spec, trial.data, trial.loss.clip
    paid = trial.draw_plan.evidence(posterior)
    as_in_paper = PosteriorEvidence(posterior, len(trial.prior.stored_epochs), spec.certificate.delta)
    draws = _scratch_draws(trial, paid, spec.certificate.samples)
    risks, log_ratios = [measured.risk for measured, _ in draws], [log_ratio for _, log_ratio in draws]
    metrics = {
        "divergence/kl": paid.kl,
        "divergence/renyi2": paid.renyi2,
        "divergence/renyi-alpha": paid.renyi_alpha,
        "divergence/log-ratio": fmean(log_ratios),
        "divergence_std/log-ratio": pstdev(log_ratios),
        "alpha": paid.alpha,
        "risk/bound_rows": fmean(risks) * scale,
        "risk_std/bound_rows": pstdev(risks) * scale,
    }
    average = Measurement(fmean(risks), len(data.bound_rows))
    for prefix, evidence in (("bound", paid), ("paper_bound", as_in_paper)):
        bounds = _user_bounds(trial, evidence, draws) | {
            method: [evidence.bound_arguments(method, ratio).unit_bound(measured) * scale for measured, ratio in draws]
            for method in bounds_for_one_draw(zero_one=trial.loss.zero_one)
        }
        for name, values in bounds.items():
            metrics |= {f"{prefix}/{name}": fmean(values), f"{prefix}_std/{name}": pstdev(values)}
        for method in (name for name, bound in BOUNDS.items() if bound.holds_for == "average"):
            metrics[f"{prefix}/{method}"] = evidence.bound_arguments(method, 0).unit_bound(average, len(draws)) * scale
    if len(data.test_rows):
        predictions = predict(data.network, data.test_rows, _first_draw(trial, posterior))
        metrics["risk/test"] = trial.terms.metric.measure(predictions, data.test_targets).risk * scale
    metrics["score"] = metrics[f"bound/{spec.method}"]
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _user_bounds(trial: Trial, evidence: PosteriorEvidence, draws: list[ScratchDraw]) -> dict[str, list[float]]:
    """Each of the user's bounds on each draw. One that fails is left out, and costs the trial nothing."""
    bounds = {}
    for name, formula in list(trial.user_bounds.items()):
        shared = {"kl": evidence.kl, "renyi2": evidence.renyi2, "priors": evidence.candidates, "delta": evidence.delta}
        quantities = (shared | {"risk": each.risk, "m": each.rows, "log_ratio": ratio} for each, ratio in draws)
        try:
            values = [formula.of_numbers(each) * trial.loss.clip for each in quantities]
        except BdbQuit:
            raise
        except Exception as error:
            trial.notices.append(f"bound/{name} is no longer logged: it raised {type(error).__name__}: {error}")
            del trial.user_bounds[name]
            continue
        if all(map(math.isfinite, values)):
            bounds[name] = values
    return bounds


def _tail_estimates(trial: Trial, start: MeasuredMean, posterior: Posterior) -> tuple[dict[str, float], list[Caveat]]:
    """Estimates and warnings from the unclipped losses of one scratch draw, where a loss is unbounded."""
    data, loss = trial.data, trial.loss
    if (loss.zero_one and trial.posterior.objective != GIBBS) or len(data.bound_rows) < 2:
        return {}, []
    draw = _first_draw(trial, posterior)
    if loss.zero_one:
        losses = per_row(data.network, data.bound_rows, trial.criterion(start.risk).row_losses, [draw])[0].numpy()
    else:
        losses = loss.per_row(predict(data.network, data.bound_rows, draw), data.bound_targets)
    if not np.isfinite(losses).all():
        text = "Some losses are not finite, so the unclipped risk is not either."
        return {}, [Caveat(WarningId.NON_FINITE_LOSS, text)]
    analysis = analyse(losses.clip(min=0), eps=trial.posterior.eps)
    estimates = {f"estimate/{name}": value for name, value in analysis.metrics().items()}
    return estimates, [Caveat(WarningId.HEAVY_TAIL, HEAVY_TAIL_WARNING)] if analysis.heavy_tailed else []
