"""What the boosters of LightGBM and XGBoost take and give, and how their own files are loaded."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbtune.adapters.model_inputs import ColumnType, positions_for, table_for, text_among
from pbtune.common.spelling import counted, quoted
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError
from pbtune.store.given_certificate import OutputKind

# What `predict` gives under each objective of either library. Under any other, the outputs must tell.
_OUTPUTS: dict[OutputKind, tuple[str, ...]] = {
    "probability": ("binary", "multiclass", "multiclassova", "binary:logistic", "multi:softprob"),
    "logit": ("binary:logitraw",),
    "labels": ("binary:hinge", "multi:softmax"),
    "numbers": (
        *("regression", "regression_l1", "huber", "fair", "quantile", "mape", "poisson", "gamma", "tweedie"),
        *("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror", "reg:pseudohubererror"),
        *("reg:quantileerror", "reg:gamma", "reg:tweedie", "count:poisson"),
    ),
}


@dataclass(frozen=True)
class NativeBooster:
    """A booster outside its scikit-learn wrapper. A classifier among them knows its classes only by number."""

    predict: Callable[[Any], Any]
    gives: OutputKind | None
    classes: tuple[str, ...] | None


def load_booster_file(path: Path) -> Any:
    """Load a file that either library's `save_model` wrote, which runs no code. Return None for any other file."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.split()[:1] == [b"tree"]:
        import lightgbm

        return lightgbm.Booster(model_file=path)
    if not start.startswith(b"{") or b"learner" not in start:
        return None
    import xgboost

    content = bytearray(path.read_bytes())
    booster = xgboost.Booster(model_file=content)
    # A wrapper predicts with the trees up to its early stop, and a bare booster with all.
    saved_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type", "")
    wrapper = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}.get(saved_by)
    if wrapper is None:
        return booster
    model = wrapper()
    model.load_model(content)
    return model


def native_booster(thing: Any) -> NativeBooster | None:
    """Describe a bare booster. Return None for any other object."""
    if _is_a(thing, "lightgbm", "Booster"):
        about = thing.dump_model(num_iteration=1)
        objective, count, predict = about.get("objective", "").partition(" ")[0], about["num_class"], thing.predict
    elif _is_a(thing, "xgboost", "Booster"):
        import xgboost

        about = json.loads(thing.save_config())["learner"]
        objective, count = about["objective"]["name"], int(about["learner_model_param"]["num_class"])

        def predict(rows: Any) -> Any:
            names = None if isinstance(rows, pd.DataFrame) else thing.feature_names
            return thing.predict(xgboost.DMatrix(rows, feature_names=names, enable_categorical=True))
    else:
        return None
    gives = next((kind for kind, objectives in _OUTPUTS.items() if objective in objectives), None)
    classes = None if gives in (None, "numbers") else tuple(map(str, range(max(2, count))))
    return NativeBooster(predict, gives, classes)


def booster_in(estimator: Any) -> Any:
    """Return the booster that an object is or wraps, or None."""
    if _is_a(estimator, "lightgbm", "Booster") or _is_a(estimator, "xgboost", "Booster"):
        return estimator
    if _is_a(estimator, "xgboost", "XGBModel") and hasattr(estimator, "n_features_in_"):
        return estimator.get_booster()
    inner = getattr(estimator, "booster_", None)
    return inner if _is_a(inner, "lightgbm", "Booster") else None


def feature_names(booster: Any) -> list[str] | None:
    """Return the names of a booster's columns, or None if it only numbers them."""
    names = booster.feature_name() if _is_a(booster, "lightgbm", "Booster") else booster.feature_names or []
    is_numbered = all(name in (str(place), f"Column_{place}") for place, name in enumerate(names))
    return None if is_numbered else list(names)


def has_categories(booster: Any) -> bool:
    """Tell whether a booster learnt pandas categories. One that did not would take their codes for the values."""
    if _is_a(booster, "lightgbm", "Booster"):
        return bool(booster.pandas_categorical)
    return "c" in (booster.feature_types or ())


def category_types(booster: Any, rows: SourceRows) -> dict[str, ColumnType]:
    """Return the types of the columns that a booster learnt as pandas categories.

    Both libraries match categories by value, so only the values' type must be that of training.
    """
    if not has_categories(booster):
        return {}
    names = [rows.grid.names[position] for position in positions_for(rows, feature_names(booster))]
    table = table_for(rows, names)
    return _of_lightgbm(booster, table) if _is_a(booster, "lightgbm", "Booster") else _of_xgboost(booster, table)


def categories_by_name(booster: Any) -> dict[str, ColumnType]:
    """Return the types of those pandas categories whose columns a booster itself can name."""
    if _is_a(booster, "lightgbm", "Booster"):
        names, known = booster.feature_name(), booster.pandas_categorical or []
        split = [name for place, name in enumerate(names) if place in _split_as_categories(booster)]
        pairs = zip(split, known, strict=True) if len(split) == len(known) else ()
        return {name: _category_of(pd.Index(values)) for name, values in pairs}
    # XGBoost stores the categories from 3.1 on.
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if hasattr(booster, "get_categories") else []
    arrays = {name: values.to_numpy(zero_copy_only=False) for name, values in stored if values is not None}
    return {name: _category_of(array) for name, array in arrays.items()}


def _of_lightgbm(booster: Any, table: pd.DataFrame) -> dict[str, ColumnType]:
    """Pair LightGBM's lists of categories with their columns, which it does not record."""
    known = booster.pandas_categorical
    stated = [name for name, dtype in table.dtypes.items() if dtype == "category"]
    split = [name for place, name in enumerate(table) if place in _split_as_categories(booster)]
    possible = [name for name, dtype in table.dtypes.items() if name in split or dtype.kind not in "biuf"]
    names = next((each for each in (stated, split, possible) if len(each) == len(known)), None)
    if names is None:
        raise InputError(
            f"the booster learnt {counted(len(known), 'column')} as pandas categories, and does not say which; list "
            "them all under data.categorical"
        )
    return {name: _category_of(pd.Index(values)) for name, values in zip(names, known, strict=True)}


def _split_as_categories(booster: Any) -> list[Any]:
    """Return the positions at which LightGBM splits by category. It does not for an ordered pandas category."""
    return list(booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ())


def _of_xgboost(booster: Any, table: pd.DataFrame) -> dict[str, ColumnType]:
    known, types = categories_by_name(booster), {}
    for name, own, kind in zip(table, booster.feature_names or table, booster.feature_types, strict=False):
        if own in known:
            types[name] = known[own]
        elif kind == "c" and table[name].dtype.kind == "O" and table[name].dtype != "category":
            raise InputError(
                f"the booster knows the categories of {quoted(name)} only by their codes, as before XGBoost 3.1; "
                "give a DataFrame or a Parquet file in which that column has the categories of training, in order"
            )
    return types


def _category_of(values: Any) -> ColumnType:
    plain = ColumnType(np.dtype(values.dtype)) if values.dtype.kind in "biuf" else text_among(values)
    return replace(plain, is_category=True)


def _is_a(thing: Any, library: str, name: str) -> bool:
    """Tell whether an object is of a library's class, without importing a library that is not in use."""
    module = sys.modules.get(library)
    return module is not None and isinstance(thing, getattr(module, name))
