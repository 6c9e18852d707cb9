"""Exports a certified network to ONNX, measures the file in ONNX Runtime, and says what is certified of it.

The file is a fixed function of the network, its threshold and its prior rows. So the proof of the certificate holds for
the files in place of the networks, with the same weights, shares and divergence, and with a delta of its own. That is
so only while nothing in the graph is chosen by the bound rows: it is built before they are run. Only an interval's
margin is then chosen again, as the network's was.
"""

import json
import math
import shlex
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pbtune.adapters.onnx_model import cpu_session
from pbtune.certificate.current import current_of_folder
from pbtune.certificate.folder import find_folder, holds_given_model
from pbtune.certificate.metric_code import own_metrics
from pbtune.certificate.result_warnings import result_warnings
from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.certificate.study_network import build_certified, raw_outputs
from pbtune.certificate.verify_study import budget_of
from pbtune.certificate.wording import (
    bound_paragraphs,
    bound_text,
    confidence_text,
    headline_text,
    network_name,
    remark,
    rounded_up,
    subject,
    unit_text,
)
from pbtune.certification.assessment import PlannedStatement, choose_threshold, plan
from pbtune.certification.decisions import ABSTAINED, Answers, Predictions, answer
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import Assessment, NetworkKind, Statement
from pbtune.common.caveats import WarningId, new_kinds
from pbtune.common.spelling import counted, listed, one_line
from pbtune.common.telemetry import onnx_runtime
from pbtune.data.dataset import NO_PREDICTION, Dataset, Schema
from pbtune.data.sources import locate
from pbtune.data.split import partition
from pbtune.errors import CodeNotAllowedError, InputError
from pbtune.store.certificates import Certificate, NetworkResult
from pbtune.store.codec import content_of
from pbtune.store.disk import scratch_folder, write_bytes
from pbtune.training.network import Network

if TYPE_CHECKING:
    from pbtune.export.raw_columns import RawColumns

_SINGLE_ROWS = 16  # the first are run one at a time, as a service would run them
_RANKS_LEFT_OUT = "The claims on AUROC and top-k error do not carry over, since the file rounds its probabilities."
_LARGEST_FILE = 2**31 - 1


@dataclass(frozen=True)
class OnnxExport:
    """An ONNX file, and what is certified of it. It prints as that, in words.

    Attributes:
        path: The file.
        bound: The bound on its error, or on a regression's clipped loss. None if no certificate covers it.
        statement: The bound in words; or why there is none, and how to get one.
        warnings: What a reader of the bound must know.
        details: Its further claims, what was measured, and what the statement rests on.
    """

    path: Path
    bound: float | None
    statement: str
    warnings: list[str]
    details: list[str] = field(repr=False)

    def __str__(self) -> str:
        statement, *warnings = bound_paragraphs(self.statement, self.warnings)
        return "\n".join([statement, *map(one_line, self.details), *warnings])


