"""Reads the rows that a given model is run on, from any source that a study takes, but encodes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbtune.common.caveats import Caveat
from pbtune.common.spelling import listed, quoted
from pbtune.data.annotations import Annotation, Named
from pbtune.data.arrays import open_arrays
from pbtune.data.conform import as_array, as_frame, flat_targets, untransformed
from pbtune.data.dataset import Schema
from pbtune.data.dialect import Dialect
from pbtune.data.images.class_folders import ClassFolders
from pbtune.data.images.decoding import decode_as, decode_once
from pbtune.data.images.image_files import list_images
from pbtune.data.images.image_sets import labelled_in
from pbtune.data.images.image_tables import ImageTable
from pbtune.data.settings import DataSettings
from pbtune.data.source_rows import SourceRows, beside_array, check_lengths
from pbtune.data.sources import is_dataset, table_of_images
from pbtune.data.tables.encoding import refuse_summary_row
from pbtune.data.tables.formats import WORKBOOKS, is_table
from pbtune.data.tables.frames import with_class_names
from pbtune.data.tables.grid import Request
from pbtune.data.tables.table import read_grid
from pbtune.data.torch_datasets.items import Items
from pbtune.data.versions import NEWEST_READER
from pbtune.errors import InputError, SettingError

_LABEL = "label"


def read_rows(
    data: Any,
    settings: DataSettings,
    scratch: Path,
    *,
    dialect_is_hint: bool,
    named: Sequence[str],
    schema: Schema | None,
    for_model: bool,
    for_its_network: bool,
) -> SourceRows:
    """Read rows with their targets.

    Args:
        data: A path, a DataFrame, a torch Dataset, or arrays as `(inputs, targets)` or `(inputs, targets, groups)`.
        settings: How to read them, and which columns are the target and the group.
        scratch: A folder for decoded images.
        dialect_is_hint: Whether the settings describe a study's table, and not this one.
        named: Further columns that the rows must have.
        schema: That of the study which the model came from, by which images are decoded.
        for_model: Whether a model will run on them. Otherwise its outputs are a column, and no image is opened.
        for_its_network: Whether the model is that study's own network, which follows the study's table.
    """
    own = schema if for_its_network else None
    request = Request(dialect=own.dialect.with_decimal(settings.decimal) if own and own.dialect else None)
    keys = settings.annotation_keys(named)
    if is_dataset(data):
        rows = _from_dataset(data, settings, keys, schema)
    elif isinstance(data, tuple | list):
        rows = _from_arrays(data, settings, request)
    elif hasattr(data, "columns"):
        rows = _read_table(as_frame(data), settings, request)
    elif not isinstance(data, str | Path):
        raise InputError(
            f"the data must be a path, a DataFrame, a Dataset or (inputs, targets), not a {type(data).__name__}"
        )
    elif not (path := Path(data).expanduser()).exists():
        raise InputError(f"there is no file or folder {path}")
    elif path.is_dir() and not is_table(path):
        rows = _from_images(path, settings, keys, schema, scratch)
    elif path.suffix.lower() == ".npz":
        rows = _from_npz(path, replace(settings, target=settings.target or "y"))
    elif (
        for_model
        and (schema is None or schema.kind != "table")
        and (table := table_of_images(path, replace(settings, reader=NEWEST_READER), keys, None))
    ):
        rows = _from_images(table, settings, keys, schema, scratch)
    else:
        names = tuple(filter(None, (settings.target, settings.group, *settings.ignore, *named)))
        rows = _read_table(path, settings, replace(request, names=names, settings_are_hints=dialect_is_hint))
        refuse_summary_row(rows.grid)
    grid, settings = rows.grid, rows.settings
    if settings.target is None:
        raise InputError(f"name the column of true values with --target. {grid.origin} has {listed(grid.names, 20)}")
    [target] = grid.require("data.target", [settings.target])
    groups = grid.require("data.group", [settings.group] if settings.group else [])
    if target in groups:
        raise SettingError("data.group", settings.group, "is also the target")
    for role in ("categorical", "numeric"):
        grid.require(f"data.{role}", getattr(settings, role))
    withheld = {target, *groups, *grid.require("data.ignore", settings.ignore)}
    if own is not None:
        rows = replace(rows, grid=with_class_names(grid, target, own.classes or ()))
    if settings.rules.heeds_types:
        taken = grid.find([each.name for each in own.columns] if own else [*settings.categorical, *settings.numeric])
        withheld |= {each for each, role in grid.declared.items() if role == "index" and each not in taken}
    if own is None and schema is not None and schema.kind != "table":
        rows = replace(rows, read_as=schema)
    return replace(rows, inputs=tuple(each for each in rows.inputs if each not in withheld))


def _read_table(source: Path | pd.DataFrame, settings: DataSettings, request: Request) -> SourceRows:
    """Read a table, all of whose columns a model may take."""
    if isinstance(source, Path) and source.is_file() and not is_table(source):
        raise InputError(f"{source}: this kind of file is not known; save it as CSV, TSV, Parquet, .xlsx or .npz")
    grid = read_grid(source, settings, request)
    original, path = None, None
    if not isinstance(source, Path):
        original = source
    elif grid.separator is not None or source.suffix.lower() in WORKBOOKS:
        path = source
    else:
        original = pd.DataFrame({name: _as_series(each) for name, each in zip(grid.names, grid.columns, strict=True)})
    return SourceRows(
        grid=grid,
        settings=settings,
        dialect_is_hint=request.settings_are_hints,
        inputs=tuple(range(len(grid.names if original is None else original.columns))),
        original=original,
        path=path,
        followed=request.dialect,
    )


def _as_series(column: Any) -> pd.Series:
    return column if isinstance(column, pd.Series) else column.to_pandas()


def read_unlabelled(
    source: Any, settings: DataSettings, columns: tuple[str, ...] | None, dialect: Dialect | None
) -> SourceRows:
    """Read rows to predict on. `columns` and `dialect` are those of the table that the model was certified on."""
    if isinstance(source, str | Path):
        source = Path(source).expanduser()
    elif (frame := as_frame(source, columns or ())) is not None:
        source = frame
    if not isinstance(source, Path | pd.DataFrame):
        array = as_array(source, "the input")
    elif isinstance(source, Path) and source.suffix.lower() in (".npy", ".npz"):
        array = _arrays_in(source).get("x", np.array(None))
    else:
        request = Request(names=columns or (), settings_are_hints=True, keeps_empty_rows=True, dialect=dialect)
        # A model that takes one array gets the certified columns, in their order, whatever the table's.
        return replace(_read_table(source, settings, request), order=columns)
    if array.ndim == 0:
        raise InputError("the input must be an array with one entry for each row, which in an .npz file is named x")
    return beside_array(array, {"row": np.arange(len(array))}, DataSettings(), "the input")


def _from_arrays(data: Sequence[Any], settings: DataSettings, request: Request) -> SourceRows:
    if len(data) not in (2, 3):
        raise InputError("arrays must be given as (inputs, targets) or (inputs, targets, groups)")
    target, group = settings.target or "y", settings.group or ("group" if len(data) == 3 else None)
    settings, columns = replace(settings, target=target, group=group), {}
    for name, values, origin in zip((target, group), data[1:], ("the targets", "the groups"), strict=False):
        array = as_array(values, origin)
        columns[str(name)] = array if array.dtype == object and array.ndim == 1 else flat_targets(array, origin)
    if not hasattr(data[0], "columns"):
        return beside_array(as_array(data[0], "the inputs"), columns, settings, "the arrays")
    check_lengths(len(frame := as_frame(data[0])), columns)
    if target in frame.columns:
        raise InputError(f"the inputs have a column {quoted(target)}, as the targets are called; give another target=")
    return _read_table(frame.assign(**columns), settings, request)


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    with open_arrays(path) as file:
        return {"x" if name == "X" else name: each for name, each in file.items()}


def _from_npz(path: Path, settings: DataSettings) -> SourceRows:
    arrays = _arrays_in(path)
    if (targets := arrays.get(str(settings.target))) is None or targets.ndim == 0:
        raise InputError(
            f"{path} must hold the inputs as x and the targets as {settings.target}, not {listed(list(arrays))}"
        )
    inputs = arrays.pop("x", None)
    flat_targets(targets, f"{path}, array {settings.target!r}")
    columns = {name: each.reshape(-1) for name, each in arrays.items() if each.size == len(targets)}
    return beside_array(inputs, columns, settings, str(path))


def _from_images(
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


def _from_dataset(dataset: Any, settings: DataSettings, named: Named, schema: Schema | None) -> SourceRows:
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
