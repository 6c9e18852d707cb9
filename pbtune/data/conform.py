"""Makes arrays into the rows and targets of a schema."""

from collections import deque
from collections.abc import Collection, Iterable
from typing import Any
from warnings import warn

import numpy as np

from pbtune.common.spelling import listed, tidy
from pbtune.data.annotations import Annotation
from pbtune.data.cache import mapped_for_now
from pbtune.data.dataset import Kind, Schema, rows_per_chunk
from pbtune.data.labels import class_positions, ordered_classes
from pbtune.errors import InputError

DTYPES = {"table": np.float64, "images": np.uint8, "array": np.float32, "tokens": np.int64}
_BY_POSITION = (
    "This network was trained on an array, so it takes the columns by position and not by name. The bound is for "
    "rows whose columns come in this table's order."
)


def as_array(value: Any, origin: str) -> np.ndarray:
    try:
        if hasattr(value, "detach"):  # a tensor, on any device
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value
            value = value.numpy()
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{origin} cannot be read as an array: {error}") from error


def as_frame(value: Any, names: Collection[str] = ()) -> Any:
    """Return a DataFrame if the value names its columns, and otherwise None. A Series with `names` is a row."""
    if hasattr(value, "to_pandas") and hasattr(value, "columns"):  # of Arrow or polars
        return value.to_pandas()
    if hasattr(value, "to_frame") and not set(names).isdisjoint(getattr(value, "index", ())):
        return value.to_frame().T.infer_objects()
    return value if hasattr(value, "columns") else None


def row_layout(dtype: np.dtype, shape: tuple[int, ...], *, tokens: bool) -> tuple[Kind, tuple[int, ...]]:
    """Return the kind and shape that a source's rows get, from the type and shape of one."""
    if dtype == np.uint8 and len(shape) == 2:
        return "images", (1, *shape)
    if dtype == np.uint8 and len(shape) == 3:
        channels_last = shape[2] in (1, 3, 4) and shape[2] < shape[0]
        return "images", (shape[2], *shape[:2]) if channels_last else shape
    return "tokens" if tokens and dtype.kind in "iu" else "array", shape or (1,)


def conform_inputs(array: Any, schema: Schema, *, origin: str = "the input", first_row: int = 0) -> np.ndarray:
    """Return an array or a tensor as the schema's rows. Rows in messages are counted from 0."""
    if categories := [column.name for column in schema.columns if column.kind != "number"]:
        raise InputError(
            f"{origin} is an array, but the columns {listed(categories)} are categories"
            f"{' or texts' if schema.text_positions else ''}; give a DataFrame or a table file"
        )
    rows = as_array(array, origin)
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{origin} must hold numbers, but its type is {rows.dtype}")
    rows, dtype = _shaped(rows, schema, origin), np.dtype(DTYPES[schema.kind])
    if len(rows) <= (step := rows_per_chunk(rows)):
        return _converted(rows, schema, origin, first_row)
    starts = range(0, len(rows), step)
    chunks = (_converted(rows[start : start + step], schema, origin, first_row + start) for start in starts)
    if rows.dtype != dtype or not rows.flags.c_contiguous:
        return mapped_for_now(chunks, rows.shape, dtype)
    deque(chunks, maxlen=0)  # they only need checking
    return array.reshape(rows.shape) if isinstance(array, np.memmap) else rows


def _converted(rows: np.ndarray, schema: Schema, origin: str, first_row: int) -> np.ndarray:
    """Return rows in the schema's type, and refuse a value that does not fit it."""

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            place = np.unravel_index(np.argmax(wrong), wrong.shape)
            raise InputError(f"{origin}, row {first_row + place[0]} holds {rows[place]}, {problem}")

    with np.errstate(all="ignore"):  # what does not fit the new type is found just below
        converted = np.ascontiguousarray(rows, dtype=DTYPES[schema.kind])
    if schema.kind == "table":
        refuse(np.isinf(converted), "which is not finite; a missing value is NaN")
    elif schema.kind == "array":
        refuse(~np.isfinite(converted), "which is no finite float32; fill it in or remove the row")
    elif schema.kind == "tokens":
        refuse(converted != rows, "but tokens are whole numbers")
    elif rows.dtype != np.uint8 or schema.white < 255:
        problem = f"but pixels are whole numbers from 0 to {schema.white}; give them unscaled"
        refuse((converted != rows) | (converted > schema.white), problem)
    return converted


def conform_new_inputs(array: Any, schema: Schema, *, origin: str = "the input") -> np.ndarray:
    """Conform inputs for a network that exists. Their type must not show that the values are on another scale."""
    given = as_array(array, origin)
    if schema.kind != "table" and _are_names(getattr(array, "columns", ())):
        raise InputError(
            f"{origin} has named columns, but this network was trained on an array and cannot match names. Put the "
            "columns in the order that they had in training, and give them as an array, as `.to_numpy()` does"
        )
    try:
        rows = conform_inputs(array, schema, origin=origin)
    except InputError as error:
        if schema.transforms is None:
            raise
        raise InputError(untransformed(str(error), schema)) from error
    if schema.kind == "array" and given.dtype == np.uint8 and len(schema.shape) in (2, 3):
        problem = f"{origin} holds uint8 pixels, which the certified rows did not"
        remedy = f"{problem}; scale them as those were, and give floats"
        raise InputError(remedy if schema.transforms is None else untransformed(problem, schema))
    if schema.kind == "images" and given.dtype.kind in "bf" and (is_dark := rows.max(axis=(1, 2, 3)) == 1).any():
        raise InputError(
            f"{origin}, row {np.argmax(is_dark)} holds only 0 and 1, but white is {schema.white}; give the pixels "
            "unscaled, or as uint8 if they truly are so dark"
        )
    return rows


