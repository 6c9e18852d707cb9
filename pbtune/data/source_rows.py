"""The rows that a given model is run on, from a file, a DataFrame or arrays."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pbtune.common.caveats import Caveat
from pbtune.common.spelling import counted, listed, quoted
from pbtune.data.conform import as_array, as_frame, conform_new_inputs, flat_targets, warn_of_positions
from pbtune.data.dataset import Clue, Schema
from pbtune.data.dialect import Dialect
from pbtune.data.limits import check_unpacked_size
from pbtune.data.settings import DataSettings
from pbtune.data.sources import is_dataset, table_of_images
from pbtune.data.tables.encoding import encode_by_schema, refuse_summary_row
from pbtune.data.tables.frames import read_frame, with_class_names
from pbtune.data.tables.grid import Grid, Request
from pbtune.data.tables.parts import PARQUET
from pbtune.data.tables.table import is_table, read_grid
from pbtune.data.tables.training_dialect import dialect_of
from pbtune.data.tables.typed_columns import notations_in, typed_frame
from pbtune.data.versions import NEWEST_READER
from pbtune.errors import InputError, SettingError

if TYPE_CHECKING:
    from pbtune.data.images.image_rows import ImageRows


@dataclass(frozen=True, kw_only=True)
class SourceRows:
    """`grid` has the columns of a table; or, beside `array`, whatever else is known of each row."""

    grid: Grid
    settings: DataSettings
    dialect_is_hint: bool = False
    inputs: tuple[int, ...] = ()  # the positions of the columns that a model may take
    order: tuple[str, ...] | None = None  # those that it gets unless it names its own; by default all
    array: np.ndarray | None = None
    original: pd.DataFrame | None = None  # a table whose columns came with their types
    warnings: Sequence[Caveat] = ()  # on how images were read
    clues: Sequence[Clue] = ()  # what the source says of the rows beside `grid`, such as the images' paths
    followed: Dialect | None = None  # that of the table which this one was read like
    read_as: Schema | None = None  # that of a study whose images these were read like, for another model

    def __len__(self) -> int:
        return len(self.grid.row_numbers)

    def positions(self, names: Sequence[str]) -> list[int]:
        """Of the columns that a model asks for by name."""
        positions = []
        for name, position in zip(names, self.grid.find(names), strict=True):
            if position is None:
                raise InputError(
                    f"the model takes {quoted(name)}, which {self.grid.origin} lacks. " + self.grid.suggest(name)
                )
            if position not in self.inputs:
                raise InputError(f"the model takes {quoted(name)}, which is the target, the group or ignored")
            positions.append(position)
        return positions

    def as_given(self, names: Sequence[str] | None = None) -> Any:
        """The array, or a DataFrame of raw columns: those `names`, or else all the inputs."""
        if self.array is not None:
            return self.array
        positions = self.positions(wanted) if (wanted := names or self.order) else list(self.inputs)
        if not positions:
            raise InputError(f"{self.grid.origin} has no column for the model to take, besides the target")
        if self.original is None:
            frame = typed_frame(self.grid, positions, self.settings, is_hint=self.dialect_is_hint)
        else:
            frame = self.original.iloc[:, positions]
        return frame if names is None else frame.set_axis(list(names), axis=1)

    def as_numbers(self) -> np.ndarray:
        """For a model that takes one array."""
        if isinstance(rows := self.as_given(), np.ndarray):
            return rows
        if texts := [str(name) for name, kind in rows.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise InputError(f"the model takes numbers, but {listed(texts)} holds texts; leave it out with --ignore")
        return rows.to_numpy(np.float64, na_value=np.nan)

    def dialect(self) -> Dialect | None:
        """How the table's inputs were read."""
        if self.followed or self.array is not None or not self.settings.rules.keeps_dialect:
            return self.followed
        return dialect_of(self.grid, notations_in(self.grid, self.inputs, self.settings), self.settings)

    def by_schema(self, schema: Schema) -> np.ndarray:
        """As a study read its own rows."""
        if self.array is not None or schema.kind != "table":
            if self.array is None:
                warn_of_positions(self.grid.names, schema)
            return conform_new_inputs(self.as_numbers(), schema)
        return encode_by_schema(self.grid, schema, self.settings, with_target=False).raw_rows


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
    """Rows with their targets. `named` are further columns that they must have, and `schema` is a study's."""
    own = schema if for_its_network else None
    request = Request(dialect=own.dialect.with_decimal(settings.decimal) if own and own.dialect else None)
    keys = settings.annotation_keys(named)
    if is_dataset(data):
        from pbtune.data.images.image_rows import read_dataset_rows

        rows = _from_images(read_dataset_rows(data, settings, keys, schema), "the Dataset")
    elif isinstance(data, tuple | list):
        rows = _from_arrays(data, settings, request)
    elif hasattr(data, "columns"):
        rows = read_table(as_frame(data), settings, request)
    elif not isinstance(data, str | Path):
        raise InputError(
            f"the data must be a path, a DataFrame, a Dataset or (inputs, targets), not a {type(data).__name__}"
        )
    elif not (path := Path(data).expanduser()).exists():
        raise InputError(f"there is no file or folder {path}")
    elif path.is_dir() and not is_table(path):
        from pbtune.data.images.image_rows import read_image_rows

        rows = _from_images(read_image_rows(path, settings, keys, schema, scratch), str(path))
    elif path.suffix.lower() == ".npz":
        rows = _from_npz(path, replace(settings, target=settings.target or "y"))
    elif (
        for_model
        and (schema is None or schema.kind != "table")
        and (table := table_of_images(path, replace(settings, reader=NEWEST_READER), keys, None))
    ):
        from pbtune.data.images.image_rows import read_image_rows

        rows = _from_images(read_image_rows(table, settings, keys, schema, scratch), str(path))
    else:
        names = tuple(filter(None, (settings.target, settings.group, *settings.ignore, *named)))
        rows = read_table(path, settings, replace(request, names=names, settings_are_hints=dialect_is_hint))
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


