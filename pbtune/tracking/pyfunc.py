"""Lets mlflow.pyfunc.load_model, and so `mlflow models serve`, predict with a certificate folder.

The signature describes the inputs, and pbtune's reader checks them. MLflow's own check would refuse paths, Datasets and
whole numbers in a column of doubles, and its server would cut scaled pixels down to uint8 zeros.
"""

import base64
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.pyfunc import PyFuncModel
from mlflow.types.schema import Schema, TensorSpec

import pbtune
from pbtune.bundle.predictor import from_records
from pbtune.data.conform import as_array
from pbtune.data.spelling import listed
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
        _leave_inputs_to_pbtune()

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """The predictions; with the param `probabilities`, a table that has one for each class too."""
        try:
            probabilities = _wants_probabilities(params or {})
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


class _OpenSchema(Schema):
    def pandas_types(self) -> list[np.dtype]:
        """A server asks for those of a CSV request. A table's cells stay texts."""
        return [np.dtype(object)] * len(self.inputs) if self.has_input_names() else []


class _OpenMetadata(Model):
    def get_input_schema(self) -> Schema | None:
        """What a server converts a request to: arrays of its values as they are. So none is ever taken for a path."""
        if (declared := super().get_input_schema()) is None:
            return None
        return _OpenSchema(
            [TensorSpec(np.dtype(object), getattr(each, "shape", (-1,)), each.name) for each in declared.inputs]
        )


class _OpenModel(PyFuncModel):
    def predict(self, data: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        schema = self.metadata.get_input_schema()
        if isinstance(data, pd.DataFrame) and schema and not schema.has_input_names():
            data = data.infer_objects()  # an array's rows, sent as a table
        return self._model_impl.predict(data, params)


@cache
def _leave_inputs_to_pbtune() -> None:
    """MLflow gives a loader no say in the wrapper that it makes next. That of any other model stays as it is."""
    usual = PyFuncModel.__init__

    @wraps(usual)
    def initialise(model: PyFuncModel, *arguments: Any, **keywords: Any) -> None:
        usual(model, *arguments, **keywords)
        if type(model) is PyFuncModel and isinstance(model._model_impl, CertifiedModel):  # noqa: SLF001 (a stable API)
            model.__class__, model.metadata.__class__ = _OpenModel, _OpenMetadata

    PyFuncModel.__init__ = initialise


def _wants_probabilities(params: dict[str, Any]) -> bool:
    wanted = params.get("probabilities", False) if isinstance(params, dict) else None
    if not isinstance(wanted, bool | np.bool_):
        raise InputError(f'the params must be {{"probabilities": true}} or false, not {params!r}')
    if others := [str(name) for name in params if name != "probabilities"]:
        logging.getLogger(__name__).warning("The only param is `probabilities`; ignoring %s", listed(others))
    return bool(wanted)


def _cells(value: Any) -> Any:
    """One cell, or a flat column, of what a server has made an array."""
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 0:
        return value.item()
    column = value[:, 0] if value.shape[1:] == (1,) else value
    return np.frompyfunc(_cells, 1, 1)(column) if column.dtype == object else column  # `instances` wraps each cell


@contextmanager
def _as_sent(given: Any) -> Iterator[Any]:
    """Undoes what a server makes of a request. Image files go to a folder, to be read from there."""
    if isinstance(given, dict):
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
