"""Tables whose columns come with names and types: Parquet files and DataFrames."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pbtune.data.limits import check_table_size, check_unpacked_size
from pbtune.data.tables.grid import Grid, column_name
from pbtune.errors import InputError


def read_parquet(path: Path) -> Grid:
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            about = file.metadata
            check_table_size(path, about.num_rows, about.num_columns)
            check_unpacked_size(path, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)))
            table = file.read(use_threads=False)
            names = table.column_names
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read as a Parquet file: {error}") from error
    kept = [position for position, name in enumerate(names) if not name.startswith("__index_level_")]
    return Grid(
        origin=str(path),
        names=[column_name(names[position], position) for position in kept],
        columns=[table.column(position) for position in kept],
        row_numbers=np.arange(1, table.num_rows + 1),
        notes=["Parquet" + ("; skipped the index that pandas stored" if len(kept) < len(names) else "")],
    )


def read_frame(frame: Any) -> Grid:
    """Rows are numbered from 0, as `iloc` does."""
    check_table_size("the DataFrame", *frame.shape)
    return Grid(
        origin="the DataFrame",
        names=[column_name(str(name), position) for position, name in enumerate(frame.columns)],
        columns=[column for _, column in frame.items()],
        row_numbers=np.arange(len(frame)),
    )
