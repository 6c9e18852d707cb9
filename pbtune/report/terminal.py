"""Certificates as plain text, and the pieces that all printed text is made of."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pbtune.certificate.overview import is_empty
from pbtune.certificate.wording import best_first, bound_text, remark, subject, threshold_text, unit_text
from pbtune.common.spelling import counted, one_line, printable, quoted
from pbtune.store.certificates import BaseCertificate, NetworkResult
from pbtune.store.records import Params

_LISTED_CLASSES = 10
_WIDTH = 100


class ClaimRow(NamedTuple):
    claim: str
    certified: str
    measured: str
    on: str
    remark: str


def claim_rows(certificate: BaseCertificate, network: NetworkResult) -> list[ClaimRow]:
    """Return one row for each statement. There are none where only the error is bounded, which is shown anyway."""
    if len(network.claims) == 1 and network.claims[0].required is None:
        return []
    return [
        ClaimRow(
            subject(certificate, each).removesuffix(","),
            bound_text(each),
            "-" if each.estimate is None else _measured(each.estimate),
            rows_text(each.metric, each.rows, each.unit),
            remark(each),
        )
        for each in network.claims
    ]


def _measured(value: float) -> str:
    return f"{value:.5g}" if value > 1 else f"{value:.4f}"


def rows_text(metric: str, rows: int, unit: str) -> str:
    """Say how many rows a claim counts. AUROC is measured on pairs of rows, which count as their rarer side."""
    return counted(rows, unit) + (" of the rarer side" if metric == "auroc" else "")


def measured_recall_text(network: NetworkResult) -> str | None:
    """List each class's recall, or the lowest ones. Return None if any claim but the error is made."""
    if len(network.claims) > 1 or not network.measured_recall:
        return None
    listed = [each for each in network.measured_recall if each.recall is not None]
    which = "by class"
    if len(listed) > _LISTED_CLASSES:
        listed = sorted(listed, key=lambda each: each.recall or 0)[:_LISTED_CLASSES]
        which = f"of the {_LISTED_CLASSES} classes where it is lowest"
    recalls = ", ".join(f"{quoted(each.label)} {each.recall:.3f}" for each in listed)
    return f"Recall {which}, measured on the bound rows and uncertified: {recalls}."


def short(value: Any) -> str:
    if isinstance(value, dict) and {"min", "max"} <= set(value):  # a range that is searched
        return f"{short(value['min'])}..{short(value['max'])}"
    if isinstance(value, list):
        return f"[{', '.join(map(short, value))}]"
    if not isinstance(value, float):
        return one_line(str(value))
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def params_text(params: Params) -> str:
    """List settings, but for those that are empty."""
    return " ".join(f"{one_line(name)}={short(value)}" for name, value in params.items() if not is_empty(value))


def claims_text(certificate: BaseCertificate) -> list[str]:
    """Return paragraphs with every claim of every network, the best first.

    If there are none, give the best network's measured recall instead.
    """
    parts = []
    for kind in best_first(certificate):
        network = certificate.networks[kind]
        if rows := claim_rows(certificate, network):
            unit, threshold = unit_text(certificate, conditional=True), threshold_text(certificate, network)
            heading = f"Claims of the {kind} network{unit}. {threshold or ''}"
            parts.append(f"{wrapped(heading)}\n{table([('claim', 'certified', 'measured', 'on', ''), *rows])}")
    recall = measured_recall_text(certificate.networks[certificate.best])
    return parts + ([wrapped(recall)] if recall else [])


def assumptions_text(certificate: BaseCertificate) -> str:
    assumed = (wrapped(text, "  - ") for text in certificate.assumptions)
    return "\n".join(["All of these bounds hold together, assuming that:", *assumed])


def caveats_text(certificate: BaseCertificate) -> list[str]:
    return [assumptions_text(certificate), *warning_lines(certificate.warnings)]


def statement_text(statement: str, warnings: list[str]) -> str:
    """Format a bound in words with its warnings, for a command that does not print the whole certificate."""
    return printable("\n\n".join([wrapped(statement), *warning_lines(warnings)]))


def warning_lines(warnings: list[str]) -> list[str]:
    return [wrapped(text, "Warning: ") for text in warnings]


def wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(
        one_line(text), _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def table(rows: Sequence[Sequence[Any]]) -> str:
    rows = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)).rstrip() for row in rows)


def near(location: str) -> str:
    """Return a place as it is shown: relative to the current folder, if it is below that."""
    with suppress(ValueError, OSError):
        location = str(Path(location).relative_to(Path.cwd()))
    return one_line(location)
