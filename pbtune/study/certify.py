"""`pbtune.certify`: from a model and rows that it never saw to a certificate folder."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.adapters.baseline import without_columns
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.loading import local_copy, require_allowed
from pbtune.adapters.model_run import ModelRun, OutputColumn, array_digest, read_rows_for, run_model
from pbtune.adapters.options import Options, read_options
from pbtune.certificate.any_model import open_model, study_of
from pbtune.certificate.metric_code import copies_of_metrics, own_metrics, with_short_names
from pbtune.certificate.mlmodel import model_files
from pbtune.certificate.rival import Rival
from pbtune.certificate.source_paths import move_paths_beside
from pbtune.certificate.study_folder import StudyFolder, open_study_folder
from pbtune.certificate.wording import headline_text
from pbtune.certificate.write_given import certificate_of, require_new, served_model, write_folder
from pbtune.certification.claims import Claim, refuse_without_baseline
from pbtune.certification.metrics import DIFFERENCE
from pbtune.common.credentials import public_form
from pbtune.common.hashing import digest
from pbtune.common.spelling import quoted
from pbtune.config.keys import keys_of
from pbtune.config.sections import CertificateSettings, written_claims
from pbtune.data.dataset import Schema
from pbtune.data.inventory import inventory_of_given
from pbtune.data.source_rows import SourceRows
from pbtune.data.sources import built_if_code
from pbtune.errors import InputError, with_error_prefix
from pbtune.report.given_text import given_text
from pbtune.report.terminal import wrapped
from pbtune.store.codec import content_of
from pbtune.store.disk import scratch_folder
from pbtune.store.ledger import Entry
from pbtune.store.locations import open_storage
from pbtune.store.storage import Storage
from pbtune.study.known_rows import Recogniser, open_ledger
from pbtune.study.seen_rows import Doubt, ModelStudy, doubts_on_origin, settled
from pbtune.study.tries import add_try, counting_refusals, group_names, seals_read_by


@dataclass(frozen=True)
class Certified:
    """What `certify` wrote.

    Attributes:
        path: The certificate folder.
        bound: The certified bound on the error, or on a regression's clipped loss.
        certificate: The content of certificate.json.
        statement: The bound in words.
        warnings: What a reader of it must know.
    """

    path: Path
    bound: float
    certificate: dict[str, Any] = field(repr=False)
    statement: str
    warnings: list[str]


def certify(
    data: Any,
    *,
    out: str | Path,
    target: str | None = None,
    model: Any = None,
    predictions: str | None = None,
    scores: str | None = None,
    baseline: Any = None,
    claims: Sequence[Mapping[str, Any] | str] | str | Path | None = None,
    positive: object = None,
    group: str | None = None,
    delta: float = 0.05,
    classes: Sequence[object] | None = None,
    scale: str | None = None,
    task: str | None = None,
    loss: str | None = None,
    clip: float | None = None,
    ignore: Sequence[str] = (),
    network: str = "best",
    weights: str | Path | None = None,
    study: str | Path | None = None,
    study_data: str | Path | None = None,
    rows_are_new: bool = False,
    workspace: str | Path | None = None,
    break_seal: bool = False,
    overrides: Mapping[str, Any] | None = None,
    allow_code: bool = False,
    device: str = "cpu",
) -> Certified:
    """Certify a model that already exists, on rows that it never saw, and print the certificate.

    Args:
        data: A path, a DataFrame, a torch Dataset, or arrays as `(inputs, targets)` or `(inputs, targets, groups)`.
        out: The certificate folder to write. It must be new, or empty.
        target: A table's column of true values. Default: a study's own.
        model: A study's folder; an ONNX, TorchScript, pickle, skops, LightGBM or XGBoost file; an MLflow model;
            `file.py:factory`; or a torch module, a scikit-learn estimator, a booster or any callable.
        predictions, scores: In place of a model, the column of its predictions, or of its scores of `positive`.
        baseline: Another model, or the column of its predictions or scores, to which the difference in error is
            bounded too. It must owe nothing to the rows either.
        claims: A list as in a study file, or a YAML file that holds one. The error is always certified.
        positive: The class that scores, and `recall` and its kin, are about. Default: the second of two labels.
        group: The column that names a row's group, where rows of one group are not independent.
        delta: The chance that any statement is false.
        classes: The labels, in the order of the model's outputs, or of its numbered classes.
        scale: What the scores are: `probability` or `logit`. Default: detected.
        task, loss, clip: For `regression`, min(loss, clip) is certified. The clip must owe nothing to the rows.
        ignore: Columns that the model does not take.
        network: Of a study: `drawn`, `holdout`, or the `best` of the two.
        weights: The state dict of a `file.py:factory` module.
        study: The study that the model came from, if the model does not lie in it. Its rows are refused.
        study_data: Where the study's data is now, if it has moved.
        rows_are_new: Your statement that the model's study saw none of the rows, where pbtune cannot rule that out.
        workspace: Whose ledger counts the tries on these rows. Default: that of the model's study, or else `runs`.
        break_seal: Whether rows may be measured that the workspace has sealed. They then give only estimates.
        overrides: How to read a file, by keys of a study file such as `data.separator`.
        allow_code: Whether to run a model or a metric that is named as code, and to load a pickle.
        device: The torch device for a study's network.

    Returns:
        The folder's `path`, the `bound` on the error, and the whole `certificate`.

    Example:
        >>> claims = [{"metric": "recall", "at_least": 0.8}, {"metric": "false_positive_rate"}]
        >>> pbtune.certify(kept_back, target="outcome", model=pipeline, claims=claims, out="certificate").bound
    """
    if sum(each is not None for each in (model, predictions, scores)) != 1:
        raise InputError("give exactly one of --model, --predictions and --scores")
    folder, delta = Path(out).expanduser().absolute(), keys_of(CertificateSettings)["delta"].check("delta", delta)
    require_new(folder)
    with scratch_folder() as scratch:
        local = local_copy(model, scratch / "model")
        study_folder = _study(local, study, study_data)
        options = read_options(
            overrides or {},
            data={"target": target, "positive": positive, "group": group, "ignore": ignore},
            loss={"name": loss, "clip": clip},
            task=task,
            claims=claims,
            classes=classes,
            scale=scale,
            study=study_folder.spec if study_folder else None,
        )
        options = _claiming_a_difference(options, baseline)
        for reference in own_metrics(options.claims):
            require_allowed(allow_code, f"the metric {reference} is code, and would be run")
        subject: GivenModel | OutputColumn
        if model is None:
            subject = _column(predictions, scores, for_a_model=weights is not None or network != "best")
        else:
            subject = open_model(local, options, network=network, weights=weights, allow_code=allow_code, device=device)
            if local is not model and subject.origin.kind != "study":  # the copy is gone once this returns
                origin = subject.origin.model_copy(update={"name": public_form(model), "source": None})
                subject = replace(subject, origin=origin)
        schema = study_folder.input_schema(study_folder.record.best) if study_folder else None
        source = built_if_code(data, allow_code=allow_code)
        rows = read_rows_for(subject, source, options, schema, scratch)
        cells = inventory_of_given(rows, _as_array(rows, schema))
        rows = without_columns(rows, baseline)
        overlap, doubts = None, list[Doubt]()
        compared = study_folder.record.name if study_folder else None
        if study_folder:
            of_model = ModelStudy(study_folder, study_data, allow_code, scratch / "study")
            overlap, doubts = of_model.refuse_its_rows(rows, cells, data)
        if isinstance(subject, GivenModel):
            doubts += doubts_on_origin(subject.exported_from, compared)
            origin = subject.origin.model_copy(update={"study": subject.exported_from or compared})
            subject = replace(subject, origin=origin)
        rival = None
        if baseline is not None:
            rival = Rival.open(baseline, subject, source, rows, options, scratch, allow_code=allow_code, device=device)
            doubts += _doubts_on_baseline(rival, data, scratch, allow_code)
        stated_by_user = settled(doubts, rows_are_new=rows_are_new)
        base = Path(claims).expanduser().parent if isinstance(claims, str | Path) else Path()
        # The copies are what runs, so that the folder holds the very metrics that were measured.
        short_claims, files = with_short_names(options.claims, copies_of_metrics(options.claims, base))
        options = replace(options, claims=short_claims)
        for name, content in files.items():
            open_storage(scratch).write(name, content)
        place = _workspace(workspace, study_folder)
        groups = group_names(rows)

        def recogniser() -> Recogniser:
            return Recogniser(open_ledger(place), cells, groups)

        seals_read_by(recogniser(), break_seal=break_seal)  # before the model runs
        with counting_refusals(recogniser, folder.name, delta, break_seal=break_seal):
            run = run_model(rows, subject, options)
            compared_with = None
            if rival:
                run, compared_with = rival.compare(run, options)
        planned = _entry(folder.name, delta, run, options, files)
        while True:
            known = recogniser()
            certificate = certificate_of(
                rows,
                subject,
                run,
                options,
                name=folder.name,
                delta=delta,
                attempt=add_try(known, planned, break_seal=break_seal),
                source=str(Path(data).expanduser().resolve()) if isinstance(data, str | Path) else None,
                overlap=overlap,
                baseline=compared_with,
                code=scratch,
            ).also_assuming(stated_by_user)
            if known.ledger.save():  # or else another try came first
                break
        if isinstance(subject, GivenModel):
            files |= subject.files
            files |= model_files(certificate, *served_model(subject, rows, study_folder), run.label_type)
        else:
            files |= model_files(certificate, None)
    certificate = write_folder(folder, move_paths_beside(folder, certificate), files)
    print(given_text(certificate, Path(out)))
    if study_folder and study_folder.spec.claims and not certificate.declared_claims:
        notice = "The study's own claims are not certified here, since --claims was not given."
        print(f"\n{wrapped(notice, 'Note: ')}", file=sys.stderr)
    return Certified(
        folder, certificate.bound, content_of(certificate), headline_text(certificate), certificate.warnings
    )


def _claiming_a_difference(options: Options, baseline: Any) -> Options:
    """Add the claim on the difference to the baseline, unless the user has listed it."""
    if baseline is None:
        refuse_without_baseline(options.claims)
    elif not any(each.metric == DIFFERENCE and each.by is None for each in options.claims):
        return replace(options, claims=(*options.claims, Claim(metric=DIFFERENCE)))
    return options


def _doubts_on_baseline(rival: Rival, data: Any, scratch: Path, allow_code: bool) -> list[Doubt]:
    """Refuse rows that the baseline's study has seen, as is done for the model's."""
    if rival.study is None:
        if not isinstance(rival.model, GivenModel) or rival.model.exported_from is None:
            return []
        reason = "the baseline comes from a study whose rows were not compared"
        return [Doubt(reason, "To have them compared, give that study's folder as --baseline")]
    cells = inventory_of_given(rival.rows, _as_array(rival.rows, rival.study.input_schema(rival.study.record.best)))
    of_rival = ModelStudy(rival.study, None, allow_code, scratch / "rivals-study")
    with with_error_prefix("--baseline"):
        return of_rival.refuse_its_rows(rival.rows, cells, data)[1]


def _as_array(rows: SourceRows, schema: Schema | None) -> np.ndarray | None:
    """Return the inputs as the model's study would hold them, unless both have a table."""
    if schema and (schema.kind != "table" or rows.array is not None):
        with suppress(InputError):  # another model may take other inputs
            return rows.by_schema(schema)
    return rows.array


