"""Images whose labels, and whatever else is known of them, are in a table that names their files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pbtune.common.spelling import canonical, counted, is_plain_number, listed, quoted, tidy
from pbtune.data.annotations import Annotation, Named
from pbtune.data.dataset import Clue, Column, Schema
from pbtune.data.images.image_files import (
    HIDDEN,
    SUFFIXES,
    Listing,
    Parts,
    Split,
    is_image_name,
    list_images,
    split_named,
)
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import read_cells
from pbtune.data.tables.clues import read_clues
from pbtune.data.tables.columns import holds_texts, require_targets
from pbtune.data.tables.encoding import encode_by_schema, read_annotations
from pbtune.data.tables.grid import Grid, Request
from pbtune.data.tables.table import is_json_lines, is_table, read_grid
from pbtune.data.text_encoding import EncodingError
from pbtune.errors import InputError, SettingError

_NEARBY_FOLDERS, _TRIED_NAMES = 200, 100


class ImageFinder:
    """Finds the image files that names stand for. It looks below `root`, which is listed only if a name needs it."""

    def __init__(self, root: Path, listing: Listing | None = None) -> None:
        self.root, self._listing = root, listing

    @cached_property
    def stems(self) -> set[str]:
        """Return the names, without endings, of the listed images; or else of those that can be
        found at little cost.
        """
        names = (parts[-1] for parts in self._listing.images) if self._listing else self._nearby_names()
        return set(map(stem_of, names))

    def _nearby_names(self) -> Iterator[str]:
        folders = [self.root]
        for folder in folders:  # breadth first
            with suppress(OSError):
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    if is_image_name(entry.name):
                        yield entry.name
                    elif len(folders) < _NEARBY_FOLDERS and not entry.name.startswith(HIDDEN) and entry.is_dir():
                        folders.append(Path(entry.path))

    def find(self, names: Sequence[str], start: Path, split: Split | None) -> list[list[Parts]]:
        """Return the files that each name may mean. One that is a path from the folder `start` means that file.

        Where splits number their images alike, all names are taken to be of `split`.
        """
        texts = [name.replace("\\", "/") for name in names]
        found = [self._at_path(start, text) or self._by_ending(text) for text in texts]
        if split is None or all(len(files) < 2 for files in found):
            return found
        present = {_split_of(parts) for files in found for parts in files}
        wanted = split if split in present else "test" if split == "unlabelled" else None
        return (
            [[parts for parts in files if _split_of(parts) == wanted] for files in found]
            if wanted in present
            else found
        )

    def finds_any(self, names: Sequence[str], start: Path) -> bool:
        """Tell whether any name is that of an image.

        It tries a sample, and lists the root only for names that are known to be near.
        """
        near = [name for name in names if stem_of(name) in self.stems]
        paths = (self._at_path(start, name.replace("\\", "/")) for name in names[:: 1 + len(names) // _TRIED_NAMES])
        return any(paths) or any(self.find(near[:_TRIED_NAMES], start, None))

    def _at_path(self, start: Path, text: str) -> list[Parts]:
        for folder in dict.fromkeys((start, self.root)) if is_image_name(text) else ():
            if os.path.isfile(path := folder / text):  # noqa: PTH113 (which, unlike pathlib's, takes any text)
                parts = Path(os.path.relpath(path, self.root)).parts
                # Above a linked folder lies something else than its path says.
                return [Path(os.path.relpath(path.resolve(), self.root.resolve())).parts if ".." in parts else parts]
        return []

    def _by_ending(self, text: str) -> list[Parts]:
        if not text or not self.stems:
            return []
        endings, parts = self._endings, [part for part in text.split("/") if part not in ("", ".", "..")]
        if found := endings.get("/".join(parts)) or endings.get(canonical(text)):
            return found
        # A path from another machine ends in the whole path below the root.
        for start in range(1, len(parts)):
            if found := [each for each in endings.get("/".join(parts[start:]), ()) if len(each) == len(parts) - start]:
                return found
        return []

    @cached_property
    def _endings(self) -> dict[str, list[Parts]]:
        """Return the files by each ending of their paths. A table that was saved again may have 7 for 007."""
        endings: dict[str, list[Parts]] = {}
        for parts in (self._listing or list_images(self.root)).images:
            tails = [tidy("/".join(parts[start:])) for start in range(len(parts))]
            for key in {*tails, *(tail.rpartition(".")[0] for tail in tails), stem_of(parts[-1])}:
                endings.setdefault(key, []).append(parts)
        return endings


def stem_of(name: str) -> str:
    last = tidy(name.replace("\\", "/").rpartition("/")[2])
    return canonical(last.rpartition(".")[0] if is_image_name(last) else last)


def _split_of(parts: Parts) -> Split | None:
    return next(filter(None, map(split_named, parts[:-1])), None)


_TARGET_NAMES = ("label", "labels", "class", "target", "category", "y")
_TRIED_COLUMNS, _TRIED_TABLES, _TRIED_BYTES = 50, 20, 1 << 16
_LISTED_FILES = 20


@dataclass(frozen=True, kw_only=True)
class ImageTable:
    path: Path
    grid: Grid
    columns: list[str]  # those that name images, of which there must be one
    others: list[str]  # those that no setting has a use for
    settings: DataSettings
    finder: ImageFinder
    named_split: Split | None  # the one that its own name says
    split: Split | None  # the one that its images are of, where their names alone do not tell

    def texts(self, name: str) -> list[str]:
        return _texts(self.grid, name)

    @cached_property
    def column(self) -> str:
        if len(self.columns) > 1:
            raise InputError(f"{self.path}: {listed(self.columns)} all name images; put all but one under data.ignore")
        [name] = self.columns
        if self.finder.find([name], self.path.parent, None)[0]:
            raise InputError(f"{self.path} has no header: {quoted(name)} is an image. Add a line such as file,label")
        return name

    @cached_property
    def listing(self) -> Listing:
        """Return the image of each row."""
        names, root = self.texts(self.column), self.finder.root
        found = self.finder.find(names, self.path.parent, self.split)
        where = f"{self.path}, column {quoted(self.column)}"
        if missing := [name for name, files in zip(names, found, strict=True) if not files]:
            raise InputError(
                f"{where}: of {counted(len(names), 'image')}, {len(missing):,} cannot be found below {root}: "
                f"{listed(missing, _LISTED_FILES)}. Add them or remove their rows; if the images are in another "
                "folder, name it as data.root; and if the column is not needed, put it under data.ignore"
            )
        for name, files in zip(names, found, strict=True):
            if len(files) > 1:
                raise InputError(
                    f"{where}: {quoted(name)} may be any of {listed(Listing(root, files).names(), 3)}; write the "
                    "paths in full, or name the images' folder as data.root"
                )
        return Listing(root, [files[0] for files in found])

    @cached_property
    def target(self) -> str:
        if self.settings.target is not None:
            return self.grid.names[self.grid.require("data.target", [self.settings.target])[0]]
        if len(likely := self.likely_targets()) != 1:
            problem = f"name the column with the images' labels. {self.path} has {listed(self.grid.names, 20)}"
            raise SettingError("data.target", None, problem)
        return likely[0]

    @property
    def has_target(self) -> bool:
        return self.settings.target is not None and self.grid.find([self.settings.target]) != [None]

    def likely_targets(self) -> list[str]:
        return self.named_targets() or self.others

    def named_targets(self) -> list[str]:
        return [name for name in self.others if name.lower() in _TARGET_NAMES]

    def labels(self) -> list[str]:
        if repeated := [parts for parts, count in Counter(self.listing.images).items() if count > 1]:
            names = listed(Listing(self.listing.root, repeated).names(), _LISTED_FILES)
            raise InputError(f"{self.path} has several rows for {names}; keep one row, with one label, for each image")
        require_targets(read_cells(self.grid, self.grid.names.index(self.target), self.settings.missing))
        return self.texts(self.target)

    def has_text_labels(self) -> bool:
        return holds_texts(read_cells(self.grid, self.grid.names.index(self.target), self.settings.missing))

    def numbers(self) -> np.ndarray:
        """Return the labels as a regression's targets."""
        self.labels()
        columns = (Column(self.column, "category"),)
        schema = Schema(kind="table", shape=(1,), classes=None, columns=columns, target=self.target)
        return encode_by_schema(self.grid, schema, self.settings, with_target=True).targets

    def contradicts(self, labels: Mapping[str, str]) -> bool:
        """Tell whether it is about most of these files, and no column of it sorts them as their `labels` do."""
        with suppress(InputError):
            own = [labels.get(path) for path in self.listing.paths()]
            columns = (self.texts(name) for name in self.grid.names if name != self.column)
            agrees = any(
                len(set(zip(own, texts, strict=True))) == len(set(own)) == len(set(texts)) for texts in columns
            )
            return 2 * len(own) > len(labels) and None not in own and not agrees
        return False

    def locate(self, row: int) -> str:
        return f"{self.path}, row {self.grid.row_numbers[row]}"

    def annotations(self, named: Named) -> dict[str, Annotation]:
        if self.settings.group and self.grid.find([self.settings.group]) == self.grid.find([self.target]):
            raise SettingError("data.group", self.settings.group, "is also the target")
        return read_annotations(self.grid, named, self.settings)

    def clues(self) -> list[Clue]:
        """Return the images' names and the unused columns, which may show that several images are of one person."""
        unused = set(self.grid.find([self.column, *self.others, *self.settings.ignore]))
        unused -= set(self.grid.find([self.target, self.settings.group or ""]))
        return read_clues(self.grid, sorted(each for each in unused if each is not None), self.settings.missing)

    def describe(self) -> str:
        unused = [name for name in self.others if name != self.target]
        rest = f"; {listed(unused)}: no inputs, unless {quoted(self.column)} is under data.ignore" if unused else ""
        return (
            f"{self.path.name}: {quoted(self.column)} names the images, and {quoted(self.target)} is the target{rest}"
        )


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
    others, own = (
        [name for name in free if name not in (*columns, settings.group, settings.id)],
        split_named(str(place)),
    )
    return ImageTable(
        path=path,
        grid=grid,
        columns=columns,
        others=others,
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
    chosen = [table for table in tables if table.has_target] or tables
    chosen = (
        [table for table in chosen if table.named_split == "train"]
        or [each for each in chosen if not each.named_split]
        or chosen
    )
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


def _texts(grid: Grid, name: str) -> list[str]:
    cells = read_cells(grid, grid.names.index(name), ())
    return list(np.array(cells.texts.to_pylist(), dtype=object)[cells.which])


def _image_columns(grid: Grid, free: list[str], finder: ImageFinder, start: Path, may_be_ordinary: bool) -> list[str]:
    """Return the columns that name images.

    File names go before bare names, which must be nearly all different: labels 0 and 1 do not mean 0.png.
    """
    with_endings, bare = [], []
    for name in free[:_TRIED_COLUMNS]:
        try:
            texts = _texts(grid, name)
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
