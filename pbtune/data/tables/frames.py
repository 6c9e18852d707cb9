"""Tables whose columns come with names and types: Parquet files, Arrow tables and DataFrames."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pbtune.common.spelling import listed, tidy
from pbtune.data.limits import check_table_size, check_unpacked_size
from pbtune.data.tables.cells import UNREADABLE, as_arrow
from pbtune.data.tables.formats import parquet_parts, partition_values, require_one_table
from pbtune.data.tables.grid import Grid, column_name
from pbtune.errors import InputError

FRAME = "the DataFrame"
_WAS_A_FRAME = b"pbtune.frame"  # it holds what the frame declared of its columns
_HUGGING_FACE = b"huggingface"


def read_parquet(path: Path) -> Grid:
    parts = [path]
    if path.is_dir():
        parts = parquet_parts(path)
        require_one_table(path, parts)
    table = _joined(path, parts)
    note = "Parquet" + (f" in {len(parts):,} parts" if len(parts) > 1 else "")
    return arrow_grid(table, str(path), note, _class_labels(table))


def parquet_pieces(path: Path, cells: int) -> Iterator[Grid]:
    """Yield a Parquet file in pieces of about so many cells."""
    with _opened(path) as file:
        if (rows := cells // max(1, file.metadata.num_columns)) >= file.metadata.num_rows:
            yield read_parquet(path)
            return
        done = 0
        for batch in file.iter_batches(max(1, rows), use_threads=False):
            table = pa.Table.from_batches([batch])
            grid = arrow_grid(table, str(path), "Parquet", _class_labels(table))
            yield replace(grid, row_numbers=grid.row_numbers + done)
            done += len(table)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read as a Parquet file: {error}") from error


def _class_labels(table: pa.Table) -> dict[str, tuple[str, ...]]:
    """Return the class names that Hugging Face's `datasets` stored for each column of labels."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # none, or not in the usual form
        features = json.loads(table.schema.metadata[_HUGGING_FACE])["info"]["features"]
        return {name: tuple(map(str, each["names"])) for name, each in features.items() if "names" in each}
    return {}


def arrow_grid(table: pa.Table, origin: str, note: str, labels: dict[str, tuple[str, ...]]) -> Grid:
    """Return an Arrow table as a grid. `labels` has the class names of each column that numbers classes."""
    metadata, roles = table.schema.metadata or {}, {}
    with suppress(LookupError, TypeError, ValueError):
        roles = dict(json.loads(metadata[_WAS_A_FRAME]))
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # none, or not in the usual form
        about = json.loads(metadata[b"pandas"])
        roles = {each["field_name"]: "categorical" for each in about["columns"] if each["pandas_type"] == "categorical"}
        roles |= dict.fromkeys(map(str, about["index_columns"]), "index")
    names, kinds = table.column_names, table.schema.types
    kept = [position for position, name in enumerate(names) if not name.startswith("__index_level_")]
    declared, class_names = {}, {}
    for place, (name, kind) in enumerate((names[position], kinds[position]) for position in kept):
        if name in roles:
            declared[place] = roles[name]
        elif name in labels or pa.types.is_dictionary(kind):
            declared[place] = "categorical"
        elif pa.types.is_duration(kind):
            declared[place] = "numeric"
        if name in labels and pa.types.is_integer(kind):
            class_names[place] = labels[name]
    notes = [note, "skipped the index that pandas stored"] if len(kept) < len(names) else [note]
    was_a_frame = _WAS_A_FRAME in metadata
    return Grid(
        origin=FRAME if was_a_frame else origin,
        names=[column_name(names[position], position) for position in kept],
        columns=[table.column(position) for position in kept],
        row_numbers=np.arange(table.num_rows) + (not was_a_frame),
        notes=notes,
        declared=declared,
        class_names=class_names,
    )


def _joined(path: Path, parts: list[Path]) -> pa.Table:
    tables, rows, size = list[pa.Table](), 0, 0
    for part in parts:
        with _opened(part) as file:
            about = file.metadata
            size += sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            check_table_size(path, rows := rows + about.num_rows, about.num_columns)
            check_unpacked_size(path, size)
            table = file.read(use_threads=False)
        for name, value in partition_values(path, part).items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
        if tables and (odd := set(table.column_names) ^ set(tables[0].column_names)):
            raise InputError(f"{parts[0]} and {part} are not parts of one table: only one has {listed(sorted(odd))}")
        tables.append(table)
    try:
        return pa.concat_tables(tables, promote_options="permissive") if len(tables) > 1 else tables[0]
    except pa.ArrowException as error:
        raise InputError(f"the parts of {path} give a column different types ({error}); write them alike") from error


def read_frame(frame: Any) -> Grid:
    """Read a DataFrame as a grid.

    Rows are numbered from 0, as `iloc` does. An index that has a name follows the columns.
    """
    check_table_size(FRAME, *frame.shape)
    names = [column_name(str(name), position) for position, name in enumerate(frame.columns)]
    columns = [column for _, column in frame.items()]
    declared = {
        position: "numeric" if column.dtype.kind == "m" else "categorical"
        for position, column in enumerate(columns)
        if column.dtype.kind == "m" or isinstance(column.dtype, pd.CategoricalDtype)
    }
    for level, name in enumerate(frame.index.names):
        if isinstance(name, str) and tidy(name) not in ("", *names):
            declared[len(names)] = "index"
            names.append(tidy(name))
            columns.append(frame.index.get_level_values(level).to_series())
    return Grid(origin=FRAME, names=names, columns=columns, row_numbers=np.arange(len(frame)), declared=declared)


def write_frame(frame: Any, path: Path) -> None:
    """Write a Parquet file that reads as the DataFrame does, down to the rows' numbers in messages."""
    grid, columns = read_frame(frame), []
    for column in grid.columns:
        try:
            columns.append(as_arrow(column))
        except UNREADABLE:
            columns.append(pa.array([[ascii(cell)] for cell in column]))  # as lists, it is refused unless ignored
    roles = {grid.names[position]: role for position, role in grid.declared.items()}
    pq.write_table(pa.table(columns, grid.names, metadata={_WAS_A_FRAME: json.dumps(roles)}), path)


def class_name_metadata(grid: Grid) -> dict[bytes, str]:
    """Return the metadata by which a Parquet file of the grid's columns keeps their class names."""
    features = {grid.names[each]: {"names": names, "_type": "ClassLabel"} for each, names in grid.class_names.items()}
    return {_HUGGING_FACE: json.dumps({"info": {"features": features}})} if features else {}


def with_class_names(grid: Grid, position: int, classes: tuple[str, ...] | None = None) -> Grid:
    """Return the table with named labels.

    The labels' numbers give way to the names that the source has for them, unless `classes` are not those.
    """
    names = grid.class_names.get(position)
    if not names or not pa.types.is_integer(grid.columns[position].type):  # it may have its names already
        return grid
    if classes is not None and not set(names) & set(classes):
        return grid
    by_number, columns = dict(enumerate(names)), list(grid.columns)
    columns[position] = pa.array(map(by_number.get, columns[position].to_pylist()), pa.string())
    return replace(grid, columns=columns)