def read_table(source: Path | pd.DataFrame, settings: DataSettings, request: Request) -> SourceRows:
    """A table, all of whose columns a model may take."""
    if isinstance(source, Path) and source.is_file() and not is_table(source):
        raise InputError(f"{source}: this kind of file is not known; save it as CSV, TSV, Parquet, .xlsx or .npz")
    grid = read_grid(source, settings, request)
    original = source if isinstance(source, pd.DataFrame) else None
    if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() in PARQUET):
        original = pd.DataFrame({name: each.to_pandas() for name, each in zip(grid.names, grid.columns, strict=True)})
    return SourceRows(
        grid=grid,
        settings=settings,
        dialect_is_hint=request.settings_are_hints,
        inputs=tuple(range(len(grid.names if original is None else original.columns))),
        original=original,
        followed=request.dialect,
    )


def read_unlabelled(source: Path | np.ndarray) -> SourceRows:
    """An array to predict on, or the array `x` of a file."""
    array = _arrays_in(source).get("x") if isinstance(source, Path) else source
    if array is None or array.ndim == 0:
        raise InputError("the input must be an array with one entry for each row, which in an .npz file is named x")
    return _beside(array, {"row": np.arange(len(array))}, DataSettings(), "the input")


def _from_images(images: "ImageRows", origin: str) -> SourceRows:
    if isinstance(images.columns, Grid):
        return SourceRows(grid=images.columns, settings=images.settings, array=images.inputs, warnings=images.warnings)
    rows = _beside(images.inputs, images.columns, images.settings, origin)
    return replace(rows, warnings=images.warnings, clues=images.clues)


def _from_arrays(data: Sequence[Any], settings: DataSettings, request: Request) -> SourceRows:
    if len(data) not in (2, 3):
        raise InputError("arrays must be given as (inputs, targets) or (inputs, targets, groups)")
    target, group = settings.target or "y", settings.group or ("group" if len(data) == 3 else None)
    settings, columns = replace(settings, target=target, group=group), {}
    for name, values, origin in zip((target, group), data[1:], ("the targets", "the groups"), strict=False):
        array = as_array(values, origin)
        columns[str(name)] = array if array.dtype == object and array.ndim == 1 else flat_targets(array, origin)
    if not hasattr(data[0], "columns"):
        return _beside(as_array(data[0], "the inputs"), columns, settings, "the arrays")
    _check_lengths(len(frame := as_frame(data[0])), columns)
    if target in frame.columns:
        raise InputError(f"the inputs have a column {quoted(target)}, as the targets are called; give another target=")
    return read_table(frame.assign(**columns), settings, request)


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            return {"x": np.load(path, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            return {"x" if name == "X" else name: each for name, each in file.items()}
    except InputError:
        raise
    except Exception as error:  # from zip, zlib or NumPy's header parser
        raise InputError(f"{path} cannot be read as arrays of numbers and texts: {error}") from error


def _from_npz(path: Path, settings: DataSettings) -> SourceRows:
    arrays = _arrays_in(path)
    if (targets := arrays.get(str(settings.target))) is None or targets.ndim == 0:
        raise InputError(
            f"{path} must hold the inputs as x and the targets as {settings.target}, not {listed(list(arrays))}"
        )
    inputs = arrays.pop("x", None)
    flat_targets(targets, f"{path}, array {settings.target!r}")
    columns = {name: each.reshape(-1) for name, each in arrays.items() if each.size == len(targets)}
    return _beside(inputs, columns, settings, str(path))


def _beside(
    array: np.ndarray | None, columns: dict[str, np.ndarray], settings: DataSettings, origin: str
) -> SourceRows:
    if array is not None:
        if array.ndim == 0:
            raise InputError("the inputs must be a DataFrame or a dense array, with one entry for each row")
        _check_lengths(len(array), columns)
    grid = replace(read_frame(pd.DataFrame(columns)), origin=origin)
    return SourceRows(grid=grid, settings=settings, array=array)


def _check_lengths(rows: int, columns: dict[str, np.ndarray]) -> None:
    for name, values in columns.items():
        if len(values) != rows:
            raise InputError(f"the inputs have {counted(rows, 'row')}, but {quoted(name)} has {len(values):,}")
