"""A folder that Hugging Face's `datasets` wrote with `save_to_disk`: a Dataset, or a DatasetDict of splits."""

from pathlib import Path
from typing import Any

from pbtune.common.spelling import listed
from pbtune.data.limits import check_table_size, check_unpacked_size
from pbtune.data.tables.formats import is_dataset_dict
from pbtune.data.tables.frames import arrow_grid
from pbtune.data.tables.grid import Grid
from pbtune.errors import InputError


def read_saved_dataset(folder: Path) -> Grid:
    """Read a Dataset, or the only split of a DatasetDict."""
    dataset = _load(folder)
    if is_dataset_dict(folder):
        if len(dataset) != 1:
            example = folder / list(dataset)[-1] if dataset else folder
            raise InputError(f"{folder} holds the splits {listed(list(dataset))}; give the folder of one, as {example}")
        [dataset] = dataset.values()
    check_table_size(folder, dataset.num_rows, dataset.num_columns)
    check_unpacked_size(folder, dataset.data.nbytes)
    features = dataset.features.items()
    labels = {name: tuple(each.names) for name, each in features if isinstance(each, _library().ClassLabel)}
    return arrow_grid(dataset.with_format("arrow")[:], str(folder), "a Dataset of Hugging Face", labels)


def training_part(source: Path) -> Path:
    """Return the table that a study trains on: the split `train` of a DatasetDict, and otherwise the source itself."""
    return source / "train" if "train" in _splits(source) else source


def own_test_part(source: Path, target: str) -> Path | None:
    """Return the split `test` of a DatasetDict whose split `train` is trained on, unless it has no targets.

    Published sets often withhold those, and put the class number -1 in their place.
    """
    splits = _splits(source)
    if not {"train", "test"} <= splits.keys() or not len(splits["test"]):
        return None
    grid = read_saved_dataset(source / "test")
    [position] = grid.find([target])
    if position is None:
        return None
    values = set(grid.columns[position].unique().to_pylist())
    return source / "test" if values - {None, "", -1} else None


def unread_splits(source: Path, read: list[Path]) -> list[str]:
    """Name the splits of a DatasetDict that are not among the tables which were `read`."""
    return [] if source in read else [name for name in _splits(source) if source / name not in read]


def _splits(source: Path) -> dict[str, Any]:
    return dict(_load(source)) if is_dataset_dict(source) else {}


def _load(folder: Path) -> Any:
    datasets = _library()
    try:
        return datasets.load_from_disk(str(folder.absolute()), keep_in_memory=False)
    except Exception as error:  # the library passes on whatever its parsers raise
        raise InputError(f"datasets cannot load {folder} ({error!r}); save it again with save_to_disk") from error


def _library() -> Any:
    try:
        import datasets
    except ImportError as error:
        raise InputError(f"a saved Dataset needs datasets: install pbtune's `datasets` extra ({error})") from error
    return datasets
