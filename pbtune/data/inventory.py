"""Every cell of a source as a number that no file format or setting changes, so that its rows can be known again."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pbtune.common.hashing import digest
from pbtune.common.spelling import canonical, folded, is_plain_number
from pbtune.common.threads import map_in_threads
from pbtune.data.dataset import Dataset, category_code
from pbtune.data.tables.grid import Grid, name_key

if TYPE_CHECKING:
    from pbtune.data.source_rows import SourceRows

WHOLE_ROW, FILE = "(row)", "(file)"
_MOST_ENTRIES = 64  # of an array's row, that count as columns of their own
_SAMPLED_CELLS = 2000


@dataclass(frozen=True)
class CodedColumn:
    """One column, with a float for each cell: a number, or the code of a text.

    Attributes:
        is_text: Whether the floats are codes, whose order means nothing.
        is_serial: Whether it only numbers the rows, as other data may do in the same way.
    """

    values: np.ndarray
    is_text: bool = False
    is_serial: bool = False

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "CodedColumn":
        """Keep whole numbers, and round the others to float32: a program that saves them may change the last digits."""
        numbers = numbers.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32)) + 0.0
            values[np.isnan(values)] = np.nan  # one bit pattern
            return cls(values, is_serial=_numbers_the_rows(values))

    @classmethod
    def of_codes(cls, codes: np.ndarray, different_texts: Sequence[str]) -> "CodedColumn":
        """Take a column of texts. It is serial if they differ only in their digits, as `img_7.png` and dates do."""
        sample = different_texts[:_SAMPLED_CELLS]
        forms = {re.sub(r"\d+", "", text) for text in sample}
        is_serial = len(different_texts) > 0.9 * len(codes) and 5 * len(forms) <= len(sample)
        return cls(codes, is_text=True, is_serial=is_serial)


@dataclass(frozen=True)
class Inventory:
    """The cells of some rows.

    Attributes:
        columns: All of the source's, by the keys of their names.
        inputs: The names of those that a model takes.
        target: The name of the one that it predicts.
        units: A hash of the name of each row's unit, where units have names of their own.
    """

    columns: dict[str, CodedColumn]
    inputs: tuple[str, ...]
    target: str
    units: np.ndarray | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).values)

    def at(self, rows: np.ndarray | slice) -> "Inventory":
        columns = {name: replace(each, values=each.values[rows]) for name, each in self.columns.items()}
        return replace(self, columns=columns, units=None if self.units is None else self.units[rows])

    def digest(self) -> str:
        """Hash all the cells. The names and the order of the columns do not count, nor does how images are decoded."""
        own = [each for name, each in self.columns.items() if name != WHOLE_ROW or FILE not in self.columns]
        return digest(sorted(hashlib.sha256(np.ascontiguousarray(each.values).data).hexdigest() for each in own))


def inventory_of(dataset: Dataset, *, test: bool = False) -> Inventory:
    """List the cells of a source's training rows, or of its test set, as they were before any copy was dropped."""
    origin, end = dataset.origin, dataset.given_training_rows
    rows = slice(end, None) if test else slice(end)
    grid = origin.tables[test] if len(origin.tables) > test else None
    columns = _table_columns(grid, origin.decimal) if grid else {}
    keys = dict(zip(grid.names, columns, strict=True)) if grid else {}
    target = keys.get(dataset.schema.target or "", "y")
    if dataset.schema.columns:
        inputs = tuple(keys.get(each.name, name_key(each.name)) for each in dataset.schema.columns)
        return Inventory(columns, inputs, target)
    if grid is None:
        columns[target] = _labels(dataset.targets[rows], dataset.schema.classes)
    return _beside_array(columns, target, dataset.inputs[rows], origin.images[test].paths() if origin.images else ())


def inventory_of_given(rows: "SourceRows", array: np.ndarray | None) -> Inventory:
    """List the cells of the rows that a given model is measured on. `array` is what it takes, if that is no table."""
    columns = _table_columns(rows.grid, rows.settings.decimal)
    keys, [position] = list(columns), rows.grid.find([rows.settings.target or "y"])
    target = "y" if position is None else keys[position]
    if array is None or array.dtype.kind not in "biuf":
        return Inventory(columns, tuple(keys[each] for each in rows.inputs), target)
    return _beside_array(columns, target, array, rows.files)


def _table_columns(grid: Grid, decimal: str | None) -> dict[str, CodedColumn]:
    """Code every column, under a name that survives another spelling. Names that are nearly alike keep their own."""
    from pbtune.data.tables.typed_columns import inventory_column  # it loads pandas

    alike = Counter(map(name_key, grid.names))
    keys = [name_key(name) if alike[name_key(name)] == 1 else name for name in grid.names]
    return {key: inventory_column(grid, position, decimal) for position, key in enumerate(keys)}


def _beside_array(columns: dict[str, CodedColumn], target: str, array: np.ndarray, files: Sequence[str]) -> Inventory:
    """Add an array's entries as columns if its rows are short, and otherwise a code for each whole row."""
    own = {}
    if array.ndim == 2:
        entries = np.array(array[:, :_MOST_ENTRIES]).T
        own = {f"({position})": CodedColumn.of_numbers(each) for position, each in enumerate(entries)}
    inputs = tuple(own)
    if array.ndim != 2 or array.shape[1] > _MOST_ENTRIES:
        kind = np.uint8 if array.dtype == np.uint8 else np.float32
        own[WHOLE_ROW] = _codes(hashlib.sha256(np.asarray(row, kind).tobytes()).digest() for row in array)
        inputs = (WHOLE_ROW,)
    if files:
        own[FILE] = _codes(map_in_threads(lambda path: hashlib.sha256(Path(path).read_bytes()).digest(), files, 64))
    return Inventory(columns | own, inputs, target)


def _codes(digests: Iterable[bytes]) -> CodedColumn:
    words = np.frombuffer(b"".join(each[:8] for each in digests), ">u8")
    return CodedColumn((words >> np.uint64(12)).astype(np.float64), is_text=True)


def _labels(targets: np.ndarray, classes: tuple[str, ...] | None) -> CodedColumn:
    """Code the targets as a table's column of them would be."""
    if classes is None:
        return CodedColumn.of_numbers(targets)
    texts = [folded(canonical(name)) for name in classes]
    if all(map(is_plain_number, texts)):
        return CodedColumn.of_numbers(np.array(list(map(float, texts)))[targets])
    return CodedColumn(np.array(list(map(category_code, texts)))[targets], is_text=True)


def _numbers_the_rows(values: np.ndarray) -> bool:
    """Tell whether nearly all values differ, and are dense or rising whole numbers, or go up in equal steps."""
    start = values[:_SAMPLED_CELLS]
    if len(start) < 3 or len(np.unique(start)) <= 0.9 * len(start):
        return False
    steps = np.diff(start)
    if (start == np.floor(start)).all():
        return bool((steps >= 0).all() or np.ptp(values) < 2 * len(values))
    return bool(np.allclose(steps, steps[0], rtol=0.05, atol=0))
