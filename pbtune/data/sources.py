"""Finds the reader for a source. Readers are imported on demand, because most need pandas or Pillow."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pbtune.common.spelling import counted, listed, quoted
from pbtune.common.usercode import is_reference
from pbtune.data.annotations import (
    Named,
    as_subgroups,
    checked_groups,
    checked_ids,
    refuse_doubtful_subgroups,
    spelling_warnings,
)
from pbtune.data.arrays import load_npz, read_array_inputs
from pbtune.data.builtin import BUILTIN, default_root
from pbtune.data.conform import as_frame, conform_new_inputs, untransformed
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.seal import Source
from pbtune.data.settings import DataSettings
from pbtune.data.tables.formats import is_table
from pbtune.errors import CodeNotAllowedError, InputError, SettingError

if TYPE_CHECKING:
    from pbtune.data.images.image_files import Split
    from pbtune.data.images.image_tables import ImageTable

# Where data that was passed from Python lies in a study.
STORED_FRAME, STORED_ARRAYS = "given/data.parquet", "given/data.npz"


def locate(path: str, base: Path) -> Path:
    return base / Path(path).expanduser()


def is_at_hand(settings: DataSettings, base: Path) -> bool:
    """Tell whether the source can be found from `base`, without a download."""
    if settings.source in BUILTIN:
        return BUILTIN[settings.source].find(settings.source, _root(settings, base)) is not None
    place = settings.source.rpartition(":")[0] if is_reference(settings.source) else settings.source
    return locate(place, base).exists() or (is_reference(settings.source) and not place.endswith(".py"))


def _root(settings: DataSettings, base: Path) -> Path:
    return locate(settings.root, base) if settings.root else default_root()


def read_source(
    settings: DataSettings,
    base: Path,
    scratch: Path,
    *,
    regression: bool,
    by: tuple[str, ...] = (),
    download: bool = True,
) -> Source:
    """Read the source, with its groups and the columns `by`. Paths start at `base`; large sets go to `scratch`."""
    named = settings.annotation_keys(by)
    try:
        dataset = _load(settings, base, scratch, regression, named, download)
    except SettingError:
        raise
    except (InputError, OSError) as error:
        if settings.source in (STORED_FRAME, STORED_ARRAYS):  # the user knows no such file
            raise InputError(str(error).replace(str(locate(settings.source, base)), "the data")) from error
        raise SettingError("data.source", settings.source, str(error)) from error
    if settings.id:
        ids = checked_ids(settings.id, dataset.annotations[settings.id], dataset.given_training_rows)
        dataset = replace(dataset, origin=replace(dataset.origin, ids=ids))
    dataset = replace(dataset, stored_encoding=settings.stored_encoding)
    return Source(with_groups(dataset, settings, by), settings, scratch)


def with_groups(dataset: Dataset, settings: DataSettings, by: tuple[str, ...]) -> Dataset:
    """Turn the annotations that a reader found into the data set's groups and subgroups."""
    found, training, group = dataset.annotations, dataset.given_training_rows, settings.group
    groups = checked_groups(group, found[group].part(settings.group_pattern), training) if group else None
    if settings.rules.checks_subgroups:
        refuse_doubtful_subgroups({name: found[name] for name in by})
    subgroups = {name: as_subgroups(name, found[name], training) for name in by}
    notes = [f"{settings.group_name}: {counted(len(groups.names), 'group')}, which are split whole"] if groups else []
    notes += [f"claims by {name}: {listed(each.names, 12)}" for name, each in subgroups.items()]
    dataset.warnings.extend(spelling_warnings({name: found[name] for name in by}))
    return replace(dataset, annotations={}, groups=groups, subgroups=subgroups, notes=dataset.notes + notes)


def _load(settings: DataSettings, base: Path, scratch: Path, regression: bool, named: Named, download: bool) -> Dataset:
    source, path = settings.source, locate(settings.source, base)
    is_no_path = source in BUILTIN or is_reference(source)
    if settings.text and (is_no_path or (path.exists() and not is_table(path))):
        raise SettingError("data.text", list(settings.text), "it names columns, so data.source must be a table")
    if isinstance(settings.test, str):
        if is_no_path:
            raise SettingError("data.test", settings.test, "this source takes a fraction here, not a path")
        if not locate(settings.test, base).exists():
            raise SettingError("data.test", settings.test, "there is no such file; give a path or a fraction")
        settings = replace(settings, test=str(locate(settings.test, base)))
    if source in BUILTIN:
        if regression:
            raise SettingError("task", "regression", f"{source} has classes; set task: classification")
        for name, key in named.items():
            raise SettingError(key, name, f"{source} has images and labels, and nothing else")
        return BUILTIN[source].load(source, _root(settings, base), download=download)
    if is_reference(source):
        from pbtune.data.torch_datasets.torch_dataset import load_torch_dataset

        return load_torch_dataset(source, base, settings, scratch, regression=regression, named=named)
    if not path.exists():
        guess = get_close_matches(source, BUILTIN, 1)
        remedy = f"did you mean {guess[0]}?" if guess else f"give a path, or one of {', '.join(BUILTIN)}"
        raise InputError(f"there is no file or folder {path}; {remedy}")
    settings = replace(settings, root=settings.root and str(_root(settings, base)))
    if images := (path if path.is_dir() and not is_table(path) else table_of_images(path, settings, named)):
        from pbtune.data.images.image_sets import load_images

        return load_images(images, settings, scratch, regression=regression, named=named)
    if path.suffix.lower() == ".npz":
        return load_npz(path, settings, regression=regression, named=named)
    if not is_table(path):
        raise InputError("this kind of file is not known; save it as CSV, TSV, JSON Lines, Parquet, .xlsx or .npz")
    from pbtune.data.tables.table import load_table_source

    return load_table_source(path, settings, regression=regression, named=named)


