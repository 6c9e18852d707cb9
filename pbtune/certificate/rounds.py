"""A round: the winner is recorded, and only then are networks drawn from it and measured."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pbtune.errors import DamagedFileError, PbtuneError
from pbtune.gaussian.posterior import Posterior, certified_normals
from pbtune.gaussian.weights import load_tensors, tensor_digest, tensors_of
from pbtune.hashing import seed_of
from pbtune.learning.measure import Pricing, check_network, measure_draws, risk
from pbtune.learning.network import Network, exported_network
from pbtune.learning.posterior import as_posterior
from pbtune.store.files import write_json
from pbtune.store.folder import StudyFolder
from pbtune.store.shelf import read_tensors, write_tensors
from pbtune.theory.bounds import BOUNDS, Evidence, holdout_method
from pbtune.trial.events import posterior_file
from pbtune.trial.priors import StoredPriors
from pbtune.trial.workbench import Stage, Workbench

Record = dict[str, Any]

_COMPARED_ROWS = 128
_RESTORE = "restore it from a copy"


def draw_seed(study_seed: int, round_number: int, posterior_digest: str, draw: int) -> int:
    return seed_of(study_seed, "certified draw", round_number, posterior_digest, draw)


def open_round(folder: StudyFolder) -> Record:
    """Fixes the trial to draw from, and the prior's mean to certify by the hold-out bound."""
    winners, means, trials = [], [], 0
    for trial in folder.trials():
        trials += 1
        if trial.state == "complete":
            winners.append((trial.score, trial.number, trial.params, trial.prior_epoch))
        measured = [point for point in trial.curve if point["measured_on_all_rows"] and trial.state != "failed"]
        if measured:
            best = min(measured, key=lambda point: point["metrics"]["bound"])
            means.append((best["metrics"]["bound"], trial.number, trial.params, best["epoch"]))
    if not winners:
        raise PbtuneError("no trial completed, so there is no certificate")
    names = ("trial", "params", "prior_epoch")
    drawn, holdout = (Record(zip(names, min(each)[1:], strict=True)) for each in (winners, means))
    stored = _stored_posterior(folder, drawn["trial"], f"{_RESTORE}, or delete trial.json beside it to run it again")
    record = {
        "round": len(folder.rounds()) + 1,
        "trials": trials,
        "drawn": drawn | {"posterior": Posterior(stored["w"], 1.0, stored["w"], stored["s"]).digest()},
        "holdout": holdout,
        "closed": False,
    }
    folder.save_round(record)
    return record


def measure_round(folder: StudyFolder, bench: Workbench, record: Record) -> Record:
    """The record with its results. Both networks are exported to the round's folder."""
    target = folder.round_folder(record["round"])
    drawn = record["drawn"] | _certify_draws(folder, bench, record, target)
    holdout = record["holdout"] | _certify_mean(bench, record["holdout"], target)
    return record | {"drawn": drawn, "holdout": holdout, "closed": True}


def _stored_posterior(folder: StudyFolder, number: int, remedy: str) -> dict[str, torch.Tensor]:
    path = folder.path / posterior_file(number)
    try:
        stored = read_tensors(path)
    except DamagedFileError as error:
        raise DamagedFileError(path, error.reason, remedy) from error
    if stored is None:
        raise DamagedFileError(path, "it is missing", remedy)
    return stored[0]


def _stage_at_prior(bench: Workbench, choice: Record) -> Stage:
    stage = bench.stage(bench.spec.settings_at(choice["params"])[0])
    load_tensors(stage.network.module, StoredPriors(bench, stage, lambda notice: None).weights(choice["prior_epoch"]))
    return stage


