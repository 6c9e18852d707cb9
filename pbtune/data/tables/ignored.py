"""The columns that no model takes, in a form that the warnings about data can examine."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.data.dataset import Column
from pbtune.data.diagnostics.survey import ColumnValues
from pbtune.data.tables.cells import read_cells
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError


def ignored_columns(grid: Grid, positions: Iterable[int], missing: tuple[str, ...] | None) -> list[ColumnValues]:
    """Nothing is refused, for such a column may hold anything."""
    columns = []
    for position in positions:
        with suppress(InputError):
            cells = read_cells(grid, position, missing)
            texts = pc.if_else(pa.array(cells.is_missing), None, cells.texts)
            try:
                column, values = Column(cells.name, "number"), pc.replace_substring(texts, ",", ".").cast(pa.float64())
            except pa.ArrowInvalid:
                column, values = Column(cells.name, "category"), texts.dictionary_encode().indices
            columns.append((column, values.to_numpy(zero_copy_only=False).astype(np.float64)[cells.which]))
    return columns
