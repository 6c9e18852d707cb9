"""Computes a given model's certificate from what was run, and writes its folder."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune import __version__
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.model_inputs import positions_for
from pbtune.adapters.model_run import ModelRun, OutputColumn, array_digest
from pbtune.adapters.options import Options
from pbtune.adapters.output_reading import Decider, on_scale
from pbtune.adapters.row_survey import data_digest, examine_rows
from pbtune.certificate.environment import modules_of
from pbtune.certificate.metric_code import metric_loader, own_metrics
from pbtune.certificate.mlmodel import ServedInputs
from pbtune.certificate.result_warnings import result_warnings
from pbtune.certificate.study_folder import StudyFolder
from pbtune.certification.assessment import require_enough_rows
from pbtune.certification.assumptions import Circumstances, assumptions_of_given
from pbtune.certification.claim_set import ClaimSet, Vocabulary, resolve, try_user_metrics
from pbtune.certification.decisions import decide
from pbtune.certification.metrics import DIFFERENCE
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import certify_given, given_budget
from pbtune.common.atomic import require_local, writing
from pbtune.common.caveats import Assumption, Caveat, WarningId
from pbtune.common.spelling import counted
from pbtune.config.sections import Versions, written_claims
from pbtune.data.dataset import Column
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import NetworkResult
from pbtune.store.disk import staging
from pbtune.store.given_certificate import Baseline, GivenCertificate, GivenData, OutputReading, Overlap
from pbtune.store.locations import open_storage
from pbtune.theory.accounting import NEWEST_RULES, Rules, try_weight

_TRIED_TARGETS = 20


def served_model(
    model: GivenModel, rows: SourceRows, study: StudyFolder[Any] | None
) -> tuple[ServedInputs | None, set[str]]:
    """Return a model's inputs, which are None unless the folder carries it, and the modules that it needs."""
    if model.weights is None:
        return None, set()
    if study and model.schema and model.origin.network:
        return ServedInputs.of(model.schema), modules_of([study.settings(model.origin.network)], model.files)
    taken, modules = model.take(rows), {"onnx", "onnxruntime"}
    if rows.array is not None:
        dtype = taken.dtype.name if _holds_numbers(taken) else "object"
        return ServedInputs(dtype=dtype, shape=taken.shape[1:]), modules
    if isinstance(taken, np.ndarray):
        columns = {rows.grid.names[position]: taken for position in rows.inputs}
    else:
        names = [rows.grid.names[position] for position in positions_for(rows, list(taken))]
        columns = {name: taken[own].to_numpy() for name, own in zip(names, taken, strict=True)}
    kinds = [Column(name, "number" if _holds_numbers(values) else "category") for name, values in columns.items()]
    return ServedInputs(kinds), modules


def _holds_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def claim_set(
    options: Options, vocabulary: Vocabulary, reading: OutputReading, code: Path, rules: Rules = NEWEST_RULES
) -> ClaimSet:
    """Resolve the claims about a given model. `code` is the folder below which the copies of any metrics lie."""
    return on_scale(resolve(options.claims, vocabulary, options.loss, metric_loader(code), rules), reading.kind)


def assumptions(options: Options, reading: OutputReading) -> list[Assumption]:
    facts = Circumstances(
        group=options.settings.group_name,
        subgroups=bool(options.by),
        own_metric=bool(own_metrics(options.claims)),
        baseline=any(each.metric == DIFFERENCE for each in options.claims),
        detected_scale=reading.detected,
        pixel_range=options.settings.pixel_range is not None,
    )
    return assumptions_of_given(facts)


