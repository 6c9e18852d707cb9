"""A user's torch Dataset, read once into a file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pbtune.data import limits
from pbtune.data.annotations import NOTHING_NAMED, Annotation, Named, joined
from pbtune.data.cache import cache_rows
from pbtune.data.conform import (
    DTYPES,
    annotation_of,
    as_array,
    classes_of,
    conform_inputs,
    conform_targets,
    flat_targets,
    row_layout,
)
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.diagnostics import add_warnings
from pbtune.data.pixels import common_shape, look_of, to_pixels
from pbtune.data.settings import DataSettings
from pbtune.data.spelling import counted, listed
from pbtune.errors import InputError, SettingError
from pbtune.usercode import UserCallable

_REREAD_ITEMS = 200  # a transform that acts on one item in twenty is missed once in 10^8 times


def load_torch_dataset(
    reference: str, base: Path, settings: DataSettings, scratch: Path, *, regression: bool, named: Named = NOTHING_NAMED
) -> Dataset:
    if isinstance(settings.test, str):
        problem = f"must be a fraction for a torch Dataset; {reference} can return a (train, test) pair instead"
        raise SettingError("data.test", settings.test, problem)
    parts = _build(reference, base)
    for part in parts:
        part.refuse_randomness()
    schema, how = _input_schema(parts[0], settings)
    rows = (row for part in parts for row in part.rows(schema))
    shape = (sum(part.length for part in parts), *schema.shape)
    inputs = cache_rows(rows, shape, np.dtype(DTYPES[schema.kind]), scratch)

    labels = [flat_targets(np.array(part.labels), part.origin) for part in parts]
    classes = None if regression else classes_of(labels[0], parts[0].origin)
    targets = [conform_targets(own, classes, part.origin) for own, part in zip(labels, parts, strict=True)]
    classes = None if classes is None else parts[0].class_names(classes)
    test_rows = shape[0] - parts[0].length
    counts = counted(parts[0].length, "item") + (f" and {test_rows:,} test items" if test_rows else "")
    notes = [
        f"{reference}: {counts}; {how}",
        *([] if classes is None else [f"{len(classes):,} classes: {listed(classes, 12)}"]),
        "the Dataset's own transforms must not have been fitted on these rows: that cannot be checked",
    ]
    dataset = Dataset(
        inputs=inputs,
        targets=np.concatenate(targets),
        schema=replace(schema, classes=classes),
        given_test_rows=test_rows,
        annotations=joined([part.annotations(named) for part in parts]),
        notes=notes,
    )
    return add_warnings(dataset, group=settings.group)


class _Items:
    def __init__(self, dataset: Any, origin: str) -> None:
        self.dataset, self.origin = dataset, origin
        self.labels: list[Any] = []
        if not _is_map_style(dataset):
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
            item = self.dataset[index]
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
                yield to_pixels(value, schema.shape)
                continue
            value = np.asarray(value)
            if row_layout(value.dtype, value.shape, tokens=False)[1] != schema.shape:
                raise InputError(
                    f"{self.origin}, item {index} is {value.dtype} of shape {value.shape}, unlike the first "
                    f"item ({schema.kind} of shape {schema.shape}); resize or pad all to one shape"
                )
            yield conform_inputs(value[np.newaxis], schema, origin=self.origin, first_row=index)

    def annotations(self, named: Named) -> dict[str, Annotation]:
        """The Dataset's attributes of these names, each with one value for each item."""
        for name, key in named.items():
            if not hasattr(self.dataset, name):
                raise SettingError(key, name, f"{self.origin} has no such attribute; give it one value for each item")
        return {
            name: annotation_of(getattr(self.dataset, name), self.length, f"{self.origin}.{name}") for name in named
        }

    def class_names(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """The names that torchvision's Datasets keep for their numbered labels, where they surely apply."""
        names = getattr(self.dataset, "classes", None)
        if not isinstance(names, list | tuple) or getattr(self.dataset, "target_transform", None) is not None:
            return classes
        named = tuple(map(str, names))
        return named if classes == tuple(map(str, range(len(named)))) and len(set(named)) == len(named) else classes


def _is_map_style(value: Any) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not isinstance(value, str | dict)


def _build(reference: str, base: Path) -> list[_Items]:
    import torch  # slow to import, and the other array sources do without it

    factory = UserCallable(reference, base)
    try:
        # A factory that calls random_split must give the same rows on resuming and on verifying.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            built = factory()
    except Exception as error:
        raise InputError(f"{reference} raised {type(error).__name__}: {error}") from error
    if isinstance(built, tuple | list) and len(built) == 2:
        if all(isinstance(part, torch.Tensor | np.ndarray) for part in built):
            raise InputError(f"{reference} gave two arrays; wrap them in torch.utils.data.TensorDataset")
        if not any(isinstance(part, tuple) for part in built):
            return [_Items(built[0], reference), _Items(built[1], f"{reference} (test)")]
    return [_Items(built, reference)]


def _input_schema(training: _Items, settings: DataSettings) -> tuple[Schema, str]:
    first = training.read(0)[0]
    if isinstance(first, Image.Image):
        images = (training.read(index)[0] for index in range(training.length))
        looks = (look_of(image) for image in images if isinstance(image, Image.Image))
        size, how = common_shape(looks, settings.image_size)
        return Schema(kind="images", shape=size, classes=None), how
    kind, shape = row_layout(first.dtype, first.shape, tokens=first.dtype == np.int64)
    limits.check_row_shape(training.origin, shape)
    read_as = "float32 numbers" if kind == "array" else kind
    return Schema(kind=kind, shape=shape, classes=None), f"{first.dtype} inputs read as {read_as} of shape {shape}"
