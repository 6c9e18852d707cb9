"""The files that make a certificate folder an MLflow model."""

import importlib.util
import json
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbtune.certificate.environment import CONDA, PYTHON_ENV, environment_files
from pbtune.certificate.wording import covers, headline_text
from pbtune.common.telemetry import switch_off_mlflows_own_calls
from pbtune.data.conform import DTYPES
from pbtune.data.dataset import Column, Schema
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate

_EXAMPLE, _REQUEST = "input_example.json", "serving_input_example.json"


@dataclass(frozen=True)
class ServedInputs:
    """What a model takes: a table's columns, or else the type and shape of one row of an array."""

    columns: Sequence[Column] = ()
    dtype: str = ""
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, schema: Schema) -> "ServedInputs":
        return cls(schema.columns, np.dtype(DTYPES[schema.kind]).name, schema.shape)

    def example(self) -> Any:
        """Return one made-up row, which owes nothing to the data."""
        if not self.columns:
            return np.full((1, *self.shape), "example" if self.dtype == "object" else 0, self.dtype).tolist()
        row = [0.0 if column.kind == "number" else "example" for column in self.columns]
        return {"columns": [column.name for column in self.columns], "data": [row]}


def model_files(
    certificate: BaseCertificate,
    inputs: ServedInputs | None,
    modules: Iterable[str] = (),
    label_type: str | None = None,
) -> dict[str, bytes]:
    """Return the files with which MLflow loads the folder. `modules` are what the model imports besides the usual.

    There are none if the folder holds no model, and so has no `inputs`, or if MLflow is not installed.
    """
    if inputs is None or importlib.util.find_spec("mlflow") is None:
        return {}
    switch_off_mlflows_own_calls()
    from mlflow.models import Model

    metadata = {
        "statement": headline_text(certificate),
        "warnings": list(certificate.warnings),
        "assumptions": list(certificate.assumptions),
        certificate.certified_task.bound_name: float(certificate.bound),
    }
    form = {"type": "dataframe", "pandas_orient": "split"} if inputs.columns else {"type": "ndarray"}
    model = Model(
        signature=_signature(
            inputs,
            label_type or certificate.certified_task.answer_type,
            covers(certificate.networks[certificate.best]),
            certificate.clip is None,
        ),
        saved_input_example_info={"artifact_path": _EXAMPLE, "serving_input_path": _REQUEST, **form},
        metadata=metadata,
        model_uuid=None,
    )
    model.utc_time_created = None  # a folder that is written again must have the same bytes
    model.add_flavor(
        "python_function",
        loader_module="pbtune",
        config={"allow_code": False, "network": "best"},
        env={"conda": CONDA, "virtualenv": PYTHON_ENV},
        python_version=platform.python_version(),
    )
    example = inputs.example()
    return environment_files(modules) | {
        layout.MLMODEL: model.to_yaml().encode(),
        _EXAMPLE: json.dumps(example).encode(),
        _REQUEST: json.dumps({"dataframe_split" if inputs.columns else "inputs": example}).encode(),
    }


def _signature(inputs: ServedInputs, answer_type: str, has_coverage: bool, classifies: bool) -> Any:
    """Return a signature that names the inputs, and leaves their values to pbtune's reader.

    With exact types, MLflow would refuse whole numbers in a column of doubles and numbered categories, and its server
    would silently cut scaled pixels down to uint8 zeros.
    """
    from mlflow import types
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array

    if inputs.columns:
        specs = [types.ColSpec(AnyType(), column.name) for column in inputs.columns]
    else:
        specs = [types.TensorSpec(np.dtype(object), (-1,))]  # MLflow's way to accept any array
    outputs = [types.ColSpec(answer_type, "prediction")]
    if has_coverage and classifies:
        outputs.append(types.ColSpec(Array(answer_type), "set"))
    elif has_coverage:
        outputs += [types.ColSpec("double", name) for name in ("lower", "upper")]
    probabilities = types.ParamSpec("probabilities", "boolean", default=False)
    return ModelSignature(types.Schema(specs), types.Schema(outputs), types.ParamSchema([probabilities]))
