"""Refuses a table that a trained network cannot read, and names every column that is the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pbtune.common.spelling import listed
from pbtune.data.categories import NEW_SHARE, respelt
from pbtune.data.dataset import Schema
from pbtune.data.new_rows import FittedSchema, unread_spellings
from pbtune.data.tables.cells import Cells
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError

_MOST_CAUSES = 10


class Causes:
    """What is wrong with each column, so that all can be mended in one go."""

    def __init__(self) -> None:
        self.errors: dict[str, InputError] = {}

    @contextmanager
    def noted(self, column: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.setdefault(column, error)

    def refuse(self, grid: Grid) -> None:
        errors, others = [*self.errors.values()][:_MOST_CAUSES], [*self.errors][_MOST_CAUSES:]
        if len(errors) > 1:
            lines = [str(error).replace(f"{grid.origin}, ", "", 1) for error in errors]
            lines += [f"and {listed(others, 200)}"] if others else []
            raise InputError(
                "\n".join([f"{grid.origin} has {len(self.errors):,} columns that cannot be read:", *lines])
            )
        if errors:
            raise errors[0]


@dataclass
class _Tally:
    """How many of a column's cells were read, and how many of them the network knows."""

    rows: int = 0
    present: int = 0
    known: int = 0
    unread: int = 0
    first_unread: str = ""


class CategoryReader:
    """Respells categories as the network knows them, and refuses a table with too many that it does not know.

    It judges all pieces of a table together, since a sorted file bunches its new categories.
    """

    def __init__(self, schema: Schema) -> None:
        self._steps = schema.vocabularies if isinstance(schema, FittedSchema) else {}
        self._tallies: dict[tuple[int, str], _Tally] = {}

    def read(self, inputs: np.ndarray, spellings: np.ndarray, categories: dict[int, Cells]) -> None:
        for position, step in self._steps.items():
            cells, column = categories[position], inputs[:, position]
            codes = np.full(len(cells.texts), np.nan)
            codes[cells.which] = column
            column[:] = respelt(column, step.aliases(spellings))
            known, present = step.count_known(column)
            is_unread = unread_spellings(step, cells.texts, codes)
            tally = self._tallies.setdefault((position, cells.name), _Tally())
            tally.rows += len(column)
            tally.present += present
            tally.known += known
            if unread := cells.rows(is_unread):
                tally.unread += unread
                tally.first_unread = tally.first_unread or cells.first(is_unread)

    def refuse_strays(self, grid: Grid) -> None:
        causes = Causes()
        for (position, name), tally in self._tallies.items():
            step = self._steps[position]
            with causes.noted(name):
                if tally.unread > NEW_SHARE * tally.rows:
                    raise InputError(
                        f"{tally.first_unread} is spelt otherwise than in training, where this network learnt "
                        f"{step.describe()}; spell the column as the training table does"
                    )
                step.require_known(tally.known, tally.present, name, grid.origin)
        causes.refuse(grid)
