"""`export --open-rows`: the rows that may be looked at, as they stand in the source."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.common.atomic import replacing
from pbtune.config.spec import read_spec
from pbtune.data.seal import Sides
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError, with_error_prefix
from pbtune.report.spreadsheet import write_rows
from pbtune.store.disk import scratch_folder
from pbtune.store.study_store import StudyStore
from pbtune.study.admission import admit
from pbtune.study.known_rows import open_ledger
from pbtune.study.resume_guard import find_base

_TEXT = (".csv", ".tsv", ".txt")


def write_open_rows(store: StudyStore, path: Path) -> int:
    """Write the rows of a study's source that are open now. Return how many they are."""
    if path.exists():
        raise InputError(f"{path} exists already, and is not overwritten; give another file")
    spec = read_spec(store.settings())
    with scratch_folder() as scratch, with_error_prefix(store.location):
        source = spec.read_source(find_base(store, spec), scratch)
        admission = admit(open_ledger(store.workspace), source, spec, None, break_seal=False)
        if admission.standing.salt not in (None, spec.standing.salt):
            raise InputError("the source now holds other data, of which no row is open yet; run a study on it first")
        sides, origin = admission.sides, source.whole.origin
        rows = sides.open_positions
        if origin.tables:
            _write_table(origin.tables[0], rows, path)
        elif origin.images:
            _require_suffix(path, (".csv",), "a list of image files")
            files, classes = origin.images[0].paths(), source.whole.schema.classes or ()
            write_rows(path, ["file", "label"], ((files[row], classes[source.whole.targets[row]]) for row in rows))
        else:
            _write_arrays(sides, rows, path)
    return len(rows)


def _write_table(grid: Grid, rows: np.ndarray, path: Path) -> None:
    _require_suffix(path, (*_TEXT, ".jsonl", ".parquet"), "a table")
    suffix, columns = path.suffix.lower(), [each.take(rows) for each in grid.columns]
    if suffix == ".parquet":
        _write_parquet(grid, columns, path)
        return
    cells = zip(*map(_values, columns), strict=True)
    if suffix == ".jsonl":
        _write_json_lines(grid.names, cells, path)
    elif grid.separator is None and suffix == ".csv":  # no spreadsheet has met these texts before
        write_rows(path, grid.names, cells)
    else:
        with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else grid.separator or ",")
            writer.writerows([grid.names] if grid.has_header else [])
            writer.writerows(cells)


def _values(column: Any) -> list[Any]:
    """Return a column's cells as Python's values. JSON Lines keep lists and mixed values in a pandas Series."""
    return _as_written(column).to_pylist() if hasattr(column, "to_pylist") else column.tolist()


def _as_written(column: Any) -> Any:
    """Return a column in Arrow, without the readers' marks. Lists that Arrow has not typed become JSON texts."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from pbtune.data.tables.cells import TYPED, as_arrow

    try:
        cells = as_arrow(column)
    except TypeError:
        return pa.array([json.dumps(each, ensure_ascii=False) for each in column])
    return pc.utf8_ltrim(cells, TYPED) if pa.types.is_large_string(cells.type) else cells


def _write_parquet(grid: Grid, columns: list[Any], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from pbtune.data.tables.frames import class_name_metadata

    table = pa.table(list(map(_as_written, columns)), names=grid.names, metadata=class_name_metadata(grid))
    with replacing(path) as partial:
        pq.write_table(table, partial)


def _write_json_lines(names: list[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for row in rows:
            cells = [None if cell != cell else cell for cell in row]  # JSON has no NaN
            print(json.dumps(dict(zip(names, cells, strict=True)), ensure_ascii=False, default=str), file=file)


def _write_arrays(sides: Sides, rows: np.ndarray, path: Path) -> None:
    _require_suffix(path, (".npz",), "arrays")
    whole = sides.source.whole
    targets, classes = whole.targets[rows], whole.schema.classes
    arrays = {"x": whole.inputs[rows], "y": targets if classes is None else np.array(classes)[targets]}
    if whole.groups:
        arrays["groups"] = np.array(whole.groups.names)[whole.groups.codes[rows]]
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _require_suffix(path: Path, suffixes: tuple[str, ...], what: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--open-rows {path}: these rows are {what}, so the name must end in {' or '.join(suffixes)}")
