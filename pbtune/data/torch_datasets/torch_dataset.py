"""A user's torch Dataset, read once into a file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from pbtune.common.caveats import announce
from pbtune.common.spelling import counted
from pbtune.common.usercode import UserCallable
from pbtune.data import reader_1
from pbtune.data.annotations import NOTHING_NAMED, Named, joined
from pbtune.data.cache import cache_rows
from pbtune.data.conform import DTYPES, classes_of, conform_targets, flat_targets, untransformed
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.images.decoding import decode_as
from pbtune.data.images.pixels import PixelLoss
from pbtune.data.labels import class_notes, label_type_of
from pbtune.data.settings import DataSettings
from pbtune.data.torch_datasets.items import Items, is_map_style, merged_names, transform_names
from pbtune.errors import InputError


def load_torch_dataset(
    reference: str, base: Path, settings: DataSettings, scratch: Path, *, regression: bool, named: Named = NOTHING_NAMED
) -> Dataset:
    origins, loss = (reference, f"{reference} (test)"), PixelLoss(settings)
    parts = [
        Items(each, origin, settings, loss) for each, origin in zip(_build(reference, base), origins, strict=False)
    ]
    for part in parts:
        part.refuse_randomness()
    schema, how = parts[0].input_schema()
    rows = (row for part in parts for row in part.rows(schema))
    shape = (sum(part.length for part in parts), *schema.shape)
    inputs = cache_rows(rows, shape, np.dtype(DTYPES[schema.kind]), scratch)
    warnings = loss.warnings(training=True)

    labels = [flat_targets(np.array(part.labels), part.origin) for part in parts]
    classes = None if regression else classes_of(labels[0], parts[0].origin)
    targets = [conform_targets(own, classes, part.origin) for own, part in zip(labels, parts, strict=True)]
    if not settings.rules.describes_datasets:
        classes = classes and reader_1.dataset_classes(parts[0].dataset, classes)
    else:
        schema = replace(schema, transforms=transform_names(parts[0].dataset) or ())
        if classes is not None and (names := parts[0].class_names()):
            merged_names(names, parts[-1].class_names(), reference)
            # Outputs keep the order of the numbers, which a pretrained head and the default positive class follow.
            classes = tuple(names[number] for number in sorted(set(parts[0].labels)))
    test_rows = shape[0] - parts[0].length
    counts = counted(parts[0].length, "item") + (f" and {test_rows:,} test items" if test_rows else "")
    notes = [
        f"{reference}: {counts}; {how}{loss.note()}",
        *class_notes(classes),
        "the Dataset's own transforms must not have been fitted on these rows: that cannot be checked",
        "predict on a Dataset with the same transforms, or on inputs that went through them, and not on files",
    ]
    label_type = label_type_of(classes, is_text=labels[0].dtype.kind in "US")
    return Dataset(
        inputs=inputs,
        targets=np.concatenate(targets),
        schema=replace(schema, classes=classes, label_type=label_type),
        given_test_rows=test_rows,
        annotations=joined([part.annotations(named) for part in parts]),
        notes=notes,
        warnings=warnings,
    )


def read_item_inputs(source: Any, schema: Schema, settings: DataSettings) -> np.ndarray:
    """Read rows for prediction from a Dataset, whose items need no labels, or from a PIL image or a list of them."""
    items = Items([source] if isinstance(source, Image.Image) else source, "the input", settings)
    if isinstance(items.dataset, list | tuple):
        if schema.transforms is not None and any(isinstance(each, ImageFile) for each in items.dataset):
            raise InputError(untransformed("the input is an image as its file has it", schema))
        # While it is not loaded, an image is still its file, which is then decoded as the certified files were.
        files = [each.filename for each in items.dataset if getattr(each, "tile", None) and not each.tell()]
        if len(files) == items.length and all(files) and schema.kind == "images":
            rows, warnings = decode_as(list(map(os.fsdecode, files)), schema, settings)
            announce(warnings)
            return rows
    rows = items.new_rows(schema, labelled=False)
    announce(items.loss.warnings(training=False))
    return rows


def one_dataset(reference: str) -> Any:
    built, *others = _build(reference, Path.cwd())
    if others or not is_map_style(built):
        raise InputError(f"{reference} must give one Dataset, of the new rows alone")
    from torch.utils.data import Subset

    return Subset(built, range(len(built)))  # a list of pairs would pass for arrays


def _build(reference: str, base: Path) -> list[Any]:
    import torch  # slow to import

    factory = UserCallable(reference, base)
    try:
        # A factory that calls random_split must give the same rows on resuming and on verifying.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            built = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"{reference} raised {type(error).__name__}: {error}") from error
    if isinstance(built, tuple | list) and len(built) == 2:
        if all(isinstance(part, torch.Tensor | np.ndarray) for part in built):
            raise InputError(f"{reference} gave two arrays; wrap them in torch.utils.data.TensorDataset")
        if not any(isinstance(part, tuple) for part in built):
            return list(built)
    return [built]
