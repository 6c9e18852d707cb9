"""Proposes, for `init`, what the columns of a table are for."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import Cells, read_cells
from pbtune.data.tables.grid import Request
from pbtune.data.tables.header import NoHeaderError
from pbtune.data.tables.notation import Numbers
from pbtune.data.tables.saved_datasets import training_part
from pbtune.data.tables.table import read_grid
from pbtune.data.tables.text_columns import holds_free_text
from pbtune.errors import InputError

_MOST_NUMBERED_CLASSES = 30


@dataclass(frozen=True, kw_only=True)
class Proposal:
    target: str
    is_quantity: bool  # rather than a label
    has_header: bool
    text_columns: list[str]  # those that look like free text
    has_only_texts: bool  # as inputs
    unique_columns: list[str]  # those in which each row has a text or a whole number of its own


def propose(path: Path, named: str | None, encoding: str | None = None) -> Proposal:
    """Read a table, and take as its target the named column, or else the last that is no index and not empty."""
    path, request = training_part(path), Request(names=() if named is None else (named,))
    try:
        grid = read_grid(path, DataSettings(encoding=encoding), request)
    except NoHeaderError:
        grid = read_grid(path, DataSettings(header=False, encoding=encoding), request)
    columns = (each for each in reversed(range(len(grid.names))) if grid.declared.get(each) != "index")
    filled = (each for each in columns if grid.has_header or not read_cells(grid, each, None).is_missing.all())
    target = next(filled, 0) if named is None else grid.position_of(named)
    cells = read_cells(grid, target, None, as_numbers=True)
    is_numeric = grid.declared.get(target) != "categorical" and not Numbers(cells).is_text.any()
    texts, unique = list[str](), list[str]()
    for position in (each for each in range(len(grid.names)) if each != target):
        with suppress(InputError):  # `check` says what is wrong
            column = read_cells(grid, position, None)
            texts += [grid.names[position]] if holds_free_text(column) else []
            unique += [grid.names[position]] if _names_each_row(column) else []
    return Proposal(
        target=grid.names[target],
        is_quantity=is_numeric and len(cells.texts) > _MOST_NUMBERED_CLASSES,
        has_header=grid.has_header,
        text_columns=texts,
        has_only_texts=len(texts) == len(grid.names) - 1,
        unique_columns=unique,
    )


def _names_each_row(cells: Cells) -> bool:
    is_unique = len(cells.texts) == len(cells.which) and not cells.is_missing.any()
    return is_unique and not cells.matching(r"-?\d*[.,]\d+").any()
