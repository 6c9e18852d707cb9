"""Lets mlflow.pyfunc.load_model, and so `mlflow models serve`, predict with a certificate folder."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.types.schema import AnyType, Schema

import pbtune
from pbtune.bundle.predictor import from_records
from pbtune.data.conform import as_array
from pbtune.errors import CodeNotAllowedError, InputError
from pbtune.store.disk import scratch_folder

_IMAGE_FILE = re.compile(r"data:image/\w+;base64,(.*)", re.DOTALL)
_ALLOWING = (
    'load it with model_config={"allow_code": True}, or serve it with the environment variable '
    "MLFLOW_PYFUNC_INFERENCE_CONFIG='{\"allow_code\": true}'"
)


class RefusedRequestError(MlflowException, InputError):
    """Bad input. A server passes on the message of MLflow's own errors, and of no other."""


class CertifiedModel:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        try:
            allow_code = config.get("allow_code") is True
            self._network = pbtune.load(path, config.get("network", "best"), allow_code=allow_code)
        except CodeNotAllowedError as error:
            raise CodeNotAllowedError(error.what, _ALLOWING) from None
        _accept_csv_requests()

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """The predictions; with the param `probabilities`, a table that has one for each class too."""
        probabilities = bool(params and params.get("probabilities"))
        try:
            with _as_sent(model_input) as inputs:
                columns = self._network.predict_columns(from_records(inputs), probabilities=probabilities)
        except InputError as error:
            raise RefusedRequestError.invalid_parameter_value(str(error)) from error
        if not probabilities:
            return columns["prediction"]
        # pandas would make NaN, which is no JSON, of an abstention's None.
        kept = {name: pd.Series(each, dtype=each.dtype) for name, each in columns.items() if name != "file"}
        return pd.DataFrame(kept)

    def get_raw_model(self) -> Any:
        return self._network


@cache
def _accept_csv_requests() -> None:
    """A server asks the signature for the types of a CSV's columns, and MLflow raises for open ones. They are texts."""
    usual = Schema.pandas_types

    def pandas_types(schema: Schema) -> list[np.dtype]:
        is_open = all(isinstance(each.type, AnyType) for each in schema.inputs)
        return [np.dtype(object)] * len(schema.inputs) if is_open else usual(schema)

    Schema.pandas_types = pandas_types


@contextmanager
def _as_sent(given: Any) -> Iterator[Any]:
    """Undoes what the signature's open types make of a request. Image files go to a folder, to be read from there."""
    if isinstance(given, pd.DataFrame) and len(given) == 1 and all(isinstance(each, list) for each in given.iloc[0]):
        yield given.iloc[0].to_dict()  # MLflow takes a dict of lists of texts for one row
    elif not isinstance(given, np.ndarray) or given.dtype.kind not in "OU":
        yield given
    elif given.ndim == 1 and all(files := [_IMAGE_FILE.fullmatch(str(each)) for each in given]):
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
