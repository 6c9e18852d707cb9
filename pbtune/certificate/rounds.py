"""A round of certification: the winners are recorded, and only then are networks drawn, measured and exported."""

from dataclasses import asdict
from functools import partial

import torch

from pbtune.certificate.observations import observe, save_observations
from pbtune.certification import drawn
from pbtune.certification.assessment import Budget, assess
from pbtune.certification.decisions import answer, decide
from pbtune.certification.metrics import squares_of_losses, unit_means
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.errors import DamagedFileError, PbtuneError
from pbtune.gaussian.posterior import Posterior, posterior_digest
from pbtune.gaussian.weights import module_digest, tensor_digest, tensors_of
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import (
    DrawnResult,
    GaussianLayout,
    HoldoutResult,
    NetworkDescription,
    NetworkResult,
    PosteriorChoice,
    PriorChoice,
    Round,
    StudyNetworks,
)
from pbtune.store.records import TrialState
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import Tensors, write_tensors
from pbtune.training.measure import check_network, predict, predict_each
from pbtune.training.model_sources import code_references
from pbtune.training.network import Network, exported_network
from pbtune.training.posterior_trainer import as_posterior
from pbtune.training.sample_outputs import sample_outputs
from pbtune.trial.context import PreparedData, TrialContext
from pbtune.trial.posterior_cache import read_mean_and_std
from pbtune.trial.prior_cache import PriorCache

_COMPARED_ROWS = 128
_RESTORE = "restore it from a copy"


def open_round(store: StudyStore) -> Round:
    """Record the trial to draw from, and the prior's mean to certify by the hold-out bound."""
    trials = {trial.number: trial for trial in store.trials()}
    scores = {number: trial.score for number, trial in trials.items() if trial.score is not None}
    means = {n: trial.best_mean for n, trial in trials.items() if trial.best_mean and trial.state != TrialState.FAILED}
    winner = trials[min(scores, key=lambda number: (scores[number], number))]
    best_mean = trials[min(means, key=lambda number: (means[number].score, number))]
    posterior = read_mean_and_std(store, winner.number, f"{_RESTORE}, or delete trial.json beside it to run it again")
    assert winner.prior_epoch is not None
    record = Round(
        round=len(store.rounds()) + 1,
        trials=sum(trial.finished for trial in trials.values()),
        drawn=PosteriorChoice(
            trial=winner.number,
            params=winner.params,
            prior_epoch=winner.prior_epoch,
            posterior=posterior_digest(*posterior),
        ),
        holdout=PriorChoice(trial=best_mean.number, params=best_mean.params, prior_epoch=means[best_mean.number].epoch),
    )
    store.save_round(record)
    return record


def measure_round(context: TrialContext, record: Round) -> Round:
    """Measure a round, and return it with its results. Both networks are exported to its folder."""
    folder = layout.round_folder(record.round)
    results = StudyNetworks(
        drawn=_certify_draw(context, record, folder), holdout=_certify_mean(context, record.holdout, folder)
    )
    return record.model_copy(update={"results": results})


def _at_prior(context: TrialContext, choice: PriorChoice) -> PreparedData:
    data = context.prepare(context.spec.settings_at(choice.params)[0])
    PriorCache(context, data, lambda notice: None).load(choice.prior_epoch)
    return data


def _recorded_posterior(store: StudyStore, record: Round, data: PreparedData) -> Posterior:
    prior, trial = as_posterior(data.network, data.settings.variance).cpu(), record.drawn.trial
    mean, std = read_mean_and_std(store, trial, f"round {record.round} is bound to it: {_RESTORE}")
    if posterior_digest(mean, std) != record.drawn.posterior:
        raise DamagedFileError(store.describe(layout.posterior_file(trial)), f"round {record.round} recorded another")
    return Posterior(prior.prior_mean, prior.prior_std, mean, std)


def _certify_draw(context: TrialContext, record: Round, folder: str) -> DrawnResult:
    spec, terms, data = context.spec, context.terms, _at_prior(context, record.drawn)
    network, posterior = data.network, _recorded_posterior(context.store, record, data)
    prior_digest = module_digest(network.module)
    candidates = spec.weights.candidates(NetworkKind.DRAWN, data.settings, record.drawn.prior_epoch)
    plan = drawn.DrawPlan.of_round(terms, candidates, spec.seed, record.round)
    predictor = partial(predict_each, network, data.bound_rows, terms.claims)
    draw = drawn.best_draw(plan, posterior, predictor, data.bound_sample)
    tensors = network.space.tensors_at(draw.weights())
    measured = _measure_and_export(context, data, tensors, draw.budget(), folder, NetworkKind.DRAWN)
    prior_std = torch.tensor([posterior.prior_std], dtype=torch.float64)
    write_tensors(
        context.store,
        f"{folder}/{layout.tensor_file(NetworkKind.DRAWN, 'gaussian')}",
        {"v": posterior.prior_mean, "sigma": prior_std, "w": posterior.mean, "s": posterior.std},
        GaussianLayout(parameters=network.space.aliases()),
    )
    return DrawnResult(
        **dict(record.drawn),
        **dict(measured),
        split=data.settings.split,
        round=record.round,
        draw=draw.number,
        seed=draw.seed,
        prior=prior_digest,
    )