def table_of_images(
    path: Path, settings: DataSettings, named: Named, split: "Split | None" = "train"
) -> "ImageTable | None":
    """Return the file, if it is a table whose rows stand for images."""
    if not settings.rules.reads_image_tables or settings.text or not (path.is_file() and is_table(path)):
        return None
    from pbtune.data.images.table_search import image_table

    return image_table(path, settings, named, split)


def is_dataset(value: Any) -> bool:
    """Tell whether it has items, as a torch Dataset does, and is no array, table or plain container."""
    is_plain = isinstance(value, str | bytes | Sequence | Mapping) or hasattr(value, "__array__")
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not is_plain and not hasattr(value, "shape")


def built_if_code(source: Any, *, allow_code: bool) -> Any:
    """Return the Dataset that `file.py:factory` gives. Any other source stays as it is."""
    if not isinstance(source, str | Path) or not is_reference(str(source)) or Path(source).exists():
        return source
    if not allow_code:
        raise CodeNotAllowedError(f"{source} is code, and would be run")
    from pbtune.data.torch_datasets.torch_dataset import one_dataset

    return one_dataset(str(source))


def input_pieces(source: Any, schema: Schema, settings: DataSettings) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    """Yield what `read_inputs` returns, in pieces if the source is a large file of a table."""
    from pbtune.data.tables.table import table_input_pieces

    path = Path(os.path.expanduser(source)) if isinstance(source, str | Path) else None  # noqa: PTH111 (any length)
    if schema.kind == "table" and path and os.path.isfile(path) and is_table(path):  # noqa: PTH113
        yield from ((rows, None) for rows in table_input_pieces(path, schema, settings))
    else:
        yield read_inputs(source, schema, settings)


def read_inputs(source: Any, schema: Schema, settings: DataSettings) -> tuple[np.ndarray, list[str] | None]:
    """Read raw rows to predict on, from a path, a DataFrame, an array or a Dataset; with the names of image files."""
    from pbtune.data.tables.table import read_table_inputs

    if schema.text_positions:
        source = _as_table_of_texts(source, schema)
    if not isinstance(source, str | Path):
        if schema.kind == "table" and (frame := as_frame(source, [each.name for each in schema.columns])) is not None:
            return read_table_inputs(frame, schema, settings), None
        if is_dataset(source) or (settings.rules.describes_datasets and _holds_images(source)):
            from pbtune.data.torch_datasets.torch_dataset import read_item_inputs

            return read_item_inputs(source, schema, settings), None
        return conform_new_inputs(source, schema), None
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.suffix.lower() in (".npy", ".npz"):
        return read_array_inputs(path, schema), None
    if schema.kind == "table" and is_table(path):
        return read_table_inputs(path, schema, settings), None
    if schema.transforms is not None:
        raise InputError(untransformed(f"{path} would be read without a transform", schema))
    if schema.kind == "images":
        from pbtune.data.images.image_sets import read_image_inputs

        return read_image_inputs(path, schema, settings)
    raise InputError(f"{path}: this network takes {'a table' if schema.kind == 'table' else 'a .npy or .npz file'}")


def _as_table_of_texts(source: Any, schema: Schema) -> Any:
    """Return texts as a table. A network whose only input is a text also takes a list of them."""
    import pandas as pd

    if isinstance(source, str) and not os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111 (any length)
        remedy = "a list of them" if len(schema.columns) == 1 else "a DataFrame"
        raise InputError(f"there is no file or folder {quoted(source)}; to predict on texts themselves, give {remedy}")
    name = schema.columns[0].name
    is_flat = isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1
    is_row = isinstance(source, pd.Series) and name in source.index
    if len(schema.columns) == 1 and is_flat and not is_row and not any(isinstance(each, Mapping) for each in source):
        return pd.DataFrame({name: pd.Series(list(source), dtype=object)})
    return source


def _holds_images(source: Any) -> bool:
    """Tell whether it is a PIL image or a list of them, which is told without importing Pillow."""
    return hasattr(source[0] if isinstance(source, list | tuple) and source else source, "getbands")
