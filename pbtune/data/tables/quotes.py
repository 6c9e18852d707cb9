"""Tells the quotes that enclose a cell from bare ones, which belong to its text.

Programs often write tab-separated text without any quoting. A text that begins with a quote would then take in all
the rows up to the next quote. Each row is judged by itself, so it is read alike in any file.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pbtune.errors import SettingError

_TELLING_LINES = 10  # so many lines in a row do not have a row's number of separators by chance
_SIMPLY_QUOTED = re.compile(r'(?:(?:"[^"\t]*+"|[^"\t\n]*+)(?:\t|\n|$))*+')


@dataclass
class BareQuotes:
    """Finds the lines with bare quotes in one file.

    Attributes:
        width: How many cells a row has.
        is_declared: Whether `data.bare_quotes` says that there are such quotes.
        rows: How many rows have had any so far.
    """

    origin: str
    separator: str
    width: int
    is_declared: bool
    rows: int = 0

    @property
    def are_expected(self) -> bool:
        return self.is_declared or self.separator == "\t"

    def escaped(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines, with those that have bare quotes rewritten as the csv module expects them."""
        source, put_back, number = iter(lines), deque[str](), 1

        def next_line() -> str | None:
            return put_back.popleft() if put_back else next(source, None)

        for line in iter(next_line, None):
            taken = [line]
            if '"' in line and self._may_be_bare(line):
                cells = self._quoted_record(taken, iter(next_line, None))
                if self._is_bare(taken, cells, number):
                    put_back.extendleft(reversed(taken[1:]))
                    taken = [self._enclosed(line)]
                    self.rows += 1
            yield from taken
            number += len(taken)

    def _may_be_bare(self, line: str) -> bool:
        """Rule out most lines with quotes quickly."""
        if self.separator == "\t":
            return not _SIMPLY_QUOTED.fullmatch(line)
        return self.is_declared or line.count('"') % 2 == 1

    def _quoted_record(self, taken: list[str], following: Iterator[str]) -> list[str] | None:
        """Read the record that starts at the `taken` line as if its quotes enclosed cells, and add the lines it takes.

        Return None if they cannot, or if the lines that they would enclose are plainly rows.
        """

        def lines() -> Iterator[str]:
            yield taken[0]
            rows, are_all_rows = 1, self._is_row(taken[0])
            for line in following:
                taken.append(line)
                if line.strip():
                    rows += 1
                    are_all_rows &= self._is_row(line)
                if are_all_rows and rows >= _TELLING_LINES:
                    return
                yield line

        padding = rf'" +(?={re.escape(self.separator)}|$)'  # which may follow a closing quote
        unpadded = (re.sub(padding, '"', line) if '" ' in line else line for line in lines())
        with suppress(csv.Error):
            return next(csv.reader(unpadded, delimiter=self.separator, skipinitialspace=True, strict=True))
        return None

    def _is_bare(self, taken: list[str], cells: list[str] | None, number: int) -> bool:
        """Tell whether the quotes in the first of the `taken` lines are plain text. In doubt, the user must say."""
        starts_as_row, *are_rows = [self._is_row(line) for line in taken if line.strip()]
        if self.are_expected and starts_as_row:
            if cells is None or len(cells) != self.width:
                return True
            joins_rows = 2 * sum(are_rows) > len(are_rows)
        else:  # it takes more to tell, since separators other than tabs are common in texts
            joins_rows = all(are_rows) and 1 + len(are_rows) >= _TELLING_LINES
        if joins_rows and not self.is_declared:
            raise SettingError(
                "data.bare_quotes",
                None,
                f'{self.origin}, row {number}: a quote (") opens a cell that takes in the lines below it, though '
                "they look like rows. Set this key to true if the quote is plain text, or to false if the cell has "
                "line breaks; or save the table as Parquet or JSON Lines",
            )
        return joins_rows

    def _is_row(self, line: str) -> bool:
        return line.count(self.separator) + 1 == self.width

    def _enclosed(self, line: str) -> str:
        cells = line.removesuffix("\n").replace('"', '""').split(self.separator)
        return self.separator.join(f'"{cell}"' for cell in cells) + "\n"
