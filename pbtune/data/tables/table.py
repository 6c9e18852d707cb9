"""Reads a table for training, for prediction, or for one column of numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pbtune.common.spelling import counted, listed
from pbtune.data import reader_1
from pbtune.data.annotations import NOTHING_NAMED, Named, joined
from pbtune.data.dataset import Clue, Dataset, Origin, Schema, category_code
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import read_cells
from pbtune.data.tables.clues import category_clue, read_clues
from pbtune.data.tables.columns import holds_dates, similar_categories
from pbtune.data.tables.delimited import read_delimited
from pbtune.data.tables.encoding import Encoded, encode_by_schema, encode_pieces, encode_training, read_annotations
from pbtune.data.tables.formats import OTHER_SPREADSHEETS, PARQUET, WORKBOOKS, is_json_lines, is_table, parquet_parts
from pbtune.data.tables.frames import FRAME, parquet_pieces, read_frame, read_parquet
from pbtune.data.tables.grid import Grid, Request
from pbtune.data.tables.json_lines import read_json_lines
from pbtune.data.tables.saved_datasets import own_test_part, read_saved_dataset, training_part, unread_splits
from pbtune.data.tables.text_columns import holds_free_text
from pbtune.data.tables.training_dialect import as_trained, dialect_of, only_mark
from pbtune.data.tables.typed_columns import numbers_of
from pbtune.data.texts import Texts
from pbtune.errors import InputError

_FEW_NAMES = 16
_PIECE_CELLS = 1_000_000


def load_table_source(source: Path, settings: DataSettings, *, regression: bool, named: Named) -> Dataset:
    """Read a study's source. A DatasetDict brings its own test rows, unless `data.test` is set."""
    training = training_part(source)
    if settings.test is None and settings.target and (test := own_test_part(source, settings.target)):
        settings = replace(settings, test=str(test))
    dataset = load_table(training, settings, regression=regression, named=named)
    if unread := unread_splits(source, [training, Path(str(settings.test))]):
        dataset.notes.append(f"not used: the splits {listed(unread)}")
    return dataset


def load_table(
    path: Path | pd.DataFrame, settings: DataSettings, *, regression: bool, named: Named = NOTHING_NAMED
) -> Dataset:
    declared = (settings.target, *settings.ignore, *settings.categorical, *settings.numeric, *settings.text, *named)
    grid = read_grid(path, settings, Request(names=tuple(name for name in declared if name is not None)))
    training = encode_training(grid, settings, regression=regression)
    heading = _describe(grid, path)
    notes, tables = [heading, *training.notes()], [grid]
    annotations = [read_annotations(grid, named, settings)]
    inputs, targets, schema, warnings = training.inputs, training.targets, training.schema, []
    texts, spellings = training.texts, training.spellings
    if settings.rules.keeps_dialect:
        schema = replace(schema, dialect=dialect_of(grid, training.notations, settings))
    else:
        warnings = reader_1.table_warnings(grid, training, settings)
    used = (*_column_names(schema), schema.target or "")
    unused = {each for each, role in grid.declared.items() if role == "index" and grid.names[each] not in used}
    left_out = {*grid.require("data.ignore", (*settings.ignore, *filter(None, [settings.id]))), *unused}
    left_out -= set(grid.find([settings.group or ""]))
    clues = [*_category_clues(grid, training, settings), *read_clues(grid, sorted(left_out), settings.missing)]
    hints = replace(settings, decimal=settings.decimal or only_mark(training.notations))
    if isinstance(settings.test, str):
        request = Request(names=used, settings_are_hints=True, dialect=schema.dialect)
        grid = read_grid(Path(settings.test), hints, request)
        test = encode_by_schema(grid, schema, hints, with_target=True)
        inputs, targets = np.concatenate([inputs, test.inputs]), np.concatenate([targets, test.targets])
        texts = np.concatenate([texts, test.texts])
        spellings = np.concatenate([spellings, test.spellings])
        annotations.append(read_annotations(grid, named, settings, is_test=True))
        tables.append(grid)
        notes.append(f"test rows from {_describe(grid, Path(settings.test))}")
    return Dataset(
        inputs=inputs,
        targets=targets,
        schema=schema,
        given_test_rows=len(targets) - len(training.targets),
        texts=Texts.of(texts) if schema.text_positions else None,
        spellings=spellings,
        similar_categories=_similar_codes(training),
        annotations=joined(annotations),
        notes=notes,
        warnings=warnings,
        clues=clues,
        origin=Origin(
            tables=tuple(tables),
            decimal=hints.decimal,
            describe=lambda rows: [heading, *training.notes(rows)],
        ),
    )


def _similar_codes(training: Encoded) -> dict[int, list[list[float]]]:
    """Return the sets of codes that are spelt alike, for each column that has any."""
    return {
        position: [list(map(category_code, texts)) for texts in alike]
        for position, cells in training.categories.items()
        if (alike := similar_categories(cells))
    }


