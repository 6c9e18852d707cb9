"""Gives a model a table's columns as its owner would: by name, in its own order, and with the types it declares."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pbtune.common.spelling import quoted
from pbtune.data.pandas_reading import read_with_pandas
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.cells import USUAL_MISSING, read_cells
from pbtune.data.tables.grid import name_key
from pbtune.data.tables.typed_columns import notations_in, numbers_of
from pbtune.errors import InputError


@dataclass(frozen=True)
class ColumnType:
    """The type in which a model takes a column.

    Attributes:
        dtype: That of the values, where `object` stands for texts. None leaves them as they come.
        is_category: Whether the values go into a pandas category.
        known_texts: The words for a gap, such as `NA`, that the model has learnt as values. A file's cells keep them.
    """

    dtype: np.dtype | None = None
    is_category: bool = False
    known_texts: frozenset[str] = frozenset()

    @property
    def kind(self) -> str | None:
        """Return numpy's letter for the kind of the values."""
        return None if self.dtype is None else self.dtype.kind


TEXT = ColumnType(np.dtype(object))
NUMBER = ColumnType(np.dtype(np.float64))


def text_among(values: Iterable[object]) -> ColumnType:
    """Return the type of a column of texts, of which a model has learnt these."""
    words = (each for each in values if isinstance(each, str) and each.lower() in USUAL_MISSING)
    return replace(TEXT, known_texts=frozenset(words))


@dataclass(frozen=True)
class Signature:
    """What a model's packaging says of its inputs: the columns in order, with their types, or one array's type."""

    columns: dict[str, ColumnType] = field(default_factory=dict)
    array: np.dtype | None = None


def table_for(
    rows: SourceRows, names: Sequence[str] | None, declared: Iterable[tuple[str, ColumnType]] = ()
) -> pd.DataFrame:
    """Return the columns that a model names, or else all the inputs. Of two types for one column, the later counts."""
    positions = positions_for(rows, names)
    types = _column_types(rows, positions, list(declared))
    whole = _read_file(rows, types) if rows.original is None else rows.original
    table, numbers = whole.iloc[:, positions].copy(), _numbers(rows, whole, types)
    for place, position in enumerate(positions):
        if position in types:
            column = pd.Series(numbers[position], whole.index) if position in numbers else whole.iloc[:, position]
            table.isetitem(place, _converted(column, types[position], rows.grid.names[position]))
    return table if names is None else table.set_axis(list(names), axis=1)


def _read_file(rows: SourceRows, types: dict[int, ColumnType]) -> pd.DataFrame:
    """Read the table as pandas does, but keep those of its words for a gap that the model knows as categories."""
    assert rows.path is not None
    texts = [position for position, each in types.items() if each.kind == "O"]
    whole = read_with_pandas(rows.path, rows.grid, rows.settings.missing, texts)
    known = {position: types[position].known_texts for position in texts if types[position].known_texts}
    suffix = rows.gap_word_suffix
    chosen = known if suffix is None else [place for place, dtype in enumerate(whole.dtypes) if dtype.kind == "O"]
    with_gaps = [position for position in chosen if whole.iloc[:, position].hasnans]
    if with_gaps and rows.settings.missing is None:
        as_written = read_with_pandas(rows.path, rows.grid, (), with_gaps)
        for position in with_gaps:
            cells = as_written.iloc[:, position]
            column = whole.iloc[:, position].mask(cells.isin(known.get(position, ())), cells)
            whole.isetitem(position, column if suffix is None else column.fillna(cells + suffix))
    return whole


def positions_for(rows: SourceRows, names: Sequence[str] | None) -> list[int]:
    """Find the columns that a model names, or else all the inputs.

    Converters write `_` for the hyphens, dots and brackets in a name, so such a name finds its column too.
    """
    if names is None:
        if not (positions := list(rows.inputs) if rows.order is None else rows.positions(rows.order)):
            raise InputError(f"{rows.grid.origin} has no column for the model to take, besides the target")
        return positions
    positions = _find(rows, names)
    if len(set(positions)) < len(positions):
        shared = rows.grid.names[max(positions, key=positions.count)]
        raise InputError(f"two of the model's inputs could be the column {quoted(shared)}; name the columns as it does")
    return positions


