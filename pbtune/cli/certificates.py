"""Commands that write a certificate folder for a given model, or take any certificate folder."""

import csv
import json
import os
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pbtune
from pbtune.certificate.wording import headline_text
from pbtune.common.spelling import one_line, printable
from pbtune.config.document import parse_assignments
from pbtune.errors import InputError, PbtuneError, VerificationError
from pbtune.report.given_text import decision_text
from pbtune.report.terminal import caveats_text, claims_text, statement_text, wrapped
from pbtune.store.given_certificate import GivenCertificate

if TYPE_CHECKING:
    from pbtune.certificate.verify import Verification

Folder = Annotated[Path, Argument(metavar="DIR/NAME/certificate", help="A certificate folder, or its zip.")]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Run the user's model or data code that the certificate names.")
]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and any other text to stderr.")]
Encoding = Annotated[str | None, Option(help="That of a text file, such as cp1252 or utf-16. Default: UTF-8.")]
BreakSeal = Annotated[bool, Option("--break-seal", help="Allow reading sealed rows, which then give only estimates.")]
Weights = Annotated[Path | None, Option(metavar="FILE", help="The state dict of a `file.py:factory` model.")]


def certify(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="Rows that the model never saw: a table, an .npz file, images, or a Dataset's factory.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The certificate folder to write. It must be new.")],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The true labels or numbers. Default: a study's own target.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="M",
            help="A study or its zip; an ONNX, TorchScript, pickle, skops, LightGBM or XGBoost file; an MLflow model; "
            "or file.py:factory.",
        ),
    ] = None,
    predictions: Annotated[str | None, Option(metavar="COLUMN", help="A model's labels or numbers.")] = None,
    scores: Annotated[str | None, Option(metavar="COLUMN", help="A model's scores of the positive class.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="M", help="Also bound the difference in error to this model, or to this column.")
    ] = None,
    claims: Annotated[Path | None, Option(metavar="FILE", help="A YAML list of claims, as in a study file.")] = None,
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The class that scores and `recall` are about. Default: the second.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="What names a row's group, such as its patient.")
    ] = None,
    delta: Annotated[float, Option(help="The chance that any statement is false.")] = 0.05,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The labels, in the order of the model's outputs or numbered classes.")
    ] = None,
    scale: Annotated[str | None, Option(help="What the scores are: probability or logit. Default: detected.")] = None,
    task: Annotated[str | None, Option(help="classification (the default) or regression.")] = None,
    loss: Annotated[str | None, Option(help="A regression's loss: squared (the default), absolute or huber.")] = None,
    clip: Annotated[
        float | None, Option(help="A regression is certified for min(loss, clip). Choose it without these rows.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column that the model does not take. May be repeated.")
    ] = None,
    network: Annotated[str, Option(help="Of a study: drawn, holdout, or the best of the two.")] = "best",
    weights: Weights = None,
    study: Annotated[
        Path | None, Option(metavar="DIR/NAME", help="The study that the model came from, whose rows are refused.")
    ] = None,
    study_data: Annotated[str | None, Option(metavar="PATH", help="Where the study's data is now.")] = None,
    rows_are_new: Annotated[
        bool,
        Option("--rows-are-new", help="State that the model's study saw none of the rows, where pbtune cannot tell."),
    ] = False,
    workspace: Annotated[
        Path | None,
        Option(metavar="DIR", help="Whose ledger counts the tries on these rows. Default: the study's, or runs."),
    ] = None,
    break_seal: BreakSeal = False,
    encoding: Encoding = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="How to read DATA, as in data.separator=';'.")
    ] = None,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Run a model or a metric that is code, or load a pickle.")
    ] = False,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Certify a model that already exists, or its predictions, on rows that it never saw."""
    overrides = parse_assignments(assignments or [])
    if encoding is not None:
        overrides["data.encoding"] = encoding
    with _text_output(as_json):
        certified = pbtune.certify(
            data,
            out=out,
            target=target,
            model=model,
            predictions=predictions,
            scores=scores,
            baseline=baseline,
            claims=claims,
            positive=positive,
            group=group,
            delta=delta,
            classes=None if classes is None else next(csv.reader([classes], skipinitialspace=True)),
            scale=scale,
            task=task,
            loss=loss,
            clip=clip,
            ignore=ignore or (),
            network=network,
            weights=weights,
            study=study,
            study_data=study_data,
            rows_are_new=rows_are_new,
            workspace=workspace,
            break_seal=break_seal,
            overrides=overrides,
            allow_code=allow_code,
            device=device,
        )
    if as_json:
        print(json.dumps(vars(certified) | {"path": str(out)}, indent=1))


def verify(
    certificate: Annotated[
        str,
        Argument(
            metavar="DIR/NAME/certificate",
            help="A certificate folder, its zip, or a registered one, as models:/NAME/VERSION or models:/NAME@ALIAS.",
        ),
    ],
    data: Annotated[str | None, Option(metavar="PATH", help="Where the data is now.")] = None,
    model: Annotated[str | None, Option(metavar="M", help="Where the model that `certify` took is now.")] = None,
    weights: Weights = None,
    baseline: Annotated[
        str | None, Option(metavar="M", help="Where the model that it was compared with is now.")
    ] = None,
    allow_code: AllowCode = False,
    device: Device = "cpu",
    strict: Annotated[bool, Option(help="Fail if the risks cannot be measured again.")] = True,
    require: Annotated[
        list[str] | None,
        Option(metavar="'error<=0.15'", help="Fail unless this is certified of the best network. May be repeated."),
    ] = None,
    tracking_uri: Annotated[
        str | None,
        Option(metavar="URI", help="The MLflow of a registered one. Default: $MLFLOW_TRACKING_URI, then that of runs."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a certificate's hashes, divergence and arithmetic, and measure its risks again."""
    from pbtune.adapters.mlflow_model import is_address
    from pbtune.certificate.gates import gate_failures, parse_requirements
    from pbtune.tracking.address import checked_uri, mlflow_environment

    requirements = parse_requirements(require or [])
    try:
        if is_address(certificate):  # so that a server which is down is not waited for
            os.environ.update(mlflow_environment(checked_uri(tracking_uri)))
        with _text_output(as_json):
            result = pbtune.verify(
                certificate,
                baseline=baseline,
                data=data,
                model=model,
                weights=weights,
                allow_code=allow_code,
                device=device,
                tracking_uri=tracking_uri,
            )
    except (PbtuneError, OSError) as error:
        if as_json:
            print(json.dumps({"passed": False, "failures": [str(error)]}, indent=1))
        raise
    failures = gate_failures(result, requirements, strict=strict)
    if as_json:
        print(_verification_json(result, failures))
    else:
        print(_verification_text(result))
    if failures:
        raise VerificationError("\n".join(failures))


