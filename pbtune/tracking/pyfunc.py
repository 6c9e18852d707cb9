"""Lets mlflow.pyfunc.load_model, and so `mlflow models serve`, predict with a certificate folder.

MLflow checks a request against the signature first. That lets any value through, and pbtune's reader checks them.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

import pbtune
from pbtune.certificate.certified_network import from_records
from pbtune.data.conform import as_array
from pbtune.errors import CodeNotAllowedError, InputError
from pbtune.store.disk import scratch_folder

_IMAGE_FILE = re.compile(r"data:image/\w+;base64,(.*)", re.DOTALL)
_ALLOWING = (
    'load it with model_config={"allow_code": True}, or serve it with the environment variable '
    "MLFLOW_PYFUNC_INFERENCE_CONFIG='{\"allow_code\": true}'"
)


class RefusedRequestError(MlflowException, InputError):
    """Refuses bad input as one of MLflow's own errors, since a server passes on the message of no other."""


class CertifiedModel:
    """The object that MLflow wraps, and calls to predict."""

    def __init__(self, path: str, config: dict[str, Any]) -> None:
        try:
            allow_code = config.get("allow_code") is True
            self._network = pbtune.load(path, config.get("network", "best"), allow_code=allow_code)
        except CodeNotAllowedError as error:
            raise CodeNotAllowedError(error.what, _ALLOWING) from None

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """Return the predictions, or a table that also has the sets or intervals, or the param `probabilities`."""
        probabilities = bool(params and params.get("probabilities"))
        try:
            with _as_sent(model_input) as inputs:
                columns = self._network.predict_columns(from_records(inputs), probabilities=probabilities)
        except InputError as error:
            raise RefusedRequestError.invalid_parameter_value(str(error)) from error
        if columns.keys() <= {"prediction", "file"}:
            return columns["prediction"]
        # pandas would make NaN, which is no JSON, of an abstention's None.
        kept = {name: pd.Series(each, dtype=each.dtype) for name, each in columns.items() if name != "file"}
        return pd.DataFrame(kept)

    def get_raw_model(self) -> Any:
        return self._network


def _cells(value: Any) -> Any:
    """Return the cell, or the flat column, that a server has made an array because the model has no signature."""
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 0:
        return value.item()
    column = value[:, 0] if value.shape[1:] == (1,) else value
    return np.frompyfunc(_cells, 1, 1)(column) if column.dtype == object else column  # `instances` wraps each cell


@contextmanager
def _as_sent(given: Any) -> Iterator[Any]:
    """Undo what MLflow makes of a request. Image files go to a folder, to be read from there."""
    if isinstance(given, pd.DataFrame) and len(given) == 1 and all(isinstance(cell, list) for cell in given.iloc[0]):
        yield given.iloc[0].to_dict()  # MLflow takes a dict of columns of text for one row
    elif isinstance(given, dict):
        yield {name: _cells(value) for name, value in given.items()}
    elif isinstance(given, list) and all(isinstance(each, dict) for each in given):
        yield [{name: _cells(value) for name, value in each.items()} for each in given]
    elif not isinstance(given, np.ndarray) or given.dtype.kind not in "OU":
        yield given
    elif given.ndim == 1 and len(given) and all(files := [_IMAGE_FILE.fullmatch(str(each)) for each in given]):
        with scratch_folder() as folder:
            for position, file in enumerate(filter(None, files)):
                try:
                    content = base64.b64decode(file[1])
                except ValueError as error:
                    raise InputError(f"image {position} of the request is not in base64: {error}") from error
                (folder / f"{position:09d}.png").write_bytes(content)  # the content tells the format
            yield folder
    else:
        yield as_array(given.tolist(), "the input")
