"""A posterior's metrics, from scratch draws. None of them is a certificate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean, pstdev

from torch import Tensor

from pbtune.config.spec import Spec
from pbtune.data.rows import Rows
from pbtune.gaussian.posterior import Posterior, scratch_normals
from pbtune.hashing import seed_of
from pbtune.learning.criterion import Criterion
from pbtune.learning.measure import Pricing, certified_losses, measure_draws, per_row, risk
from pbtune.theory.bounds import BOUNDS, bounds_for_one_draw
from pbtune.theory.tail_analysis import HEAVY_TAIL_WARNING, analyse
from pbtune.trial.workbench import Stage


def scratch_draws(spec: Spec, posterior: Posterior, count: int) -> Iterator[Tensor]:
    """The same normals for every trial, so that luck plays less part in comparing them."""
    return (scratch_normals(seed_of(spec.seed, "scratch", draw), len(posterior.w)) for draw in range(count))


def paid_pricing(spec: Spec, stage: Stage, posterior: Posterior) -> Pricing:
    """The first round's price, in every round, so that scores stay comparable when a study is extended."""
    return Pricing(posterior, len(stage.bound_rows), spec.priors, spec.ledger.draw_share(1))


def glance(spec: Spec, stage: Stage, posterior: Posterior, rows: Rows) -> dict[str, float]:
    """The risk and the bound of one scratch draw, with the risk measured on `rows`."""
    loss, pricing = spec.certified_loss, paid_pricing(spec, stage, posterior)
    [(unit_risk, log_ratio)] = measure_draws(stage.network, rows, loss, pricing, scratch_draws(spec, posterior, 1))
    bound = pricing.bound(spec.method, unit_risk, log_ratio)
    return {"risk": unit_risk * loss.clip, "bound": bound * loss.clip, "kl": pricing.kl}


def score(spec: Spec, stage: Stage, posterior: Posterior) -> dict[str, float]:
    loss, paid = spec.certified_loss, paid_pricing(spec, stage, posterior)
    as_in_paper = replace(paid, priors=len(stage.settings.stored_epochs), delta=spec.certificate.delta)
    normals = scratch_draws(spec, posterior, spec.certificate.samples)
    draws = measure_draws(stage.network, stage.bound_rows, loss, paid, normals)
    unit_risks, log_ratios = zip(*draws, strict=True)
    metrics = {
        "divergence/kl": paid.kl,
        "divergence/renyi2": paid.renyi2,
        "divergence/renyi-alpha": paid.renyi_alpha,
        "divergence/log-ratio": fmean(log_ratios),
        "divergence_std/log-ratio": pstdev(log_ratios),
        "alpha": paid.alpha,
        "risk/bound_rows": fmean(unit_risks) * loss.clip,
        "risk_std/bound_rows": pstdev(unit_risks) * loss.clip,
    }
    for prefix, pricing in (("bound", paid), ("paper_bound", as_in_paper)):
        for method in bounds_for_one_draw(zero_one=loss.zero_one):
            bounds = [pricing.bound(method, *draw) * loss.clip for draw in draws]
            metrics |= {f"{prefix}/{method}": fmean(bounds), f"{prefix}_std/{method}": pstdev(bounds)}
        for method in (name for name, bound in BOUNDS.items() if bound.holds_for == "average"):
            metrics[f"{prefix}/{method}"] = pricing.bound(method, fmean(unit_risks), 0, len(draws)) * loss.clip
    if len(stage.test_rows):
        metrics["risk/test"] = risk(stage.network, stage.test_rows, loss, _first_draw(spec, posterior)) * loss.clip
    metrics["score"] = metrics[f"bound/{spec.method}"]
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def tail_estimates(
    spec: Spec, stage: Stage, posterior: Posterior, criterion: Criterion
) -> tuple[dict[str, float], list[str]]:
    """Estimates and warnings from the unclipped losses of one scratch draw."""
    loss = spec.certified_loss
    of_rows = criterion.row_losses if loss.zero_one else partial(certified_losses, stage.network, loss)
    losses = per_row(stage.network, stage.bound_rows, of_rows, [_first_draw(spec, posterior)])[0]
    if len(losses) < 2:
        return {}, []
    if not losses.isfinite().all():
        return {}, ["Some losses are not finite, so the unclipped risk is not either."]
    analysis = analyse(losses.clamp(min=0).numpy(), eps=criterion.settings.eps)
    estimates = {f"estimate/{name}": value for name, value in analysis.metrics().items()}
    return estimates, [HEAVY_TAIL_WARNING] if analysis.heavy_tailed else []


def _first_draw(spec: Spec, posterior: Posterior) -> Tensor:
    return posterior.weights_at(next(scratch_draws(spec, posterior, 1)))
