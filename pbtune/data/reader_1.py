"""What only reader 1 does, and the warnings of its known faults. Studies of format 1 keep that reader."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import is_plain_number, listed
from pbtune.data.dataset import Schema
from pbtune.data.settings import DataSettings

if TYPE_CHECKING:
    from pbtune.data.tables.encoding import Encoded
    from pbtune.data.tables.grid import Grid

VERSION = 1
_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")


def table_warnings(grid: "Grid", encoded: "Encoded", settings: DataSettings) -> list[Caveat]:
    """Warn of what reader 1 gets wrong of this table."""
    found, named = list(grid.misreadings), grid.find([*settings.categorical, *settings.numeric])
    kinds = {each.name: "numeric" if each.kind == "number" else "categorical" for each in encoded.schema.columns}
    unheeded = [
        grid.names[each]
        for each, role in grid.declared.items()
        if kinds.get(grid.names[each], role) != role and each not in named
    ]
    if unheeded:
        found.append(f"it does not heed that {listed(unheeded)} are stored as categories, durations or an index")
    differing = [name for name, each in encoded.notations.items() if each.thousands == "." and name in kinds]
    if differing and settings.decimal is None:
        found.append(f"in {listed(differing)} it read 2.500 as 2500, but may read it as 2.5 in a table to predict on")
    return [
        Caveat(WarningId.MISREAD_TABLE, f"This study keeps reader 1, which has a known fault here: {each}.")
        for each in found
    ]


def header_warnings(schema: Schema) -> list[Caveat]:
    """Warn if the columns' names look like a row of data, which reader 1 took for the header."""
    names = [each.name for each in schema.columns if each.kind == "number"]
    # Numbers that do name columns, such as years or wavelengths, come in order.
    numbers = list(map(float, names)) if all(map(is_plain_number, names)) else []
    if sorted(numbers) not in (numbers, numbers[::-1]):
        text = "This study keeps reader 1, and its columns' names look like data: it may have lost its first row."
        return [Caveat(WarningId.MISREAD_TABLE, text)]
    return []


def are_splits(folders: Iterable[str]) -> bool:
    return all(name.lower() in _SPLITS for name in folders)


def train_and_test(folders: dict[str, set[str]]) -> tuple[str | None, str | None]:
    """Return the folders of training and of test images, given each folder with its sub-folders."""
    nested = sorted(name for name, inside in folders.items() if inside)
    train = next((name for name in nested if name.lower() in ("train", "training")), None)
    test = next((name for name in nested if name.lower() in ("test", "testing")), None)
    return (train, test) if test or are_splits(folders) else (None, None)


def dataset_classes(dataset: Any, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names that a torch Dataset has for its numbered classes, or else the numbers."""
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None) is not None:
        return classes
    named = tuple(map(str, names))
    return named if classes == tuple(map(str, range(len(named)))) and len(set(named)) == len(named) else classes
