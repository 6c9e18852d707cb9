"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pbtune.common.spelling import counted, quoted
from pbtune.data.limits import MAX_CELL_LENGTH, MAX_COLUMNS
from pbtune.data.settings import DataSettings
from pbtune.data.tables.grid import Grid, Request, name_key
from pbtune.data.tables.header import ONE_QUOTED_CELL, Record, build_grids, find_header, take_sample
from pbtune.data.tables.quotes import BareQuotes
from pbtune.data.tables.textfile import encoding_of, read_lines
from pbtune.errors import InputError, SettingError

# In order of preference: a comma also turns up inside numbers and texts.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?\s*', re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"\s*([+-]?\d+(,\d+)?([eE][+-]?\d+)?\s*)?")
_SAMPLE_LINES = 400
_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_LINE_LENGTH = 1 << 19


def read_delimited(path: Path, settings: DataSettings, request: Request) -> Iterator[Grid]:
    """Yield the table whole, or in the pieces that the request asks for."""
    encoding = encoding_of(path, settings, is_later_table=request.settings_are_hints)
    header_row = None if request.settings_are_hints else settings.header_row
    names = () if settings.header is False else request.names
    with closing(read_lines(path, encoding)) as lines:
        start = _first_lines(lines, header_row or 0)
        separator = _declared_separator(settings.separator)
        announced = _SEPARATOR_LINE.fullmatch(start[0]) if start else None
        if announced:
            start[0] = "\n"
        # Without a header, nothing could confirm another separator than the training table had.
        if separator is None or (request.settings_are_hints and settings.header is not False):
            separator = announced[1] if announced else _detect_separator(start, names, header_row, separator)
        titles = min(len(start), (header_row or 1) - 1)
        start[:titles] = ["\n"] * titles  # a title may hold a lone quote
        notes = [f"text in {encoding}, separated by {_SEPARATORS.get(separator, repr(separator))}"]
        all_lines: Iterator[str] = chain(start, lines)
        if quotes := _bare_quotes(str(path), start, separator, names, settings, request):
            all_lines = quotes.escaped(all_lines)
        records = _records(str(path), all_lines, separator, notes)
        for grid in build_grids(str(path), records, settings, request, separator=separator, notes=notes):
            if len(grid.names) == 1 and not request.header_is_optional:
                _refuse_rows_in_quotes(grid, start, request)
            yield replace(grid, encoding=encoding)
    if quotes and quotes.rows:
        notes.append(f"{counted(quotes.rows, 'row')} with quotes that enclose no cell, read as plain text")


def _bare_quotes(
    origin: str, start: list[str], separator: str, names: Sequence[str], settings: DataSettings, request: Request
) -> BareQuotes | None:
    """Return what finds the file's bare quotes, or None if every quote is taken to enclose a cell."""
    declared = settings.bare_quotes
    if request.settings_are_hints and separator not in ("\t", _declared_separator(settings.separator)):
        declared = None  # it was said of a table in another dialect
    if declared is False or separator == " " or not settings.rules.finds_bare_quotes:
        return None
    records: list[Record] = []
    for number, line in enumerate(start, 1):  # one by one, so that no quote can take in the others
        with suppress(csv.Error):
            records.append((number, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
    if not (sample := take_sample(iter(records), None)):
        return None
    header = find_header(sample, names, None)
    named = max(place for place, cell in enumerate(sample[header.position][1], 1) if cell)
    width = max(header.usual_width, named)
    if width == 1 and not declared:  # every line of a cell would look like a row
        return None
    return BareQuotes(origin, separator, width, is_declared=bool(declared))


def _refuse_rows_in_quotes(grid: Grid, start: list[str], request: Request) -> None:
    """Refuse a table whose only column is not the one that is wanted, and holds whole rows."""
    lines = [line for line in start if line.strip()]
    is_wanted = bool(request.names) and None not in grid.find(request.names)
    if is_wanted or 2 * sum(line.startswith('"') for line in lines) < len(lines):
        return
    cells = grid.columns[0][:_SAMPLE_LINES].to_pylist()
    first = grid.names[0] if grid.has_header else cells[0]
    for separator in "\t;|,":
        if separator in first and all(separator in cell for cell in cells):
            raise InputError(f"{grid.origin}: each whole row, such as {quoted(first)}, is {ONE_QUOTED_CELL}")


def _first_lines(lines: Iterator[str], title_lines: int) -> list[str]:
    start, characters = [], 0
    for line in lines:
        start.append(line)
        characters += len(line)
        if len(start) - title_lines > (_SAMPLE_LINES if characters < _SAMPLE_CHARACTERS else 8):
            break
    return start


def _declared_separator(declared: str | None) -> str | None:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(declared or "", declared)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise SettingError("data.separator", declared, "must be one character other than a quote, or `tab`")
    return separator


def _detect_separator(lines: list[str], names: Sequence[str], header_row: int | None, hint: str | None) -> str:
    if len(lines) > 1 and "," not in lines[0] and all(map(_COMMA_NUMBER.fullmatch, lines[1:])):
        return ";"  # one column, perhaps with decimal commas
    if hint and lines and [name_key(lines[0].replace('"', ""))] == list(map(name_key, names)):
        return hint  # the only column, whatever its cells hold
    lines = [line[:_SAMPLE_LINE_LENGTH] for line in lines]
    scores: dict[str, tuple[int, bool, float]] = {}
    for separator in dict.fromkeys([hint or "\t", *_SEPARATORS]):
        if separator == " " != hint and any(splits for _, splits, _ in scores.values()):
            continue
        records: list[Record] = []
        with suppress(csv.Error):  # reported with its row when the file is read
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for row in reader:
                records.append((reader.line_num, row[:MAX_COLUMNS]))
        if sample := take_sample(iter(records), header_row):
            header = find_header(sample, names, header_row)
            widths = [len(row) for _, row in sample if "".join(row).strip()]
            agreement = widths.count(header.usual_width) / max(1, len(widths))
            scores[separator] = (header.names_found, header.usual_width > 1, round(agreement, 1))
    return max(scores, key=lambda separator: scores[separator], default=",")


def _records(origin: str, lines: Iterable[str], separator: str, notes: list[str]) -> Iterator[Record]:
    consumed: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line
        # With one more line, a quote that is still open at the end always spans lines.
        consumed.append("\n")
        yield "\n"

    number, spanning, previous = 1, 0, None
    try:
        for row in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(consumed) > 1:
                # The lenient reader, which allows spaces after a quote, lets a stray quote swallow rows.
                list(csv.reader(consumed, delimiter=separator, skipinitialspace=True, strict=True))
                spanning += 1
            may_be_long = len(consumed) > 1 or len(consumed[0]) > MAX_CELL_LENGTH
            if may_be_long and max(map(len, row), default=0) > MAX_CELL_LENGTH:
                raise csv.Error("field limit")  # the csv module's own limit is a global that others raise
            if separator == " " and consumed[-1].endswith((" \n", " ")):
                row.pop()  # spaces at a line's end open no cell
            if previous is not None:
                yield previous
            previous = (number, row)  # held back, so that the added line is never a row
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        if "limit" in str(error) and len(consumed) == 1:
            problem = f"a cell is longer than {MAX_CELL_LENGTH:,} characters, the limit; shorten it"
        else:
            problem = (
                'a quote (") opens a cell and is not closed at its end; close it, remove it, or set data.bare_quotes'
            )
        raise InputError(f"{origin}, row {number}: {problem}") from None
    if spanning:
        notes.append(f"{counted(spanning, 'row')} with a line break inside quotes")