def _find(rows: SourceRows, names: Sequence[str]) -> list[int]:
    respelt: dict[str, list[str]] = {}
    for name in rows.grid.names:
        respelt.setdefault(name_key(re.sub(r"[^\w+]", "_", name)), []).append(name)
    wanted = []
    for name, position in zip(names, rows.grid.find(names), strict=True):
        alike = respelt.get(name_key(name), []) if position is None else []
        wanted.append(alike[0] if len(alike) == 1 else name)
    return rows.positions(wanted)


def _column_types(
    rows: SourceRows, positions: list[int], declared: list[tuple[str, ColumnType]]
) -> dict[int, ColumnType]:
    """Combine what the file, the model and the user say of these columns' types."""
    grid, settings = rows.grid, rows.settings
    types = dict.fromkeys(grid.find([*_with_decimal_commas(rows, positions), *settings.numeric]), NUMBER)
    types.update(zip(_find(rows, [name for name, _ in declared]), (each for _, each in declared), strict=True))
    for position in grid.find(settings.categorical):
        # Where the model says nothing, codes such as 007 keep their spelling. A typed source keeps its values.
        unstated = TEXT if rows.original is None else ColumnType()
        types[position] = replace(types.get(position, unstated), is_category=True)
    return {position: types[position] for position in positions if position in types}


def _with_decimal_commas(rows: SourceRows, positions: list[int]) -> list[str]:
    """Name the columns that an owner would read with `decimal=","`."""
    if rows.original is None and (rows.grid.separator != "," or rows.settings.decimal == ","):
        with suppress(InputError):  # nothing shows the mark, so pandas' point stands
            notations = notations_in(rows.grid, positions, rows.settings)
            return [name for name, notation in notations.items() if notation.decimal == ","]
    return []


def _numbers(rows: SourceRows, whole: pd.DataFrame, types: dict[int, ColumnType]) -> dict[int, np.ndarray]:
    """Read the columns that must be numbers and may not be yet. They settle one another's decimal mark."""
    pending, dtypes = [], list(whole.dtypes)
    for position, wanted in types.items():
        found = dtypes[position]
        is_settled = found.kind in ("biuf" if rows.original is not None else "biu")  # 2.500 in a file may be 2500
        is_as_wanted = wanted.is_category and isinstance(found, pd.CategoricalDtype)
        if wanted.kind in ("i", "u", "f") and not is_settled and not is_as_wanted:
            pending.append(position)
    cells = [read_cells(rows.grid, position, rows.settings.missing) for position in pending]
    remedy = "the model takes numbers there: correct the cell, or list it under data.missing"
    numbers = numbers_of(cells, rows.settings.decimal, remedy, is_hint=rows.dialect_is_hint)
    return dict(zip(pending, numbers, strict=True))


def _converted(column: pd.Series, wanted: ColumnType, name: str) -> pd.Series:
    if wanted.is_category:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column
        # A gap makes whole numbers floats, which their categories must not be.
        column = column.astype("category")
        categories = _converted(column.cat.categories.to_series(), replace(wanted, is_category=False), name)
        return column.cat.rename_categories(pd.Index(categories))
    if wanted.dtype is None or wanted.kind == "b":
        return column
    if wanted.kind == "O":
        return column if isinstance(column.dtype, pd.StringDtype) else column.astype(object).map(str, "ignore")
    try:
        converted = column.astype(wanted.dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"the model takes {quoted(name)} as {wanted.dtype}, which a cell is not: {error}") from error
    if wanted.kind in ("i", "u") and (converted != column).any():
        raise InputError(f"the model takes {quoted(name)} as {wanted.dtype}, which cannot hold some of the values")
    return converted
