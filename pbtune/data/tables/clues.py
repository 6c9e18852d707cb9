"""A table's columns as the checks examine them: those that no model takes, and the dates and names among inputs."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.data.dataset import Clue, Column
from pbtune.data.tables.cells import Cells, read_cells
from pbtune.data.tables.columns import holds_dates
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError


def read_clues(grid: Grid, positions: Iterable[int], missing: tuple[str, ...] | None) -> list[Clue]:
    """Read columns that are no inputs. Nothing is refused, since such a column may hold anything."""
    clues = []
    for position in positions:
        with suppress(InputError):
            cells = read_cells(grid, position, missing)
            texts = pc.if_else(pa.array(cells.is_missing), None, cells.texts)
            try:
                _as_numbers(texts[:100])  # a long column of names is slow to fail
                numbers = _as_numbers(texts)
                clues.append(Clue(Column(cells.name, "number"), numbers[cells.which]))
            except pa.ArrowInvalid:
                clues.append(_of_texts(cells))
    return clues


def category_clue(grid: Grid, name: str, missing: tuple[str, ...] | None, *, is_free_text: bool = False) -> Clue:
    """Read an input that is a category again, for what its codes do not show: a date's order, or a name's parts."""
    cells = read_cells(grid, grid.names.index(name), missing)
    return replace(_of_texts(cells), is_input=True, is_free_text=is_free_text)


def _as_numbers(texts: pa.Array) -> np.ndarray:
    return pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _of_texts(cells: Cells) -> Clue:
    column = Column(cells.name, "category")
    if holds_dates(cells):
        return Clue(column, _times(cells)[cells.which], is_date=True)
    order = pc.sort_indices(cells.texts).to_numpy()
    places = np.empty(len(order))
    places[order] = np.arange(len(order))
    places[cells.is_missing] = np.nan
    return Clue(column, places[cells.which], cells.texts.take(order))


def _times(cells: Cells) -> np.ndarray:
    """Read each text as whole seconds, with the day or the month first: whichever makes more of them dates."""
    texts = cells.texts.to_pandas().mask(cells.is_missing)
    with warnings.catch_warnings(action="ignore"):  # of the order that is tried and does not fit
        times = pd.to_datetime(texts, errors="coerce", utc=True)
        if times.count() < texts.count():
            times = max(times, pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=True), key=pd.Series.count)
    return (times.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
