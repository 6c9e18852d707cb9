"""Warnings about rows that are not independent draws, or that make a certificate empty.

They read every row, so they only ever inform the user: nothing here changes the data.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from pbtune.caveats import Caveat, WarningId
from pbtune.data.dataset import Column, Dataset, rows_per_chunk
from pbtune.data.labels import label_warnings
from pbtune.data.spelling import quoted

_FEWEST_ROWS = 20  # below this, any pattern can be chance
_MANY_DUPLICATES = 0.02
_FEWEST_DUPLICATES = 5
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_DATE_WORDS = {"date", "datetime", "timestamp"}
_TIME_WORDS = {"time", "ts", "at", "epoch", "year", "month", "week", "day"}


def add_warnings(dataset: Dataset, *, dates: Collection[str] = (), trains: bool = True) -> Dataset:
    """Appends to `dataset.warnings`. `dates` names the table's columns whose texts are dates or times.

    Without `trains`, the rows are only measured on.
    """
    training = len(dataset.targets) - dataset.given_test_rows
    targets = dataset.targets[:training]
    dataset.warnings.extend(label_warnings(dataset.schema.classes))
    compared = []
    for position, column in enumerate(dataset.schema.columns):
        values = dataset.inputs[:training, position].copy()
        warning = _time_warning(column, values, dates) or _identifier_warning(column, values)
        if warning is None:
            compared.append(position)  # a row number would hide the duplicates
            warning = _copy_warning(column, values, targets, dataset.schema.classes)
        if warning is not None:
            dataset.warnings.append(warning)
    dataset.warnings.extend(_duplicate_warnings(dataset, compared or None, trains))
    return dataset


def columns_without_identifiers(dataset: Dataset) -> list[int]:
    """The positions of the columns that a copy of a row keeps, even if the rows are numbered anew."""
    columns = enumerate(dataset.schema.columns)
    return [position for position, column in columns if not _identifier_warning(column, dataset.inputs[:, position])]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _time_warning(column: Column, values: np.ndarray, dates: Collection[str]) -> Caveat | None:
    words, present = set(_words(column.name)), values[~np.isnan(values)]
    is_time = column.name in dates
    if column.kind == "number" and len(present) >= _FEWEST_ROWS and present.min() < present.max():
        is_unix_time = any(5e8 * unit < present.min() < present.max() < 3e9 * unit for unit in (1, 1e3))
        is_time = bool(words & _DATE_WORDS or (words & _TIME_WORDS and (is_unix_time or _is_sorted(present))))
    if not is_time:
        return None
    return Caveat(
        WarningId.TIME_COLUMN,
        f"Column {quoted(column.name)} looks like a time. The certificate holds for independent rows from "
        "one distribution, and says nothing about later rows if that drifts. If the rows are independent, "
        "add the column to data.ignore; a time series cannot be certified.",
    )


def _identifier_warning(column: Column, values: np.ndarray) -> Caveat | None:
    present = values[~np.isnan(values)]
    if len(present) < _FEWEST_ROWS or (column.kind == "number" and (present != np.floor(present)).any()):
        return None
    distinct = len(np.unique(present))
    is_named = bool(set(_words(column.name)) & _IDENTIFIER_WORDS)
    if column.kind == "category":
        is_unique = distinct > 0.9 * len(present)
    else:
        is_dense = present.max() < present.min() + 1.5 * distinct
        is_unique = distinct == len(present) and (is_named or is_dense or _is_sorted(present))
    if is_unique:
        return Caveat(
            WarningId.IDENTIFIER_COLUMN,
            f"Column {quoted(column.name)} looks like an identifier: {distinct:,} different values in "
            f"{len(present):,} rows. It says nothing about new rows; add it to data.ignore.",
        )
    if is_named and distinct >= _FEWEST_ROWS:
        return Caveat(
            WarningId.SHARED_IDENTIFIER,
            f"Column {quoted(column.name)} looks like an identifier that rows share: {distinct:,} different "
            f"values in {len(present):,} rows. Rows of one person or device are not independent, and the "
            "certificate does not cover new ones; name the column as data.group.",
        )
    return None


def _copy_warning(
    column: Column, values: np.ndarray, targets: np.ndarray, classes: tuple[str, ...] | None
) -> Caveat | None:
    if len(values) < _FEWEST_ROWS:
        return None
    if classes is not None:
        is_copy = _names_the_class(values, targets, len(classes))
    else:
        is_copy = column.kind == "number" and _is_proportional(values, targets)
    if not is_copy:
        return None
    return Caveat(
        WarningId.TARGET_COPY,
        f"Column {quoted(column.name)} copies the target, so a low certified risk would say nothing about "
        "rows whose target is unknown. Unless it is known before the target is, add it to data.ignore.",
    )


def _names_the_class(values: np.ndarray, targets: np.ndarray, classes: int) -> bool:
    distinct, which = np.unique(values, return_inverse=True)
    if len(distinct) > min(4 * classes, len(values) // 5):
        return False
    pairs, counts = np.unique(which * classes + targets, return_counts=True)
    commonest = np.zeros(len(distinct), dtype=np.int64)
    np.maximum.at(commonest, pairs // classes, counts)
    return bool(len(values) - commonest.sum() <= 0.03 * (len(values) - np.bincount(targets).max()))


def _is_proportional(values: np.ndarray, targets: np.ndarray) -> bool:
    present = ~np.isnan(values)
    if present.sum() < _FEWEST_ROWS:
        return False
    with np.errstate(all="ignore"):  # a constant column has no correlation
        return bool(abs(np.corrcoef(values[present], targets[present])[0, 1]) > 0.9995)


def _duplicate_warnings(dataset: Dataset, columns: Sequence[int] | None, trains: bool) -> list[Caveat]:
    training = len(dataset.targets) - dataset.given_test_rows
    hashes = row_hashes(dataset, columns)
    distinct = np.unique(hashes[:training])
    repeats, shared = training - len(distinct), int(np.isin(hashes[training:], distinct).sum())
    many_repeats = repeats >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * training)
    many_shared = shared >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * dataset.given_test_rows)
    if not (many_repeats or many_shared):
        return []
    by_chance = training * chance_of_equal_rows(dataset, columns) / 2  # a row's equals among earlier rows
    warnings = []
    if many_repeats and repeats / training > 2 * by_chance:
        harm = "put the prior's rows among the bound rows" if trains else "count one observation as several"
        text = (
            f"{repeats:,} of {training:,} rows ({repeats / training:.0%}) are duplicates of an earlier row. "
            f"Copies are not independent: they {harm}, which can make the "
            "certificate false. Remove them, unless they are separate observations that happen to agree."
        )
        warnings.append(Caveat(WarningId.DUPLICATE_ROWS, text))
    if many_shared and shared / dataset.given_test_rows > 4 * by_chance:
        text = (
            f"{shared:,} of {dataset.given_test_rows:,} test rows are duplicates of training rows, so the "
            "test risk will look too good. Remove them from the test set."
        )
        warnings.append(Caveat(WarningId.DUPLICATE_TEST_ROWS, text))
    return warnings


def row_hashes(dataset: Dataset, columns: Sequence[int] | None) -> np.ndarray:
    """A number for each row, of its target and these columns. It means nothing to another process."""
    hashes = np.empty(len(dataset.targets), dtype=np.int64)
    step = min(rows_per_chunk(dataset.inputs), 1 << 14)
    for start in range(0, len(hashes), step):
        rows = np.asarray(dataset.inputs[start : start + step])
        rows = rows if columns is None else rows[:, columns]
        pairs = zip(map(np.ndarray.tobytes, rows), dataset.targets[start : start + step].tolist(), strict=True)
        hashes[start : start + step] = list(map(hash, pairs))
    return hashes


def chance_of_equal_rows(dataset: Dataset, columns: Sequence[int] | None, *, unseen: int = 0) -> float:
    """With few possible rows, independent draws repeat too. This takes the columns as independent.

    Each column is credited with `unseen` more equal pairs than it has.
    """
    sample = np.asarray(dataset.inputs[: rows_per_chunk(dataset.inputs)])
    sample = sample.reshape(len(sample), -1)
    chance = 1.0
    for position in range(sample.shape[1]) if columns is None else columns:
        counts = np.unique(sample[:, position], return_counts=True)[1]
        chance *= min(1.0, float((counts * (counts - 1)).sum() + 2 * unseen) / max(1, len(sample) * (len(sample) - 1)))
        if chance < 1e-15:
            break
    return chance