def _certify_mean(context: TrialContext, choice: PriorChoice, folder: str) -> HoldoutResult:
    data = _at_prior(context, choice)
    candidates = context.spec.weights.candidates(NetworkKind.HOLDOUT, data.settings, choice.prior_epoch)
    budget = holdout_budget(context.terms, candidates)
    measured = _measure_and_export(context, data, tensors_of(data.network.module), budget, folder, NetworkKind.HOLDOUT)
    return HoldoutResult(**dict(choice), **dict(measured), split=data.settings.split)


def _measure_and_export(
    context: TrialContext, data: PreparedData, tensors: Tensors, budget: Budget, folder: str, kind: NetworkKind
) -> NetworkResult:
    """Certify a network as `load` will build it from its files, and write those."""
    spec, used, claims = context.spec, data.network, context.terms.claims
    fixed = {} if used.fixed_map is None else tensors_of(used.fixed_map)
    network = exported_network(
        data.settings,
        used.preprocessing,
        context.sources,
        tensors,
        fixed,
        seed=spec.seed,
        device=used.device,
        reader=spec.versions.reader,
    )
    _check_cached_rows(context, data, network)
    check_network(network, data.bound_rows)
    predictions, test = predict(network, data.bound_rows, claims), None
    assessment = assess(predictions, data.bound_sample, claims, budget)
    if len(data.test_rows):
        on_test_rows = answer(predict(network, data.test_rows, claims), claims.rule, assessment.threshold)
        test = claims.error.measure(on_test_rows, data.test_sample)
    if module_digest(network.module) != tensor_digest(tensors):
        raise PbtuneError("the model changed its own tensors while it was measured, so it cannot be certified")
    store, own = context.store, ArtifactStore(context.store.storage.below(folder))
    elsewhere = context.frozen.places_of(used.frozen_among(tensors))
    write_tensors(store, f"{folder}/{layout.tensor_file(kind)}", tensors, elsewhere=elsewhere)
    if network.fixed_map is not None:
        elsewhere = context.frozen.places_of(fixed)
        write_tensors(store, f"{folder}/{layout.tensor_file(kind, 'features')}", fixed, elsewhere=elsewhere)
    positions = torch.tensor(context.dataset.in_source(context.partition.bound_rows(data.settings.split)))
    write_tensors(own, layout.tensor_file(kind, "rows"), {"bound": positions})
    outputs = sample_outputs(network) if code_references(data.settings) else None
    description = NetworkDescription(
        prior=asdict(data.settings), preprocessing=network.preprocessing, sample_outputs=outputs
    )
    own.write(layout.description_file(kind), description)
    save_observations(own, kind, observe(predictions, data.bound_sample, claims, assessment, test))
    decisions = decide(predictions, claims.rule, assessment.threshold)
    moment = None
    if spec.loss and spec.loss.second_moment:
        squares = squares_of_losses(spec.certified_loss, decisions, data.bound_sample)
        moment = float(unit_means(squares, data.bound_sample.groups).mean())
    return NetworkResult(
        **NetworkResult.entries_of(assessment),
        measured_second_moment=moment,
        measured_recall=claims.task.recall_by_class(decisions, data.bound_sample.targets),
        test_risk=None if test is None else claims.error.value_of(test.risk),
    )


def _check_cached_rows(context: TrialContext, data: PreparedData, network: Network) -> None:
    """Check that the exported feature map gives the cached features.

    Risks are measured on cached features, so the exported map must be the one that made them.
    """
    positions = context.partition.bound_rows(data.settings.split)[: min(_COMPARED_ROWS, network.chunk_rows)]
    again = torch.tensor(network.encode(network.preprocessing.row_reader(context.dataset)(positions))).double()
    cached = data.bound_rows.inputs(torch.arange(len(positions))).cpu().double()
    if not torch.allclose(
        again, cached, rtol=0, atol=1e-4 * float(cached.nan_to_num(0, 0, 0).abs().max()), equal_nan=True
    ):
        raise PbtuneError(
            "the exported feature map does not give the cached features. If the study's cache folder is damaged, "
            "delete it and resume; otherwise the backbone keeps state outside its tensors, and cannot be certified"
        )
