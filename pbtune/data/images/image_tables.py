"""Images whose labels, and whatever else is known of them, are in a table that names their files."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pbtune.common.spelling import counted, listed, quoted
from pbtune.data.annotations import Annotation, Named
from pbtune.data.dataset import Clue
from pbtune.data.images.image_files import ImageFinder, Listing, Split
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import Cells, read_cells
from pbtune.data.tables.clues import read_clues
from pbtune.data.tables.columns import holds_texts, require_targets
from pbtune.data.tables.encoding import NOT_A_TARGET, read_annotations
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.typed_columns import numbers_of
from pbtune.errors import InputError, SettingError

_TARGET_NAMES = ("label", "labels", "class", "target", "category", "y")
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
        names, root = written_texts(self.grid, self.column), self.finder.root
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
        require_targets(self._label_cells)
        return written_texts(self.grid, self.target)

    @cached_property
    def _label_cells(self) -> Cells:
        return read_cells(self.grid, self.grid.names.index(self.target), self.settings.missing)

    def has_text_labels(self) -> bool:
        return holds_texts(self._label_cells)

    def numbers(self) -> np.ndarray:
        """Return the labels as a regression's targets."""
        self.labels()
        cells = read_cells(self.grid, self.grid.names.index(self.target), self.settings.missing, as_numbers=True)
        return numbers_of([cells], self.settings.decimal, NOT_A_TARGET, is_hint=True)[0]

    def contradicts(self, labels: Mapping[str, str]) -> bool:
        """Tell whether it is about most of these files, and no column of it sorts them as their `labels` do."""
        with suppress(InputError):
            own = [labels.get(path) for path in self.listing.paths()]
            columns = (written_texts(self.grid, name) for name in self.grid.names if name != self.column)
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


def written_texts(grid: Grid, name: str) -> list[str]:
    """Return a column's text in each row, with none taken for missing."""
    cells = read_cells(grid, grid.names.index(name), ())
    return list(np.array(cells.texts.to_pylist(), dtype=object)[cells.which])
