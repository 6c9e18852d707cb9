"""Image files as rows of pixels: in threads, and only once while they stay as they are."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from pbtune.common.caveats import Caveat
from pbtune.common.hashing import digest, file_digest
from pbtune.common.threads import map_in_threads
from pbtune.data import limits
from pbtune.data.cache import Decoded, cache_rows, label_rows, labelled_rows
from pbtune.data.dataset import Schema
from pbtune.data.images.image_files import Listing
from pbtune.data.images.pixels import Depth, Look, PixelLoss, common_shape, eight_bits, look_of, to_pixels
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError

_COARSEST_CLOCK = 2 * 10**9  # nanoseconds: FAT's
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_SAMPLED_IMAGES = 1000
_CHUNK_IMAGES, _CHUNK_BYTES = 16, 1 << 22  # the most that a thread decodes at a time
_DECODER = 2  # raise it when the same files would give other pixels, so that no cached ones are used

Result = TypeVar("Result")


def state_of_files(paths: Sequence[str]) -> str:
    """Return a hash that differs once any of these files is edited or replaced, by whichever path it is reached.

    An edit may restore a file's size and mtime, but not its ctime. Only within one tick of the file system's clock
    does that stay too. No later edit is dated before the newest file, so the files of that last tick are read.
    """
    state, changed = hashlib.sha256(), np.zeros(len(paths), np.int64)
    for position, path in enumerate(paths):
        state.update(b"\0")
        with suppress(OSError):  # whoever reads the file names the problem
            stat = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
            state.update(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino} ".encode())
            changed[position] = stat.st_ctime_ns
    for position in np.flatnonzero(changed >= changed.max(initial=0) - _COARSEST_CLOCK).tolist():
        with suppress(OSError):
            state.update(file_digest(Path(paths[position])).encode())
    return state.hexdigest()


def decode_once(parts: list[Listing], settings: DataSettings, scratch: Path) -> Decoded:
    """Decode the images, unless `scratch` holds the rows of these very files and settings."""
    paths, training = [path for part in parts for path in part.paths()], len(parts[0].images)
    # The key comes first, so that an edit during decoding shows the next time.
    reading = (
        _DECODER,
        settings.reader,
        settings.image_size,
        settings.mixed_size,
        settings.resampling,
        settings.pixel_range,
    )
    key = digest(reading, [part.images for part in parts], state_of_files(paths))
    if (decoded := labelled_rows(scratch, key)) is None:
        decoded = _decode_all(paths, training, settings, scratch)
        label_rows(scratch, key, decoded)
    return decoded


def decode_as(paths: list[str], schema: Schema, settings: DataSettings) -> tuple[np.ndarray, list[Caveat]]:
    """Return the rows that a network of this schema takes. Each depends on its own file alone."""
    rows, loss = np.empty((len(paths), *schema.shape), dtype=np.uint8), PixelLoss(settings)
    with _decoding(paths, schema.shape, schema.white, settings) as decoded:
        for position, (_, depth, row) in enumerate(decoded):
            rows[position] = row
            loss.add(depth, paths[position])
    return rows, loss.warnings(training=False)


def _decode_all(paths: list[str], training: int, settings: DataSettings, scratch: Path) -> Decoded:
    """Return the cached rows, in the shape that the `training` first images call for.

    Opening a small file costs as much as decoding it, so the shape is first taken from a sample.
    """
    looks: set[Look] = set()

    def rows_of(decoded: Iterator[tuple[Look, Depth | None, np.ndarray]], loss: PixelLoss) -> Iterator[np.ndarray]:
        for position, (look, depth, row) in enumerate(decoded):
            if position < training:
                looks.add(look)
            loss.add(depth, paths[position])
            yield row

    with warnings.catch_warnings(action="ignore"):
        sample = paths[: training : 1 + training // _SAMPLED_IMAGES]
        shape, _ = common_shape((_with_image(path, look_of) for path in sample), settings)
    while True:
        loss = PixelLoss(settings)
        with _decoding(paths, shape, 255, settings) as decoded:
            inputs = cache_rows(rows_of(decoded, loss), (len(paths), *shape), np.dtype(np.uint8), scratch)
        shape, how = common_shape(looks, settings)
        if shape == inputs.shape[1:]:
            return Decoded(inputs, how + loss.note(), loss.warnings(training=True))
        del inputs  # the sample missed an odd image


@contextmanager
def _decoding(
    paths: list[str], shape: tuple[int, ...], white: int, settings: DataSettings
) -> Iterator[Iterator[tuple[Look, Depth | None, np.ndarray]]]:
    """Return what each image looked like in its file, and its row, in order."""
    side = 4 * max(shape[1:])

    def decode(image: Image.Image) -> tuple[Look, Depth | None, np.ndarray]:
        reads_upright = settings.rules.checks_pixels
        if reads_upright and isinstance(image, TiffImageFile) and image.mode in (image.tile[0].args or ()):
            image.filename = ""  # or Pillow maps the file, which scrambles an image that is stored turned
        shallow, depth = eight_bits(image, settings)
        look = look_of(image)
        if min(image.size) >= 2 * side:
            image.draft(None, (side, side))  # a large JPEG decodes far faster at a fraction of its size
        return look, depth, to_pixels(shallow, shape, white, settings.resampling)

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
