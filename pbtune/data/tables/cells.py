"""One column as texts. Every format passes through this form, so all are read by the same rules."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.common.spelling import BOOLEAN_DIGITS, canonical, is_plain_number, quoted, tidy
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError

# Put before a number that its source stored as a number: its point is a decimal point in any locale.
# Unicode sets this code point aside for a program's internal use.
TYPED = "\ufdd0"

# In any letter case. They include all that pandas takes for missing, so a DataFrame agrees with its file.
USUAL_MISSING = (
    *("?", "-", "--", "\u2013", "\u2014", ".", "\\n", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat"),
    *("null", "(null)", "none", "missing", "#n/a", "#n/a n/a", "#na", "#null!", "#div/0!", "#value!"),
    *("#num!", "#ref!", "#name?", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"),
)
UNREADABLE = (pa.ArrowException, TypeError, ValueError, ArithmeticError)  # what a column of lists or objects raises
_NESTED = (list, dict, set, tuple, np.ndarray)
_STACKED_CELLS, _FEWEST_STACKED = 1 << 16, 8  # longer columns gain nothing


@dataclass(frozen=True, kw_only=True)
class Cells:
    """One column's cells as texts. Work is done once for each distinct cell: row i holds `texts[which[i]]`."""

    grid: Grid
    name: str
    texts: pa.Array
    which: np.ndarray
    counts: np.ndarray
    is_typed: np.ndarray
    is_missing: np.ndarray
    stack: "tuple[Cells, np.ndarray] | None" = None  # the cells that it is a part of, and its texts' places there
    _passed: dict[object, np.ndarray] = field(default_factory=dict, init=False)

    def rows(self, chosen: np.ndarray) -> int:
        return int(self.counts[chosen].sum())

    def at(self, rows: np.ndarray | slice) -> "Cells":
        """Return the cells of these rows, without the texts that only others have. `locate` is then of no use."""
        which, used = pd.factorize(self.which[rows].astype(np.intp))
        return replace(
            self,
            texts=self.texts.take(used),
            which=which,
            counts=np.bincount(which),
            is_typed=self.is_typed[used],
            is_missing=self.is_missing[used],
            stack=(self, used),
        )

    def matching(self, pattern: str) -> np.ndarray:
        return self.passing(matches, pattern) & ~self.is_missing

    def holding(self, mark: str) -> np.ndarray:
        """Return the cells in which this mark was written out."""
        return self.passing(_contains, mark) & ~(self.is_missing | self.is_typed)

    def passing(self, test: Callable[[pa.Array, str], np.ndarray], text: str) -> np.ndarray:
        """Mark the texts that pass a test.

        A test is run once for a whole stack, since a pattern takes long to compile.
        """
        if (test, text) not in self._passed:
            stack = self.stack
            self._passed[test, text] = stack[0].passing(test, text)[stack[1]] if stack else test(self.texts, text)
        return self._passed[test, text]

    @cached_property
    def plain_values(self) -> np.ndarray | None:
        """Return the value of each text, if all are finite numbers that are written as programs write them."""
        if self.stack and (values := self.stack[0].plain_values) is not None:
            return values[self.stack[1]]
        try:
            values = pc.if_else(pa.array(self.is_missing), "nan", self.texts).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        return values if (np.isfinite(values) | self.is_missing).all() else None

    def locate(self, row: int) -> str:
        return f"{self.grid.origin}, row {self.grid.row_numbers[row]}, column {quoted(self.name)}"

    def first(self, chosen: np.ndarray) -> str:
        """Return the place and text of the first chosen cell, to open a message with."""
        row = int(np.argmax(chosen[self.which]))
        return f"{self.locate(row)}: {quoted(self.texts[int(self.which[row])].as_py())}"


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return _mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _contains(texts: pa.Array, mark: str) -> np.ndarray:
    return _mask(pc.match_substring(texts, mark))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        return "" if value != value else TYPED + str(value).removesuffix(".0")
    if isinstance(value, _NESTED):
        raise TypeError(f"a cell holds a {type(value).__name__}")
    return value.decode() if isinstance(value, bytes) else str(value)


def read_cells(grid: Grid, position: int, missing: tuple[str, ...] | None, *, as_numbers: bool = False) -> Cells:
    """Read a column's cells. With `as_numbers`, durations are given in seconds."""
    name = grid.names[position]
    try:
        column = as_arrow(grid.columns[position])
        if as_numbers and pa.types.is_duration(column.type):
            column = pa.chunked_array([column.to_numpy() / np.timedelta64(1, "s")])
        texts, which, is_numeric = _distinct_texts(column)
    except UNREADABLE as error:
        raise InputError(_why_unreadable(grid, position, error)) from error
    is_typed = _mask(pc.starts_with(texts, TYPED)) | is_numeric
    texts = pc.utf8_trim_whitespace(pc.utf8_ltrim(texts, TYPED))
    if not (is_plain := _mask(pc.ascii_is_printable(texts))).all():
        tidied = pa.array(map(tidy, texts.filter(~is_plain).to_pylist()), texts.type)
        texts = pc.replace_with_mask(texts, pa.array(~is_plain), tidied)
    return Cells(
        grid=grid,
        name=name,
        texts=texts,
        which=which,
        counts=np.bincount(which, minlength=len(texts)),
        is_typed=is_typed,
        is_missing=_find_missing(texts, missing),
    )


