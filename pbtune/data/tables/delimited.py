"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pbtune.common.spelling import counted
from pbtune.data.limits import MAX_CELL_LENGTH, MAX_COLUMNS
from pbtune.data.settings import DataSettings
from pbtune.data.tables.grid import Grid, Request, name_key
from pbtune.data.tables.header import Record, build_grid, find_header, take_sample
from pbtune.data.tables.textfile import encoding_of, read_lines
from pbtune.errors import InputError, SettingError

# In order of preference: a comma also turns up inside numbers and texts.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?\s*', re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"\s*([+-]?\d+(,\d+)?([eE][+-]?\d+)?\s*)?")
_SAMPLE_LINES = 400
_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_LINE_LENGTH = 1 << 19


def read_delimited(path: Path, settings: DataSettings, request: Request) -> Grid:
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
        notes = [f"text in {encoding}, separated by {_SEPARATORS.get(separator, repr(separator))}"]
        records = _records(str(path), chain(start, lines), separator, header_row, notes)
        grid = build_grid(str(path), records, settings, request, separator=separator, notes=notes)
    return replace(grid, encoding=encoding)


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


def _records(
    origin: str, lines: Iterable[str], separator: str, header_row: int | None, notes: list[str]
) -> Iterator[Record]:
    consumed: list[str] = []

    def remembered() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            consumed.append("\n" if number < (header_row or 0) else line)  # a title may hold a lone quote
            yield consumed[-1]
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
            if (len(consumed) > 1 or len(consumed[0]) > MAX_CELL_LENGTH) and (
                max(map(len, row), default=0) > MAX_CELL_LENGTH
            ):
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
            problem = 'a quote (") opens a cell and is not closed at its end; close it or remove it'
        raise InputError(f"{origin}, row {number}: {problem}") from None
    if spanning:
        notes.append(f"{counted(spanning, 'row')} with a line break inside quotes")
