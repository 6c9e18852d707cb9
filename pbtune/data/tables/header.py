"""Finds the table among the rows of a text file or a worksheet: titles, header, empty rows.

A header that looks like a row of data only ever leads to a question: the user says whether there is a header.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbtune.common.spelling import counted, quoted, tidy
from pbtune.data.limits import check_table_size
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import TYPED, USUAL_MISSING
from pbtune.data.tables.grid import NUMBERED, Grid, Request, column_name, name_key, numbered_names
from pbtune.errors import InputError, SettingError


class NoHeaderError(SettingError):
    """The table seems to have no header, and the settings do not say."""


def holds_data(rows: Sequence[Sequence[str]], names: Sequence[str]) -> bool:
    """Tell whether the first row is like those below it. `names` are the columns that the user expects."""
    wanted, numbers, fitting, recurring = set(map(name_key, names)), list[float](), 0, list[bool]()
    others = [row for row in rows if row != rows[0]]  # a header may be repeated
    are_years, has_label = True, False
    for position, cell in enumerate(rows[0]):
        below = [text for row in others if position < len(row) and (text := _text(row[position]))]
        if not (head := _text(cell)) or not below:
            continue
        values, number = [value for value in map(_number, below) if value is not None], _number(head)
        is_numeric = 2 * len(values) > len(below)
        if number is None and head not in below and (is_numeric or name_key(head) in wanted):
            return False
        recurring.append(head in below)
        has_label |= number is None and head in below
        if number is not None and is_numeric:
            numbers.append(number)
            fitting += 2 * min(values) - max(values) <= number <= 2 * max(values) - min(values)
            are_years &= _is_year(number) and not all(map(_is_year, values))
    steps = [after - before for before, after in pairwise(numbers)]
    is_series = steps == [1] or (len(steps) > 1 and 0 < max(steps) < 1.2 * min(steps))  # pandas' 0, 1, 2; wavelengths
    if steps and not has_label and (are_years or (is_series and (len(steps) > 2 or not all(recurring)))):
        return False
    return 2 * fitting > len(numbers) or 0 < len(recurring) <= 2 * sum(recurring)


def _is_year(number: float) -> bool:
    return number.is_integer() and 1900 <= number <= 2100


def _text(cell: str) -> str:
    text = tidy(cell.removeprefix(TYPED))
    return "" if text.lower() in USUAL_MISSING else text


def _number(text: str) -> float | None:
    """Read a number roughly. The result is never used as a value."""
    if text.count(",") + text.count(".") > 1:  # marks between thousands
        text = text.replace(",", "").replace(".", "")
    with suppress(ValueError):
        return float(text.replace(",", ".").replace(" ", "")) if any(map(str.isdigit, text)) else None
    return None


Record = tuple[int, list[str]]  # a row's number, and its cells
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200_000
_CELLS_PER_BATCH = 100_000
ONE_QUOTED_CELL = (
    "one quoted cell, as a spreadsheet saves a row that it did not split into columns; use the original file, or "
    "split the column (Text to Columns) and save it again"
)
_SAY_IF_HEADER = "Set it to false, and name the columns by number, from 1; or to true, if that row does name them"


@dataclass(frozen=True)
class Header:
    position: int  # among the sampled records
    names_found: int
    usual_width: int


def take_sample(records: Iterator[Record], header_row: int | None) -> list[Record]:
    """Return the first records that are not empty, from the declared header on."""
    sample: list[Record] = []
    cells = 0
    for number, row in records:
        if number >= (header_row or 0) and (sample or any(map(tidy, filter(None, row)))):
            sample.append((number, row))
            cells += len(row)
            if len(sample) >= _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and len(sample) > 5):
                break
    return sample


def find_header(sample: Sequence[Record], names: Sequence[str], header_row: int | None) -> Header:
    """Return the first row that is about as full as the table and has the most of the expected names."""
    filled = [_filled(row) for _, row in sample]
    rows = [(position, row) for position, (_, row) in enumerate(sample) if filled[position]]
    # On a tie the later rows decide, since titles come first.
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]
    fullness = Counter(filled[position] for position, _ in reversed(rows)).most_common(1)[0][0]
    wanted = set(map(name_key, names))
    found = {position: len(wanted & _keys(row)) for position, row in rows}
    if header_row is not None:
        return Header(0, found[0], width)
    full = [position for position, row in rows if 2 * filled[position] > fullness]
    # A short row with an expected name is the header if no full row has one: the rest is then ragged.
    short = [position for position, row in rows if found[position] and filled[position] > 1]
    best = max(full + short, key=lambda position: found[position])
    return Header(best, found[best], width)


def build_grids(
    origin: str,
    records: Iterator[Record],
    settings: DataSettings,
    request: Request,
    *,
    separator: str | None,
    notes: list[str],
) -> Iterator[Grid]:
    """Build a table from its records, whole or in the pieces that the request asks for.

    `separator` is None for a worksheet, whose rows end at their last filled cell.
    """
    header_row = None if request.settings_are_hints else settings.header_row
    sample = take_sample(records, header_row)
    if header_row is not None and (not sample or sample[0][0] != header_row):
        raise SettingError("data.header_row", header_row, f"that row of {origin} is empty or does not exist")
    if not sample:
        raise InputError(f"{origin} is empty")
    check_table_size(origin, 0, max(len(row) for _, row in sample))
    header, misreadings = find_header(sample, request.names, header_row), []
    if settings.header is not False and header_row is None and not request.settings_are_hints:
        likeliest, is_data = _likeliest_header(sample, header, request.names)
        is_data = is_data and settings.header is None
        if settings.rules.checks_header and is_data:
            problem = f"{origin} seems to have no header: row {sample[likeliest.position][0]} looks like those below it"
            raise NoHeaderError("data.header", None, f"{problem}. {_SAY_IF_HEADER}")
        if settings.rules.checks_header:
            header = likeliest
        elif is_data or likeliest != header:
            misreadings.append(f"it takes row {sample[header.position][0]} for the header, which looks like data")
    position, cells = header.position, sample[header.position][1]
    texts, first_row = [tidy(cell.removeprefix(TYPED)) for cell in cells], position + 1
    has_header = settings.header is not False or all(text.startswith(NUMBERED) for text in texts)
    if request.header_is_optional and not header.names_found and all(map(_is_value, texts)):
        texts, first_row = [str(position + 1) for position in range(len(texts))], position
    elif not has_header:
        texts, cells = numbered_names(header.usual_width if separator else max(len(row) for _, row in sample)), []
        has_titles = not request.settings_are_hints and header_row is None
        first_row = position = _first_data(sample, len(texts), separator) if has_titles else 0
    number = sample[position][0]
    if number > 1 or not has_header:
        title = f", from {quoted(' '.join(sample[0][1]).replace(TYPED, '').strip())}" if position else ""
        skipped = f"; skipped {counted(number - 1, 'row')} above it{title}" if number > 1 else ""
        notes.append(f"{'header in' if has_header else 'no header: the data starts in'} row {number}{skipped}")

    has_target = settings.target is not None and name_key(settings.target) in map(name_key, texts)
    body = _Body(origin, texts, separator, header.usual_width)
    request = replace(request, keeps_empty_rows=request.keeps_empty_rows and not has_target)
    for _ in body.read(chain(sample[first_row:], records), cells, request):
        if body.empty_rows:
            notes.append(f"skipped {counted(body.empty_rows, 'empty row')}")
        columns, row_numbers = body.take()
        kept = [position for position, text in enumerate(texts) if text or _has_text(columns[position])]
        if len(kept) < len(texts):
            notes.append(f"skipped {counted(len(texts) - len(kept), 'column')} with no name and no values")
        yield Grid(
            origin=origin,
            names=[column_name(texts[position], position) for position in kept],
            columns=[columns[position] for position in kept],
            row_numbers=row_numbers,
            separator=separator,
            has_header=has_header,
            notes=notes,
            misreadings=misreadings,
        )


def _likeliest_header(sample: Sequence[Record], found: Header, names: Sequence[str]) -> tuple[Header, bool]:
    """Return the likeliest header row, and whether it looks like data.

    An expected name may have been found as a value, far down the table.
    """
    first, rows = find_header(sample, (), None), [row for _, row in sample]
    is_data = holds_data(rows[found.position :], names)
    if first.position != found.position and (is_data or all(map(_is_value, names))):
        starts_with_data = holds_data(rows[first.position :], names)
        return first if is_data or starts_with_data else found, starts_with_data
    return found, is_data


def _first_data(sample: Sequence[Record], width: int, separator: str | None) -> int:
    """Return the position of the first row of data.

    In a text file, a row with all its cells is no title, however many of them are empty.
    """
    if separator is None:
        return find_header(sample, (), None).position
    return next(position for position, (_, row) in enumerate(sample) if len(row) == width)


class _Body:
    """The rows below the header, packed into Arrow arrays a batch at a time to keep memory low."""

    def __init__(self, origin: str, header: list[str], separator: str | None, usual_width: int) -> None:
        self.origin, self.width, self.separator, self.usual_width = origin, len(header), separator, usual_width
        self.named_width = max((position + 1 for position, text in enumerate(header) if text), default=0)
        self.batches: list[list[pa.Array]] = [[] for _ in header]
        self.row_numbers: list[np.ndarray] = []
        self.rows = self.empty_rows = 0

    def read(self, records: Iterator[Record], header: list[str], request: Request) -> Iterator[None]:
        """Read the records, and pause after each piece that is to be taken."""
        batch: list[Record] = []
        held_back: list[int] = []  # empty rows, which count only if another row follows them
        batch_rows = max(128, _CELLS_PER_BATCH // self.width)
        for number, row in records:
            if not (row and (row[0].strip() or "".join(row).strip())):
                self.empty_rows += 1
                is_blank_line = self.separator is not None and len(row) < self.width
                if request.keeps_empty_rows and not is_blank_line:
                    held_back.append(number)
                continue
            if held_back:
                batch += [(empty, [""] * self.width) for empty in held_back]
                held_back.clear()
            if row == header and not all(map(_is_value, row)):
                raise InputError(f"{self.origin}, row {number} repeats the header; remove it")
            batch.append((number, row if len(row) == self.width else self._fit(number, row)))
            if len(batch) >= batch_rows:
                self._pack(batch)
                batch = []
                if request.piece_cells and sum(map(len, self.row_numbers)) * self.width >= request.piece_cells:
                    yield
        if batch or self.row_numbers or not self.rows:
            self._pack(batch)
            yield

    def take(self) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        """Return the columns and the numbers of the rows that were read since the last call."""
        columns = [pa.chunked_array(batches, pa.large_string()) for batches in self.batches]
        numbers = np.concatenate(self.row_numbers)
        self.batches, self.row_numbers = [[] for _ in columns], []
        return columns, numbers

    def _fit(self, number: int, row: list[str]) -> list[str]:
        # In a text file, one row with a spare empty cell may have been shifted by a stray separator.
        is_usual = self.separator is None or self.named_width <= len(row) <= max(self.width, self.usual_width)
        if is_usual and not _filled(row[self.width :]):
            return row[: self.width] + [""] * (self.width - len(row))
        if self.separator and _filled(row) == 1 and 1 < self.named_width <= row[0].count(self.separator) + 1:
            raise InputError(f"{self.origin}, row {number}: the whole row is {ONE_QUOTED_CELL}")
        remedy = "name the last column in the header, or clear the cell"
        if self.separator is not None:
            remedy = "mend or remove the row, and put quotes around a cell that holds the separator"
        raise InputError(
            f"{self.origin}, row {number} has {counted(len(row), 'cell')}, but the header has "
            f"{self.named_width} (the row starts with {quoted(row[0].removeprefix(TYPED))}); {remedy}. If "
            "the header was misjudged, set data.header_row or data.separator"
        )

    def _pack(self, batch: list[Record]) -> None:
        self.rows += len(batch)
        check_table_size(self.origin, self.rows, self.width)
        self.row_numbers.append(np.array([number for number, _ in batch], dtype=np.int64))
        cells = pa.array(list(chain.from_iterable(row for _, row in batch)), pa.large_string())
        cells = cells.take(np.arange(len(cells)).reshape(-1, self.width).T.ravel())
        for position, batches in enumerate(self.batches):
            batches.append(cells.slice(position * len(batch), len(batch)))


def _filled(row: list[str]) -> int:
    return len(row) - row.count("") if _is_tidy(row) else sum(1 for cell in row if tidy(cell))


def _keys(row: list[str]) -> set[str]:
    if _is_tidy(row):
        return set(name_key("\n".join(row)).split("\n"))
    return {name_key(cell.removeprefix(TYPED)) for cell in row}


def _is_tidy(row: list[str]) -> bool:
    """Tell whether this is the usual case, in which a long row can be handled as one text."""
    return (text := "".join(row)).isascii() and text.isprintable() and " " not in text


def _has_text(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py())


def _is_value(text: str) -> bool:
    try:
        float(text.removeprefix(TYPED).replace(",", ".") or "nan")
    except ValueError:
        return False
    return True
