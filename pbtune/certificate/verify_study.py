"""The checks that only a study's certificate folder needs."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pbtune.certificate.current import narrowed
from pbtune.certificate.entries import assumptions, declarations, headline
from pbtune.certificate.result_warnings import without_refuted_bound
from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.certificate.study_network import build_certified, raw_outputs
from pbtune.certificate.verify import NotMeasurableError, Verifier
from pbtune.certification import drawn
from pbtune.certification.assessment import Budget
from pbtune.certification.checks import expect, slack_of
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import Repredicted
from pbtune.certification.metrics import Sample, squares_of_losses, unit_means
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.checks.findings import examine
from pbtune.common.caveats import AssumptionId, WarningId, new_kinds
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import fit
from pbtune.data.split import Partition, partition, share_of
from pbtune.errors import VerificationError
from pbtune.gaussian.posterior import Posterior
from pbtune.gaussian.weights import substituted, tensor_digest
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.migrations import KNOWN_ASSUMPTIONS
from pbtune.training.network import Network
from pbtune.training.text_encoder import scaling_rows, with_checked_text_steps


class StudyVerifier(Verifier[StudyCertificateFolder]):
    """Verifies a study's folder: its settings, both networks' bounds, the draw, and the preprocessing."""

    found: Certificate

    def check_arithmetic(self) -> None:
        folder = self.folder
        certificate, spec = folder.certificate, folder.spec
        if not spec.standing.certified or (spec.data.sealed and spec.standing.salt is None):
            raise VerificationError("by its settings, the study was granted an estimate and no certificate")
        for key, value in declarations(spec, folder.terms.claims.vocabulary):
            expect(key, getattr(certificate, key), value)
        needed = {each.id for each in assumptions(spec, pretrained=certificate.pretrained)}
        expected = headline(spec, certificate)
        if WarningId.SECOND_MOMENT_REFUTED in certificate.warning_ids:  # to withhold a bound is never false
            needed, expected = (
                needed - {AssumptionId.SECOND_MOMENT},
                expected.model_copy(update={"unclipped_bound": None}),
            )
        self.require_assumptions(needed & KNOWN_ASSUMPTIONS[folder.format])
        units = certificate.data.training_groups or certificate.data.training_rows
        for kind, network in certificate.networks.items():
            settings = folder.settings(kind)
            expect(f"{kind}.weights", network.weights, layout.tensor_file(kind))
            expect(f"{kind}.split", network.split, settings.split)
            expect(f"{kind}.m", network.m, units - share_of(settings.split, units))
        self.check_bounds(NetworkKind.HOLDOUT, budget_of(folder, NetworkKind.HOLDOUT))
        draw = _stated_draw(folder)
        _check_draw(folder, draw)
        self.check_bounds(NetworkKind.DRAWN, draw.budget())
        for key, value in expected:
            expect(key, getattr(certificate, key), value)
        self.checked.append("K, the shares of delta and every bound follow from the settings and the risks")
        self.checked.append("the drawn weights and their divergence follow from the posterior and the seed")

    def measure_risks(self, scratch: Path) -> None:
        folder, sources = self.folder, self.sources
        dataset = folder.find_data(sources.data, sources.allow_code, scratch)
        if isinstance(dataset, str):
            raise NotMeasurableError(dataset)
        self.check_data_hash(dataset.fingerprint())
        findings = examine(dataset, folder.spec.data)  # an earlier release may have found less
        stated = self.found.also_warning(new_kinds(findings.warnings, folder.certificate.caveats))
        self.found = stated = narrowed(stated, findings.population)

        networks = folder.certificate.networks
        if not sources.allow_code and any(folder.code_of(kind) for kind in networks):
            raise NotMeasurableError("the model is the user's code; pass --allow-code")
        self.require_metric_code(folder.spec.claims)
        for kind, result in networks.items():
            network = build_certified(folder, kind, allow_code=sources.allow_code, device=sources.device)
            moment = self._check_risks(kind, network, dataset)
            measured = result.model_copy(update={"measured_second_moment": moment})
            stated = stated.model_copy(update={kind.value: measured})
        self.found = without_refuted_bound(stated)
        self.checked.append("the preprocessing comes from the prior rows, and the risks were measured again")

    def _check_risks(self, kind: NetworkKind, network: Network, dataset: Dataset) -> float | None:
        """Check one network on the data. Return its losses' second moment if one is asserted: format 1 lacks it."""
        folder = self.folder
        spec, stated = folder.spec, folder.certificate.networks[kind]
        rows = partition(dataset, spec.seed, spec.data.test)
        expect("data.training_rows", folder.certificate.data.training_rows, len(rows.training))
        expect("data.training_groups", folder.certificate.data.training_groups, rows.units if dataset.groups else None)
        expect("subgroups", folder.certificate.subgroups, spec.vocabulary(dataset).subgroups)
        bound_rows = rows.bound_rows(stated.split)
        if dataset.opened_units and dataset.opened_units != stated.m:
            raise VerificationError(f"{kind}.m is not the number of sealed units")
        if not np.array_equal(folder.tensors(kind, "rows")["bound"].numpy(), dataset.in_source(bound_rows)):
            raise VerificationError(f"{kind}-rows.safetensors does not list the bound rows that the seed gives")
        if not spec.standing.inherits:  # such a network came with its preprocessing, from a study of the open rows
            _check_preprocessing(folder, kind, network, dataset, rows)
        claims, sample = folder.terms.claims, Sample.of(dataset, bound_rows)
        again = _repredicted(network, dataset, bound_rows, claims)
        self.check_statements(kind, again, sample, budget_of(folder, kind))
        moment = _checked_moment(folder, kind, again, sample) if folder.certificate.second_moment else None
        if not len(rows.test):
            expect(f"{kind}.test_risk", stated.test_risk, None)
            return moment
        error, sample = claims.error, Sample.of(dataset, rows.test)
        answers = _repredicted(network, dataset, rows.test, claims).answers(claims.rule, stated.threshold)
        measured, slack = error.measure(answers[0], sample).risk, slack_of(error, answers, sample)[0]
        expect(f"{kind}.test_risk", stated.test_risk, error.value_of(measured), error.value_of(slack))
        return moment


