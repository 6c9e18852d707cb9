"""Images whose classes are the folders that they lie in, and the folders that are splits instead."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import listed, tidy
from pbtune.data import reader_1
from pbtune.data.annotations import Annotation, Named
from pbtune.data.dataset import Clue
from pbtune.data.images.image_files import Listing, escaped, split_named
from pbtune.data.versions import ReaderRules
from pbtune.errors import InputError, SettingError

FILE = "file"
_ALSO_CLASSES = ("train", "valid", "sample")  # beside `car`, `invalid` and `control`
_MOST_SPLITS = 3
LAYOUTS = "put them in one sub-folder for each class, or give a table of their file names and labels as data.source"


@dataclass(frozen=True)
class ClassFolders:
    """The images of one split, each below its class's folder."""

    listing: Listing

    def labels(self) -> list[str]:
        return [tidy(parts[0]) for parts in self.listing.images]

    def locate(self, row: int) -> str:
        return self.listing.path(self.listing.images[row][:1])

    def clues(self) -> list[Clue]:
        """Return the images' paths below their classes, which may show that several are of one person."""
        return [Clue.of_names(FILE, ["/".join(parts[1:]) for parts in self.listing.images])]

    def annotations(self, named: Named) -> dict[str, Annotation]:
        return {name: self._annotation(name, key) for name, key in named.items()}

    def _annotation(self, name: str, key: str) -> Annotation:
        """Find a value for each image in its path.

        `file` is the path below the class, and `folder` its start. Any other name is a pattern to find in it.
        """
        try:
            pattern = re.compile({FILE: "(?s).*", "folder": "^([^/]+)/"}.get(name, name))
        except (re.error, OverflowError) as error:
            raise SettingError(key, name, f"for images it is `folder` or a regular expression: {error}") from error
        matches = [pattern.search("/".join(parts[1:])) for parts in self.listing.images]
        if None in matches:
            file = self.listing.path(self.listing.images[matches.index(None)])
            remedy = "lay images out as CLASS/GROUP/file and say `folder`, or give a pattern such as '^(patient\\d+)_'"
            raise SettingError(key, name, f"it is not found in the path of {file}; {remedy}")
        texts = [tidy(match[min(1, pattern.groups)] or "") for match in matches if match]
        return Annotation.of(texts, np.arange(len(texts)))


def class_folders(listing: Listing, notes: list[str]) -> ClassFolders:
    loose = [parts[0] for parts in listing.images if len(parts) == 1]
    if len(loose) == len(listing.images):
        raise InputError(f"{listing.root} has images but no classes; {LAYOUTS}")
    if loose:
        notes.append(f"skipped, as they lie in {listing.root.name}/ and in no class's folder: {listed(loose, 5)}")
    for name in (used := listing.folders()):
        if escaped(name) != name:
            raise InputError(f"the name of {escaped(listing.path((name,)))} is not valid UTF-8; rename it")
    present = {entry.name for entry in listing.root.iterdir() if entry.is_dir()}
    if empty := sorted(name for name in present - set(used) if not name.startswith((".", "__"))):
        notes.append(f"no images, and so no class, in {listed(empty)}")
    return ClassFolders(Listing(listing.root, [parts for parts in listing.images if len(parts) > 1]))


def find_splits(listing: Listing, classes: Collection[str], rules: ReaderRules, notes: list[str]) -> list[Listing]:
    """Return the training images, and any test images.

    Folders that are named in `classes` are known to be no splits.
    """
    if rules.unwraps_folders:
        listing = listing.unwrapped(classes)
    folders = listing.folders()
    if set(map(tidy, folders)) <= set(classes):
        return [listing]
    if rules.unwraps_folders:
        train, test = _train_and_test(listing, folders)
    else:
        train, test = reader_1.train_and_test(folders)
        if train is None and reader_1.are_splits(folders) and len(folders) > 1:
            raise _splits_without_classes(listing, folders)
    if train is None:
        return [listing]
    parts = [listing.below(name) for name in (train, test) if name]
    if rules.unwraps_folders:
        parts[0] = parts[0].unwrapped(classes)
        own = set(map(tidy, parts[0].folders()))
        tests = [part.unwrapped(own) for part in parts[1:]]
        parts[1:] = [part for part in tests if own & set(map(tidy, part.folders()))]  # the others have no labels
    if unused := sorted({each[0] for each in listing.images} - set((train, test)[: len(parts)])):
        notes.append(f"not used: {listed(unused)}; data.test can name a folder with class sub-folders")
    return parts


