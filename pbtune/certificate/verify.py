"""Checks a certificate folder against itself and, where it is at hand, against the data."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pbtune.certificate.certified_network import build_certified, raw_outputs
from pbtune.certificate.current import shown_of_folder
from pbtune.certificate.entries import assumptions, declarations, headline
from pbtune.certificate.folder import Bundle, Verification, checking, find_folder
from pbtune.certificate.result_warnings import without_refuted_bound
from pbtune.certification import drawn, holdout
from pbtune.certification.assessment import Budget
from pbtune.certification.checks import Repredicted, check_measurements, check_recall, expect, slack_of
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.metrics import squares_of_losses, unit_means
from pbtune.certification.sample import Sample
from pbtune.certification.statements import NetworkKind
from pbtune.checks.findings import examine
from pbtune.common.caveats import AssumptionId, WarningId, new_kinds
from pbtune.common.usercode import is_reference
from pbtune.data.builtin import BUILTIN
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import fit
from pbtune.data.sources import is_at_hand
from pbtune.data.split import partition, share_of
from pbtune.errors import VerificationError
from pbtune.gaussian.posterior import Posterior
from pbtune.gaussian.weights import substituted, tensor_digest
from pbtune.store import layout
from pbtune.store.certificates import NetworkResult
from pbtune.store.disk import scratch_folder
from pbtune.store.migrations import KNOWN_ASSUMPTIONS
from pbtune.training.network import Network
from pbtune.training.text_encoder import scaling_rows, with_checked_text_steps


def verify(
    path: str | Path, *, data: str | Path | None = None, allow_code: bool = False, device: str = "cpu"
) -> Verification:
    """Checks a study's certificate: its hashes, arithmetic and draw, and its risks if the data is at hand."""
    with checking(find_folder(path)):
        bundle = Bundle(path, checked=False)
        _check_arithmetic(bundle)
        _check_draw(bundle)
    stated, kinds = shown_of_folder(bundle), bundle.certificate.networks
    checked = [
        "every file matches its hash",
        "K, the shares of delta and every bound follow from the settings and the risks",
        "the drawn weights and their divergence follow from the posterior and the seed",
    ]
    with scratch_folder() as scratch:
        dataset = find_data(bundle, data, allow_code, scratch)
        if isinstance(dataset, str):
            return Verification(stated, checked, False, dataset)
        if dataset.fingerprint() != bundle.certificate.data.sha256:
            raise VerificationError("the data is not the data that was certified: its hash differs")
        checked.append("the data matches its hash")
        findings = examine(dataset, bundle.spec.data)  # an earlier release may have found less
        stated = stated.also_warning(new_kinds(findings.warnings, bundle.certificate.caveats))
        stated = stated.model_copy(update={"population": findings.population or stated.population})
        if not allow_code and any(bundle.code_of(kind) for kind in kinds):
            return Verification(stated, checked, False, "the model is the user's code; pass --allow-code")
        if not allow_code and any(is_reference(each.metric) for each in bundle.spec.claims):
            return Verification(stated, checked, False, "a metric is the user's code; pass --allow-code")
        for kind in kinds:
            network = build_certified(bundle, kind, allow_code=allow_code, device=device)
            moment = _check_risks(bundle, kind, network, dataset)
            stated = stated.model_copy(
                update={kind.value: kinds[kind].model_copy(update={"measured_second_moment": moment})}
            )
    checked.append("the preprocessing comes from the prior rows, and the risks were measured again")
    return Verification(without_refuted_bound(stated), checked, True)


