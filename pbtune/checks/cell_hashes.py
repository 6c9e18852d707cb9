"""Hashes of columns and of rows, from which footprints are made. They are stored, so they never change."""

import base64
import hashlib
from functools import cache

import numpy as np

from pbtune.data.inventory import CodedColumn, Inventory

SAMPLED_ROWS = 4096


def encoded(numbers: np.ndarray) -> str:
    """Write whole numbers as one word."""
    return base64.b64encode(numbers.astype(numbers.dtype.newbyteorder("<")).tobytes()).decode()


def decoded(text: str, kind: type[np.unsignedinteger] = np.uint64) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.dtype(kind).newbyteorder("<"))


class RowHasher:
    """Hashes rows in any of their columns. Each column is hashed once."""

    def __init__(self, cells: Inventory) -> None:
        self.cells = cells
        self._of_column = cache(lambda name: mixed(np.ascontiguousarray(cells.columns[name].values).view(np.uint64)))

    def of_rows(self, names: tuple[str, ...]) -> np.ndarray:
        total = np.zeros(len(self.cells), np.uint64)
        for factor, name in zip(mixed(np.arange(len(names), dtype=np.uint64)) | np.uint64(1), names, strict=True):
            total += self._of_column(name) * factor
        return mixed(total)


def is_telling(column: CodedColumn, rows: int) -> bool:
    """Tell whether the first values fall at irregular intervals. Texts count in the order in which they appear."""
    values = column.values[:rows]
    if column.is_text:
        _, first, which = np.unique(values, return_index=True, return_inverse=True)
        values = first[which]
    gaps = np.diff(np.flatnonzero(values[1:] < values[:-1])).tolist()
    return not column.is_serial and len(set(zip(gaps, gaps[1:], gaps[2:], gaps[3:], strict=False))) >= 12


def kinds_in(column: CodedColumn) -> int:
    return len(np.unique(column.values[:SAMPLED_ROWS]))


def order_hash(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]


def shape_hash(values: np.ndarray) -> str:
    return order_hash(np.append(np.packbits(values[1:] < values[:-1]), len(values)))


def target_hash(cells: Inventory) -> str | None:
    column = cells.columns.get(cells.target)
    return order_hash(column.values) if column and (column.values != column.values[0]).any() else None


def tally_of(hashes: np.ndarray) -> str:
    return f"{int(hashes.sum()):016x}"


def mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's output function."""
    state = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))
