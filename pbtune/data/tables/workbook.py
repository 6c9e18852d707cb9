"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl

from pbtune.common.spelling import listed, quoted
from pbtune.data.limits import check_archive_size
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import cell_text
from pbtune.data.tables.grid import Grid, Request
from pbtune.data.tables.header import Record, build_grids, find_header, take_sample
from pbtune.errors import InputError, SettingError


def read_workbook(path: Path, settings: DataSettings, request: Request) -> Grid:
    try:
        check_archive_size(path)
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # of styles, which are not read
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(path, book.worksheets, settings, request)
            others = [other.title for other in book.worksheets if other is not sheet]
            notes = [f"worksheet {quoted(sheet.title)}" + (f"; not read: {listed(others)}" if others else "")]
            origin = f"{path}, sheet {quoted(sheet.title)}"
            return next(build_grids(origin, _records(sheet), settings, request, separator=None, notes=notes))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(
            f"{path} cannot be read as an .xlsx workbook ({error}); save it without a password, or as CSV"
        ) from error


def _choose_sheet(path: Path, sheets: list[Any], settings: DataSettings, request: Request) -> Any:
    titles = [sheet.title for sheet in sheets]
    if settings.sheet in titles:
        return sheets[titles.index(settings.sheet)]
    if settings.sheet is not None and not request.settings_are_hints:
        raise SettingError("data.sheet", settings.sheet, f"{path} has only the sheets {listed(titles)}")
    found = {}
    for sheet in sheets:
        if sample := take_sample(_records(sheet), None):
            found[sheet.title] = find_header(sample, request.names, None).names_found
    if not found:
        raise InputError(f"{path} is empty")
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1:
        remedy = "save the one to read as a file of its own" if request.settings_are_hints else "name one"
        raise SettingError("data.sheet", None, f"{path} has data in the sheets {listed(best)}; {remedy}")
    return sheets[titles.index(best[0])]


def _records(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = list(map(cell_text, values))
        while row and not row[-1].strip():
            row.pop()
        yield number, row