def _check_preprocessing(
    folder: StudyCertificateFolder, kind: NetworkKind, network: Network, dataset: Dataset, rows: Partition
) -> None:
    stored, settings, standardize = network.preprocessing, folder.settings(kind), folder.spec.data.standardize
    # The table may have been saved again in another dialect.
    dataset = replace(
        dataset, schema=replace(dataset.schema, dialect=stored.schema.dialect, label_type=stored.schema.label_type)
    )
    version = folder.spec.versions.preprocessing
    refitted = fit(dataset, rows, settings.split, standardize=standardize, bins=settings.bins, version=version)
    if network.text_encoder and dataset.texts:
        texts = dataset.texts.at(scaling_rows(rows, settings.split, standardize=standardize))
        refitted = with_checked_text_steps(refitted, stored, network.text_encoder, texts, standardize=standardize)
    if not _alike(asdict(stored), asdict(refitted)):
        raise VerificationError(f"the preprocessing in {kind}.json is not what the prior rows give")


def _check_draw(folder: StudyCertificateFolder, draw: drawn.Draw) -> None:
    stated, weights, order = folder.certificate.drawn, folder.tensors(NetworkKind.DRAWN), folder.gaussian()[1]
    posterior = draw.posterior
    expect("sigma", posterior.prior_std, math.sqrt(folder.settings(NetworkKind.DRAWN).variance))
    expect("drawn.posterior", stated.posterior, posterior.digest())
    expect("drawn.prior", stated.prior, tensor_digest(substituted(weights, order.parameters, posterior.prior_mean)))
    if draw.number not in range(draw.plan.draws):
        raise VerificationError("drawn.draw is not one that the study paid for")
    expect("drawn.seed", stated.seed, draw.seed)
    for name, expected in substituted(weights, order.parameters, draw.weights()).items():
        # Another machine's inverse normal may round the last bit otherwise.
        if not torch.allclose(weights[name], expected, rtol=2e-7, atol=0, equal_nan=True):
            raise VerificationError(f"the weights of {name} are not the draw that the seed gives")


def _checked_moment(folder: StudyCertificateFolder, kind: NetworkKind, again: Repredicted, sample: Sample) -> float:
    found, *extremes = (
        squares_of_losses(folder.spec.certified_loss, each.decisions, sample) for each in again.answers(None, None)
    )
    moved = np.abs(np.array(extremes) - found).max(0)
    moment, slack = (float(unit_means(each, sample.groups).mean()) for each in (found, moved))
    if (stated := folder.certificate.networks[kind].measured_second_moment) is None:
        return moment
    expect(f"{kind}.measured_second_moment", stated, moment, slack)
    return stated


def _repredicted(network: Network, dataset: Dataset, positions: np.ndarray, claims: ClaimSet) -> Repredicted:
    center, scale = network.preprocessing.target_center, network.preprocessing.target_scale
    batches = raw_outputs(network, dataset, positions)
    return Repredicted.joined(
        [claims.task.repredicted(each, claims.rule, center, scale).changed(claims.needed_of) for each in batches]
    )


def _candidates(folder: StudyCertificateFolder, kind: NetworkKind) -> int:
    settings, epoch = folder.settings(kind), folder.certificate.networks[kind].prior_epoch
    if epoch not in folder.spec.weights.eligible_epochs(settings):
        raise VerificationError(f"{kind}.prior_epoch is not one that the study paid for")
    return folder.spec.weights.candidates(kind, settings, epoch)


def _stated_draw(folder: StudyCertificateFolder) -> drawn.Draw:
    stated, gaussian = folder.certificate.drawn, folder.gaussian()[0]
    if not 1 <= stated.round <= folder.certificate.rounds:
        raise VerificationError("drawn.round is not one that the study paid for")
    plan = drawn.DrawPlan.of_round(folder.terms, _candidates(folder, NetworkKind.DRAWN), folder.spec.seed, stated.round)
    return drawn.Draw(
        plan, Posterior(gaussian["v"], float(gaussian["sigma"]), gaussian["w"], gaussian["s"]), stated.draw
    )


def budget_of(folder: StudyCertificateFolder, kind: NetworkKind) -> Budget:
    if kind is NetworkKind.DRAWN:
        return _stated_draw(folder).budget()
    return holdout_budget(folder.terms, _candidates(folder, kind))


def _alike(stored: Any, refitted: Any) -> bool:
    """Tell whether they are equal, but for the last digits of sums that another machine takes in another order."""
    if isinstance(refitted, dict):
        hashes = ("codes", "folded")
        return stored.keys() == refitted.keys() and all(
            stored[key] == value if key in hashes else _alike(stored[key], value) for key, value in refitted.items()
        )
    if isinstance(refitted, list | tuple):
        return len(stored) == len(refitted) and all(map(_alike, stored, refitted))
    both_numbers = isinstance(stored, float) and isinstance(refitted, float)
    return math.isclose(stored, refitted, rel_tol=1e-9) if both_numbers else bool(stored == refitted)
