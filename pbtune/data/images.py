"""Folders of image files."""

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from pbtune.data import limits
from pbtune.data.annotations import NOTHING_NAMED, Annotation, Named, joined
from pbtune.data.cache import Decoded, cache_rows, label_rows, labelled_rows
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.diagnostics import add_warnings
from pbtune.data.file_state import state_of_files
from pbtune.data.labels import class_positions, ordered_classes
from pbtune.data.pixels import Look, common_shape, look_of, to_pixels
from pbtune.data.settings import DataSettings
from pbtune.data.spelling import counted, listed, tidy
from pbtune.data.threads import map_in_threads
from pbtune.errors import InputError, SettingError
from pbtune.hashing import digest

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
)
# Skipping these as stray files would leave out every photo of one kind of camera.
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".dcm", ".dng", ".cr2", ".nef", ".jxl")
_SPLIT_NAMES = ("train", "training", "test", "testing", "val", "valid", "validation")
_SAMPLED_IMAGES = 1000
_CHUNK_IMAGES, _CHUNK_BYTES = 16, 1 << 22  # the most that a thread decodes at a time
_DECODER = 1  # raise it when the same files would give other pixels, so that no cached ones are used

Result = TypeVar("Result")


@dataclass
class _Listing:
    """Image files as the parts of their paths below `root`, in sorted order."""

    root: Path
    images: list[tuple[str, ...]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def path(self, parts: tuple[str, ...]) -> str:
        return os.sep.join((str(self.root), *parts))  # noqa: PTH118 (pathlib would double the time)

    def paths(self) -> list[str]:
        return [self.path(parts) for parts in self.images]

    def below(self, folder: str) -> "_Listing":
        return _Listing(self.root / folder, [parts[1:] for parts in self.images if parts[0] == folder])


def load_image_folder(path: Path, settings: DataSettings, scratch: Path, *, named: Named = NOTHING_NAMED) -> Dataset:
    notes: list[str] = []
    training, test = _split(_list_images(path, notes), notes)
    if isinstance(settings.test, str):
        if test is not None:
            notes.append(f"{test.root.name}/ is not used, as data.test names another folder")
        test = _list_images(Path(settings.test), notes)
    parts = [training] if test is None else [training, test]
    for part in parts:
        _keep_labelled(part, notes)
    classes = ordered_classes({tidy(image[0]) for image in training.images}, training.root)
    if unused := _empty_classes(training):
        notes.append(f"no images, and so no class, in {listed(unused)}")
    targets = np.concatenate([_targets(part, classes) for part in parts])

    annotations = joined([{name: _annotation(part, name, key) for name, key in named.items()} for part in parts])

    decoded = _decode_once(parts, settings.image_size, scratch)
    inputs, how = decoded.rows, decoded.note
    schema = Schema(kind="images", shape=inputs.shape[1:], classes=classes)
    test_rows = len(targets) - len(training.images)
    counts = f"{counted(len(training.images), 'image')}" + (f" and {test_rows:,} test images" if test else "")
    notes = [f"{path.name}: {counts}; {how}", f"{len(classes):,} classes: {listed(classes, 12)}", *notes]
    dataset = Dataset(
        inputs=inputs, targets=targets, schema=schema, given_test_rows=test_rows, annotations=annotations, notes=notes
    )
    return add_warnings(dataset, group=settings.group)


def read_image_inputs(path: Path, schema: Schema) -> tuple[np.ndarray, list[str]]:
    """Rows for prediction from one image, or from all below a folder, and their relative names."""
    if schema.kind != "images":
        raise InputError(f"{path}: this network takes {schema.kind} rows of shape {schema.shape}, not images")
    listing = _Listing(path.parent, [(path.name,)]) if path.is_file() else _list_images(path, [])
    rows = np.empty((len(listing.images), *schema.shape), dtype=np.uint8)
    with _decoding(listing.paths(), schema.shape, schema.white) as decoded:
        for position, (_, row) in enumerate(decoded):
            rows[position] = row
    return rows, [_printable("/".join(parts)) for parts in listing.images]


def _annotation(listing: _Listing, name: str, key: str) -> Annotation:
    """`folder` is the sub-folder inside a class's. Any other name is a pattern, searched for below the class."""
    try:
        pattern = re.compile("^([^/]+)/" if name == "folder" else name)
    except re.error as error:
        raise SettingError(key, name, f"for images it is `folder` or a regular expression: {error}") from error
    matches = [pattern.search("/".join(parts[1:])) for parts in listing.images]
    if None in matches:
        file = listing.path(listing.images[matches.index(None)])
        remedy = "lay images out as CLASS/GROUP/file and say `folder`, or give a pattern such as '^(patient\\d+)_'"
        raise SettingError(key, name, f"it is not found in the path of {file}; {remedy}")
    texts = [tidy(match[min(1, pattern.groups)] or "") for match in matches if match]
    return Annotation.of(texts, np.arange(len(texts)))


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _list_images(root: Path, notes: list[str]) -> _Listing:
    listing = _Listing(root)

    def visit(parts: tuple[str, ...], above: frozenset[Path]) -> None:
        folder = Path(listing.path(parts))
        if folder.resolve() in above:  # a link back to a parent
            listing.skipped.append("/".join(parts))
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: (tidy(entry.name), entry.name)):
            is_hidden = entry.name.startswith((".", "__MACOSX", "@eaDir"))
            if entry.is_dir() and not is_hidden:
                visit((*parts, entry.name), above | {folder.resolve()})
            elif entry.name.lower().endswith(_SUFFIXES) and not is_hidden:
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
        raise InputError(f"{root} holds no image files ({', '.join(_SUFFIXES)})")
    if listing.skipped:
        notes.append(f"skipped as hidden or not images: {listed(listing.skipped, 5)}")
    return listing


