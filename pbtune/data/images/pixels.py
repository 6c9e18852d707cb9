"""One image, of any size and mode, as a row of pixels."""

from collections.abc import Iterable

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pbtune.data.settings import DataSettings
from pbtune.errors import InputError

_LARGEST_KEPT_SIDE = 256
_MIXED_SIDE = 64
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_QUARTER_TURNS = (5, 6, 7, 8)

Look = tuple[bool, int, int]  # whether an image is grey, and its height and width when upright


def look_of(image: Image.Image) -> Look:
    """Needs no more than the file's header, for most formats."""
    is_grey = image.mode.partition(";")[0] in _GREY_MODES
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        is_grey = palette[0::3] == palette[1::3] == palette[2::3]
    width, height = image.size
    # Pillow already reports a TIFF's upright size.
    if width != height and image.format != "TIFF" and _orientation(image) in _QUARTER_TURNS:
        width, height = height, width
    return is_grey, height, width


def common_shape(looks: Iterable[Look], settings: DataSettings) -> tuple[tuple[int, int, int], str]:
    """The (channels, height, width) for all of a source's images, and a note on it."""
    all_grey, sizes, side = True, set(), settings.image_size
    for is_grey, height, width in looks:
        all_grey &= is_grey
        sizes.add((height, width))
        if not all_grey and (side is not None or len(sizes) > 1):
            break  # no further image can change the answer
    height, width = min(sizes)
    if side is not None:
        height, width, how = side, side, "resized to {}"
    elif len(sizes) > 1 or max(height, width) > _LARGEST_KEPT_SIDE:
        why = "sizes differ" if len(sizes) > 1 else f"they are {width} x {height}"
        height = width = mixed_side(settings)
        how = f"resized to {{}}, as {why} (see data.image_size)"
    else:
        how = "kept at {}"
    note = f"{'grey' if all_grey else 'colour'} images, {how.format(f'{width} x {height} pixels')}"
    return (1 if all_grey else 3, height, width), note


def mixed_side(settings: DataSettings) -> int:
    """For images that have no common size, or too large a one."""
    return settings.mixed_size or _MIXED_SIDE


def to_pixels(image: Image.Image, shape: tuple[int, ...], white: int, resampling: str | None) -> np.ndarray:
    """An image of eight bits as uint8 of `shape`: upright, on white where it is transparent, and stretched to fit."""
    channels, height, width = shape
    if channels not in _MODES:
        raise InputError(f"image files cannot fill rows of {channels} channels; give an .npy file instead")
    if _orientation(image) not in (None, 1):
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data and channels != 4:
        image = image.convert("LA") if image.mode == "La" else image
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != _MODES[channels]:
        image = (image.convert("RGB") if image.mode == "LAB" else image).convert(_MODES[channels])
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling[(resampling or "bilinear").upper()], reducing_gap=3.0)
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels).transpose(2, 0, 1)
    return pixels if white == 255 else np.rint(pixels * (white / 255)).astype(np.uint8)


def _orientation(image: Image.Image) -> int | None:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return None
    return image.getexif().get(ExifTags.Base.Orientation)
