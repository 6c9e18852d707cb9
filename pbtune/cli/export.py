"""The `export` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pbtune
from pbtune.cli.certificates import AllowCode
from pbtune.common.spelling import one_line
from pbtune.errors import InputError, PbtuneError
from pbtune.report.summary_files import summary_text, write_summary_file
from pbtune.report.terminal import statement_text, wrapped


def export(
    folders: Annotated[list[Path], Argument(metavar="DIR/NAME...", help="A study's folder; several with --summary.")],
    onnx: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the network with its preprocessing and threshold. Fails if no certificate covers the file.",
        ),
    ] = None,
    network: Annotated[str, Option(help="For --onnx: drawn, holdout, or the best of the two.")] = "best",
    data: Annotated[str | None, Option(metavar="PATH", help="For --onnx: where the study's data is now.")] = None,
    allow_code: AllowCode = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the trials, one in a row.")] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Write the report's figures.")] = None,
    format: Annotated[str, Option(help="The figures' format: png or svg.")] = "png",
    best: Annotated[
        Path | None, Option(metavar="FILE", help="Write the best trial as a study file for other data.")
    ] = None,
    open_rows: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows that are not sealed, and so may be looked at.")
    ] = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Write mean and deviation over the studies, as .csv, .md or .tex.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="KEY", help="Give the summary a row for each value of this setting.")
    ] = None,
) -> None:
    """Write a study's network, trials, figures, best trial or open rows; or a summary of several studies."""
    of_trials = csv or figures or best
    if not summary and (by or not (onnx or of_trials or open_rows)):
        raise InputError(
            "say what to export: --onnx, --csv, --figures, --best, --open-rows, or --summary (which alone takes --by)"
        )
    if len(folders) > 1 and (onnx or of_trials or open_rows):
        raise InputError("only --summary takes several studies")
    is_uncovered = onnx is not None and _export_network(folders[0], onnx, network, data, allow_code) is None
    if summary:
        _export_summary(folders, summary, by or [])
    if open_rows:
        print(f"{pbtune.Study(folders[0]).save_open_rows(open_rows):,} open rows are in {one_line(str(open_rows))}")
    if of_trials:
        _export_trials(pbtune.Study(folders[0]), best, csv, figures, format)
    if is_uncovered:
        raise PbtuneError(f"{onnx} was written, but no certificate covers it; `pbtune certify` can give it one")


def _export_network(folder: Path, out: Path, network: str, data: str | None, allow_code: bool) -> float | None:
    """Export a network as ONNX, and print what is certified of it. Return its bound, if a certificate covers it."""
    from pbtune.export.onnx_export import export_onnx

    written = export_onnx(folder, out, network, data=data, allow_code=allow_code)
    statement = statement_text(written.statement, written.warnings)
    print(one_line(str(out)), statement, *map(wrapped, written.details), sep="\n\n")
    return written.bound


def _export_summary(folders: list[Path], out: Path, by: list[str]) -> None:
    from pbtune.study.summaries import summary_of

    write_summary_file(table := summary_of(folders, by), out)
    print(one_line(str(out)))
    print(summary_text(table), file=sys.stderr)


def _export_trials(
    study: "pbtune.Study", best: Path | None, csv: Path | None, figures: Path | None, format: str
) -> None:
    status = study.status()
    if best:
        study.save_best(best)
        print(one_line(str(best)))
    if csv:
        study.save_csv(csv)
        print(one_line(str(csv)))
    if figures:
        print(*(one_line(str(path)) for path in study.save_figures(figures, format)), sep="\n")
    print(statement_text(status["statement"], status["warnings"]), file=sys.stderr)
