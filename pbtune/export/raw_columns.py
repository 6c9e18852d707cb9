"""A study's rows as whoever deploys the file would feed them: float32 numbers, and texts as the table has them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.common.spelling import canonical, tidy
from pbtune.data.dataset import Dataset, category_code
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import TYPED, Cells, as_arrow, read_cells
from pbtune.data.tables.columns import distinct_codes
from pbtune.data.tables.grid import Request
from pbtune.data.tables.saved_datasets import training_part
from pbtune.data.tables.table import read_grid
from pbtune.errors import InputError
from pbtune.export.input_nodes import input_names


@dataclass(frozen=True)
class RawColumns:
    """A study's rows as the exported file takes them.

    `texts` has each category column's cells, by its position. A data set keeps only their hashes.
    """

    dataset: Dataset
    texts: dict[int, np.ndarray]

    @classmethod
    def read(cls, dataset: Dataset, source: Path, settings: DataSettings) -> "RawColumns":
        names = {at: each.name for at, each in enumerate(dataset.schema.columns) if each.kind == "category"}
        if not names:
            return cls(dataset, {})
        settings = replace(settings, stored_encoding=dataset.stored_encoding)
        declared = (settings.target, settings.group, *settings.ignore, *settings.categorical, *settings.numeric)
        grid, texts = read_grid(training_part(source), settings, Request(names=tuple(filter(None, declared)))), {}
        for position, found in zip(names, grid.require("data.source", [*names.values()]), strict=True):
            cells = read_cells(grid, found, settings.missing)
            rows = dataset.in_source(np.arange(dataset.given_training_rows))
            codes = distinct_codes(cells)[cells.which[rows]]
            if not np.array_equal(codes, dataset.inputs[: len(codes), position], equal_nan=True):
                raise InputError(f"{source} changed while it was read; export again")
            texts[position] = _as_written(grid.columns[found], cells)[rows]
        return cls(dataset, texts)

    def categories(self, rows: np.ndarray) -> dict[float, str]:
        """Return the text of each code in these rows. It is the one that was hashed, however the rows spell it."""
        found = {canonical(tidy(text)) for column in self.texts.values() for text in set(column[rows])}
        return {category_code(text): text for text in found}

    def feed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        names, inputs = input_names(self.dataset.schema), self.dataset.inputs[rows]
        if not self.dataset.schema.columns:
            return {names[0]: np.ascontiguousarray(inputs)}
        with np.errstate(over="ignore"):
            numbers = inputs.astype(np.float32)
        return {
            name: self.texts[at][rows, None] if at in self.texts else numbers[:, [at]] for at, name in enumerate(names)
        }


def _as_written(stored: Any, cells: Cells) -> np.ndarray:
    """Return a column's texts with their padding and their words for a gap, if the source stores it as text."""
    column = as_arrow(stored)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return np.array(cells.texts.to_pylist(), object)[cells.which]
    return np.asarray(pc.utf8_ltrim(column.fill_null(""), TYPED), dtype=object)