def _check_arithmetic(bundle: Bundle) -> None:
    certificate, spec = bundle.certificate, bundle.spec
    for key, value in declarations(spec, bundle.terms.claims.vocabulary):
        expect(key, getattr(certificate, key), value)
    needed = {each.id for each in assumptions(spec, pretrained=certificate.pretrained)}
    expected = headline(spec, certificate)
    if WarningId.SECOND_MOMENT_REFUTED in certificate.warning_ids:  # to withhold a bound is never false
        needed, expected = needed - {AssumptionId.SECOND_MOMENT}, expected.model_copy(update={"unclipped_bound": None})
    if missing := needed & KNOWN_ASSUMPTIONS[bundle.format] - set(certificate.assumption_ids):
        raise VerificationError(f"the certificate leaves out an assumption: {', '.join(sorted(missing))}")
    units = certificate.data.training_groups or certificate.data.training_rows
    for kind, network in certificate.networks.items():
        settings = bundle.settings(kind)
        expect(f"{kind}.weights", network.weights, layout.tensor_file(kind))
        expect(f"{kind}.sha256", network.sha256, certificate.files[layout.tensor_file(kind)])
        expect(f"{kind}.split", network.split, settings.split)
        expect(f"{kind}.m", network.m, units - share_of(settings.split, units))
        for key, value in NetworkResult.entries_of(network.assessment).items():
            expect(f"{kind}.{key}", getattr(network, key), value)
    holdout.verify(certificate.holdout.assessment, bundle.terms, _candidates(bundle, NetworkKind.HOLDOUT))
    for key, value in expected:
        expect(key, getattr(certificate, key), value)


def _check_draw(bundle: Bundle) -> None:
    stated, weights, order = bundle.certificate.drawn, bundle.tensors(NetworkKind.DRAWN), bundle.gaussian()[1]
    draw = _stated_draw(bundle)
    posterior = draw.posterior
    expect("sigma", posterior.prior_std, math.sqrt(bundle.settings(NetworkKind.DRAWN).variance))
    expect("drawn.posterior", stated.posterior, posterior.digest())
    expect("drawn.prior", stated.prior, tensor_digest(substituted(weights, order.parameters, posterior.prior_mean)))
    drawn.verify(stated.assessment, draw, stated.seed)
    for name, expected in substituted(weights, order.parameters, draw.weights()).items():
        # Another machine's inverse normal may round the last bit otherwise.
        if not torch.allclose(weights[name], expected, rtol=2e-7, atol=0, equal_nan=True):
            raise VerificationError(f"the weights of {name} are not the draw that the seed gives")


def find_data(bundle: Bundle, given: str | Path | None, allow_code: bool, scratch: Path) -> Dataset | str:
    """The data, or the reason why it is not at hand."""
    settings, base = bundle.spec.data, bundle.data_base()
    if given is not None:
        place = str(given) if is_reference(str(given)) else str(Path(given).expanduser().resolve())
        settings = replace(settings, root=place) if settings.source in BUILTIN else replace(settings, source=place)
        if isinstance(settings.test, str) and (beside := Path(place).with_name(Path(settings.test).name)).exists():
            settings = replace(settings, test=str(beside))
    if is_reference(settings.source) and not allow_code:
        return "the data comes from the user's code; pass --allow-code"
    if given is None and not is_at_hand(settings, base):
        return f"{settings.source} is not at hand; say where it is with --data"
    sha256, schema = bundle.certificate.data.sha256, bundle.preprocessing(bundle.certificate.best).schema
    return replace(bundle.spec, data=settings).reload_dataset(base, scratch, sha256, schema, download=False)


