"""Finds out whether a table names images, and which of the tables in a folder of images has their labels."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pbtune.common.spelling import is_plain_number, listed
from pbtune.data.images.image_files import (
    HIDDEN,
    SUFFIXES,
    ImageFinder,
    Listing,
    Split,
    is_image_name,
    list_images,
    split_named,
    stem_of,
)
from pbtune.data.images.image_tables import ImageTable, written_texts
from pbtune.data.settings import DataSettings
from pbtune.data.tables.formats import is_json_lines, is_table
from pbtune.data.tables.grid import Grid, Request
from pbtune.data.tables.table import read_grid
from pbtune.data.text_encoding import EncodingError
from pbtune.errors import InputError

_TRIED_COLUMNS, _TRIED_TABLES, _TRIED_BYTES = 50, 20, 1 << 16


def image_table(
    path: Path, settings: DataSettings, named: Collection[str], split: Split | None, finder: ImageFinder | None = None
) -> ImageTable | None:
    """Return the table, if a column of it names images. `split` counts only where the table's own name has none."""
    may_be_ordinary = finder is None and not settings.root and split == "train"
    if finder is None:
        root = Path(settings.root) if settings.root else path.parent
        finder = ImageFinder(root, list_images(root) if settings.root and ImageFinder(root).stems else None)
    if not (finder.stems or _mentions_images(path)):  # an ordinary table is not read twice
        return None
    declared = [name for name in (settings.target, *settings.ignore, *settings.categorical, *settings.numeric) if name]
    grid = read_grid(path, settings, Request(names=(*declared, *named), settings_are_hints=split == "test"))
    # An id, or the column of which a group is a part, may be the one that names the files.
    whole = [name for name in named if name != settings.id and (name != settings.group or not settings.group_pattern)]
    taken = grid.find(declared) + grid.find(whole)
    free = [name for position, name in enumerate(grid.names) if position not in taken]
    if not (columns := _image_columns(grid, free, finder, path.parent, may_be_ordinary and len(grid.names) > 2)):
        return None
    place = path.relative_to(finder.root) if path.is_relative_to(finder.root) else Path(path.name)
    own = split_named(str(place))
    return ImageTable(
        path=path,
        grid=grid,
        columns=columns,
        others=[name for name in free if name not in (*columns, settings.group, settings.id)],
        settings=settings,
        finder=finder,
        named_split=own,
        split=own or split,
    )


def label_tables(
    listing: Listing, settings: DataSettings, named: Collection[str], split: Split | None, problems: list[str]
) -> list[ImageTable]:
    """Return the tables, in the folder or one below, that name its images and say more of them."""
    names = [name for name in listing.skipped if name.count("/") < 2 and not Path(name).name.startswith(HIDDEN)]
    # A sample submission's labels are placeholders.
    names = [
        name for name in names if is_table(Path(name)) and not re.search(r"submission|\.(zip|json)$", name.lower())
    ]
    names = [name for name in names if settings.rules.finds_json_labels or not is_json_lines(Path(name))]
    finder, tables = ImageFinder(listing.root, listing), []
    for name in sorted(names, key=lambda name: name.count("/"))[:_TRIED_TABLES]:
        try:
            if (table := image_table(listing.root / name, settings, named, split, finder)) is None:
                problems.append(f"No column of {name} names these images")
            elif table.others or table.has_target:
                tables.append(table)
        except (InputError, OSError) as error:  # it may be no table at all, but a licence
            if isinstance(error, EncodingError) and _mentions_images(listing.root / name):
                raise  # without its labels, the folders would be taken for the classes
            problems.append(str(error))
    return tables


def training_table(tables: list[ImageTable], notes: list[str]) -> ImageTable:
    """Choose the table to train on: by its having the target, and then by the split that its name says."""
    chosen = [table for table in tables if table.has_target] or tables
    for split in ("train", None):
        if of_split := [table for table in chosen if table.named_split == split]:
            chosen = of_split
            break
    if len(chosen) > 1:
        names = listed([str(table.path.relative_to(table.finder.root)) for table in chosen])
        raise InputError(f"{chosen[0].finder.root}: {names} may all hold the images' labels; give one as the source")
    if others := [str(table.path.relative_to(table.finder.root)) for table in tables if table is not chosen[0]]:
        notes.append(f"not used: {listed(others)}; data.test can name a table with labels")
    return chosen[0]


def _mentions_images(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_TRIED_BYTES).lower()
    return any(suffix.encode() in start for suffix in SUFFIXES)


def _image_columns(grid: Grid, free: list[str], finder: ImageFinder, start: Path, may_be_ordinary: bool) -> list[str]:
    """Return the columns that name images.

    File names go before bare names, which must be nearly all different: labels 0 and 1 do not mean 0.png.
    """
    with_endings, bare = [], []
    for name in free[:_TRIED_COLUMNS]:
        try:
            texts = written_texts(grid, name)
        except InputError:  # neither numbers nor texts
            continue
        if 2 * sum(count for text, count in Counter(texts).items() if is_image_name(text)) > len(texts):
            if len(free) == 1 or finder.finds_any(texts, start):
                with_endings.append(name)
        elif 2 * len(finder.stems) > len(texts):
            found = len(finder.stems & set(map(stem_of, set(texts))))
            # An ordinary table's row numbers match any numbered pictures that happen to lie near it.
            is_doubtful = may_be_ordinary and all(map(is_plain_number, texts))
            if found > (max(0.9 * len(texts), len(finder.stems) / 2) if is_doubtful else len(texts) / 2):
                bare.append(name)
    return with_endings or bare