def _split(listing: _Listing, notes: list[str]) -> tuple[_Listing, _Listing | None]:
    """The training and test folders. A `train` with no class folders inside is a class of vehicles."""
    folders = sorted({parts[0] for parts in listing.images if len(parts) > 1})
    nested = sorted({parts[0] for parts in listing.images if len(parts) > 2})
    train = next((name for name in nested if name.lower() in ("train", "training")), None)
    test = next((name for name in nested if name.lower() in ("test", "testing")), None)
    only_splits = all(name.lower() in _SPLIT_NAMES for name in folders)
    if train is None and only_splits and len(folders) > 1:
        raise InputError(f"{listing.root}: {listed(folders)} need one sub-folder for each class")
    if train is None or not (test or only_splits):
        return listing, None
    if unused := sorted({parts[0] for parts in listing.images} - {train, test}):
        notes.append(f"not used: {listed(unused)}; data.test can name a folder with class sub-folders")
    return listing.below(train), None if test is None else listing.below(test)


def _keep_labelled(listing: _Listing, notes: list[str]) -> None:
    loose = [parts[0] for parts in listing.images if len(parts) == 1]
    if len(loose) == len(listing.images):
        raise InputError(f"{listing.root} has images but no classes; put them in one sub-folder for each class")
    if loose:
        notes.append(f"skipped, as they lie in {listing.root.name}/ and in no class's folder: {listed(loose, 5)}")
        listing.images = [parts for parts in listing.images if len(parts) > 1]


def _empty_classes(listing: _Listing) -> list[str]:
    used = {parts[0] for parts in listing.images}
    folders = {entry.name for entry in listing.root.iterdir() if entry.is_dir()}
    return sorted(name for name in folders - used if not name.startswith((".", "__")))


def _targets(listing: _Listing, classes: tuple[str, ...]) -> np.ndarray:
    folders: dict[str, int] = {}
    which = np.array([folders.setdefault(parts[0], len(folders)) for parts in listing.images])
    for name in folders:
        if _printable(name) != name:
            raise InputError(f"the name of {_printable(listing.path((name,)))} is not valid UTF-8; rename it")
    labels = [tidy(name) for name in folders]
    return class_positions(labels, which, classes, lambda row: listing.path(listing.images[row][:1]))


def _decode_once(parts: list[_Listing], side: int | None, scratch: Path) -> Decoded:
    """The rows that `scratch` holds, if they came from these very files and settings; else they are decoded now."""
    paths, training = [path for part in parts for path in part.paths()], len(parts[0].images)
    # The key comes first, so that an edit during decoding shows the next time.
    key = digest(_DECODER, side, [part.images for part in parts], state_of_files(paths))
    if (decoded := labelled_rows(scratch, key)) is None:
        decoded = _decode_all(paths, training, side, scratch)
        label_rows(scratch, key, decoded.note)
    return decoded


def _decode_all(paths: list[str], training: int, side: int | None, scratch: Path) -> Decoded:
    """The cached rows, in the shape that the `training` first images call for, and a note on it.

    Opening a small file costs as much as decoding it, so the shape is first taken from a sample.
    """
    looks: set[Look] = set()

    def rows_of(decoded: Iterator[tuple[Look, np.ndarray]]) -> Iterator[np.ndarray]:
        for position, (look, row) in enumerate(decoded):
            if position < training:
                looks.add(look)
            yield row

    with warnings.catch_warnings(action="ignore"):
        sample = paths[: training : 1 + training // _SAMPLED_IMAGES]
        shape, _ = common_shape((_with_image(path, look_of) for path in sample), side)
    while True:
        with _decoding(paths, shape, 255) as decoded:
            inputs = cache_rows(rows_of(decoded), (len(paths), *shape), np.dtype(np.uint8), scratch)
        shape, how = common_shape(looks, side)
        if shape == inputs.shape[1:]:
            return Decoded(inputs, how)
        del inputs  # the sample missed an odd image


@contextmanager
def _decoding(paths: list[str], shape: tuple[int, ...], white: int) -> Iterator[Iterator[tuple[Look, np.ndarray]]]:
    """What each image looked like in its file, and its row, in order."""
    side = 4 * max(shape[1:])

    def decode(image: Image.Image) -> tuple[Look, np.ndarray]:
        look = look_of(image)
        if min(image.size) >= 2 * side:
            image.draft(None, (side, side))  # a large JPEG decodes far faster at a fraction of its size
        return look, to_pixels(image, shape, white)

    Image.init()  # or the threads would race to register the formats
    chunk = max(1, min(_CHUNK_IMAGES, _CHUNK_BYTES // math.prod(shape)))
    decoded = map_in_threads(lambda path: _with_image(path, decode), paths, chunk)
    # Pillow warns of odd metadata, and of sizes below our own limit. All threads share the filter.
    with warnings.catch_warnings(action="ignore"), closing(decoded):
        yield decoded


def _with_image(path: str, use: Callable[[Image.Image], Result]) -> Result:
    too_large = f"{path} has more than {limits.MAX_IMAGE_PIXELS:,} pixels, the limit; scale it down"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise InputError(too_large)
            return use(image)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # the decoders raise errors of many kinds
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{path} is damaged or not an image ({cause}); replace or remove it") from error