def _workspace(named: str | Path | None, study: StudyFolder[Any] | None) -> Storage:
    if named is None and study and study.study:
        return study.study.workspace
    return open_storage("runs" if named is None else named)


def _entry(name: str, delta: float, run: ModelRun, options: Options, metrics: Mapping[str, bytes]) -> Entry:
    """Describe a try for the ledger. Its id is a hash of all that decides its result."""
    sample, code = run.sample, [hashlib.sha256(each).hexdigest() for each in metrics.values()]
    arrays = [run.outputs, sample.targets, sample.groups, *sample.subgroups.values(), sample.baseline]
    digests = [array_digest(each) for each in arrays if each is not None]
    asked = [
        delta,
        written_claims(options.claims),
        asdict(options.loss),
        content_of(run.reading),
        asdict(run.vocabulary),
    ]
    return Entry(kind="try", id=digest(digests, asked, code), name=name, delta=delta)


def _study(model: Any, named: str | Path | None, data: str | Path | None) -> StudyFolder[Any] | None:
    """Open the certificate folder of the study whose rows the model has seen, if there is one."""
    own = study_of(model)
    if named is None:
        if own is None and data is not None:
            raise InputError("--study-data says where a study's rows are; name the study with --model or --study")
        return own
    study_folder = open_study_folder(named)
    if own and own.record.data.sha256 != study_folder.record.data.sha256:
        raise InputError(
            f"the model is a network of the study {quoted(own.record.name)}, and --study {named} read other "
            "rows; name the model's own study, or remove --study"
        )
    return study_folder


def _column(predictions: str | None, scores: str | None, *, for_a_model: bool) -> OutputColumn:
    if for_a_model:
        raise InputError("--network and --weights describe a --model; remove them")
    if not isinstance(name := scores if predictions is None else predictions, str):
        raise InputError("predictions and scores name a column; add the values to the DataFrame, and give their name")
    return OutputColumn("scores" if predictions is None else "predictions", name)
