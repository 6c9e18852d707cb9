"""Checks a given model's certificate against itself and, where they are at hand, against the data and the model."""

from pathlib import Path
from typing import Any

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.loading import fetched
from pbtune.adapters.model_run import Observed, OutputColumn, observe
from pbtune.adapters.output_reading import Decider
from pbtune.adapters.row_survey import data_digest
from pbtune.certificate.any_model import open_model
from pbtune.certificate.folder import Verification, checking
from pbtune.certificate.given_folder import GivenFolder
from pbtune.certificate.metric_code import own_metrics
from pbtune.certificate.write_given import assumptions, model_digest
from pbtune.certification import given
from pbtune.certification.checks import Repredicted, check_measurements, check_recall, expect
from pbtune.certification.claim_set import Vocabulary
from pbtune.certification.statements import NetworkKind
from pbtune.common.spelling import canonical
from pbtune.common.usercode import is_reference
from pbtune.data.settings import DataSettings
from pbtune.data.source_rows import SourceRows, read_rows
from pbtune.data.sources import built_if_code
from pbtune.data.text_encoding import read_as_stored
from pbtune.errors import CodeNotAllowedError, InputError, VerificationError
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import NetworkResult
from pbtune.store.disk import scratch_folder


def verify_given(
    store: ArtifactStore, *, data: Any, model: Any, weights: str | Path | None, allow_code: bool, device: str
) -> Verification:
    with checking(store):
        folder = GivenFolder(store, checked=False)
        _check_arithmetic(folder)
    stated, options = folder.certificate, folder.options
    checked = [
        "every file matches its hash",
        "the shares of delta and every bound follow from the claims and the risks",
    ]
    if data is None and not ((data := folder.places.data) and Path(data).exists()):
        return Verification(stated, checked, False, "the data is not at hand; say where it is with --data")
    if own_metrics(options.claims) and not allow_code:
        return Verification(stated, checked, False, "a metric is the user's code; pass --allow-code")
    with scratch_folder() as scratch:
        subject = _find_model(folder, fetched(model, scratch / "model"), weights, allow_code, device)
        if isinstance(subject, str):
            return Verification(stated, checked, False, subject)
        # An object's pickle, or its outputs, can differ in the last bit from one process to the next.
        must_match = stated.model.hashed not in ("pickle", "outputs")
        if isinstance(subject, GivenModel) and must_match and subject.sha256 != stated.given.sha256:
            raise VerificationError("the model is not the one that was certified: its hash differs")
        named, schema = list(options.by), subject.schema if isinstance(subject, GivenModel) else None
        named += [subject.name] if isinstance(subject, OutputColumn) else []
        data = built_if_code(data, allow_code=allow_code)

        def read(settings: DataSettings) -> tuple[SourceRows, Observed, bool]:
            rows = read_rows(
                data,
                settings,
                scratch,
                dialect_is_hint=options.dialect_is_hint,
                named=named,
                schema=schema or stated.data.read_as,
                for_model=isinstance(subject, GivenModel),
                for_its_network=schema is not None,
            )
            observed = observe(rows, subject, options)
            return rows, observed, data_digest(rows, subject, observed) == stated.data.sha256

        recorded = stated.data.dialect.encoding if stated.data.dialect else None
        try:
            _, observed, has_its_hash = read_as_stored(read, options.settings, lambda found: found[-1], recorded)
        except InputError as error:
            raise VerificationError(f"the data and the model cannot be those that were certified: {error}") from error
    if not has_its_hash:
        raise VerificationError("the data is not the data that was certified: its hash differs")
    checked.append("the data matches its hash")
    if model_digest(subject, observed) == stated.given.sha256:
        checked.append(f"the {'column' if isinstance(subject, OutputColumn) else 'model'} matches its hash")
    elif must_match:
        raise VerificationError(f"the column {stated.model.name!r} is not the one that was certified: its hash differs")
    _check_risks(folder, observed, exactly=isinstance(subject, OutputColumn))
    return Verification(stated, [*checked, "the risks were measured again"], True)


def _check_arithmetic(folder: GivenFolder) -> None:
    stated, network, options = folder.certificate, folder.certificate.given, folder.options
    needed = {each.id for each in assumptions(options, stated.outputs)}
    if missing := needed - set(stated.assumption_ids):
        raise VerificationError(f"the certificate leaves out an assumption: {', '.join(sorted(missing))}")
    for key, value in NetworkResult.entries_of(network.assessment).items():
        expect(f"given.{key}", getattr(network, key), value)
    given.verify(network.assessment, folder.claims, stated.delta)
    expect("best", stated.best, NetworkKind.GIVEN)
    expect("bound", stated.bound, network.bound)
    expect("unclipped_bound", stated.unclipped_bound, None)
    expect("task", stated.task, "regression" if options.regression else "classification")
    expect("clip", stated.clip, options.loss.clip if options.regression else None)
    expect("group", stated.group, options.settings.group_name)
    expect("given.m", network.m, stated.data.groups if stated.group else stated.data.rows)
    expect("given.test_risk", network.test_risk, None)
    if network.weights is not None:
        expect("given.sha256", network.sha256, stated.files[network.weights])


def _find_model(
    folder: GivenFolder, model: Any, weights: str | Path | None, allow_code: bool, device: str
) -> GivenModel | OutputColumn | str:
    """The model, or the reason why it is not at hand."""
    origin = folder.certificate.model
    if origin.kind == "predictions" or origin.kind == "scores":
        if model is not None:
            raise InputError("this certificate is of a column, so it has no model to compare; remove --model")
        return OutputColumn(origin.kind, origin.name)
    try:
        if model is None and (carried := folder.carried_model(allow_code=allow_code, device=device)):
            return carried
        if weights is None and isinstance(model, str | None):
            weights = folder.places.weights
        if model is None:
            model = folder.places.model or ""
            place = model.rpartition(":")[0] if is_reference(model) else model
            is_installed = is_reference(model) and not place.endswith(".py")
            if not model or not (is_installed or Path(place).exists()) or not Path(weights or ".").exists():
                return "the model is not at hand; say where it is with --model (in Python, model=)"
        network = origin.network or "best"
        return open_model(model, folder.options, network=network, weights=weights, allow_code=allow_code, device=device)
    except CodeNotAllowedError:
        return "the model is the user's code; pass --allow-code"


def _check_risks(folder: GivenFolder, observed: Observed, *, exactly: bool) -> None:
    stated, claims, sample = folder.certificate, folder.claims, observed.sample
    for key in ("kind", "scored_class", "fixed_threshold"):
        expect(f"outputs.{key}", getattr(stated.outputs, key), getattr(observed.reading, key))
    expect("data.rows", stated.data.rows, len(sample))
    expect("the names of the classes and the subgroups", _names(claims.vocabulary), _names(observed.vocabulary))
    again = Decider(observed.reading, stated.classes).predictions(observed.outputs, claims.rule)
    again = Repredicted(again.found, again.found, again.found) if exactly else again
    check_measurements(NetworkKind.GIVEN, stated.given.assessment, again, sample, claims, given.budget(stated.delta))
    if (recall := stated.given.measured_recall) is not None:
        check_recall(NetworkKind.GIVEN, recall, again.decisions(claims.rule, stated.given.threshold), sample, claims)


def _names(vocabulary: Vocabulary) -> list[list[str]]:
    """In one spelling, since a file that was saved again may have 1.0 for 1."""
    parts = (vocabulary.classes or (), [vocabulary.positive or ""], *vocabulary.subgroups.values())
    return [list(map(canonical, each)) for each in parts]