def untransformed(problem: str, schema: Schema) -> str:
    """Return the message for inputs that have not been through the Dataset which made the certified rows."""
    steps = f" ({', '.join(schema.transforms)})" if schema.transforms else ""
    return (
        f"{problem}. This network's rows came from a torch Dataset, and its bound holds only for inputs that pass "
        f"through that Dataset's own transform{steps}. Give a Dataset with the same transform (on the command line, "
        "file.py:factory with --allow-code), or the transformed inputs as a tensor or an .npy file"
    )


def warn_of_positions(names: Iterable[object], schema: Schema) -> None:
    """Tell whoever certifies an array's network on a table how it is read. The bound is measured on that reading."""
    if schema.kind != "table" and _are_names(names):
        warn(_BY_POSITION, stacklevel=2)


def _are_names(columns: Iterable[object]) -> bool:
    """Tell whether the columns have names of their own, and not just their positions, as in a CSV file of an array."""
    return any(str(name) != str(position) and isinstance(name, str) for position, name in enumerate(columns))


def _shaped(rows: np.ndarray, schema: Schema, origin: str) -> np.ndarray:
    shape = schema.shape
    if rows.size == 0:
        raise InputError(f"{origin} is empty")
    for batch in (rows, rows[np.newaxis]):  # one row may come without the first axis
        given = batch.shape[1:]
        if batch.ndim == 0:
            continue
        if given == shape or (shape[0] == 1 and given == shape[1:]):
            return batch.reshape(len(batch), *shape)
        if schema.kind == "images" and given == (*shape[1:], shape[0]):
            return batch.transpose(0, 3, 1, 2)
        # With several channels, a flat row does not show in which order they come.
        if schema.kind == "images" and shape[0] == 1 and given == (shape[1] * shape[2],):
            return batch.reshape(len(batch), *shape)
    columns = f": {listed([column.name for column in schema.columns], 20)}" if schema.columns else ""
    raise InputError(f"{origin} has shape {rows.shape}, but each row must have shape {shape}{columns}")


def flat_targets(array: np.ndarray, origin: str) -> np.ndarray:
    if array.ndim == 0 or array.size != len(array):
        raise InputError(
            f"{origin} has shape {array.shape}, but each row needs one target; for one-hot labels, give their argmax"
        )
    if array.dtype.kind not in "biufUS":
        raise InputError(f"{origin} must hold numbers or texts, but its type is {array.dtype}")
    return array.reshape(-1)


def classes_of(labels: np.ndarray, origin: str) -> tuple[str, ...]:
    return ordered_classes(_label_texts(labels, origin)[0], origin)


def annotation_of(values: Any, rows: int, origin: str) -> Annotation:
    """Read an annotation from an array with one number or text for each row."""
    array = as_array(values, origin)
    if array.size != rows or array.shape[:1] != (rows,):
        raise InputError(f"{origin} has shape {array.shape}, but needs one value for each of {rows:,} rows")
    return Annotation.of(annotation_texts(array), np.arange(rows))


def annotation_texts(array: np.ndarray) -> list[str]:
    """Return each value as text, which is empty for None and NaN."""
    # pandas' own missing value cannot even be compared with itself.
    absent = ("None", "nan", "<NA>", "NaT")
    return [
        "" if not isinstance(value, str) and str(value) in absent else _text(value)
        for value in array.reshape(-1).tolist()
    ]


def conform_targets(targets: np.ndarray, classes: tuple[str, ...] | None, origin: str) -> np.ndarray:
    if classes is not None:
        return class_positions(*_label_texts(targets, origin), classes, lambda row: f"{origin}, row {row}")
    if targets.dtype.kind in "US":
        raise InputError(f"{origin} holds texts, but a regression needs numbers; set task: classification")
    _require_present(~np.isfinite(targets), origin)
    return targets.astype(np.float64)


def _label_texts(labels: np.ndarray, origin: str) -> tuple[list[str], np.ndarray]:
    distinct, which = np.unique(labels, return_inverse=True)
    if labels.dtype.kind == "f":
        _require_present(~np.isfinite(labels), origin)
        return [np.format_float_positional(value + 0, trim="-") for value in distinct], which
    texts = [_text(value) for value in distinct.tolist()]
    _require_present(np.array([not text for text in texts])[which], origin)
    return texts, which


def _text(value: object) -> str:
    return tidy(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def _require_present(absent: np.ndarray, origin: str) -> None:
    if absent.any():
        place = f"{origin}, row {np.argmax(absent)}"
        raise InputError(f"{place}: the target is missing or not finite; fill it in or remove the row")
