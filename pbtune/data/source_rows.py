"""Rows as their source has them, before anything is encoded, and the forms in which a given model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbtune.common.caveats import Caveat
from pbtune.common.spelling import counted, listed, quoted
from pbtune.data.conform import conform_new_inputs, warn_of_positions
from pbtune.data.dataset import Clue, Schema
from pbtune.data.dialect import Dialect
from pbtune.data.settings import DataSettings
from pbtune.data.tables.encoding import encode_by_schema
from pbtune.data.tables.frames import read_frame
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.training_dialect import dialect_of
from pbtune.data.tables.typed_columns import notations_in, typed_frame
from pbtune.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SourceRows:
    """Rows as they were read. `grid` has a table's columns or, beside `array`, whatever else is known of each row."""

    grid: Grid
    settings: DataSettings
    dialect_is_hint: bool = False
    inputs: tuple[int, ...] = ()  # the positions of the columns that a model may take
    order: tuple[str, ...] | None = None  # those that it gets unless it names its own; by default all
    array: np.ndarray | None = None
    original: pd.DataFrame | None = None  # a table whose columns came with their types
    path: Path | None = None  # the file of a table whose columns did not
    gap_word_suffix: str | None = None  # to try a model: words such as NA stay among texts, with this after them
    warnings: Sequence[Caveat] = ()  # on how images were read
    clues: Sequence[Clue] = ()  # what the source says of the rows beside `grid`, such as the images' paths
    files: Sequence[str] = ()  # the paths of images
    followed: Dialect | None = None  # that of the table which this one was read like
    read_as: Schema | None = None  # that of a study whose images these were read like, for another model

    def __len__(self) -> int:
        return len(self.grid.row_numbers)

    def positions(self, names: Sequence[str]) -> list[int]:
        """Find the columns that a model asks for by name."""
        positions = []
        for name, position in zip(names, self.grid.find(names), strict=True):
            if position is None:
                raise InputError(
                    f"the model takes {quoted(name)}, which {self.grid.origin} lacks. " + self.grid.suggest(name)
                )
            if position not in self.inputs:
                raise InputError(f"the model takes {quoted(name)}, which is the target, the group or ignored")
            positions.append(position)
        return positions

    def as_given(self, names: Sequence[str] | None = None) -> Any:
        """Return the array, or a DataFrame of raw columns: those `names`, or else all the inputs."""
        if self.array is not None:
            return self.array
        positions = self.positions(wanted) if (wanted := names or self.order) else list(self.inputs)
        if not positions:
            raise InputError(f"{self.grid.origin} has no column for the model to take, besides the target")
        if self.original is None:
            frame = typed_frame(self.grid, positions, self.settings, is_hint=self.dialect_is_hint)
        else:
            frame = self.original.iloc[:, positions]
        return frame if names is None else frame.set_axis(list(names), axis=1)

    def as_numbers(self) -> np.ndarray:
        """Return the inputs for a model that takes one array of numbers."""
        if isinstance(rows := self.as_given(), np.ndarray):
            return rows
        if texts := [str(name) for name, kind in rows.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise InputError(f"the model takes numbers, but {listed(texts)} holds texts; leave it out with --ignore")
        return rows.to_numpy(np.float64, na_value=np.nan)

    def dialect(self) -> Dialect | None:
        """Return how the table's inputs were read, so that new rows can be read alike."""
        if self.followed or self.array is not None or not self.settings.rules.keeps_dialect:
            return self.followed
        return dialect_of(self.grid, notations_in(self.grid, self.inputs, self.settings), self.settings)

    def by_schema(self, schema: Schema) -> np.ndarray:
        """Encode the inputs as a study encoded its own rows."""
        if self.array is not None or schema.kind != "table":
            if self.array is None:
                warn_of_positions(self.grid.names, schema)
            return conform_new_inputs(self.as_numbers(), schema)
        return encode_by_schema(self.grid, schema, self.settings, with_target=False).raw_rows


def beside_array(
    array: np.ndarray | None, columns: dict[str, np.ndarray], settings: DataSettings, origin: str
) -> SourceRows:
    """Return rows whose inputs are an array, with `columns` for whatever else is known of each."""
    if array is not None:
        if array.ndim == 0:
            raise InputError("the inputs must be a DataFrame or a dense array, with one entry for each row")
        check_lengths(len(array), columns)
    grid = replace(read_frame(pd.DataFrame(columns)), origin=origin)
    return SourceRows(grid=grid, settings=settings, array=array)


def check_lengths(rows: int, columns: dict[str, np.ndarray]) -> None:
    for name, values in columns.items():
        if len(values) != rows:
            raise InputError(f"the inputs have {counted(rows, 'row')}, but {quoted(name)} has {len(values):,}")
