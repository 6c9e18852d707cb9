"""JSON Lines: a text file with one object in each line, whose keys name the columns."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from pbtune.common.spelling import quoted
from pbtune.data.limits import check_table_size
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import UNREADABLE
from pbtune.data.tables.grid import Grid, Request, column_name
from pbtune.data.tables.textfile import encoding_of, read_lines
from pbtune.errors import InputError

Row = dict[str, Any]
Chunk: TypeAlias = pa.Array | list[Any]  # a batch of one column

_CELLS_PER_BATCH = 200_000
_ONE_OBJECT_A_LINE = 'write one object in each line, as pandas\' to_json(orient="records", lines=True) does'


def read_json_lines(path: Path, settings: DataSettings, request: Request) -> Grid:
    """Read JSON Lines as a grid. A key that a row lacks is a missing value."""
    encoding = encoding_of(path, settings, is_later_table=request.settings_are_hints)
    chunks: dict[str, list[Chunk]] = {}
    row_numbers, rows = [], 0
    with closing(read_lines(path, encoding)) as lines:
        for keys, batch in _batches(path, lines):
            for key in keys:
                if key not in chunks:
                    chunks[key] = [pa.nulls(rows)]
                chunks[key].append(_as_chunk([row.get(key) for row in batch.values()]))
            row_numbers.append(np.array(list(batch), dtype=np.int64))
            rows += len(batch)
    if not chunks:
        raise InputError(f"{path} is empty")
    columns = list(map(_joined, chunks.values()))
    if rows == 1 and any(isinstance(each, pd.Series) for each in columns) and path.suffix.lower() == ".json":
        raise InputError(f"{path} is one JSON document, and not JSON Lines; {_ONE_OBJECT_A_LINE}")
    return Grid(
        origin=str(path),
        names=[column_name(key, position) for position, key in enumerate(chunks)],
        columns=columns,
        row_numbers=np.concatenate(row_numbers),
        encoding=encoding,
        notes=[f"JSON Lines in {encoding}"],
    )


def _batches(path: Path, lines: Iterator[str]) -> Iterator[tuple[list[str], dict[int, Row]]]:
    """Yield the rows by their lines' numbers, a batch at a time to keep memory low, with all the keys so far."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
    keys: Row = {}
    batch: dict[int, Row] = {}
    rows = 0
    for number, line in enumerate(lines, 1):
        if line.isspace() or not line:
            continue
        batch[number] = _parse_row(decoder, line, path, number)
        keys |= batch[number]
        rows += 1
        if len(batch) * len(keys) >= _CELLS_PER_BATCH:
            check_table_size(path, rows, len(keys))
            yield list(keys), batch
            batch = {}
    check_table_size(path, rows, len(keys))
    yield list(keys), batch


def _parse_row(decoder: json.JSONDecoder, line: str, path: Path, number: int) -> Row:
    if line.lstrip().startswith("[") or line.strip() == "{":
        raise InputError(f"{path}, row {number} begins a JSON list or document, and not a row; {_ONE_OBJECT_A_LINE}")
    try:
        row = decoder.decode(line)
        if "\\ud" in line or "\\uD" in line:
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = quoted(error.object[error.start])
        raise InputError(f"{path}, row {number}: {half} is half of a character, as in a cut text; remove it") from None
    except InputError as error:
        raise InputError(f"{path}, row {number}: {error}") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"{path}, row {number} is no JSON object ({cause}); {_ONE_OBJECT_A_LINE}") from None
    if not isinstance(row, dict):
        raise InputError(f"{path}, row {number} is no JSON object, but {quoted(line.strip())}; {_ONE_OBJECT_A_LINE}")
    return row


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> Row:
    if len(row := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {quoted(key)} is given twice; keep one")
    return row


def _as_chunk(values: list[Any]) -> Chunk:
    """Pack values of one plain type into an Arrow array. Lists, objects and mixed values stay as they are."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        with suppress(*UNREADABLE):  # a whole number may be too long for 64 bits
            return pa.array(values, pa.large_string() if str in kinds else None)
    return values


def _joined(chunks: list[Chunk]) -> pa.ChunkedArray | pd.Series:
    """Join the batches of one column, as if they had been read at once."""
    kinds = {None if isinstance(each, list) else each.type for each in chunks} - {pa.null()}
    if len(kinds) == 1 and (kind := kinds.pop()) is not None:
        return pa.chunked_array([cast(pa.Array, each).cast(kind) for each in chunks])
    values = [value for each in chunks for value in (each if isinstance(each, list) else each.to_pylist())]
    whole = _as_chunk(values)
    return pd.Series(whole, dtype=object) if isinstance(whole, list) else pa.chunked_array([whole])
