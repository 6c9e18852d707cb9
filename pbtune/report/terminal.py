"""Certificates as plain text, and the pieces that all printed text is made of."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pbtune.bundle.wording import best_first, threshold_text, unit_text
from pbtune.data.spelling import one_line, printable
from pbtune.report.claims_table import claim_rows, measured_recall_text
from pbtune.store.certificates import BaseCertificate
from pbtune.store.records import Params

_WIDTH = 100


def short(value: Any) -> str:
    if not isinstance(value, float):
        return one_line(str(value))
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"


def params_text(params: Params) -> str:
    return " ".join(f"{one_line(name)}={short(value)}" for name, value in params.items())


def claims_text(certificate: BaseCertificate) -> list[str]:
    """Paragraphs with every claim of every network, the best first; or else with the best one's measured recall."""
    parts = []
    for kind in best_first(certificate):
        network = certificate.networks[kind]
        if rows := claim_rows(certificate, network):
            unit, threshold = unit_text(certificate, conditional=True), threshold_text(certificate, network)
            heading = f"Claims of the {kind} network{unit}. {threshold or ''}"
            parts.append(f"{wrapped(heading)}\n{table([('claim', 'certified', 'measured', 'on', ''), *rows])}")
    recall = measured_recall_text(certificate.networks[certificate.best])
    return parts + ([wrapped(recall)] if recall else [])


def caveats_text(certificate: BaseCertificate) -> list[str]:
    assumed = (wrapped(text, "  - ") for text in certificate.assumptions)
    return [
        "\n".join(["All of these bounds hold together, assuming that:", *assumed]),
        *warning_lines(certificate.warnings),
    ]


def statement_text(statement: str, warnings: list[str]) -> str:
    """A bound in words with its warnings, for a command that does not print the whole certificate."""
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
    """A place as it is shown: relative to the current folder, if it is below that."""
    with suppress(ValueError, OSError):
        location = str(Path(location).relative_to(Path.cwd()))
    return one_line(location)