def _why_unreadable(grid: Grid, position: int, error: Exception) -> str:
    """Say why a column has no cells that a network could take. Most often it holds lists."""
    column = f"column {quoted(grid.names[position])}"
    with suppress(*UNREADABLE):
        for number, stored in zip(grid.row_numbers, grid.columns[position], strict=False):
            cell = stored.as_py() if isinstance(stored, pa.Scalar) else stored
            if not isinstance(cell, _NESTED):
                continue
            place = f"{grid.origin}, row {number}, {column}"
            if grid.target is not None and grid.find([grid.target]) == [position]:
                return (
                    f"{place} holds a list of labels, but a row can have only one label. Give it one as a plain "
                    "value; for several, make a yes-or-no column and a study for each label"
                )
            if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:  # as Hugging Face's datasets stores one
                return f"{place} holds an image or another file; give images as a folder, or as a torch Dataset"
            return f"{place} holds several values in one cell; give each a column, or add this one to data.ignore"
    return f"{grid.origin}, {column} holds neither numbers nor texts ({error}); convert it, or add it to data.ignore"


def read_stacked(grid: Grid, positions: Iterable[int], missing: tuple[str, ...] | None) -> dict[int, Cells]:
    """Read short columns as one long one, so that a wide table costs no more. It leaves the rest to `read_cells`."""
    rows = len(grid.row_numbers)
    step, by_type, found = _STACKED_CELLS // rows, defaultdict(list), {}
    for position in positions if step >= _FEWEST_STACKED else ():
        with suppress(*UNREADABLE):
            if not pa.types.is_duration((column := as_arrow(grid.columns[position])).type):
                by_type[column.type].append((position, column))
    for run in (each[start : start + step] for each in by_type.values() for start in range(0, len(each), step)):
        with suppress(InputError):
            stack = pa.chunked_array([chunk for _, column in run for chunk in column.chunks])
            whole = read_cells(replace(grid, names=[""], columns=[stack]), 0, missing)
            for place, (position, _) in enumerate(run):
                cells = whole.at(slice(place * rows, (place + 1) * rows))
                found[position] = replace(cells, grid=grid, name=grid.names[position])
    return found


def with_boolean_digits(cells: Cells) -> Cells:
    """Return the cells with 1 and 0 in place of true and false."""
    texts = cells.texts
    for word, digit in BOOLEAN_DIGITS.items():
        texts = pc.if_else(pc.equal(pc.ascii_lower(texts), word), digit, texts)
    return replace(cells, texts=texts, stack=None)


def as_arrow(column: Any) -> pa.ChunkedArray:
    if isinstance(column, pd.Series):
        if isinstance(column.dtype, pd.CategoricalDtype | pd.SparseDtype | pd.PeriodDtype | pd.IntervalDtype):
            column = column.astype(object)
        column = pa.array(map(cell_text, column), pa.large_string()) if column.dtype == object else pa.array(column)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _distinct_texts(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray, bool]:
    if pa.types.is_string(column.type):
        column = column.cast(pa.large_string())  # 32-bit offsets end at 2 GiB
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    values, kind = encoded.dictionary, column.type
    if pa.types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    elif pa.types.is_boolean(kind):
        values = pc.if_else(values, "True", "False")
    elif pa.types.is_temporal(kind):
        values = pa.array(map(cell_text, values.to_pylist()), pa.large_string())
    is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return values.cast(pa.large_string()).fill_null(""), encoded.indices.to_numpy(), is_numeric


def _find_missing(texts: pa.Array, declared: tuple[str, ...] | None) -> np.ndarray:
    if declared is None:
        return _mask(pc.is_in(pc.ascii_lower(texts), pa.array(["", *USUAL_MISSING], texts.type)))
    spellings = [tidy(spelling) for spelling in declared]
    is_missing = _mask(pc.is_in(texts, pa.array(["", *spellings], texts.type)))
    for number in filter(is_plain_number, spellings):  # -999 is also written -999.0 and -999,0
        whole, _, fraction = canonical(number).partition(".")
        is_missing |= matches(texts, f"{whole}[.,]{fraction}0*" if fraction else f"{whole}([.,]0{{1,2}}|\\.0+)?")
    return is_missing


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
