"""Finds the image files below a folder or by their names, and tells from a name which split it stands for."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from pbtune.common.spelling import canonical, listed, tidy
from pbtune.data import limits
from pbtune.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
)
HIDDEN = (".", "__MACOSX", "@eaDir")
# Skipping these as stray files would leave out every photo of one kind of camera.
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".dcm", ".dng", ".cr2", ".nef", ".jxl")
_NEARBY_FOLDERS, _TRIED_NAMES = 200, 100

Split = Literal["train", "validation", "test", "unlabelled"]
_SPLIT_WORDS: dict[Split, str] = {
    "train": "train|training|trainval|trn",
    "validation": "val|valid|validate|validation|eval|evaluation|dev|holdout",
    "unlabelled": "unlabell?ed|pred|predict|predictions?|inference|samples?|submission",
    "test": "test|testing|tst",
}
_FILLER = "(sets?|data|dataset|images?|imgs?|split|dir|folder)"

Parts = tuple[str, ...]


@dataclass
class Listing:
    """Image files as the parts of their paths below `root`."""

    root: Path
    images: list[Parts] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def path(self, parts: Parts) -> str:
        return os.sep.join((str(self.root), *parts))  # noqa: PTH118 (pathlib would double the time)

    def paths(self) -> list[str]:
        return [self.path(parts) for parts in self.images]

    def names(self) -> list[str]:
        return [escaped("/".join(parts)) for parts in self.images]

    def notes(self) -> list[str]:
        return [f"skipped as hidden or not images: {listed(self.skipped, 5)}"] if self.skipped else []

    def below(self, folder: str) -> "Listing":
        return Listing(self.root / folder, [parts[1:] for parts in self.images if parts[0] == folder])

    def folders(self) -> dict[str, set[str]]:
        """Return each folder with images in or below it, and those of its own sub-folders that have any."""
        found: dict[str, set[str]] = {}
        for parts in self.images:
            if len(parts) > 1:
                found.setdefault(parts[0], set()).update(parts[1:-1][:1])
        return found

    def unwrapped(self, classes: Collection[str]) -> "Listing":
        """Return the listing below the folders that hold nothing but the next one, as an archive leaves them."""
        top = self.images[0][0]
        is_wrapper = tidy(top) not in classes and all(parts[0] == top and len(parts) > 2 for parts in self.images)
        return self.below(top).unwrapped(classes) if is_wrapper else self


def list_images(root: Path) -> Listing:
    """List the images below a folder, in sorted order."""
    listing = Listing(root)

    def visit(parts: Parts, above: frozenset[Path]) -> None:
        folder = Path(listing.path(parts))
        if folder.resolve() in above:  # a link back to a parent
            listing.skipped.append("/".join(parts))
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: (tidy(entry.name), entry.name)):
            is_hidden = entry.name.startswith(HIDDEN)
            if entry.is_dir() and not is_hidden:
                visit((*parts, entry.name), above | {folder.resolve()})
            elif is_image_name(entry.name) and not is_hidden:
                listing.images.append((*parts, entry.name))
            elif entry.name.lower().endswith(_UNREADABLE_SUFFIXES) and not is_hidden:
                raise InputError(f"{entry.path}: this image format cannot be read; convert it to PNG or JPEG")
            else:
                listing.skipped.append("/".join((*parts, entry.name)))
        limits.check_rows(root, len(listing.images))

    try:
        visit((), frozenset())
    except OSError as error:
        raise InputError(f"{error.filename or root} cannot be read as a folder: {error.strerror}") from error
    if not listing.images:
        raise InputError(f"{root} holds no image files ({', '.join(SUFFIXES)})")
    return listing


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def escaped(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=4096)
def split_named(name: str, *, alone: bool = False) -> Split | None:
    """Return the split that a word of the name stands for.

    With `alone`, it says nothing else: `test_set`, not `test_tube`.
    """
    words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    for split, own in _SPLIT_WORDS.items():
        if re.search(rf"^({_FILLER} )*({own})( ?{_FILLER})*$" if alone else rf"\b({own}){_FILLER}?\b", words):
            return split
    return None


class ImageFinder:
    """Finds the image files that names stand for. It looks below `root`, which is listed only if a name needs it."""

    def __init__(self, root: Path, listing: Listing | None = None) -> None:
        self.root, self._listing = root, listing

    @cached_property
    def stems(self) -> set[str]:
        """Return the names, without endings, of the listed images, or else of those that are found at little cost."""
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
        for wanted in (split, "test" if split == "unlabelled" else None):
            if wanted in present:
                return [[parts for parts in files if _split_of(parts) == wanted] for files in found]
        return found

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
