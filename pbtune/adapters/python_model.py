"""Scikit-learn estimators, boosters, and any other Python object that predicts, as given models."""

import hashlib
import inspect
import pickle
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pbtune.adapters import feeding_1
from pbtune.adapters.boosters import native_booster
from pbtune.adapters.estimator_inputs import inputs_for, sklearn_tags
from pbtune.adapters.given_model import UNNAMED_STUDY, FromStudy, GivenModel
from pbtune.adapters.mlflow_model import is_served, logged_model
from pbtune.adapters.model_inputs import Signature
from pbtune.adapters.options import AS_REGRESSION, Options
from pbtune.data.conform import annotation_texts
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
    """Wrap any loaded object as a given model."""
    if is_torch_module(thing):
        from pbtune.adapters.torch_model import from_module

        return from_module(thing, origin, sha256, options)
    study = _study_behind(getattr(thing, "__self__", thing))
    estimator, predict, signature = thing, getattr(thing, "predict", thing), Signature()
    if not callable(predict) or inspect.isclass(thing):
        raise InputError(f"the model, a {type(thing).__name__}, is no function and no object with a `predict` method")
    if is_served(thing) and study is None:
        estimator, predict, signature = logged_model(thing, is_bare=not options.is_feeding_1)
    take = feeding_1.estimator_inputs if options.is_feeding_1 else inputs_for
    model = GivenModel(
        origin=origin, sha256=sha256, take=partial(take, estimator, signature), call=predict, exported_from=study
    )
    if booster := None if options.is_feeding_1 else native_booster(estimator):
        return _for_task(replace(model, call=booster.predict, gives=booster.gives, classes=booster.classes), options)
    return _for_task(_as_estimator(model, estimator, options), options)


def _as_estimator(model: GivenModel, estimator: Any, options: Options) -> GivenModel:
    """Add what an estimator says of its outputs. It decides by its own `predict`, unless its scores are needed."""
    known = getattr(estimator, "classes_", getattr(estimator, "classes", None))
    if known is not None and options.regression:
        raise InputError("the model is a classifier; remove --task regression")
    model = replace(model, classes=None if known is None else tuple(annotation_texts(np.asarray(known))))
    if getattr(sklearn_tags(estimator), "estimator_type", None) == "regressor" and not options.is_feeding_1:
        return replace(model, gives="numbers")
    if options.needs_scores and (method := next((name for name in _SCORING if hasattr(estimator, name)), None)):
        return replace(model, call=getattr(estimator, method), gives=_SCORING[method], own_labels=model.call)
    gives_labels = hasattr(estimator, "__sklearn_tags__") and model.call == getattr(estimator, "predict", None)
    return replace(model, gives="labels") if gives_labels else model


def _for_task(model: GivenModel, options: Options) -> GivenModel:
    """Refuse a regressor as a classifier, unless the user declares its numbers to be scores."""
    if options.regression or model.gives != "numbers":
        return model
    if options.scale is None:
        raise InputError(f"the model is a regressor; {AS_REGRESSION}. If its numbers are scores, give their --scale")
    return replace(model, gives=None)


def _study_behind(thing: Any) -> str | None:
    """Return the name of the study that an object is from, if pbtune or MLflow loaded it from a folder of ours."""
    if isinstance(thing, FromStudy):
        return thing.source_study
    flavors = getattr(getattr(thing, "metadata", None), "flavors", {})
    is_ours = flavors.get("python_function", {}).get("loader_module") == "pbtune"
    return UNNAMED_STUDY if is_ours else None
