"""Turns one image, of any size and mode, into a row of pixels.

Pixels of more than eight bits are brought to eight by a range that owes nothing to any image, and what is lost is said.
"""

import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import counted
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, SettingError

_FEW_LEVELS = 32
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")


@dataclass(frozen=True, kw_only=True)
class Depth:
    """The values of one deep image, and what became of them."""

    low: float
    high: float
    is_float: bool
    scale: tuple[float, float]  # the values that became black and white
    clipped: bool
    flattened: bool


def eight_bits(image: Image.Image, settings: DataSettings) -> tuple[Image.Image, Depth | None]:
    """Bring an image to eight bits, and say what became of any deeper values.

    Pillow's own conversion clips deeper pixels at 255. This must come first, before the image is loaded.
    """
    is_grey, is_float = image.mode.partition(";")[0] in ("I", "F"), image.mode == "F"
    if is_grey:
        values = np.asarray(image, dtype=np.float32)
    elif (low_bytes := _low_bytes(image)) is not None:
        values = np.asarray(image, dtype=np.float32)[..., :3] * 256 + low_bytes
    else:
        return image, None
    known, as_reader_1 = np.nan_to_num(values), not settings.rules.checks_pixels and settings.pixel_range is None
    black, white = settings.pixel_range or (0, 1 if is_float else 65535)
    if as_reader_1 and is_float and known.max() > 1:
        white = 255
    levels = np.rint((known.clip(black, white) - black) * (255 / (white - black))).astype(np.uint8)
    finite, kept = values[np.isfinite(values)], np.count_nonzero(np.bincount(levels.ravel()))
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (black, black)
    depth = Depth(
        low=low,
        high=high,
        is_float=is_float,
        scale=(black, white),
        clipped=not ((values >= black) & (values <= white)).all(),
        flattened=bool(kept < _FEW_LEVELS and 2 * kept <= len(np.unique(known.clip(black, white)))),
    )
    if as_reader_1 and not is_grey:
        return image, depth
    shallow = Image.fromarray(levels if is_grey else np.dstack([levels, np.asarray(image)[..., 3:]]))
    shallow.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return ImageOps.exif_transpose(shallow), depth


def _low_bytes(image: Image.Image) -> np.ndarray | None:
    """Return the low bytes of an image in 16-bit colour, or None for any other.

    Of 16-bit colour, Pillow keeps the high bytes. Told that they come in the other order, it gives the low ones.
    """
    tiles, file = getattr(image, "tile", None), getattr(image, "filename", None)
    if not (tiles and file and (deep := _DEEP_COLOUR.search(str(tiles[0].args)))):
        return None
    is_big = deep[2] == "B" or (deep[2] == "N" and sys.byteorder == "big")
    layout, channels = ("RGBA", [1, 1, 1]) if deep[1] == "LA" else (f"{deep[1]};16{'LB'[not is_big]}", [0, 1, 2])
    with Image.open(file) as again:
        again.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout) for tile in tiles
        ]
        return np.asarray(again)[..., channels]


@dataclass
class PixelLoss:
    """What eight bits lose of some images."""

    settings: DataSettings
    images: int = 0
    clipped: int = 0
    flattened: int = 0
    low: float = math.inf
    high: float = -math.inf
    is_float: bool = False
    scales: set[tuple[float, float]] = field(default_factory=set)
    example: str | None = None

    def add(self, depth: Depth | None, where: str) -> None:
        if depth is not None:
            self.images += 1
            self.clipped += depth.clipped
            self.flattened += depth.flattened
            self.low, self.high = min(self.low, depth.low), max(self.high, depth.high)
            self.is_float |= depth.is_float
            self.scales.add(depth.scale)
            if self.example is None or (depth.clipped and self.clipped == 1):
                self.example = where

    def note(self) -> str:
        return "".join(
            f"; deep pixels go from black at {low:g} to white at {high:g}" for low, high in sorted(self.scales)
        )

    def warnings(self, *, training: bool) -> list[Caveat]:
        """Refuse a loss that the user has not asked for. Outside `training`, each image is judged on its own."""
        if not self.images:
            return []
        (black, white), *others = sorted(self.scales)
        is_narrow = training and not others and 0 < 4 * (self.high - self.low) < white - black
        is_checked = self.settings.rules.checks_pixels
        losses = {
            f"{self.clipped:,} of them are clipped, or hold NaN": self.clipped,
            f"{self.flattened:,} of them keep fewer than {_FEW_LEVELS} grey levels": self.flattened,
            "they use under a quarter of the grey levels": is_narrow and not self.flattened,
            "each file's largest value decides its scale": others and self.is_float and not is_checked,
        }
        if not any(losses.values()):
            return []
        ends = ", or ".join(f"black at {low:g} and white at {high:g}" for low, high in sorted(self.scales))
        images = f"{counted(self.images, 'image')} of more than 8 bits"
        lost = f"With {ends}, {', and '.join(loss for loss, found in losses.items() if found)}"
        text = f"The values in {images} go from {self.low:g} to {self.high:g}. {lost}"
        if self.settings.pixel_range is None and is_checked:
            is_misread = self.clipped or 2 * self.flattened > self.images
            if training and is_misread:
                remedy = f"Declare your instrument's range, or else data.pixel_range: {self._round_range()}"
                raise SettingError("data.pixel_range", None, f"{text}. {remedy}")
            if is_misread:
                raise InputError(f"{self.example}: {text}. Save them in the range that the certified images had")
        # A warning is stored, so it leaves out the extremes, which are the values of single images.
        warning = f"The data has {images}. {lost}. The network sees only what is left; see data.pixel_range."
        return [Caveat(WarningId.PIXELS_LOST, warning)]

    def _round_range(self) -> str:
        """Propose a range so coarse that it says little of any one image: 12 bits get 0 and 4095."""
        step = 2.0 ** math.ceil(math.log2(self.high - self.low or abs(self.high) or 1)) / 4
        step = step if self.is_float else max(step, 1)
        top = math.ceil(self.high / step) * step if self.is_float else (self.high // step + 1) * step - 1
        bottom = self.low // step * step
        return f"[{bottom:.12g}, {max(top, bottom + step):.12g}]"


_LARGEST_KEPT_SIDE = 256
_MIXED_SIDE = 64
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_QUARTER_TURNS = (5, 6, 7, 8)

Look = tuple[bool, int, int]  # whether an image is grey, and its height and width when upright


def look_of(image: Image.Image) -> Look:
    """Return whether an image is grey, and its upright height and width.

    For most formats this needs no more than the file's header.
    """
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
    """Return the (channels, height, width) for all of a source's images, and a note on it."""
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
    """Return the side for images that have no common size, or too large a one."""
    return settings.mixed_size or _MIXED_SIDE


def to_pixels(image: Image.Image, shape: tuple[int, ...], white: int, resampling: str | None) -> np.ndarray:
    """Return an image of eight bits as uint8 of `shape`: upright, on white where transparent, and stretched."""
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