def _category_clues(grid: Grid, training: Encoded, settings: DataSettings) -> list[Clue]:
    """Read those categories as clues that are dates, free text, or so many that they may be names."""
    clues = []
    for position, cells in training.categories.items():
        name, codes = cells.name, training.inputs[:, position]
        is_free_text = settings.rules.finds_free_text and name not in settings.categorical and holds_free_text(cells)
        if is_free_text or holds_dates(cells) or len(np.unique(codes[:: 1 + len(codes) // 2000])) > _FEW_NAMES:
            clues.append(category_clue(grid, name, settings.missing, is_free_text=is_free_text))
    return clues


def read_table_inputs(source: Path | pd.DataFrame, schema: Schema, settings: DataSettings) -> np.ndarray:
    """Read rows for prediction. `settings` are the training table's, which may be in another dialect."""
    return np.concatenate(list(table_input_pieces(source, schema, settings)))


def table_input_pieces(source: Path | pd.DataFrame, schema: Schema, settings: DataSettings) -> Iterator[np.ndarray]:
    """Yield the rows of `read_table_inputs` a piece at a time, so that a large file is never held whole."""
    request = Request(
        names=_column_names(schema),
        settings_are_hints=True,
        keeps_empty_rows=True,
        dialect=schema.dialect,
        piece_cells=_PIECE_CELLS,
    )
    yield from encode_pieces(_read_grids(source, replace(settings, target=schema.target), request), schema, settings)


def read_number_column(path: Path, column: str | None, encoding: str | None = None) -> np.ndarray:
    """Return the finite numbers of one column. Without a header, the columns are named 1, 2 and so on."""
    names = () if column is None or column.isdigit() else (column,)
    request = Request(names=names, settings_are_hints=True, header_is_optional=True)
    grid = read_grid(path, DataSettings(encoding=encoding), request)
    if column is None and len(grid.names) > 1:
        commas = grid.names == ["1", "2"] and grid.separator == ","
        hint = ". If it is one column with decimal commas, put a header above it" if commas else ""
        raise InputError(f"{path} has the columns {listed(grid.names, 20)}; name one with --column{hint}")
    cells = read_cells(grid, 0 if column is None else grid.position_of(column), None)
    if cells.is_missing.any():
        raise InputError(f"{cells.first(cells.is_missing)} is a missing value; fill it in or remove the row")
    # Without a second column there is no separator to hint at a locale.
    mark = None if cells.matching(".*,.*").any() else "."
    return numbers_of([cells], mark, "correct it or remove the row", is_hint=True)[0]


def _column_names(schema: Schema) -> tuple[str, ...]:
    return tuple(column.name for column in schema.columns)


def _describe(grid: Grid, source: Path | pd.DataFrame) -> str:
    name = "DataFrame" if isinstance(source, pd.DataFrame) or grid.origin == FRAME else Path(source).name
    size = f"{counted(len(grid.row_numbers), 'row')}, {counted(len(grid.names), 'column')}"
    return f"{name}: {'; '.join([size, *grid.notes])}"


def read_grid(source: Path | pd.DataFrame, settings: DataSettings, request: Request) -> Grid:
    """Return a table of any format, with its cells as they were written."""
    [grid] = _read_grids(source, settings, request)
    return grid


def _read_grids(source: Path | pd.DataFrame, settings: DataSettings, request: Request) -> Iterator[Grid]:
    if (dialect := request.dialect) and request.settings_are_hints:
        settings = replace(
            settings, encoding=settings.encoding or dialect.encoding, separator=settings.separator or dialect.separator
        )
    grids = [read_frame(source)] if isinstance(source, pd.DataFrame) else _read_file(Path(source), settings, request)
    for grid in grids:
        grid = replace(grid, target=settings.target, class_names=grid.class_names if settings.rules.heeds_types else {})
        yield as_trained(grid, request.dialect) if request.dialect and settings.rules.keeps_dialect else grid


def _read_file(path: Path, settings: DataSettings, request: Request) -> Iterable[Grid]:
    if path.is_dir() and is_table(path):
        return [read_parquet(path) if parquet_parts(path) else read_saved_dataset(path)]
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"there is no file {path}")
    suffix = path.suffix.lower()
    if suffix in OTHER_SPREADSHEETS:
        raise InputError(f"{path}: {suffix} files cannot be read; save the table as .xlsx or CSV")
    if suffix in PARQUET:
        return parquet_pieces(path, request.piece_cells) if request.piece_cells else [read_parquet(path)]
    if suffix in WORKBOOKS:
        from pbtune.data.tables.workbook import read_workbook  # openpyxl is slow to import

        return [read_workbook(path, settings, replace(request, piece_cells=None))]
    if is_json_lines(path):
        return [read_json_lines(path, settings, request)]
    return read_delimited(path, settings, request)
