"""Image files as a data set, with their labels in folders or in a table; and as rows to predict on."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from pbtune.common.caveats import Caveat, WarningId, announce
from pbtune.common.spelling import counted, listed, quoted
from pbtune.data.annotations import NOTHING_NAMED, Named, joined
from pbtune.data.dataset import Dataset, Origin, Schema
from pbtune.data.images.class_folders import (
    LAYOUTS,
    ClassFolders,
    are_numbered,
    class_folders,
    find_splits,
    split_warnings,
)
from pbtune.data.images.decoding import decode_as, decode_once
from pbtune.data.images.image_files import Listing, Split, list_images
from pbtune.data.labels import class_notes, class_positions, label_type_of, ordered_classes
from pbtune.data.settings import DataSettings
from pbtune.data.tables.formats import is_table
from pbtune.errors import InputError, SettingError

if TYPE_CHECKING:  # it loads pandas, which class folders do without
    from pbtune.data.images.image_tables import ImageTable

Labelled: TypeAlias = "ClassFolders | ImageTable"


def load_images(
    source: "Path | ImageTable",
    settings: DataSettings,
    scratch: Path,
    *,
    regression: bool = False,
    named: Named = NOTHING_NAMED,
) -> Dataset:
    notes, warnings = list[str](), list[Caveat]()
    parts: list[Labelled] = (
        labelled_in(source, settings, named, notes, warnings) if isinstance(source, Path) else [source]
    )
    training, labels = parts[0], parts[0].labels()
    origin = training.listing.root if isinstance(training, ClassFolders) else training.path
    classes = None if regression else ordered_classes(labels, origin)
    if isinstance(settings.test, str):
        notes += [f"{part.listing.root.name}/ is not used, as data.test names other images" for part in parts[1:]]
        parts[1:] = [_test_part(Path(settings.test), settings, named, classes or (), notes)]
    targets = np.concatenate([_targets(part, classes) for part in parts])
    annotations = joined([part.annotations(named) for part in parts])

    label_type = label_type_of(classes, is_text=isinstance(training, ClassFolders) or training.has_text_labels())
    decoded = decode_once([part.listing for part in parts], settings, scratch)
    warnings += decoded.warnings
    test_rows = len(targets) - len(labels)
    counts = counted(len(labels), "image") + (f" and {test_rows:,} test images" if test_rows else "")
    return Dataset(
        inputs=decoded.rows,
        targets=targets,
        schema=Schema(kind="images", shape=decoded.rows.shape[1:], classes=classes, label_type=label_type),
        given_test_rows=test_rows,
        annotations=annotations,
        notes=[
            f"{(source if isinstance(source, Path) else origin).name}: {counts}; {decoded.note}",
            *class_notes(classes),
            *(part.describe() for part in parts if not isinstance(part, ClassFolders)),
            *notes,
        ],
        warnings=warnings,
        clues=training.clues(),
        origin=Origin(
            tables=() if isinstance(training, ClassFolders) else (training.grid,),
            images=tuple(part.listing for part in parts),
        ),
    )


def labelled_in(
    folder: Path,
    settings: DataSettings,
    named: Named,
    notes: list[str],
    warnings: list[Caveat],
    *,
    classes: Collection[str] = (),
    split: Split | None = "train",
) -> list[Labelled]:
    """Return the folder's images with their labels, and then any test images of its own.

    `classes` are known beforehand.

    A table has the labels if it has `data.target`, or if the folders cannot be classes.
    """
    listing = list_images(folder)
    tables, problems, own_notes = list["ImageTable"](), list[str](), listing.notes()
    if listing.skipped:
        from pbtune.data.images.table_search import label_tables

        tables = label_tables(listing, settings, named, split, problems)
    try:
        parts = [class_folders(part, own_notes) for part in find_splits(listing, classes, settings.rules, own_notes)]
        if len(found := set(parts[0].labels())) == 1 and not found <= set(classes) and (split or tables):
            raise InputError(
                f"{parts[0].listing.root} has only the label {listed([*found])}. As to its images, {LAYOUTS}"
            )
    except InputError as error:
        if not tables:
            raise InputError(". ".join([str(error), *problems[:3]])) from error
    else:
        doubts = split_warnings(parts[0].listing.folders(), grouped=bool(named))
        if not (tables and settings.rules.reads_image_tables and (settings.target or doubts)):
            notes += own_notes
            warnings += doubts or _unused_labels(tables, parts[0])
            return [*parts]
    from pbtune.data.images.table_search import training_table

    table = training_table(tables, notes)
    if others := len(set(listing.images) - set(table.listing.images)):
        notes.append(f"not used: {counted(others, 'image')} that {table.path.name} does not name")
    return [table]


def read_image_inputs(path: Path, schema: Schema, settings: DataSettings) -> tuple[np.ndarray, list[str]]:
    """Read rows for prediction, with their relative names.

    They are of one image, of all below a folder, or of those that a table names.
    """
    if path.is_dir():
        listing = list_images(path)
    elif is_table(path):
        roles = DataSettings(
            target=settings.target,
            header=settings.header,
            ignore=settings.ignore,
            encoding=settings.encoding,
            stored_encoding=settings.stored_encoding,
            reader=settings.reader,
        )
        listing = _table_naming_images(path, roles, {}, None).listing
    else:
        listing = Listing(path.parent, [(path.name,)])
    rows, warnings = decode_as(listing.paths(), schema, settings)
    announce(warnings)
    return rows, listing.names()


def _table_naming_images(path: Path, settings: DataSettings, named: Named, split: Split | None) -> "ImageTable":
    from pbtune.data.images.table_search import image_table

    if (table := image_table(path, settings, named, split)) is None:
        below = settings.root or path.parent
        raise InputError(f"{path}: images are needed, and no column of this table names image files below {below}")
    return table


def _unused_labels(tables: list["ImageTable"], folders: ClassFolders) -> list[Caveat]:
    """Warn if the classes are the folders' names, though the labels may be in a table.

    Folders may be no classes if they are numbered or a table has labels, and no column of it follows them.
    """
    labels = dict(zip(folders.listing.paths(), folders.labels(), strict=True))
    for table in tables:
        if (table.named_targets() or are_numbered(set(labels.values()))) and table.contradicts(labels):
            text = (
                f"The classes are the folders' names, though {quoted(table.path.name)} says other things of the same "
                "images. If the labels are in that table, name their column as data.target."
            )
            return [Caveat(WarningId.FOLDERS_AS_CLASSES, text)]
    return []


def _test_part(
    path: Path, settings: DataSettings, named: Named, classes: tuple[str, ...], notes: list[str]
) -> Labelled:
    if not path.is_dir():
        return _table_naming_images(path, settings, named, "test")
    if not settings.rules.unwraps_folders:
        return class_folders(list_images(path), notes)
    return labelled_in(path, settings, named, notes, [], classes=classes, split="test")[-1]


def _targets(part: Labelled, classes: tuple[str, ...] | None) -> np.ndarray:
    if classes is not None:
        labels: dict[str, int] = {}
        which = np.array([labels.setdefault(label, len(labels)) for label in part.labels()])
        return class_positions(list(labels), which, classes, part.locate)
    if isinstance(part, ClassFolders):
        problem = f"{part.listing.root} has classes; set task: classification, or give the numbers in a table"
        raise SettingError("task", "regression", problem)
    return part.numbers()
