"""The `export` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pbtune
from pbtune.cli.certificates import AllowCode
from pbtune.common.spelling import one_line
from pbtune.errors import InputError, PbtuneError
from pbtune.report.spreadsheet import trial_rows, write_csv
from pbtune.report.status import StudyStatus
from pbtune.report.summary_files import summary_text, write_summary_file
from pbtune.report.terminal import statement_text, wrapped
from pbtune.store.study_store import StudyStore


def export(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR/NAME...", help="A study; for --summary and --csv, also several or a workspace."),
    ],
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
    from pbtune.study.workspace import stores_of, summary_of

    of_one = onnx or figures or best or open_rows
    if not summary and (by or not (of_one or csv)):
        raise InputError(
            "say what to export: --onnx, --csv, --figures, --best, --open-rows, or --summary (which alone takes --by)"
        )
    is_network_alone = len(folders) == 1 and not (summary or csv or figures or best or open_rows)
    stores = [] if is_network_alone else stores_of(folders)  # a network may come from a certificate without its study
    if len(stores) > 1 and of_one:
        raise InputError("only --summary and --csv take several studies")
    place = Path(stores[0].location) if stores else folders[0]
    is_uncovered = onnx is not None and _export_network(place, onnx, network, data, allow_code) is None
    if summary:
        table = summary_of([each.location for each in stores], by or [])
        write_summary_file(table, summary)
        print(one_line(str(summary)))
        print(summary_text(table), file=sys.stderr)
    if open_rows:
        print(f"{pbtune.Study(place).save_open_rows(open_rows):,} open rows are in {one_line(str(open_rows))}")
    if csv or figures or best:
        _export_trials(stores, best, csv, figures, format)
    if is_uncovered:
        raise PbtuneError(f"{onnx} was written, but no certificate covers it; `pbtune certify` can give it one")


def _export_network(folder: Path, out: Path, network: str, data: str | None, allow_code: bool) -> float | None:
    """Export a network as ONNX, and print what is certified of it. Return its bound, if a certificate covers it."""
    from pbtune.export.onnx_export import export_onnx

    written = export_onnx(folder, out, network, data=data, allow_code=allow_code)
    statement = statement_text(written.statement, written.warnings)
    print(one_line(str(out)), statement, *map(wrapped, written.details), sep="\n\n")
    return written.bound


def _export_trials(
    stores: list[StudyStore], best: Path | None, csv: Path | None, figures: Path | None, format: str
) -> None:
    statuses, study = [StudyStatus.of(store) for store in stores], pbtune.Study(stores[0].location)
    if best:
        study.save_best(best)
        print(one_line(str(best)))
    if csv:
        write_csv(csv, [row for store in stores for row in trial_rows(store)])
        print(one_line(str(csv)))
    if figures:
        print(*(one_line(str(path)) for path in study.save_figures(figures, format)), sep="\n")
    for store, status in zip(stores, statuses, strict=True):
        lead = f"{store.folder_name}: " if len(stores) > 1 else ""
        print(statement_text(lead + status.statement, status.warnings), file=sys.stderr)
