"""Reads a table's cells as pandas does, since that is how other people's models get them.

pbtune's own reader has already found the header and the rows. Unlike that reader, pandas keeps a cell's padding, and
has fewer words for a missing value.
"""

import csv
import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from pbtune.data.tables.cells import TYPED
from pbtune.data.tables.grid import Grid, column_name
from pbtune.data.tables.textfile import read_lines
from pbtune.errors import InputError

# Where pandas cannot part a file's cells with its defaults, whoever reads the file has to give one of these.
_PARTINGS: tuple[dict[str, Any], ...] = ({}, {"skipinitialspace": True}, {"quoting": csv.QUOTE_NONE})


def read_with_pandas(path: Path, grid: Grid, missing: Sequence[str] | None, texts: Sequence[int]) -> pd.DataFrame:
    """Return the rows and the columns of `grid` as `pandas.read_csv` gives them.

    Args:
        path: The text file or the workbook that `grid` was read from.
        grid: The table as pbtune read it.
        missing: The spellings of a missing value, in place of those that pandas has.
        texts: The positions of the columns that stay texts, whatever they look like.
    """
    text, places = _worksheet_text(grid) if grid.separator is None else _file_text(path, grid)
    options = {
        "sep": grid.separator or ",",
        "header": 0 if grid.has_header else None,
        "names": None if grid.has_header else places,
        "dtype": {places[position]: str for position in texts},
        "keep_default_na": missing is None,
        "na_values": ["", *(missing or ())],
        "skipinitialspace": grid.separator == " ",
        "skip_blank_lines": False,
        "index_col": False,
        "low_memory": False,
    }
    for parting in _PARTINGS:
        with suppress(pd.errors.ParserError, pd.errors.ParserWarning), warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it warns where it drops cells
            frame = pd.read_csv(io.StringIO(text), **options | parting)
            if len(frame) == len(grid.row_numbers):
                return frame.iloc[:, places]
    raise InputError(f"pandas.read_csv finds other rows in {path} than pbtune does; save the table as Parquet")


def _worksheet_text(grid: Grid) -> tuple[str, list[int]]:
    """Write a worksheet as CSV, and return that with the place of each column."""
    columns = [[cell.removeprefix(TYPED) for cell in column.to_pylist()] for column in grid.columns]
    frame = pd.DataFrame(dict(zip(grid.names, columns, strict=True)))
    return frame.to_csv(index=False, header=grid.has_header), list(range(len(columns)))


def _file_text(path: Path, grid: Grid) -> tuple[str, list[int]]:
    """Return a file's header and rows, without titles and empty rows, and the place of each column of `grid`."""
    lines = list(read_lines(path, grid.encoding or "utf-8"))
    starts = [number - 1 for number in grid.row_numbers.tolist()]
    places = list(range(len(grid.names)))
    if grid.has_header:
        start, places = _find_header(lines[: starts[0]], grid)
        starts.insert(0, start)
    spans = (lines[start:end] for start, end in pairwise([*starts, len(lines)]))
    return "".join(span[0] if len(span) == 1 else _first_record(span, grid)[0] for span in spans), places


def _find_header(lines: list[str], grid: Grid) -> tuple[int, list[int]]:
    """Return the line on which the header starts, and the place in it of each column of `grid`."""
    for start in reversed(range(len(lines))):
        cells = _first_record(lines[start:], grid)[1]
        places = {column_name(cell, place): place for place, cell in enumerate(cells)}
        if places.keys() >= set(grid.names):
            return start, [places[name] for name in grid.names]
    raise InputError(f"pandas.read_csv finds another header in {grid.origin} than pbtune does; save it as Parquet")


def _first_record(lines: list[str], grid: Grid) -> tuple[str, list[str]]:
    """Return the text and the cells of the record that the lines start with. A quoted cell may span several."""
    reader = csv.reader(lines, delimiter=grid.separator or ",", skipinitialspace=True)
    cells = next(reader)
    return "".join(lines[: reader.line_num]), cells
