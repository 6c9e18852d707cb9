"""A table's cells for its inventory. No setting decides how they are read, and nothing is refused."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from pbtune.data.inventory import CodedColumn, column_keys
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import UNREADABLE, as_arrow, read_cells, with_boolean_digits
from pbtune.data.tables.columns import spellings_of
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.typed_columns import coded_column, numbers_of
from pbtune.errors import InputError


def coded_columns(grid: Grid, decimal: str | None) -> dict[str, CodedColumn]:
    """Code every column. `decimal` settles only those numbers that could be read in two ways."""
    return {key: _coded(grid, position, decimal) for position, key in enumerate(column_keys(grid.names))}


def _coded(grid: Grid, position: int, decimal: str | None) -> CodedColumn:
    if decimal != ",":  # most columns are plain numbers, which Arrow parses far faster
        with suppress(*UNREADABLE):
            return CodedColumn.of_numbers(as_arrow(grid.columns[position]).cast(pa.float64(), safe=False).to_numpy())
    try:
        cells = with_boolean_digits(read_cells(grid, position, None))
    except InputError:  # such as a list in each cell
        return CodedColumn(coded_column(grid, position, DataSettings())[1], is_text=True)
    with suppress(InputError):
        return CodedColumn.of_numbers(numbers_of([cells], decimal, "", is_hint=True)[0])
    codes = np.where(cells.is_missing, np.nan, spellings_of(cells)[:, 1])
    return CodedColumn.of_codes(codes[cells.which], cells.texts.to_pylist())
