"""How large a source may be. Past a limit it is refused before the work is done."""

import math
import zipfile
from pathlib import Path

from pbtune.errors import InputError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CLASSES = 10_000
MAX_CELLS = 1_000_000_000
MAX_FILE_BYTES = 8 << 30  # unpacked, for a source that is read into memory
MAX_LINE_LENGTH = 1 << 24
MAX_CELL_LENGTH = 1 << 17
MAX_IMAGE_PIXELS = 120_000_000
MAX_ROW_VALUES = 1 << 24


def check_rows(origin: object, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{origin} has more than {MAX_ROWS:,} rows, the limit; use a random sample of them")


def check_table_size(origin: object, rows: int, columns: int) -> None:
    check_rows(origin, rows)
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "remove some, or save the numbers as an .npz file"
        )
    if rows * columns > MAX_CELLS:
        raise InputError(f"{origin} has more than {MAX_CELLS:,} cells, the limit; use fewer rows or columns")


def check_unpacked_size(origin: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{origin} holds more than {MAX_FILE_BYTES / (1 << 30):g} GiB unpacked, the limit; use a random "
            "sample of its rows, or a torch Dataset, which need not fit in memory"
        )


def check_archive_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))


def check_row_shape(origin: object, shape: tuple[int, ...]) -> None:
    if not 1 <= math.prod(shape) <= MAX_ROW_VALUES:
        raise InputError(f"{origin}: a row has shape {shape}, but must hold 1 to {MAX_ROW_VALUES:,} values")
