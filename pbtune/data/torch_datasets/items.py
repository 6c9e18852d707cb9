"""Reads the items of a torch Dataset as rows and labels, and what it declares of its classes and transforms."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from pbtune.common.spelling import quoted, tidy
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
from pbtune.data.images.pixels import PixelLoss, common_shape, eight_bits, look_of, mixed_side, to_pixels
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, SettingError

LABEL_KEYS = ("label", "labels", "target", "y")  # of an item that is a dict, as Hugging Face's are
_REREAD_ITEMS = 200  # a transform that acts on one item in twenty is missed once in 10^8 times


def merged_names(first: dict[int, str], second: dict[int, str], origin: str) -> dict[int, str]:
    """Merge two Datasets' names for their labels, and refuse any that differ.

    Two image folders, of which one lacks a class, number the others differently.
    """
    for number in sorted(first.keys() & second.keys()):
        if first[number] != second[number]:
            raise InputError(
                f"{origin}: the label {number} is {quoted(first[number])} in one Dataset and {quoted(second[number])} "
                "in another; give them the same classes, or number the labels alike with a target_transform"
            )
    return first | second


def transform_names(dataset: Any) -> tuple[str, ...] | None:
    """Return the kind of each step of `transform`, as torchvision calls it; None if there is no one such attribute."""
    found = {tuple(_steps(part.transform)) if hasattr(part, "transform") else None for part in _parts(dataset)}
    return found.pop() if len(found) == 1 else None


def _steps(transform: Any) -> Iterator[str]:
    if isinstance(steps := getattr(transform, "transforms", None), list | tuple):
        for step in steps:
            yield from _steps(step)
    elif transform is not None:
        yield getattr(transform, "__name__", type(transform).__name__)


def _parts(dataset: Any) -> list[Any]:
    """Return the Datasets inside any Subset and ConcatDataset.

    Other wrappers, and subclasses of these two, may change the items.
    """
    from torch.utils.data import ConcatDataset, Subset

    if type(dataset) is Subset:
        return _parts(dataset.dataset)
    return [part for each in dataset.datasets for part in _parts(each)] if type(dataset) is ConcatDataset else [dataset]


def _own_names(dataset: Any) -> dict[int, str]:
    if getattr(dataset, "target_transform", None) is not None:
        return {}
    features, numbers = getattr(dataset, "features", None), getattr(dataset, "class_to_idx", None)
    listed = getattr(dataset, "classes", None)
    if isinstance(features, Mapping):
        listed = next((getattr(features[key], "names", None) for key in LABEL_KEYS if key in features), listed)
    if isinstance(numbers, Mapping):
        pairs = [(number, name) for name, number in numbers.items()]
    else:
        pairs = list(enumerate(listed)) if isinstance(listed, list | tuple | np.ndarray) else []
    names = {int(number): tidy(str(name)) for number, name in pairs if isinstance(number, int | np.integer)}
    return names if len(set(names.values()) - {""}) == len(pairs) else {}


def _own_targets(dataset: Any) -> np.ndarray | None:
    """Return each item's label, from lists of `targets` that use all the names beside them."""
    from torch.utils.data import ConcatDataset, Subset

    if type(dataset) is Subset:
        whole = _own_targets(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices, dtype=np.int64)]
    if type(dataset) is ConcatDataset:
        parts = [targets for each in dataset.datasets if (targets := _own_targets(each)) is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
    try:
        targets = np.asarray(dataset.targets, dtype=np.int64)
    except (AttributeError, TypeError, ValueError):
        return None
    return targets if targets.shape == (len(dataset),) and set(targets.tolist()) == set(_own_names(dataset)) else None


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
        """Return the input as a PIL image or an array, and the label as a Python scalar."""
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
        """Read every item, and collect the labels on the way."""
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
        """Return the rows for a network that exists, unless they show that they were made otherwise than its own."""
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
        """Tell whether its size differs from the one that all the study's images had, as far as that is known."""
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
        """Return the Dataset's attributes of these names, each with one value for each item."""
        for name, key in named.items():
            if not hasattr(self.dataset, name):
                raise SettingError(key, name, f"{self.origin} has no such attribute; give it one value for each item")
        return {
            name: annotation_of(getattr(self.dataset, name), self.length, f"{self.origin}.{name}") for name in named
        }

    def class_names(self) -> dict[int, str]:
        """Return the name of each numbered label, if the names surely apply to the labels that were read.

        Code often numbers a Dataset's labels anew and leaves its names as they were. So its own list of `targets`
        must agree with the labels; and without that list, every name must have its label.
        """
        names: dict[int, str] = {}
        for part in _parts(self.dataset):
            if not (own := _own_names(part)):
                return {}
            names = merged_names(names, own, self.origin)
        targets = _own_targets(self.dataset)
        applies = set(self.labels) == set(names) if targets is None else targets.tolist() == self.labels
        return names if applies else {}


def _as_pair(item: Any, *, labelled: bool) -> Any:
    """Return an item as a pair of its input and its label.

    Hugging Face's items are dicts. A label that is not wanted need not be there, and becomes 0.
    """
    if isinstance(item, Mapping):
        keys = sorted(item, key=lambda key: key in LABEL_KEYS)
        if sum(key not in LABEL_KEYS for key in keys) == 1:
            item = tuple(item[key] for key in keys)
    if labelled or isinstance(item, Mapping):
        return item
    return (item[0] if isinstance(item, tuple | list) and 0 < len(item) <= 2 else item), 0


def is_map_style(value: Any) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not isinstance(value, str | dict)
