"""Records how a training table was written, and reads later tables by that dialect."""

from dataclasses import replace

from pbtune.common.spelling import counted
from pbtune.data.dialect import Dialect, Notation
from pbtune.data.settings import DataSettings
from pbtune.data.tables.grid import Grid, numbered_names
from pbtune.errors import InputError


def only_mark(notations: dict[str, Notation]) -> str | None:
    used = {each.decimal for each in notations.values()} - {None}
    return used.pop() if len(used) == 1 else None


def dialect_of(grid: Grid, notations: dict[str, Notation], settings: DataSettings) -> Dialect:
    """Record how a table was written. A column that showed no decimal mark has the table's."""
    usual = Notation(settings.decimal or only_mark(notations) or ("." if grid.has_points_by_custom else None))
    return Dialect(
        notations={name: each if each.decimal else usual for name, each in notations.items()},
        encoding=grid.encoding,
        separator=grid.separator,
        numbered_columns=None if grid.has_header else len(grid.names),
        target_position=None if grid.has_header else grid.find([settings.target or ""])[0],
    )


def as_trained(grid: Grid, dialect: Dialect) -> Grid:
    """Return a later table, whose columns have the numbers and the notations that they had in training."""
    count = len(grid.names)
    if dialect.numbered_columns and (not grid.has_header or grid.names == list(map(str, range(count)))):
        names, target = numbered_names(dialect.numbered_columns), dialect.target_position
        # A worksheet's rows end at their last filled cell, so a short one may have its target after all.
        is_worksheet = not grid.has_header and grid.separator is None
        if count == len(names) - 1 and target is not None and (target == count or not is_worksheet):
            del names[target]
        if count != len(names):
            raise InputError(
                f"{grid.origin} has {counted(count, 'column')} and no header; it needs the {len(names):,} of the "
                "training table, in their order, of which a text file may leave out the target"
            )
        grid = replace(grid, names=names, has_header=False)
    is_alike, notations = grid.separator in (dialect.separator, None) or count == 1, {}
    for position, each in zip(grid.find(list(dialect.notations)), dialect.notations.values(), strict=True):
        if position is not None:
            is_binding = each.is_binding or is_alike or (grid.has_points_by_custom and each.decimal == ".")
            notations[grid.names[position]] = replace(each, is_binding=is_binding)
    return replace(grid, notations=notations)
