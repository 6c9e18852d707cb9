"""Warnings about rows that are not independent draws, or that make a certificate empty.

They read every row, so they only ever inform the user: nothing here changes the data.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from pbtune.caveats import Caveat, WarningId
from pbtune.data.dataset import Column, Dataset
from pbtune.data.diagnostics.dependence import Units, find_units
from pbtune.data.diagnostics.duplicates import duplicate_warnings, row_hashes
from pbtune.data.diagnostics.leaks import Leak, find_leaks
from pbtune.data.diagnostics.near_copies import find_near_copies
from pbtune.data.diagnostics.survey import FEWEST_ROWS, ColumnValues, Survey
from pbtune.data.labels import label_warnings
from pbtune.data.spelling import quoted

_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_DATE_WORDS = {"date", "datetime", "timestamp"}
_TIME_WORDS = {"time", "ts", "at", "epoch", "year", "month", "week", "day"}


def add_warnings(
    dataset: Dataset,
    *,
    group: str | None = None,
    dates: Collection[str] = (),
    free_text: Collection[str] = (),
    ignored: Sequence[ColumnValues] = (),
    errors: np.ndarray | None = None,
) -> Dataset:
    """Appends to `dataset.warnings`.

    `group` names the annotation that holds the groups, and `dates` the columns whose texts are dates or times.
    `free_text` are those that are read as categories and look like free text.
    `ignored` are the training rows' columns that are no inputs. With `errors`, a model exists and nothing is trained.
    """
    schema, training = dataset.schema, dataset.given_training_rows
    flat = dataset.inputs.reshape(len(dataset.inputs), -1)
    survey = Survey(
        rows=np.arange(training),
        inputs=flat,
        columns=schema.columns,
        targets=dataset.targets,
        classes=schema.classes,
        errors=errors,
        has_one_scale=len(schema.shape) > 1,
    )
    groups = [dataset.annotations[group].codes] if group else []
    inputs = list(zip(schema.columns, flat[:training].T, strict=False))
    times = {column.name: found for column, values in inputs if (found := _time_warning(column, values, dates))}
    by_column = {column.name: found for column, values in inputs if (found := _identifier_warning(column, values))}
    by_column |= times

    # A row number would hide the duplicates.
    compared = [position for position, column in enumerate(schema.columns) if column.name not in by_column] or None
    hashes, subgroups = row_hashes(dataset, compared), {k: v for k, v in dataset.annotations.items() if k != group}
    apart = survey.one_of_each(hashes, *groups) if groups else survey  # copies within a group do no harm
    copies = duplicate_warnings(dataset, apart, hashes, compared, subgroups, trains=errors is None)
    are_copied = any(each.id is WarningId.DUPLICATE_ROWS for each in copies)

    # With one row of each group, only a dependence between groups is left to find.
    independent = survey.one_of_each(*groups) if groups else survey
    named = {column.name for column, _ in (*inputs, *ignored) if _words(column.name) & _IDENTIFIER_WORDS}
    # Among copies, any input with many values would pass for a person.
    suspects = [each for each in inputs if each[0].name not in times and (not are_copied or each[0].name in named)]
    if units := find_units(independent, suspects, ignored, named):
        by_column[units.column.name] = _units_warning(units, group, is_input=units.column in schema.columns)
    elif not are_copied:
        copies += _near_copy_warnings(independent.one_of_each(hashes), by_column, group)
    if group is None:
        # A model that exists already may have learnt from more than these rows show, so its ignored columns count.
        for column, values in [*inputs, *(() if errors is None else ignored)]:
            if column.name in named and (found := _name_warning(column, values)):
                by_column.setdefault(column.name, found)

    # What is the same for all rows of a person, or for all copies, has only one chance to match their target.
    keys = [units.values] if units else groups or [hashes] * are_copied
    for position, leak in find_leaks(survey.one_of_each(*keys, dataset.targets) if keys else survey).items():
        column, values = inputs[position]
        # A date that only one class has is no time series.
        earlier = by_column.get(column.name)
        if earlier is None or earlier.id is WarningId.IDENTIFIER_COLUMN or leak is Leak.FILLED:
            by_column[column.name] = _leak_warning(column, values, leak)
    # Free text is no identifier. Any other warning stands, since what looks like it may be people's full names.
    kept = [
        each for name, each in by_column.items() if name not in free_text or each.id is not WarningId.IDENTIFIER_COLUMN
    ]
    dataset.warnings.extend([*label_warnings(schema.classes), *kept, *map(_free_text_warning, free_text), *copies])
    return dataset


def columns_without_identifiers(dataset: Dataset) -> list[int]:
    """The positions of the columns that a copy of a row keeps, even if the rows are numbered anew."""
    return [
        position
        for position, column in enumerate(dataset.schema.columns)
        if not _identifier_warning(column, values := dataset.inputs[:, position]) and not _name_warning(column, values)
    ]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _time_warning(column: Column, values: np.ndarray, dates: Collection[str]) -> Caveat | None:
    words, is_time = _words(column.name), column.name in dates
    present = values[~np.isnan(values)] if words & (_DATE_WORDS | _TIME_WORDS) else values[:0]
    if column.kind == "number" and len(present) >= FEWEST_ROWS and present.min() < present.max():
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


def _free_text_warning(name: str) -> Caveat:
    return Caveat(
        WarningId.FREE_TEXT,
        f"Column {quoted(name)} looks like free text, but is read as a category, so the network cannot use what it "
        f"says. To have a pretrained encoder read it, write `text: [{quoted(name)}]` under `data`. If it holds names "
        "or addresses, add it to data.ignore, or name it as data.group if rows share them.",
    )


def _identifier_warning(column: Column, values: np.ndarray) -> Caveat | None:
    if column.kind == "text":
        return None
    if (np.floor(start := values[:1000]) < start).any():  # enough to rule out most columns of a long table
        return None
    present = values[~np.isnan(values)]
    distinct = _count_whole_values(present)
    if len(present) < FEWEST_ROWS or distinct <= 0.9 * len(present):
        return None
    if column.kind == "number" and not _words(column.name) & _IDENTIFIER_WORDS:
        is_dense = present.max() < present.min() + 1.5 * distinct
        is_index = column.name.startswith("Unnamed: ") or column.name in ("index", "level_0")  # as pandas saves one
        if distinct < len(present) or not (is_dense or is_index or _is_sorted(present)):
            return None
    return Caveat(
        WarningId.IDENTIFIER_COLUMN,
        f"Column {quoted(column.name)} looks like an identifier: {distinct:,} different values in "
        f"{len(present):,} rows. It says nothing about new rows; add it to data.ignore.",
    )


def _count_whole_values(present: np.ndarray) -> int:
    """How many different values there are, if all are whole numbers or the codes of texts; else 0."""
    if (np.floor(present) < present).any():
        return 0
    in_order = np.sort(present)
    return int(np.count_nonzero(in_order[1:] != in_order[:-1])) + 1


def _name_warning(column: Column, values: np.ndarray) -> Caveat | None:
    """For a column that is called an identifier and has many values, each in few rows, however unlike those are."""
    if not _words(column.name) & _IDENTIFIER_WORDS:
        return None
    present = values[~np.isnan(values)]
    distinct = _count_whole_values(present)
    if not max(FEWEST_ROWS, len(present) ** 0.5) <= distinct <= 0.9 * len(present):
        return None
    return Caveat(
        WarningId.SHARED_IDENTIFIER,
        f"Column {quoted(column.name)} looks like an identifier that rows share: {distinct:,} different "
        f"values in {len(present):,} rows. Rows of one person or device are not independent, and the "
        "certificate does not cover new ones; name the column as data.group.",
    )


def _units_warning(units: Units, group: str | None, *, is_input: bool) -> Caveat:
    noun = "groups" if group else "rows"
    text = (
        f"Column {quoted(units.column.name)} looks like an identifier that {noun} share: {units.count:,} different "
        f"values in {units.rows:,} {noun}, and {noun} with the same value are alike in their "
        f"{' and '.join(units.alike)}. If each value is a person, a device or the like, the data is worth about "
        f"{units.independent_rows:,} independent {noun}, and the bound can be far too low for a new person. Name the "
        f"column as data.group{f', in place of {quoted(group)}' if group else ''}: data.ignore does not help."
    )
    if is_input and units.alike == ("targets",):
        text += " If it is an ordinary category instead, check only that it is known before the target is."
    return Caveat(WarningId.SHARED_IDENTIFIER, text)


def _near_copy_warnings(survey: Survey, left_out: Collection[str], group: str | None) -> list[Caveat]:
    columns = enumerate(survey.columns)
    numbers = [position for position, column in columns if column.kind == "number" and column.name not in left_out]
    positions = np.array(numbers, dtype=int) if survey.columns else np.arange(survey.inputs.shape[1])
    if not (found := find_near_copies(survey, positions)):
        return []
    first, second = (row + 1 for row in found.example)
    text = (
        f"{found.share:.0%} of the rows that were examined have near-copies{' in other groups' if group else ''}, such "
        f"as data rows {first:,} and {second:,}, which give their target away. Rows of one person, device or original "
        "are not independent, and the bound can be too low for a new one. Say with data.group which rows belong "
        "together, or keep one of each."
    )
    return [Caveat(WarningId.NEAR_COPIES, text)]


def _leak_warning(column: Column, values: np.ndarray, leak: Leak) -> Caveat:
    if leak in (Leak.FILLED, Leak.ZERO):
        how = f"gives the target away by being {'filled or empty' if leak is Leak.FILLED else '0 or not'}"
    elif leak is Leak.ORDER and _count_whole_values(values) == len(values):
        how = "gives the target away by its order, as the saved index of rows that were sorted by the target does"
    else:
        how = "copies the target" if leak is Leak.CODING else "copies the target, or gives it away by its size"
    return Caveat(
        WarningId.TARGET_COPY,
        f"Column {quoted(column.name)} {how}, so a low certified risk would say nothing about "
        "rows whose target is unknown. Unless it is known before the target is, add it to data.ignore.",
    )
