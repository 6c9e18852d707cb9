"""Reads labelled images, or a torch Dataset, as the rows that a given model is run on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.common.caveats import Caveat
from pbtune.data.annotations import Annotation, Named
from pbtune.data.conform import untransformed
from pbtune.data.dataset import Schema
from pbtune.data.images.class_folders import ClassFolders
from pbtune.data.images.decoding import decode_as, decode_once
from pbtune.data.images.image_files import list_images
from pbtune.data.images.image_sets import labelled_in
from pbtune.data.images.image_tables import ImageTable
from pbtune.data.settings import DataSettings
from pbtune.data.source_rows import SourceRows, beside_array
from pbtune.data.torch_datasets.items import Items
from pbtune.errors import InputError

_LABEL = "label"


def read_image_rows(
    source: Path | ImageTable, settings: DataSettings, named: Named, schema: Schema | None, scratch: Path
) -> SourceRows:
    """Read labelled image files. The pixels are in the shape of `schema`, if there is one."""
    origin, warnings = source if isinstance(source, Path) else source.path, list[Caveat]()
    if schema is not None and schema.transforms is not None:
        raise InputError(untransformed(f"{origin} holds image files", schema))
    if schema is not None and schema.kind != "images":
        raise InputError(f"{origin}: this network takes {schema.kind} rows of shape {schema.shape}, not images")
    part = _whole_folder(source, settings, named, schema, warnings) if isinstance(source, Path) else source
    columns = {_LABEL: np.array(part.labels())} | _columns(part.annotations(named))
    if schema is not None:
        pixels, lost = decode_as(part.listing.paths(), schema, settings)
    else:
        decoded = decode_once([part.listing], settings, scratch)
        pixels, lost = np.array(decoded.rows), decoded.warnings
    warnings += lost
    if isinstance(part, ImageTable):
        rows = SourceRows(grid=part.grid, settings=replace(settings, target=part.target), array=pixels)
    else:
        rows = replace(beside_array(pixels, columns, replace(settings, target=_LABEL), str(origin)), clues=part.clues())
    return replace(rows, warnings=warnings, files=part.listing.paths())


def read_dataset_rows(dataset: Any, settings: DataSettings, named: Named, schema: Schema | None) -> SourceRows:
    items = Items(dataset, "the Dataset", settings)
    inputs = items.new_rows(schema or items.input_schema()[0], labelled=True)
    names = items.class_names()
    if schema is not None and not set(names.values()) & set(schema.classes or ()):
        names = {}  # the study knows its classes by their numbers
    columns = {_LABEL: np.array([names.get(label, label) for label in items.labels])}
    columns |= _columns(items.annotations(named))
    rows = beside_array(inputs, columns, replace(settings, target=_LABEL), "the Dataset")
    return replace(rows, warnings=items.loss.warnings(training=schema is None))


def _whole_folder(
    folder: Path, settings: DataSettings, named: Named, schema: Schema | None, warnings: list[Caveat]
) -> ClassFolders | ImageTable:
    """Find a folder's labelled images. No split is chosen for the user, since the model may have been trained on it."""
    classes = schema.classes or () if schema else ()
    part = labelled_in(folder, settings, named, [], warnings, classes=classes, split=None)[0]
    if isinstance(part, ImageTable) and part.named_split == "train":
        raise InputError(f"{part.path} looks like the training split; give the table of rows that the model never saw")
    if isinstance(part, ClassFolders) and len(part.listing.images) < len(list_images(folder).images):
        raise InputError(f"{folder} must hold one sub-folder for each class, and all of its images in those")
    return part


def _columns(annotations: dict[str, Annotation]) -> dict[str, np.ndarray]:
    return {name: np.array([*each.names, ""])[each.codes] for name, each in annotations.items()}
