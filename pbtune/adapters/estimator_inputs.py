"""Finds what a fitted estimator declares of its inputs, and gives it the rows in that form."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbtune.adapters.boosters import booster_in, categories_by_name, category_types, feature_names, has_categories
from pbtune.adapters.model_inputs import TEXT, ColumnType, Signature, positions_for, table_for, text_among
from pbtune.common.spelling import listed
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError

# Where scikit-learn's searches and other wrappers keep the fitted estimator that they hand the rows to.
_WRAPPED = ("best_estimator_", "estimator_", "regressor_")


def inputs_for(estimator: Any, signature: Signature, rows: SourceRows) -> Any:
    """Return the rows as an estimator takes them: a table, an array, or one text or one record for each row."""
    if rows.array is not None:
        return rows.array if signature.array is None else rows.array.astype(signature.array)
    names, first = list(signature.columns) or _column_names(estimator), _first_step(estimator)
    tags = getattr(sklearn_tags(first), "input_tags", None)
    if tags and tags.string and not tags.two_d_array:
        return _texts(rows, names)
    if (booster := booster_in(first)) is not None and not has_categories(booster):
        rows = replace(rows, settings=replace(rows.settings, categorical=()))
    table = table_for(rows, names, [*signature.columns.items(), *_column_types(estimator, rows)])
    if tags and tags.dict and not tags.two_d_array:
        return np.array(table.to_dict("records"), dtype=object)
    takes_array = signature.array is not None or (names is None and hasattr(estimator, "n_features_in_"))
    if takes_array and not (table.dtypes == "category").any():
        return np.asarray(table, signature.array)
    return table


def sklearn_tags(estimator: Any) -> Any:
    """Return what an estimator tells scikit-learn about itself, or None for any other object."""
    with suppress(AttributeError):
        return estimator.__sklearn_tags__()
    return None


def _texts(rows: SourceRows, names: list[str] | None) -> np.ndarray:
    columns = [rows.grid.names[position] for position in positions_for(rows, names)]
    if len(columns) > 1:
        raise InputError(
            f"the model takes one text for each row, and there are {listed(columns)}; leave the others out with "
            "--ignore"
        )
    return np.asarray(table_for(rows, columns, [(columns[0], TEXT)]).iloc[:, 0], dtype=object)


def _first_step(estimator: Any) -> Any:
    if hasattr(estimator, "steps"):
        return _first_step(estimator.steps[0][1])
    return _first_step(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else estimator


def _column_names(estimator: Any) -> list[str] | None:
    """Return the columns that an estimator needs, in its order, or None if it does not name them."""
    first = _first_step(estimator)
    if (booster := booster_in(first)) is not None:
        return feature_names(booster)
    if not hasattr(estimator, "feature_names_in_"):
        return None
    names, dropped = list(estimator.feature_names_in_), set()
    for _, step, columns in getattr(first, "transformers_", ()):
        if isinstance(step, str) and step == "drop":  # such as an identifier, which the rows need not have
            dropped |= set(_chosen(names, columns))
    for _, step, columns in getattr(first, "transformers_", ()):
        if not isinstance(step, str) or step != "drop":
            dropped -= set(_chosen(names, columns))
    return [name for name in names if name not in dropped]


def _chosen(names: list[str], columns: Any) -> list[str]:
    """Return the names that a ColumnTransformer selects by name, by position, by a slice or by a mask."""
    by_name = pd.Series(names, index=names)
    sample = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns).tolist()
    is_named = any(isinstance(each, str) for each in sample)
    return list(np.ravel(by_name.loc[columns] if is_named else by_name.iloc[columns]))


def _column_types(step: Any, rows: SourceRows) -> Iterator[tuple[str, ColumnType]]:
    """Yield the types that the steps which see the raw columns have learnt: of texts, and of pandas categories."""
    if (booster := booster_in(step)) is not None:
        yield from category_types(booster, rows).items()
    elif hasattr(step, "steps"):
        steps = [each for _, each in step.steps]
        yield from _column_types(steps[0], rows)
        if len(steps) > 1 and hasattr(steps[0], "statistics_"):  # an imputer, which leaves the other cells alone
            yield from _encoded_columns(steps[0], steps[1], rows)
        yield from _passed_through(steps[-1], rows)
    else:
        yield from _encoded_columns(step, step, rows)
        for inner in _inner_estimators(step):
            yield from _column_types(inner, rows)


def _passed_through(last: Any, rows: SourceRows) -> Iterator[tuple[str, ColumnType]]:
    """Yield the types of the columns under `data.categorical` that reach a pipeline's booster under their names."""
    booster, declared = booster_in(last), rows.settings.categorical
    for name, learnt in (categories_by_name(booster) if booster is not None and declared else {}).items():
        column = name.removeprefix("remainder__")
        if _is_under_categorical(column, rows):
            yield column, learnt


def _encoded_columns(reader: Any, encoder: Any, rows: SourceRows) -> Iterator[tuple[str, ColumnType]]:
    """Yield the columns of `reader` whose cells could miss the categories of `encoder` by their type.

    Its texts may look like numbers, and `data.categorical` would make texts of its numbers.
    """
    names, categories = getattr(reader, "feature_names_in_", ()), getattr(encoder, "categories_", ())
    if len(names) == len(categories):
        for name, values in zip(names, categories, strict=True):
            if pd.api.types.infer_dtype(values, skipna=True) == "string":
                yield name, text_among(values)
            elif _is_under_categorical(name, rows):
                yield name, ColumnType()


def _is_under_categorical(name: str, rows: SourceRows) -> bool:
    declared = rows.grid.find(rows.settings.categorical)
    return bool(declared) and rows.grid.find([name])[0] in declared


def _inner_estimators(step: Any) -> list[Any]:
    """Return the fitted estimators to which this one hands named columns, as they are."""
    inner = [
        *(getattr(step, name, None) for name in _WRAPPED),
        *(each for _, each, _ in getattr(step, "transformers_", ())),
        *(each for _, each in getattr(step, "transformer_list", ())),
        *getattr(step, "named_estimators_", {}).values(),
        *(each.estimator for each in getattr(step, "calibrated_classifiers_", ())[:1]),
    ]
    return [each for each in inner if hasattr(each, "feature_names_in_")]