def _check_risks(bundle: Bundle, kind: NetworkKind, network: Network, dataset: Dataset) -> float | None:
    """Returns the losses' second moment if one is asserted, since format 1 did not measure it."""
    spec, stated = bundle.spec, bundle.certificate.networks[kind]
    rows = partition(dataset, spec.seed, spec.data.test)
    expect("data.training_rows", bundle.certificate.data.training_rows, len(rows.training))
    expect("data.training_groups", bundle.certificate.data.training_groups, rows.units if dataset.groups else None)
    expect("subgroups", bundle.certificate.subgroups, spec.vocabulary(dataset).subgroups)
    bound_rows = rows.bound_rows(stated.split)
    if not np.array_equal(bundle.tensors(kind, "rows")["bound"].numpy(), bound_rows):
        raise VerificationError(f"{kind}-rows.safetensors does not list the bound rows that the seed gives")
    # The table may have been saved again in another dialect.
    dataset = replace(dataset, schema=replace(dataset.schema, dialect=network.preprocessing.schema.dialect))
    bins, version = bundle.settings(kind).bins, spec.versions.preprocessing
    refitted = fit(dataset, rows, stated.split, standardize=spec.data.standardize, bins=bins, version=version)
    if network.text_encoder and dataset.texts:
        standardize, stored = spec.data.standardize, network.preprocessing
        texts = dataset.texts.at(scaling_rows(rows, stated.split, standardize=standardize))
        refitted = with_checked_text_steps(refitted, stored, network.text_encoder, texts, standardize=standardize)
    if not _alike(asdict(network.preprocessing), asdict(refitted)):
        raise VerificationError(f"the preprocessing in {kind}.json is not what the prior rows give")
    claims, sample = bundle.terms.claims, Sample.of(dataset, bound_rows)
    again = _repredicted(network, dataset, bound_rows, claims)
    check_measurements(kind, stated.assessment, again, sample, claims, budget_of(bundle, kind))
    if stated.measured_recall is not None:
        check_recall(kind, stated.measured_recall, again.decisions(claims.rule, stated.threshold), sample, claims)
    moment = _checked_moment(bundle, kind, again, sample) if bundle.certificate.second_moment else None
    if not len(rows.test):
        expect(f"{kind}.test_risk", stated.test_risk, None)
        return moment
    error, sample = claims.error, Sample.of(dataset, rows.test)
    decisions = _repredicted(network, dataset, rows.test, claims).decisions(claims.rule, stated.threshold)
    measured, slack = error.measure(decisions[0], sample).risk, slack_of(error, decisions, sample)[0]
    expect(f"{kind}.test_risk", stated.test_risk, error.value_of(measured), error.value_of(slack))
    return moment


def _checked_moment(bundle: Bundle, kind: NetworkKind, again: Repredicted, sample: Sample) -> float:
    found, *extremes = (
        squares_of_losses(bundle.spec.certified_loss, each, sample) for each in again.decisions(None, None)
    )
    moved = np.abs(np.array(extremes) - found).max(0)
    moment, slack = (float(unit_means(each, sample.groups).mean()) for each in (found, moved))
    if (stated := bundle.certificate.networks[kind].measured_second_moment) is None:
        return moment
    expect(f"{kind}.measured_second_moment", stated, moment, slack)
    return stated


def _repredicted(network: Network, dataset: Dataset, positions: np.ndarray, claims: ClaimSet) -> Repredicted:
    center, scale = network.preprocessing.target_center, network.preprocessing.target_scale
    batches = raw_outputs(network, dataset, positions)
    return Repredicted.joined([Repredicted.of(each, claims.rule, center, scale) for each in batches])


def _candidates(bundle: Bundle, kind: NetworkKind) -> int:
    settings, epoch = bundle.settings(kind), bundle.certificate.networks[kind].prior_epoch
    if epoch not in bundle.spec.weights.eligible_epochs(settings):
        raise VerificationError(f"{kind}.prior_epoch is not one that the study paid for")
    return bundle.spec.weights.candidates(kind, settings, epoch)


def _stated_draw(bundle: Bundle) -> drawn.Draw:
    stated, gaussian = bundle.certificate.drawn, bundle.gaussian()[0]
    if not 1 <= stated.round <= bundle.certificate.rounds:
        raise VerificationError("drawn.round is not one that the study paid for")
    plan = drawn.DrawPlan.of_round(bundle.terms, _candidates(bundle, NetworkKind.DRAWN), bundle.spec.seed, stated.round)
    return drawn.Draw(
        plan, Posterior(gaussian["v"], float(gaussian["sigma"]), gaussian["w"], gaussian["s"]), stated.draw
    )


def budget_of(bundle: Bundle, kind: NetworkKind) -> Budget:
    if kind is NetworkKind.DRAWN:
        return _stated_draw(bundle).budget()
    return holdout.budget(bundle.terms, _candidates(bundle, kind))


def _alike(stored: Any, refitted: Any) -> bool:
    """Equal, but for the last digits of sums that another machine takes in another order."""
    if isinstance(refitted, dict):
        hashes = ("codes", "folded")
        return stored.keys() == refitted.keys() and all(
            stored[key] == value if key in hashes else _alike(stored[key], value) for key, value in refitted.items()
        )
    if isinstance(refitted, list | tuple):
        return len(stored) == len(refitted) and all(map(_alike, stored, refitted))
    both_numbers = isinstance(stored, float) and isinstance(refitted, float)
    return math.isclose(stored, refitted, rel_tol=1e-9) if both_numbers else bool(stored == refitted)