def _text_output(as_json: bool) -> AbstractContextManager[object]:
    """Keep stdout free for JSON, by sending all other text to stderr, including what the user's own code prints."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


def _verification_json(result: "Verification", failures: list[str]) -> str:
    content = {
        "passed": not failures,
        "failures": failures,
        "checked": result.checked,
        "risks_measured": result.risks_measured,
        "why_not_measured": result.why_not_measured,
        "bound": result.record.bound,
        "statement": headline_text(result.record),
        "warnings": result.warnings,
        "certificate": result.certificate,
    }
    return json.dumps(content, indent=1)


def _verification_text(result: "Verification") -> str:
    lines = [f"ok: {line}" for line in result.checked]
    if not result.risks_measured:
        lines.append(f"NOT checked: the risks, because {result.why_not_measured}")
    stated = result.record
    claimed = " ".join(
        [headline_text(stated), *(decision_text(stated) if isinstance(stated, GivenCertificate) else [])]
    )
    parts = [
        "\n".join(map(one_line, lines)),
        wrapped(claimed),
        *claims_text(stated),
        *caveats_text(stated),
        wrapped(result.verdict),
    ]
    return printable("\n\n".join(parts))


def predict(
    certificate: Folder,
    inputs: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="A table, an image or a folder of them, a .npy or .npz file, or file.py:factory for a Dataset.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets a `prediction` for each input row, in order.")],
    network: Annotated[str, Option(help="drawn, holdout, or the best of the two.")] = "best",
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column `probability_LABEL` for each class. They are not certified.")
    ] = False,
    encoding: Encoding = None,
    allow_code: AllowCode = False,
    device: Device = "cpu",
) -> None:
    """Predict with a certified network, from raw input. An abstention is an empty prediction."""
    from pbtune.data.sources import built_if_code
    from pbtune.report.spreadsheet import write_columns

    if out.exists() and inputs.exists() and out.samefile(inputs):
        raise InputError(f"--out {out} is the input, which would be lost; give another file")
    certified = pbtune.load(certificate, network, allow_code=allow_code, device=device, encoding=encoding)
    pieces = certified.predict_pieces(
        built_if_code(inputs, allow_code=allow_code), probabilities=probabilities, as_spelt=True
    )
    count = write_columns(out, pieces)
    print(f"{count:,} predictions are in {one_line(str(out))} ({certified.name})\n")
    print(statement_text(certified.statement, certified.warnings))


def register(
    certificate: Folder,
    name: Annotated[str, Argument(metavar="MODEL", help="The registered model, which is made if it is new.")],
    tracking_uri: Annotated[
        str | None, Option(metavar="URI", help="An MLflow server. Default: $MLFLOW_TRACKING_URI, then the study's.")
    ] = None,
) -> None:
    """Add a certified network to MLflow's model registry, with its bound and its warnings on the version."""
    from pbtune.tracking.register import register_folder

    address, stated = register_folder(certificate, name, tracking_uri)
    print(f"{one_line(address)}\n\n{statement_text(headline_text(stated), stated.warnings)}")
