"""A summary as CSV, Markdown, LaTeX or plain text. In each, its notes go with it, and users' text stays text."""

import re
from collections.abc import Callable, Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from pathlib import Path
from typing import Any

from pbtune.certificate.wording import rounded_up
from pbtune.common.spelling import listed, one_line
from pbtune.errors import InputError
from pbtune.report.spreadsheet import write_csv
from pbtune.report.summary import Quantity, Spread, Summary, SummaryRow
from pbtune.report.terminal import table, wrapped
from pbtune.store.disk import write_bytes

_ROUNDING = {"upper": ROUND_CEILING, "lower": ROUND_FLOOR, "measured": ROUND_HALF_EVEN}
_HOW_TO_READ = (
    "Each figure is the mean over n studies and their standard deviation; bounds are rounded to the safe side."
)
_COMMAND = re.compile("`(pbtune [a-z]+)`")  # escaped like a user's, its marks would only be in the way
_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&$~#!@]|:(?=\S)|(?<=www)\.")  # and what would become a link or an emoji
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "[": "{[}",  # after a line's end, these two would be read as its arguments
    "*": "{*}",
}


def write_summary_file(summary: Summary, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_csv(path, [_csv_row(summary, row) for row in summary.rows])
    elif suffix in (".md", ".tex"):
        write_bytes(path, (_markdown if suffix == ".md" else _latex)(summary).encode())
    else:
        raise InputError(f"{path}: a summary is written as .csv, .md or .tex")


def summary_text(summary: Summary) -> str:
    return "\n\n".join([table(_cells(summary, str, "+-")), *map(wrapped, _paragraphs(summary))])


def _csv_row(summary: Summary, row: SummaryRow) -> dict[str, Any]:
    """Return one row of the summary for CSV. Numbers are not rounded here."""
    numbers: dict[str, Any] = {}
    for quantity in _quantities(summary):
        spread, name = row.values.get(quantity), quantity.name
        numbers |= {f"{name} mean": spread and spread.mean, f"{name} std": spread and spread.deviation}
    words = {
        "studies": ", ".join(row.studies),
        "note": " ".join([summary.meaning, *row.notes]),
        "warning_ids": " ".join(dict.fromkeys(each.id for each in row.warnings)),
        "warnings": " ".join(each.text for each in row.warnings),
    }
    return row.labels | row.about | {"n": len(row.studies)} | numbers | words


def _markdown(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", one_line(text))

    header, *rows = _cells(summary, escaped, "±")
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n\n".join(["\n".join(lines), *map(escaped, _paragraphs(summary))]) + "\n"


def _latex(summary: Summary) -> str:
    """Write the summary as a `tabular` and its notes, which need no package."""

    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(char, char) for char in one_line(text)))

    cells = _cells(summary, escaped, r"$\pm$")
    numbers, lines = 1 + len(_quantities(summary)), [" & ".join(each) + r" \\" for each in cells]
    opening = rf"\begin{{tabular}}{{{'l' * (len(cells[0]) - numbers)}{'r' * numbers}}}"
    notes = [rf"\par{{\footnotesize {escaped(text)}\par}}" for text in _paragraphs(summary)]
    body = [opening, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
    return "\n".join([*body, *notes]) + "\n"


def _cells(summary: Summary, escaped: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    """Return the cells of the header and the rows. What all rows are about is left to the notes."""
    quantities, own = _quantities(summary), [key for key in summary.rows[0].about if key not in _shared(summary)]
    cells = [[escaped(text) for text in (*summary.rows[0].labels, *own, "n", *(each.name for each in quantities))]]
    for row in summary.rows:
        words = (*row.labels.values(), *(row.about[key] for key in own), str(len(row.studies)))
        cells.append([*map(escaped, words), *(_figure(each, row.values.get(each), plus_minus) for each in quantities)])
    return cells


def _figure(quantity: Quantity, spread: Spread | None, plus_minus: str) -> str:
    """Write a mean and its deviation. The mean has four digits, and the deviation as many decimals."""
    if spread is None:
        return "-"
    centre = rounded_up(spread.mean, rounding=_ROUNDING[quantity.side])
    if spread.deviation is None:
        return centre
    return f"{centre} {plus_minus} {Decimal(repr(spread.deviation)):.{len(centre.partition('.')[2])}f}"


def _paragraphs(summary: Summary) -> Iterator[str]:
    """Yield the paragraphs that go below the table.

    Each starts with a word of ours, so that no user's text opens a list or a heading.
    """
    shared = "".join(f"{key.capitalize()}: {text}. " for key, text in _shared(summary).items())
    yield f"{shared}{_HOW_TO_READ} {summary.meaning}"
    notes: dict[tuple[str, str], dict[str, None]] = {}
    for row in summary.rows:
        for text in row.notes:
            notes.setdefault(("Note", text), {}).update(dict.fromkeys(row.studies))
        for caveat, studies in row.warnings.items():
            notes.setdefault(("Warning", caveat.text), {}).update(dict.fromkeys(studies))
    everyone = {name for row in summary.rows for name in row.studies}
    for (kind, text), names in notes.items():
        whose = "" if set(names) == everyone else f" on {listed(list(names), len(names))}"
        yield f"{kind}{whose}: {_COMMAND.sub(lambda found: found[1], text)}"


def _quantities(summary: Summary) -> list[Quantity]:
    return list(dict.fromkeys(each for row in summary.rows for each in row.values))


def _shared(summary: Summary) -> dict[str, str]:
    first = summary.rows[0].about
    return {key: text for key, text in first.items() if all(row.about[key] == text for row in summary.rows)}