def _certify_draws(folder: StudyFolder, bench: Workbench, record: Record, target: Path) -> Record:
    spec, choice, number = bench.spec, record["drawn"], record["round"]
    stage, loss = _stage_at_prior(bench, choice), spec.certified_loss
    network, stored = (
        stage.network,
        _stored_posterior(folder, choice["trial"], f"round {number} is bound to it: {_RESTORE}"),
    )
    prior, prior_digest = (
        as_posterior(network, stage.settings.variance),
        tensor_digest(tensors_of(network.module)),
    )
    posterior = Posterior(prior.v, prior.sigma, stored["w"], stored["s"])
    if posterior.digest() != choice["posterior"]:
        raise DamagedFileError(folder.path / posterior_file(choice["trial"]), f"round {number} recorded another")
    pricing = Pricing(posterior, len(stage.bound_rows), spec.priors, spec.ledger.draw_share(number))
    seeds = [draw_seed(spec.seed, number, choice["posterior"], draw) for draw in range(spec.certificate.draws)]
    best = 0
    if len(seeds) > 1:
        all_normals = (certified_normals(seed, network.space.size) for seed in seeds)
        draws = measure_draws(network, stage.bound_rows, loss, pricing, all_normals)
        best = min(range(len(draws)), key=lambda draw: pricing.bound(spec.method, *draws[draw]))
    normals = certified_normals(seeds[best], network.space.size)
    tensors = network.space.tensors_at(posterior.weights_at(normals))
    unit_risk, exported = _measure_and_export(bench, stage, tensors, target, "drawn")
    evidence = pricing.evidence(spec.method, unit_risk, pricing.log_ratio(normals))
    sigma = torch.tensor([prior.sigma], dtype=torch.float64)
    gaussian = {"v": prior.v, "sigma": sigma, "w": posterior.w, "s": posterior.s}
    write_tensors(target / "drawn-gaussian.safetensors", gaussian, {"parameters": network.space.aliases()})
    return exported | {
        "bound": BOUNDS[spec.method](evidence) * loss.clip,
        "method": spec.method,
        **({"alpha": evidence.alpha} if BOUNDS[spec.method].divergence == "renyi-alpha" else {}),
        "round": number,
        "delta": evidence.delta,
        "divergence": evidence.divergence,
        "draw": best,
        "seed": seeds[best],
        "prior": prior_digest,
    }


def _certify_mean(bench: Workbench, choice: Record, target: Path) -> Record:
    spec, stage = bench.spec, _stage_at_prior(bench, choice)
    unit_risk, exported = _measure_and_export(bench, stage, tensors_of(stage.network.module), target, "holdout")
    method, delta = holdout_method(zero_one=spec.certified_loss.zero_one), spec.ledger.holdout_share
    evidence = Evidence(risk=unit_risk, m=len(stage.bound_rows), priors=spec.priors, delta=delta)
    return exported | {
        "bound": BOUNDS[method](evidence) * spec.certified_loss.clip,
        "method": method,
        "delta": delta,
    }


def _measure_and_export(
    bench: Workbench, stage: Stage, tensors: dict[str, torch.Tensor], target: Path, name: str
) -> tuple[float, Record]:
    loss, split, used = bench.spec.certified_loss, stage.settings.split, stage.network
    fixed = {} if used.fixed_map is None else tensors_of(used.fixed_map)
    network = exported_network(
        stage.settings, used.preprocessing, bench.materials, tensors, fixed, seed=bench.spec.seed, device=used.device
    )
    _check_cached_rows(bench, stage, network)
    check_network(network, stage.bound_rows)
    unit_risk = risk(network, stage.bound_rows, loss)
    test_risk = risk(network, stage.test_rows, loss) * loss.clip if len(stage.test_rows) else None
    if tensor_digest(tensors_of(network.module)) != tensor_digest(tensors):
        raise PbtuneError("the model changed its own tensors while it was measured, so it cannot be certified")
    write_tensors(target / f"{name}.safetensors", tensors)
    if network.fixed_map is not None:
        write_tensors(target / f"{name}-features.safetensors", fixed)
    write_tensors(target / f"{name}-rows.safetensors", {"bound": torch.tensor(bench.partition.bound_rows(split))})
    write_json(
        target / f"{name}.json",
        {"prior": asdict(stage.settings), "preprocessing": asdict(network.preprocessing)},
    )
    return unit_risk, {
        "split": split,
        "m": len(stage.bound_rows),
        "empirical_risk": unit_risk * loss.clip,
        "test_risk": test_risk,
    }


def _check_cached_rows(bench: Workbench, stage: Stage, network: Network) -> None:
    """Risks are measured on cached features, so the exported map must be the one that made them."""
    positions = bench.partition.bound_rows(stage.settings.split)[:_COMPARED_ROWS]
    again = torch.tensor(network.encode(bench.dataset.inputs[positions])).double()
    cached = stage.bound_rows.inputs(slice(len(positions))).cpu().double()
    if not torch.allclose(
        again, cached, rtol=0, atol=1e-4 * float(cached.nan_to_num(0, 0, 0).abs().max()), equal_nan=True
    ):
        raise PbtuneError(
            "the exported feature map does not give the cached features. If the study's cache folder is damaged, "
            "delete it and resume; otherwise the backbone keeps state outside its tensors, and cannot be certified"
        )
