"""Fetches and loads a model that was saved with MLflow. Loading one runs its code."""

import importlib.util
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pbtune.adapters.model_inputs import TEXT, ColumnType, Signature
from pbtune.common.credentials import public_form, scrubbed
from pbtune.common.telemetry import switch_off_mlflows_own_calls
from pbtune.errors import InputError

_ADDRESS = re.compile(r"(models|runs|mlflow-artifacts):/.*")
# The stores that lie at hand: MLflow's own default, and then that of pbtune's default workspace.
_LOCAL_STORES = (Path("mlflow.db"), Path("runs/mlflow.db"))
_PLAIN_WRAPPERS = ("mlflow.sklearn", "mlflow.lightgbm", "mlflow.xgboost")


class LoggedModel(NamedTuple):
    """An MLflow model. `estimator` is the object inside it, if its flavour shows that."""

    estimator: Any
    predict: Callable[[Any], Any]
    signature: Signature


def is_address(model: object) -> bool:
    """Tell whether this is an address such as `models:/NAME/3`, `models:/NAME@alias` or `runs:/ID/model`."""
    return isinstance(model, str) and _ADDRESS.fullmatch(model) is not None


def download_model(address: str, scratch: Path, tracking_uri: str | None = None) -> Path:
    """Make a local copy of the model at an address, which runs none of its code."""
    _require_mlflow()
    import mlflow.artifacts

    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    uri = tracking_uri or before or _default_store(address)
    try:
        mlflow.set_tracking_uri(uri)  # it looks a model's name up there, whatever the arguments say
        return Path(mlflow.artifacts.download_artifacts(address, dst_path=str(scratch)))
    except Exception as error:
        problem = f"MLflow cannot fetch {public_form(address)} from {public_form(uri)}: {scrubbed(str(error), uri)}"
        raise InputError(problem) from None
    finally:
        mlflow.set_tracking_uri(before)


def _default_store(address: str) -> str:
    """Find the MLflow that the user means. Left to itself, MLflow would create an empty store in the current folder."""
    import mlflow

    if mlflow.get_registry_uri() != mlflow.get_tracking_uri() or Path("mlruns").is_dir():
        return str(mlflow.get_tracking_uri())
    if store := next((each for each in _LOCAL_STORES if each.is_file()), None):
        return f"sqlite:///{store.resolve()}"
    raise InputError(f"no MLflow is named that could hold {public_form(address)}; set MLFLOW_TRACKING_URI")


def onnx_inside(folder: Path) -> tuple[Path, Signature] | None:
    """Return the file and the signature of a model of the ONNX flavour, or None for any other flavour."""
    _require_mlflow()
    from mlflow.models import Model

    about = Model.load(str(folder))
    if "onnx" not in about.flavors:
        return None
    return folder / about.flavors["onnx"]["data"], _signature(about.get_input_schema())


def load_served(folder: Path) -> Any:
    """Load a model as MLflow serves it."""
    _require_mlflow()
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(folder))


def is_served(thing: object) -> bool:
    """Tell whether an object is what `mlflow.pyfunc.load_model` returns."""
    pyfunc = sys.modules.get("mlflow.pyfunc")
    return pyfunc is not None and isinstance(thing, pyfunc.PyFuncModel)


def logged_model(served: Any, *, is_bare: bool) -> LoggedModel:
    """Take a served model apart.

    With `is_bare`, an estimator to which MLflow only hands the rows on is called directly, since a signature refuses
    the pandas categories that a booster needs.
    """
    estimator, flavor = None, served.metadata.flavors["python_function"]
    with suppress(NotImplementedError):
        estimator = served.get_raw_model()
    is_plain = flavor["loader_module"] in _PLAIN_WRAPPERS and flavor.get("predict_fn", "predict") == "predict"
    predict = estimator.predict if is_bare and is_plain and estimator is not None else served.predict
    return LoggedModel(estimator, predict, _signature(served.metadata.get_input_schema()))


def _signature(schema: Any) -> Signature:
    if schema is None:
        return Signature()
    if schema.is_tensor_spec():
        first, *others = schema.numpy_types()
        return Signature(array=first if first.kind == "f" and not others else None)
    if not schema.has_input_names():
        return Signature()
    return Signature({each.name: _column_type(each.type) for each in schema.inputs})


def _column_type(declared: Any) -> ColumnType:
    """Translate a type of MLflow's. Cells that hold lists, objects or bytes are left as they come."""
    dtype = np.dtype(declared.to_numpy() if hasattr(declared, "to_numpy") else bytes)
    if dtype.kind == "U":
        return TEXT
    return ColumnType(dtype if dtype.kind in "ifM" else None)


def _require_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise InputError("an MLflow model needs MLflow; pip install mlflow")
    switch_off_mlflows_own_calls()
