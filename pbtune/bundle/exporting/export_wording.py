"""What is said of an exported file."""

import shlex
from pathlib import Path

import numpy as np

from pbtune.bundle.wording import (
    bound_text,
    confidence_text,
    headline_text,
    network_name,
    remark,
    rounded_up,
    subject,
    unit_text,
)
from pbtune.certification.statements import NetworkKind
from pbtune.data.dataset import Schema
from pbtune.data.spelling import counted
from pbtune.store.certificates import Certificate


def statement(restated: Certificate, kind: NetworkKind) -> str:
    return headline_text(restated, kind).replace(network_name(restated, kind), "this ONNX file", 1)


def details(
    restated: Certificate, kind: NetworkKind, own_bound: float, found: np.ndarray, own: np.ndarray, runtime: str
) -> list[str]:
    """`found` are the file's decisions on the bound rows. `own` and `own_bound` are the network's."""
    claims = [
        f"Its {subject(restated, each)} is {bound_text(each)}{f' ({said})' if (said := remark(each)) else ''}."
        for each in restated.networks[kind].claims[1:]
        if f"its {subject(restated, each)} is {bound_text(each)}" not in statement(restated, kind)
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


def left_outside(schema: Schema) -> list[str]:
    """What must be done to an input before the file gets it."""
    if schema.transforms is not None:
        return ["The file does not hold the Dataset's own transform. The statement is for inputs that went through it."]
    if schema.kind == "images":
        shape = " x ".join(map(str, schema.shape))
        return [
            f"It takes {shape} pixels from 0 to {schema.white}. It does not decode or resize images: the statement is "
            "for pixels that were made as the study made its own."
        ]
    return []


def not_covered(differing: int, rows: int, path: Path, study: str | Path) -> str:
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
