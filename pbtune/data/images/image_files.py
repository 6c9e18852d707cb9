"""Finds the image files below a folder, and tells from a name which split it stands for."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pbtune.common.spelling import listed, tidy
from pbtune.data import limits
from pbtune.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
)
HIDDEN = (".", "__MACOSX", "@eaDir")
# Skipping these as stray files would leave out every photo of one kind of camera.
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".dcm", ".dng", ".cr2", ".nef", ".jxl")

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

    def unwrapped(self, classes: Collection[str] = ()) -> "Listing":
        """Return the listing below the folders that hold nothing but the next one, as unpacking an
        archive leaves them.
        """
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