def _train_and_test(listing: Listing, folders: dict[str, set[str]]) -> tuple[str | None, str | None]:
    """Return the folders of training and of test images.

    A `train` with no class folders inside is a class of vehicles, and `test_tube` is a class too.
    """
    splits = {name: split_named(name, alone=True) for name in folders}
    if 2 * sum(split_named(name) is not None for name in folders) > len(folders):
        splits |= {name: split_named(name) for name in folders if _is_filled_like_a_split(name, folders)}
    trains, tests = ([name for name in folders if splits[name] == split] for split in ("train", "test"))
    if len(trains) > 1:
        trains = [name for name in trains if name.lower() in ("train", "training")] or trains
    if len(set(splits.values()) - {None}) > 1:
        if len(trains) == 1 and folders[trains[0]]:
            return trains[0], next(iter(tests), None)
        if all(split_named(name, alone=True) for name in folders):
            raise _splits_without_classes(listing, folders)
    return None, None


def _is_filled_like_a_split(name: str, folders: dict[str, set[str]]) -> bool:
    """Tell whether a folder holds the classes of another one, or one more level, as `seg_train/seg_train` does."""
    own = folders[name]
    return any(map(split_named, own)) or sum(len(own & each) > 1 for each in folders.values()) > 1


def _splits_without_classes(listing: Listing, folders: Iterable[str]) -> InputError:
    return InputError(
        f"{listing.root}: the folders {listed(sorted(folders))} look like splits, not classes. Give the one to train "
        f"on as data.source. As to its images, {LAYOUTS}"
    )


def are_numbered(names: Iterable[str]) -> bool:
    """Tell whether the names are numbered, as `part_1` and `part_2` are, but not `1` and `2`."""
    rests = {re.sub(r"\d+", "", name) for name in names}
    return len(rests) == 1 and rests != {""}


def split_warnings(found: dict[str, set[str]], *, grouped: bool = False) -> list[Caveat]:
    """Warn if these classes, with their sub-folders, may be splits.

    It names no sub-folder: those may be people.
    """
    nested = [name for name in found if found[name]]
    named = [name for name in found if split_named(name, alone=True)]
    named = [name for name in named if name.lower() not in _ALSO_CLASSES or nested == [name]]
    if len({split_named(name) for name in found} - {None}) > 1 and all(map(split_named, found)):
        named = list(found)
    # Splits are few or numbered, and sub-folders such as `batch1` or `2024` are no classes.
    inside = Counter(name for own in found.values() for name in own if not split_named(name))
    shared = sum(count > 1 and not re.search(r"\D\d|\d{4}", name) for name, count in inside.items())
    may_be_splits = len(found) <= _MOST_SPLITS or are_numbered(found) or any(map(split_named, found))
    if named:
        text = (
            f"Folders that look like splits are read as classes: {listed(named)}. If they are splits, move them "
            "away, or give the folder that holds the classes' folders as data.source."
        )
    elif may_be_splits and not grouped and shared > 1 and 2 * shared >= len(inside):
        text = (
            f"The folders {listed(list(found))} are read as classes, but they share {shared:,} sub-folders' names, "
            "as splits do. If the sub-folders are the classes, give one split as data.source. If they are people or "
            "devices, set data.group: folder."
        )
    else:
        return []
    return [Caveat(WarningId.FOLDERS_AS_CLASSES, text)]