def certificate_of(
    rows: SourceRows,
    model: GivenModel | OutputColumn,
    run: ModelRun,
    options: Options,
    *,
    name: str,
    delta: float,
    attempt: int,
    source: str | None,
    overlap: Overlap | None,
    baseline: Baseline | None,
    code: Path,
) -> GivenCertificate:
    """Compute the certificate, but for the hashes of its files."""
    sample, vocabulary, loss = run.sample, run.vocabulary, options.loss
    claims = claim_set(options, vocabulary, run.reading, code)
    decider = Decider(run.reading, vocabulary.classes)
    try_user_metrics(claims, sample.targets[:_TRIED_TARGETS])
    predictions = decider.predictions(run.outputs, claims.rule).found
    if (unusable := int(decider.unusable(predictions).sum())) == len(sample):
        raise InputError("no row has a prediction that can be used: all are missing, or not finite")
    _refuse_unknown_precision(model, run, options)
    share = delta * try_weight(attempt)
    require_enough_rows(claims, sample, given_budget(share))
    assessment = certify_given(predictions, sample, claims, share)
    decisions = decide(predictions, claims.rule, assessment.threshold)
    compared = baseline.model.name if baseline and baseline.model.hashed == "column" else None
    findings = examine_rows(rows, model, run, decisions, compared)
    findings.refuse_dependent_rows()
    takes_a_table = isinstance(model, GivenModel) and rows.array is None
    assumed = assumptions(replace(options, settings=rows.settings), run.reading)
    certificate = GivenCertificate(
        best=NetworkKind.GIVEN,
        bound=assessment.error.bound,
        unclipped_bound=None,
        name=name,
        task=options.task.name,
        loss=loss.name,
        clip=options.task.clip,
        huber_delta=loss.huber_delta if loss.name == "huber" else None,
        delta=delta,
        group=vocabulary.group,
        positive=vocabulary.positive,
        subgroups=vocabulary.subgroups,
        versions=asdict(Versions(reader=rows.settings.reader)) | {"feeding": options.feeding},
        population=findings.population,
        assumptions=[each.text for each in assumed],
        assumption_ids=[each.id for each in assumed],
        pbtune=__version__,
        files={},
        given=NetworkResult(
            **NetworkResult.entries_of(assessment),
            measured_recall=claims.task.recall_by_class(decisions, sample.targets),
            weights=model.weights,
            sha256=model_digest(model, run),
        ),
        classes=vocabulary.classes,
        declared_claims=written_claims(options.claims),
        model=model.origin,
        outputs=run.reading,
        data=GivenData(
            sha256=data_digest(rows, model, run),
            rows=len(sample),
            groups=len(run.groups.names) if run.groups else None,
            baseline=options.task.baseline_risk(sample),
            source=source,
            inputs=tuple(rows.grid.names[each] for each in rows.inputs) if takes_a_table else None,
            settings=rows.settings,
            dialect_is_hint=options.dialect_is_hint,
            dialect=rows.dialect() if model.weights else None,
            read_as=rows.read_as,
        ),
        overlap=overlap,
        baseline=baseline,
        label_type=run.label_type,
        attempt=attempt,
    )
    found = [*rows.warnings, *run.warnings, *findings.warnings]
    found += _unusable_warning(unusable, len(sample), options)
    return certificate.with_warnings(found + result_warnings(certificate, certificate.data.baseline))


def _refuse_unknown_precision(model: GivenModel | OutputColumn, run: ModelRun, options: Options) -> None:
    """Refuse a claim that leaves out the rows without a finite score, which the model itself may call positive."""
    has_scores = isinstance(model, GivenModel) and run.reading.kind != "labels"
    if has_scores and any(each.metric == "precision" for each in options.claims) and not np.isfinite(run.outputs).all():
        raise InputError("precision cannot be certified, since some scores are not finite; fill them in, or clip them")


def model_digest(model: GivenModel | OutputColumn, run: ModelRun) -> str:
    return model.sha256 or array_digest(run.outputs)


def _unusable_warning(count: int, rows: int, options: Options) -> list[Caveat]:
    if options.regression:
        problem = "missing or not finite. Each counts as the largest loss"
    else:
        problem = (
            "missing, not finite or no known label. Each counts as wrong, and as a false positive if it can be one"
        )
    text = f"For {count:,} of {counted(rows, 'row')} the prediction is {problem}."
    return [Caveat(WarningId.UNUSABLE_PREDICTIONS, text)] if count else []


def require_new(out: Path) -> None:
    require_local(out)
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise InputError(f"--out {out} exists, and is never overwritten; name a new folder")
    if not (parent := next(each for each in out.parents if each.exists())).is_dir():
        raise InputError(f"--out {out} cannot be made, since {parent} is a file")


def write_folder(out: Path, certificate: GivenCertificate, files: Mapping[str, bytes]) -> GivenCertificate:
    """Write the folder whole or not at all. Return the certificate with the hashes of its files."""
    hashes = {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
    certificate = certificate.model_copy(update={"files": hashes})
    with staging(out.parent) as staged:
        store = ArtifactStore(open_storage(staged))
        for name, content in files.items():
            store.storage.write(name, content)
        store.write(layout.CERTIFICATE, certificate)
        require_new(out)
        with writing(out):
            staged.rename(out)  # which, unlike `publish`, fails if the folder holds anything
    return certificate
