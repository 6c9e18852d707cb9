"""Loads a model that was saved with MLflow, to certify it. Loading one runs its code."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbtune.common.credentials import public_form
from pbtune.common.telemetry import switch_off_mlflows_own_calls
from pbtune.errors import InputError


@dataclass(frozen=True)
class LoggedModel:
    """An MLflow model as it is served. `estimator` is the object inside it, if its flavour shows that."""

    served: Any
    estimator: Any
    columns: list[str] | None  # those that its signature names

    def predict(self, rows: Any) -> Any:
        if self.columns is not None and hasattr(rows, "columns"):
            # A file's whole numbers are read as integers, which a signature refuses in place of floats.
            schema = self.served.metadata.get_input_schema()
            types = dict(zip(self.columns, schema.numpy_types(), strict=True))
            rows = rows.astype({name: kind for name, kind in types.items() if kind.kind == "f" and name in rows})
        return self.served.predict(rows)


def download_model(uri: str, scratch: Path) -> Path:
    """Make a local copy of the model at a URI such as `models:/NAME/3` or `runs:/ID/model`."""
    _require_mlflow()
    import mlflow.artifacts

    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(scratch)))
    except Exception as error:
        raise InputError(f"MLflow cannot fetch {public_form(uri)}: {public_form(str(error))}") from error


def load_logged_model(folder: Path) -> LoggedModel:
    _require_mlflow()
    import mlflow.pyfunc

    served = mlflow.pyfunc.load_model(str(folder))
    try:
        estimator = served.get_raw_model()
    except NotImplementedError:
        estimator = None
    schema = served.metadata.get_input_schema()
    is_named = schema is not None and schema.has_input_names() and not schema.is_tensor_spec()
    return LoggedModel(served, estimator, schema.input_names() if is_named else None)


def _require_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise InputError("an MLflow model needs MLflow; pip install mlflow")
    switch_off_mlflows_own_calls()