def export_onnx(
    location: str | Path,
    path: str | Path,
    network: str = "best",
    *,
    data: str | Path | None = None,
    allow_code: bool = False,
) -> OnnxExport:
    """Write a certified network as an ONNX file, and return what is certified of it.

    `location` is a study or its certificate folder, and `data` says where its data is now.
    """
    path, folder = Path(path).expanduser(), _opened(location)
    kind, certificate = folder.kind_of(network), current_of_folder(folder)
    _refuse_what_cannot_be_exported(folder, kind, path, allow_code)
    runtime = onnx_runtime()  # before the exporter's libraries can import it
    built, stated = build_certified(folder, kind, allow_code=allow_code, device="cpu"), certificate.networks[kind]
    import onnx

    from pbtune.export.translation import onnx_model

    with scratch_folder() as scratch:
        columns = _study_rows(folder, data, allow_code, scratch)
        dataset, claims = columns.dataset, folder.terms.claims
        rows = partition(dataset, folder.spec.seed, folder.spec.data.test)
        categories = columns.categories(rows.prior_rows(stated.split))
        model = onnx_model(built, folder.spec.data, categories, claims, stated.threshold)
        bound_rows = rows.bound_rows(stated.split)
        decisions, sets = _answers_of(model, built, columns, bound_rows)
        parts = (claims.task.predictions(each, claims.rule) for each in raw_outputs(built, dataset, bound_rows))
        own = answer(Predictions.joined(list(map(claims.needed_of, parts))), claims.rule, stated.threshold)
        sample, planned = Sample.of(dataset, bound_rows), plan(claims, budget_of(folder, kind))
        # The threshold stays the network's. A requirement that passes there passes at every safer one too.
        threshold = stated.threshold
        if claims.has_intervals and threshold is not None:  # but the row on the margin may now lie just outside it
            threshold = max(threshold, choose_threshold(Predictions(decisions), sample, claims, planned) or 0.0)
        if threshold != stated.threshold:
            model = onnx_model(built, folder.spec.data, categories, claims, threshold)
        found = Answers(decisions, own.by_class, threshold)
        # The file's probabilities are rounded, and may rank otherwise than the logits, so claims on ranks are left out.
        kept = tuple(each.measure(found, sample) for each in planned if each.metric.reads != "scores")
        differs = decisions != own.decisions
        if sets is not None:
            differs |= (sets != own.sets()).any(1)
    certificate = certificate.also_warning(new_kinds(dataset.warnings, certificate.caveats))
    classes = dataset.schema.classes
    metadata: dict[str, Any]
    if classes is not None and (differs.any() or not _measured_alike(kept, stated.claims, planned)):
        text = _not_covered(int(differs.sum()), len(differs), path, location)
        result, metadata = OnnxExport(path, None, text, [], []), {"warnings": [text]}  # none would read as all is well
    else:
        restated = _restated(certificate, kind, kept, threshold)
        details = _details(restated, kind, stated.bound, decisions, own.decisions, runtime.__version__)
        details += [_RANKS_LEFT_OUT] if len(kept) < len(planned) else []
        details += _left_outside(folder.input_schema(kind))
        text = _statement(restated, kind)
        result = OnnxExport(path, kept[0].bound, text, restated.warnings, details)
        stored = content_of(restated.networks[kind])["claims"]
        metadata = {"claims": stored, "assumptions": certificate.assumptions, "warnings": result.warnings}
    metadata |= {"statement": result.statement, "classes": classes, "study": certificate.name}
    onnx.helper.set_model_props(model, {f"pbtune.{key}": json.dumps(value) for key, value in metadata.items()})
    model.doc_string = str(result)
    write_bytes(path, model.SerializeToString())
    return result


def _opened(location: str | Path) -> StudyCertificateFolder:
    if absent := [name for name in ("onnx", "onnxruntime", "onnxscript") if find_spec(name) is None]:
        raise InputError(f"exporting to ONNX needs {listed(absent)}: install pbtune's `onnx` extra")
    if holds_given_model(find_folder(location)):
        raise InputError(
            f"{location} was written by `pbtune certify`, and only a study's network can be exported. Export that "
            "first, and certify the file itself on rows that were kept back: pbtune certify DATA --model FILE.onnx"
        )
    return StudyCertificateFolder(location)


def _refuse_what_cannot_be_exported(
    folder: StudyCertificateFolder, kind: NetworkKind, path: Path, allow_code: bool
) -> None:
    if texts := [each.name for each in folder.input_schema(kind).columns if each.kind == "text"]:
        raise InputError(
            f"a network that reads text ({listed(texts)}) cannot be exported, since ONNX has no tokenizer; serve it "
            "with pbtune.load or MLflow"
        )
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in .onnx")
    if (metrics := own_metrics(folder.spec.claims)) and not allow_code:
        raise CodeNotAllowedError(f"measuring the file runs the metric {' and '.join(metrics)}")


def _study_rows(
    folder: StudyCertificateFolder, moved_to: str | Path | None, allow_code: bool, scratch: Path
) -> "RawColumns":
    from pbtune.export.raw_columns import RawColumns

    dataset = folder.find_data(moved_to, allow_code, scratch)
    if not isinstance(dataset, Dataset):
        raise InputError(f"the file must be measured on the study's rows, but {dataset}")
    if dataset.fingerprint() != folder.certificate.data.sha256:
        raise InputError("the data is not what was certified: its hash differs. Say where that is with --data")
    source = locate(folder.spec.data.source, folder.data_base()) if moved_to is None else Path(moved_to).expanduser()
    return RawColumns.read(dataset, source, folder.spec.data)


