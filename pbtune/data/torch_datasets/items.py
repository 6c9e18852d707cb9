"""The items of a torch Dataset as rows and labels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from pbtune.data import limits
from pbtune.data.annotations import Annotation, Named
from pbtune.data.conform import (
    DTYPES,
    annotation_of,
    as_array,
    conform_inputs,
    conform_new_inputs,
    flat_targets,
    row_layout,
    untransformed,
)
from pbtune.data.dataset import Schema
from pbtune.data.images.deep_pixels import PixelLoss, eight_bits
from pbtune.data.images.pixels import common_shape, look_of, mixed_side, to_pixels
from pbtune.data.settings import DataSettings
from pbtune.data.torch_datasets.declared import LABEL_KEYS, class_names, transform_names
from pbtune.errors import InputError, SettingError

_REREAD_ITEMS = 200  # a transform that acts on one item in twenty is missed once in 10^8 times


class Items:
    """A Dataset's items, read one by one."""

    def __init__(self, dataset: Any, origin: str, settings: DataSettings, loss: PixelLoss | None = None) -> None:
        self.dataset, self.origin, self.settings, self.loss = dataset, origin, settings, loss or PixelLoss(settings)
        self.labelled = True
        self.labels: list[Any] = []
        if not is_map_style(dataset):
            raise InputError(
                f"{origin} gave a {type(dataset).__name__}, but must give a Dataset with __len__ and "
                "__getitem__, or a (train, test) pair of them"
            )
        try:
            self.length = len(dataset)
        except Exception as error:
            raise InputError(f"{origin}: len() raised {type(error).__name__}: {error}") from error
        if self.length == 0:
            raise InputError(f"{origin} gave an empty Dataset")
        limits.check_rows(origin, self.length)

    def read(self, index: int) -> tuple[Any, Any]:
        """The input as a PIL image or an array, and the label as a Python scalar."""
        where = f"{self.origin}, item {index}"
        try:
            item = _as_pair(self.dataset[index], labelled=self.labelled)
            if isinstance(item, tuple | list) and item and isinstance(item[0], Image.Image):
                item[0].load()
        except Exception as error:
            raise InputError(f"{where} raised {type(error).__name__}: {error}") from error
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"{where} must be an (input, label) pair, but is a {type(item).__name__}")
        label = as_array(item[1], f"{where}: the label")
        label = flat_targets(label[np.newaxis], f"{where}: the label").item()
        return item[0] if isinstance(item[0], Image.Image) else as_array(item[0], where), label

    def refuse_randomness(self) -> None:
        indices = np.linspace(0, self.length - 1, min(self.length, _REREAD_ITEMS)).astype(int)
        for index in indices.tolist():
            first = self._content(index)
            if self._content(index) != first or self._content(index) != first:
                raise InputError(
                    f"{self.origin}, item {index} differs when it is read twice; remove the random "
                    "transforms, as a certificate is about fixed rows"
                )

    def _content(self, index: int) -> tuple[bytes, str]:
        value, label = self.read(index)
        is_objects = isinstance(value, np.ndarray) and value.dtype == object  # refused later, by their type
        return b"" if is_objects else value.tobytes(), repr(label)

    def rows(self, schema: Schema) -> Iterator[np.ndarray]:
        """Reads every item, and collects the labels on the way."""
        for index in range(self.length):
            value, label = self.read(index)
            self.labels.append(label)
            if isinstance(value, Image.Image) and schema.kind == "images":
                yield self._pixels(value, schema, index)
                continue
            value = np.asarray(value)
            if row_layout(value.dtype, value.shape, tokens=False)[1] != schema.shape:
                raise InputError(
                    f"{self.origin}, item {index} is {value.dtype} of shape {value.shape}, unlike the first "
                    f"item ({schema.kind} of shape {schema.shape}); resize or pad all to one shape"
                )
            yield conform_inputs(value[np.newaxis], schema, origin=self.origin, first_row=index)

    def new_rows(self, schema: Schema, *, labelled: bool) -> np.ndarray:
        """The rows for a network that exists, unless they show that they were made otherwise than its own."""
        self.labelled, steps = labelled, transform_names(self.dataset)
        if schema.transforms and steps is not None and steps != schema.transforms:
            has = f"the transform {', '.join(steps)}" if steps else "no transform"
            raise InputError(untransformed(f"{self.origin} has {has}", schema))
        if not isinstance(self.dataset, list | tuple):
            self.refuse_randomness()
        rows = np.empty((self.length, *schema.shape), DTYPES[schema.kind])
        for index in range(self.length):
            value, label = self.read(index)
            self.labels.append(label)
            where = f"{self.origin}, item {index}"
            if not isinstance(value, Image.Image):
                rows[index] = conform_new_inputs(value[np.newaxis], schema, origin=where)[0]
                continue
            if schema.kind != "images" or (schema.transforms is not None and self._would_stretch(value, schema)):
                problem = f"{where} is an image of {value.width} x {value.height}, not {schema.kind} of {schema.shape}"
                raise InputError(problem if schema.transforms is None else untransformed(problem, schema))
            rows[index] = self._pixels(value, schema, index)
        return rows

    def _would_stretch(self, image: Image.Image, schema: Schema) -> bool:
        """Whether its size differs from the one that all the study's images had, as far as that is known."""
        was_resized = self.settings.image_size is not None or schema.shape[1:] == (mixed_side(self.settings),) * 2
        return look_of(image)[1:] != schema.shape[1:] and (isinstance(self.dataset, list | tuple) or not was_resized)

    def _pixels(self, image: Image.Image, schema: Schema, index: int) -> np.ndarray:
        image, depth = eight_bits(image, self.settings)
        self.loss.add(depth, f"{self.origin}, item {index}")
        return to_pixels(image, schema.shape, schema.white, self.settings.resampling)

    def input_schema(self) -> tuple[Schema, str]:
        first = self.read(0)[0]
        if isinstance(first, Image.Image):
            images = (self.read(index)[0] for index in range(self.length))
            looks = (look_of(image) for image in images if isinstance(image, Image.Image))
            size, how = common_shape(looks, self.settings)
            return Schema(kind="images", shape=size, classes=None), how
        kind, shape = row_layout(first.dtype, first.shape, tokens=first.dtype == np.int64)
        limits.check_row_shape(self.origin, shape)
        read_as = "float32 numbers" if kind == "array" else kind
        return Schema(kind=kind, shape=shape, classes=None), f"{first.dtype} inputs read as {read_as} of shape {shape}"

    def annotations(self, named: Named) -> dict[str, Annotation]:
        """The Dataset's attributes of these names, each with one value for each item."""
        for name, key in named.items():
            if not hasattr(self.dataset, name):
                raise SettingError(key, name, f"{self.origin} has no such attribute; give it one value for each item")
        return {
            name: annotation_of(getattr(self.dataset, name), self.length, f"{self.origin}.{name}") for name in named
        }

    def class_names(self) -> dict[int, str]:
        """Once the items have been read."""
        return class_names(self.dataset, self.labels, self.origin)


def _as_pair(item: Any, *, labelled: bool) -> Any:
    """Hugging Face's items are dicts. A label that is not wanted need not be there, and becomes 0."""
    if isinstance(item, Mapping):
        keys = sorted(item, key=lambda key: key in LABEL_KEYS)
        if sum(key not in LABEL_KEYS for key in keys) == 1:
            item = tuple(item[key] for key in keys)
    if labelled or isinstance(item, Mapping):
        return item
    return (item[0] if isinstance(item, tuple | list) and 0 < len(item) <= 2 else item), 0


def is_map_style(value: Any) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not isinstance(value, str | dict)
