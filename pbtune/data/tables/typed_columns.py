"""A table's columns in the forms that are needed here: as a model takes them, and as numbers to compare."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from pbtune.data.dataset import Column, category_code
from pbtune.data.dialect import Notation
from pbtune.data.inventory import CodedColumn
from pbtune.data.settings import DataSettings
from pbtune.data.tables import columns as kinds
from pbtune.data.tables.cells import UNREADABLE, Cells, as_arrow, read_cells, with_boolean_digits
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.notation import Numbers, decimal_marks, shown_mark
from pbtune.data.tables.text_columns import holds_free_text, read_text_column
from pbtune.errors import InputError


def texts_of(cells: Cells) -> np.ndarray:
    """Return each row's text, or None where it is missing."""
    return np.where(cells.is_missing, np.array(None), np.array(cells.texts.to_pylist(), dtype=object))[cells.which]


def numbers_of(columns: Sequence[Cells], decimal: str | None, remedy: str, *, is_hint: bool) -> list[np.ndarray]:
    """Read columns that must be numbers, with NaN where one is missing. They settle one another's decimal mark."""
    numbers = [Numbers(cells) for cells in columns]
    for each in numbers:
        kinds.require_numbers(each, remedy)
    marks = decimal_marks(numbers, decimal, is_hint=is_hint)
    return [each.values(mark) for each, mark in zip(numbers, marks, strict=True)]


def typed_frame(grid: Grid, positions: Sequence[int], settings: DataSettings, *, is_hint: bool) -> pd.DataFrame:
    """Read columns of cells as a DataFrame of numbers, booleans and texts."""
    as_text, as_number = (set(grid.find(names)) for names in (settings.categorical, settings.numeric))
    cells = {position: read_cells(grid, position, settings.missing) for position in positions}
    numeric = [
        position
        for position, each in cells.items()
        if position in as_number or (position not in as_text and _holds_numbers(each))
    ]
    remedy = "correct it, or list it under data.missing"
    found = numbers_of([cells[position] for position in numeric], settings.decimal, remedy, is_hint=is_hint)
    numbers, columns = dict(zip(numeric, found, strict=True)), {}
    for position, each in cells.items():
        if position in numbers:
            is_whole = each.matching(r"[+-]?\d{1,15}").all()
            columns[each.name] = numbers[position].astype(np.int64 if is_whole else np.float64)
        elif position not in as_text and each.matching("(?i:true|false)").all():
            columns[each.name] = each.matching("(?i:true)")[each.which]
        else:
            columns[each.name] = pd.array(texts_of(each), dtype="str")
    return pd.DataFrame(columns)


def _holds_numbers(cells: Cells) -> bool:
    """Tell whether the column holds numbers, as it did in the table that this one follows, if there is one."""
    known = cells.grid.notations
    return kinds.holds_numbers(Numbers(cells)) if known is None else cells.name in known


def notations_in(grid: Grid, positions: Sequence[int], settings: DataSettings) -> dict[str, Notation]:
    """Return the notations of those columns that are all numbers."""
    columns = []
    for position in sorted(set(positions) - set(grid.find(settings.categorical))):
        with suppress(InputError):  # the model does not take such a column
            numbers = Numbers(read_cells(grid, position, settings.missing))
            shown_mark(numbers)
            columns += [] if numbers.is_text.any() else [numbers]
    marks = decimal_marks(columns, settings.decimal, is_hint=True)
    return {each.cells.name: each.notation(mark) for each, mark in zip(columns, marks, strict=True)}


def coded_column(grid: Grid, position: int, settings: DataSettings) -> tuple[Column, np.ndarray, bool]:
    """Return any column as one float for each row, and whether it holds dates.

    Nothing is refused: no model reads this.
    """
    name = grid.names[position]
    try:
        cells = read_cells(grid, position, settings.missing)
    except InputError:  # such as a list in each cell
        values = grid.columns[position]
        texts = (str(np.asarray(each, dtype=object).tolist()) for each in np.asarray(values, dtype=object))
        return Column(name, "category"), np.array(list(map(category_code, texts))), False
    with suppress(InputError):
        return Column(name, "number"), numbers_of([cells], settings.decimal, "", is_hint=True)[0], False
    if settings.rules.finds_free_text and (name in settings.text or holds_free_text(cells)):
        return Column(name, "text"), read_text_column(cells)[1], False
    return Column(name, "category"), kinds.distinct_codes(cells)[cells.which], kinds.holds_dates(cells)


def inventory_column(grid: Grid, position: int, decimal: str | None) -> CodedColumn:
    """Code a column for an inventory. No setting decides how it is read, and nothing is refused.

    `decimal` settles only those numbers that could be read in two ways.
    """
    if decimal != ",":  # most columns are plain numbers, which Arrow parses far faster
        with suppress(*UNREADABLE):
            return CodedColumn.of_numbers(as_arrow(grid.columns[position]).cast(pa.float64(), safe=False).to_numpy())
    try:
        cells = with_boolean_digits(read_cells(grid, position, None))
    except InputError:  # such as a list in each cell
        return CodedColumn(coded_column(grid, position, DataSettings())[1], is_text=True)
    with suppress(InputError):
        return CodedColumn.of_numbers(numbers_of([cells], decimal, "", is_hint=True)[0])
    codes = np.where(cells.is_missing, np.nan, kinds.spellings_of(cells)[:, 1])
    return CodedColumn.of_codes(codes[cells.which], cells.texts.to_pylist())
