"""Sources that are arrays already, in NumPy's files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pbtune.common.atomic import writing
from pbtune.common.spelling import counted, listed
from pbtune.data import limits
from pbtune.data.annotations import NOTHING_NAMED, Annotation, Named, joined
from pbtune.data.cache import mapped_for_now
from pbtune.data.conform import (
    annotation_of,
    classes_of,
    conform_inputs,
    conform_new_inputs,
    conform_targets,
    flat_targets,
    row_layout,
)
from pbtune.data.dataset import Clue, Column, Dataset, Schema, chunks_of
from pbtune.data.labels import class_notes, label_type_of
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, SettingError, StorageError

_INPUT_NAMES = ("x", "inputs", "input", "images", "features", "data")
_MAPPED_FROM = 1 << 26  # bytes
_TARGET_NAMES = ("y", "labels", "label", "targets", "target")


def load_npz(path: Path, settings: DataSettings, *, regression: bool, named: Named = NOTHING_NAMED) -> Dataset:
    with open_arrays(path) as file:
        names = list(file)
        parts = [_Part(path, file, "train", named)]
        if not isinstance(settings.test, str) and _pair(path, names, "test"):
            parts.append(_Part(path, file, "test", named))
        clues = _unused_columns(file, parts)
    if isinstance(settings.test, str):
        with open_arrays(Path(settings.test)) as file:
            parts.append(_Part(Path(settings.test), file, "test", named))

    first = parts[0]
    kind, shape = row_layout(first.inputs.dtype, first.inputs.shape[1:], tokens=not settings.standardize)
    limits.check_row_shape(path, shape)
    classes = None if regression else classes_of(first.targets, first.target_origin)
    label_type = label_type_of(classes, is_text=first.targets.dtype.kind in "US")
    schema = Schema(kind=kind, shape=shape, classes=classes, label_type=label_type)
    inputs = [part.rows(schema) for part in parts]
    targets = [conform_targets(part.targets, classes, part.target_origin) for part in parts]

    notes = [first.describe(), _describe_kind(first.inputs.dtype, schema)]
    notes += [f"test rows from {part.describe()}" for part in parts[1:]]
    notes += class_notes(classes)
    if unused := [name for name in names if not any(name in part.used for part in parts if part.path == path)]:
        notes.append(f"not used: {listed(unused)}")
    return Dataset(
        inputs=_joined(inputs),
        targets=np.concatenate(targets),
        schema=schema,
        given_test_rows=sum(map(len, targets[1:])),
        annotations=joined([part.annotations for part in parts]),
        notes=notes,
        clues=clues,
    )


def read_array_inputs(path: Path, schema: Schema) -> np.ndarray:
    """Read rows for prediction from an .npy or .npz file. Of a training file, read its training rows."""
    with open_arrays(path) as file:
        names = list(file)
        choices = [_find(names, _INPUT_NAMES, split) for split in ("", "train", "test")]
        choices += [names[0]] if len(names) == 1 or _unnamed_pair(names) else []
        name = next((choice for choice in choices if choice is not None), None)
        if name is None:
            raise InputError(f"{path} holds the arrays {listed(names)}; name the inputs x")
        array = file[name]
    return conform_new_inputs(array, schema, origin=str(path))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(each, np.memmap) for each in parts):
        return np.concatenate(parts)
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return mapped_for_now((chunk for each in parts for chunk in chunks_of(each)), shape, parts[0].dtype)


class _Part:
    """The inputs and targets of the training rows, or of the test rows."""

    def __init__(self, path: Path, file: Any, split: str, named: Named) -> None:
        present = list(file)
        names = _pair(path, present, split) or _pair(path, present, "") or _unnamed_pair(present)
        if names is None:
            raise InputError(
                f"{path} must hold the arrays x and y, or x_{split} and y_{split}, but has "
                f"{listed(present) or 'none'}; save it with numpy.savez(path, x=inputs, y=targets)"
            )
        self.path, self.names = path, names
        self.input_origin, self.target_origin = (f"{path}, array {name!r}" for name in names)
        self.inputs = np.asanyarray(file[names[0]])
        self.targets = flat_targets(np.asarray(file[names[1]]), self.target_origin)
        if self.inputs.shape[:1] != self.targets.shape or len(self.targets) == 0:
            raise InputError(
                f"{path}: {names[0]!r} has shape {self.inputs.shape} and {names[1]!r} has "
                f"{counted(len(self.targets), 'row')}; both need one entry for each row along the first axis"
            )
        limits.check_rows(path, len(self.targets))
        self.used, self.annotations = set(names), dict[str, Annotation]()
        for name, key in named.items():
            # Beside x_train and x_test, the groups are in groups_train and groups_test.
            wanted = f"{name}_{split}" if split in names[0].lower() else name
            if wanted not in file:
                raise SettingError(key, name, f"{path} has no array {wanted!r}; it has {listed(present)}")
            self.annotations[name] = annotation_of(file[wanted], len(self.targets), f"{path}, array {wanted!r}")
            self.used.add(wanted)

    def rows(self, schema: Schema) -> np.ndarray:
        rows = conform_inputs(self.inputs, schema, origin=self.input_origin)
        if len(rows) != len(self.targets):
            raise InputError(f"{self.input_origin} must have rows of shape {schema.shape}")
        return rows

    def describe(self) -> str:
        rows = counted(len(self.targets), "row")
        return f"{self.path.name}: {rows}, inputs {self.names[0]!r}, targets {self.names[1]!r}"


def _unused_columns(file: Any, parts: list[_Part]) -> list[Clue]:
    """Return the other arrays with one value for each training row: they may say whose row it is."""
    columns = []
    for name in sorted(set(file).difference(*(part.used for part in parts))):
        with suppress(ValueError):  # pickled objects
            if "test" not in name.lower() and (values := file[name]).shape == parts[0].targets.shape:
                stem = name.removesuffix("_train")
                if values.dtype.kind in "iuf":
                    columns.append(Clue(Column(stem, "number"), values.astype(np.float64)))
                else:
                    columns.append(Clue.of_names(stem, values.astype(str)))
    return columns


def _describe_kind(dtype: np.dtype, schema: Schema) -> str:
    if schema.kind == "images":
        return f"uint8 inputs read as images, with (channels, height, width) = {schema.shape}"
    if schema.kind == "tokens":
        return f"{dtype} inputs of shape {schema.shape} read as tokens, which reach the model as integers"
    hint = "; with data.standardize: false they stay integers, as tokens" if dtype.kind in "iu" else ""
    return f"{dtype} inputs of shape {schema.shape} read as float32 numbers{hint}"


def _find(names: list[str], stems: tuple[str, ...], split: str) -> str | None:
    keys = {name.lower().replace("_", "").replace("-", ""): name for name in names}
    return next((keys[key] for stem in stems for key in (stem + split, split + stem) if key in keys), None)


def _pair(path: Path, names: list[str], split: str) -> tuple[str, str] | None:
    inputs, targets = _find(names, _INPUT_NAMES, split), _find(names, _TARGET_NAMES, split)
    if inputs is not None and targets is not None:
        return inputs, targets
    if split == "train" and (inputs or targets):
        raise InputError(f"{path} has {inputs or targets!r}, but needs both x_train and y_train")
    return None


def _unnamed_pair(names: list[str]) -> tuple[str, str] | None:
    return ("arr_0", "arr_1") if names == ["arr_0", "arr_1"] else None


class _Members(Mapping[str, Any]):
    """The arrays of an .npz file. A large one is unpacked to a temporary file, and mapped from there."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)

    def __len__(self) -> int:
        return len(self._file)

    def __contains__(self, name: object) -> bool:
        return name in self._file

    def __getitem__(self, name: str) -> Any:
        archive, member = self._file.zip, f"{name}.npy"
        if member not in archive.namelist() or archive.getinfo(member).file_size <= _MAPPED_FROM:
            return self._file[name]
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, writing(Path(folder)):
            return np.load(archive.extract(member, folder), mmap_mode="r", allow_pickle=False)


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    """Yield the file's arrays by name, each of which is read when it is asked for."""
    try:
        with path.open("rb") as stream:
            magic = stream.read(6)
        if magic == np.lib.format.MAGIC_PREFIX:
            is_large = path.stat().st_size > _MAPPED_FROM
            yield {"x": np.load(path, mmap_mode="r" if is_large else None, allow_pickle=False)}
            return
        limits.check_archive_size(path)
        with np.load(path, allow_pickle=False) as file:
            yield _Members(file)
    except (InputError, StorageError):
        raise
    except Exception as error:  # from zip, zlib or NumPy's header parser
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded; save numbers, and labels as "
                "labels.astype(str)"
            ) from None
        raise InputError(f"{path} cannot be read as an .npy or .npz file: {error}") from error
