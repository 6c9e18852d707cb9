"""Finds the image files that a table's cells name: with or without their folders and their endings."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pbtune.common.spelling import canonical, tidy
from pbtune.data.images.image_files import HIDDEN, Listing, Parts, Split, is_image_name, list_images, split_named

_NEARBY_FOLDERS, _TRIED_NAMES = 200, 100


class ImageFinder:
    """Looks below `root`, which is listed only if a name needs it."""

    def __init__(self, root: Path, listing: Listing | None = None) -> None:
        self.root, self._listing = root, listing

    @cached_property
    def stems(self) -> set[str]:
        """The names, without endings, of the listed images; or else of those that can be found at little cost."""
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
        """The files that each name may mean. One that is a path from the folder `start` means that file.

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
        """Tries a sample, and lists the root only for names that are known to be near."""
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
        """The files by each ending of their paths. A table that was saved again may have 7 for 007."""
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