def _answers_of(
    model: Any, network: Network, columns: "RawColumns", rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the decisions, and any prediction sets, that ONNX Runtime gives with its default settings."""
    step, classes = network.batch_size(network.preprocessing.shape), network.preprocessing.schema.classes
    batches = np.split(rows, [*range(1, min(_SINGLE_ROWS, len(rows))), *range(_SINGLE_ROWS, len(rows), step)])
    try:
        if model.ByteSize() > _LARGEST_FILE:
            raise ValueError("one ONNX file holds at most 2 GB")
        session = cpu_session(model.SerializeToString())
        outputs = [session.run(None, columns.feed(batch)) for batch in batches]
    except Exception as error:
        raise InputError(
            f"ONNX Runtime cannot run this network ({str(error)[:300]}); serve it with pbtune.load or MLflow"
        ) from error
    first, *others = map(np.concatenate, zip(*outputs, strict=True))
    if classes is None:
        return first, None
    positions = {label: position for position, label in enumerate(classes)}
    decided = np.array([positions.get(label, ABSTAINED) for label in first])
    return np.where(np.isnan(others[0]).any(1), NO_PREDICTION, decided), others[1] if others[1:] else None


def _measured_alike(
    found: tuple[Statement, ...], stated: tuple[Statement, ...], planned: list[PlannedStatement]
) -> bool:
    """Tell whether the file's statements were measured as the network's were.

    The network may have been certified on a device that decided a row otherwise than this one does.
    """
    pairs = zip(found, compress(stated, (each.metric.reads != "scores" for each in planned)), strict=True)
    return all((a.rows, a.met) == (b.rows, b.met) and math.isclose(a.risk, b.risk, rel_tol=1e-12) for a, b in pairs)


def _restated(
    certificate: Certificate, kind: NetworkKind, statements: tuple[Statement, ...], threshold: float | None
) -> Certificate:
    """Return the certificate with the file's statements in place of the network's.

    An asserted second moment was not asserted of the file.
    """
    stated = certificate.networks[kind]
    entries = NetworkResult.entries_of(Assessment(statements, threshold, stated.delta, stated.candidates))
    changes = {kind.value: stated.model_copy(update=entries), "best": kind, "unclipped_bound": None}
    restated, unmet = certificate.model_copy(update=changes), WarningId.REQUIREMENT_NOT_MET
    own = [each for each in result_warnings(restated, math.inf) if each.id is unmet]  # it names what can be promised
    return restated.with_warnings([*own, *(each for each in certificate.caveats if each.id is not unmet)])


def _statement(restated: Certificate, kind: NetworkKind) -> str:
    return headline_text(restated, kind).replace(network_name(restated, kind), "this ONNX file", 1)


def _details(
    restated: Certificate, kind: NetworkKind, own_bound: float, found: np.ndarray, own: np.ndarray, runtime: str
) -> list[str]:
    """Return the paragraphs on the file's further claims, what was measured, and what the statement rests on.

    `found` are the file's decisions on the bound rows. `own` and `own_bound` are the network's.
    """
    claims = [
        f"Its {subject(restated, each)} is {bound_text(each)}{f' ({said})' if (said := remark(each)) else ''}."
        for each in restated.networks[kind].claims[1:]
        if f"its {subject(restated, each)} is {bound_text(each)}" not in _statement(restated, kind)
    ]
    if claims and restated.group:
        claims.append(f"These are averages{unit_text(restated, conditional=True).removeprefix(',')}.")
    measured = f"On the {counted(len(own), 'row')} that the certificate was measured on, ONNX Runtime {runtime}"
    network = network_name(restated, kind)
    if restated.clip is None:
        measured += f" decides every one as {network} does, so the file gets the same bounds."
    else:
        with np.errstate(invalid="ignore"):
            farthest = np.fmax.reduce(np.abs(found - own))
        measured += (
            f" differs from {network} by at most {farthest:.2g}, so the file was bounded again. The network's own "
            f"bound is {rounded_up(own_bound)}."
        )
    separate = (
        "This statement is separate from the study's certificate, since the file is another program and may round "
        f"otherwise. Each holds with {confidence_text(restated.delta)}, and both at once with "
        f"{confidence_text(min(1.0, 2 * restated.delta))}. It has the certificate's assumptions, and is about this "
        "file as it is, in ONNX Runtime on a CPU. A quantised or converted file needs `pbtune certify`."
    )
    return [*([" ".join(claims)] if claims else []), measured, separate]


def _left_outside(schema: Schema) -> list[str]:
    """Say what must be done to an input before the file gets it."""
    if schema.transforms is not None:
        return ["The file does not hold the Dataset's own transform. The statement is for inputs that went through it."]
    if schema.kind == "images":
        shape = " x ".join(map(str, schema.shape))
        return [
            f"It takes {shape} pixels from 0 to {schema.white}. It does not decode or resize images: the statement is "
            "for pixels that were made as the study made its own."
        ]
    return []


def _not_covered(differing: int, rows: int, path: Path, study: str | Path) -> str:
    reason = (
        f"it decides {differing:,} of the {counted(rows, 'row')} that the certificate was measured on otherwise than "
        "the certified network"
        if differing
        else "on this machine, neither it nor the network decides every row as it was decided for the certificate"
    )
    return (
        f"NO certificate covers this ONNX file: {reason}. Certify the file itself, on rows that the study never saw: "
        f"pbtune certify DATA --model {shlex.quote(str(path))} --study {shlex.quote(str(study))} --out DIR"
    )
