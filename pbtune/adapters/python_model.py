"""Scikit-learn estimators, and any other Python object that predicts, as given models."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pbtune.adapters.given_model import UNNAMED_STUDY, FromStudy, GivenModel
from pbtune.adapters.options import Options
from pbtune.data.conform import annotation_texts
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError
from pbtune.store.given_certificate import ModelOrigin, OutputKind

_SCORING: dict[str, OutputKind] = {"predict_proba": "probability", "decision_function": "logit"}


def from_memory(thing: Any, options: Options) -> GivenModel:
    """Wrap a model that has no file as a given model."""
    name = getattr(thing, "__name__", type(thing).__name__)
    if is_torch_module(thing):
        from pbtune.adapters.torch_model import state_digest

        return from_object(thing, ModelOrigin(kind="torch", name=name, hashed="tensors"), state_digest(thing), options)
    try:  # a function is pickled by its name alone
        sha256 = None if inspect.isfunction(thing) else hashlib.sha256(pickle.dumps(thing)).hexdigest()
    except Exception:
        sha256 = None
    origin = ModelOrigin(kind="python", name=name, hashed="pickle" if sha256 else "outputs")
    return from_object(thing, origin, sha256, options)


def is_torch_module(thing: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.nn.Module)


def from_object(thing: Any, origin: ModelOrigin, sha256: str | None, options: Options) -> GivenModel:
    if is_torch_module(thing):
        from pbtune.adapters.torch_model import from_module

        return from_module(thing, origin, sha256, options)
    predict = getattr(thing, "predict", thing)
    if not callable(predict) or inspect.isclass(thing):
        raise InputError(f"the model, a {type(thing).__name__}, is no function and no object with a `predict` method")
    return from_estimator(thing, predict, None, origin, sha256, options)


def from_estimator(
    estimator: Any,
    predict: Callable[[Any], Any],
    columns: Sequence[str] | None,
    origin: ModelOrigin,
    sha256: str | None,
    options: Options,
) -> GivenModel:
    """Wrap an estimator as a given model.

    It decides by its own `predict`, unless a requirement needs the estimator's scores.
    """
    known = getattr(estimator, "classes_", getattr(estimator, "classes", None))
    classes = None if known is None else tuple(annotation_texts(np.asarray(known)))
    if classes is not None and options.regression:
        raise InputError("the model is a classifier; remove --task regression")
    if columns is None and hasattr(estimator, "feature_names_in_"):
        columns = list(estimator.feature_names_in_)
    gives: OutputKind | None = None
    if options.needs_scores and (method := next((name for name in _SCORING if hasattr(estimator, name)), None)):
        predict, gives = getattr(estimator, method), _SCORING[method]
    elif hasattr(estimator, "__sklearn_tags__") and predict == getattr(estimator, "predict", None):
        gives = "labels"

    def take(rows: SourceRows) -> Any:
        fitted_on_an_array = columns is None and hasattr(estimator, "n_features_in_")
        return np.asarray(rows.as_given()) if fitted_on_an_array else rows.as_given(columns)

    study = _study_behind(getattr(estimator, "__self__", estimator))
    return GivenModel(
        origin=origin, sha256=sha256, take=take, call=predict, gives=gives, classes=classes, exported_from=study
    )


def _study_behind(thing: Any) -> str | None:
    """Return the name of the study that an object is from, if pbtune or MLflow loaded it from a folder of ours."""
    if isinstance(thing, FromStudy):
        return thing.source_study
    flavors = getattr(getattr(thing, "metadata", None), "flavors", {})
    is_ours = flavors.get("python_function", {}).get("loader_module") == "pbtune"
    return UNNAMED_STUDY if is_ours else None
