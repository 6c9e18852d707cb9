"""The files that make a certificate folder an MLflow model. They are written without importing MLflow."""

import json
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbtune.bundle.environment import CONDA, PYTHON_ENV, environment_files
from pbtune.bundle.wording import headline_text
from pbtune.config.document import to_yaml
from pbtune.data.conform import DTYPES
from pbtune.data.dataset import Column, Schema
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate

_EXAMPLE, _REQUEST = "input_example.json", "serving_input_example.json"


@dataclass(frozen=True)
class ServedInputs:
    """A table's columns; or else the type and shape of one row of an array."""

    columns: Sequence[Column] = ()
    dtype: str = ""
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, schema: Schema) -> "ServedInputs":
        return cls(schema.columns, np.dtype(DTYPES[schema.kind]).name, schema.shape)

    def example(self) -> Any:
        """One made-up row, which owes nothing to the data."""
        if not self.columns:
            return np.full((1, *self.shape), "example" if self.dtype == "object" else 0, self.dtype).tolist()
        row = [0.0 if column.kind == "number" else "example" for column in self.columns]
        return {"columns": [column.name for column in self.columns], "data": [row]}

    def signature(self) -> list[dict[str, Any]]:
        if not self.columns:
            return [{"type": "tensor", "tensor-spec": {"dtype": self.dtype, "shape": [-1, *self.shape]}}]
        return [
            {"type": "double" if column.kind == "number" else "string", "name": column.name, "required": True}
            for column in self.columns
        ]


def model_files(
    certificate: BaseCertificate, inputs: ServedInputs | None, modules: Iterable[str] = ()
) -> dict[str, bytes]:
    """With these, MLflow calls `pbtune._load_pyfunc` on the folder. `modules` are what the model needs besides.

    Without `inputs` the folder holds no model, and loading it says so.
    """
    flavor: dict[str, Any] = {"loader_module": "pbtune", "config": {"allow_code": False, "network": "best"}}
    metadata: dict[str, Any] = {
        "statement": headline_text(certificate),
        "warnings": certificate.warnings,
        "assumptions": certificate.assumptions,
        "bound" if certificate.clip is None else "clipped_bound": certificate.bound,
    }
    model: dict[str, Any] = {"flavors": {"python_function": flavor}, "metadata": metadata}
    if inputs is None:
        return {layout.MLMODEL: to_yaml(model).encode()}
    flavor |= {"env": {"conda": CONDA, "virtualenv": PYTHON_ENV}, "python_version": platform.python_version()}
    output = {"type": "string" if certificate.clip is None else "double", "name": "prediction", "required": True}
    param = {"name": "probabilities", "type": "boolean", "default": False, "shape": None}
    parts = {"inputs": inputs.signature(), "outputs": [output], "params": [param]}
    model["signature"] = {key: json.dumps(part) for key, part in parts.items()}
    form = {"type": "dataframe", "pandas_orient": "split"} if inputs.columns else {"type": "ndarray"}
    model["saved_input_example_info"] = {"artifact_path": _EXAMPLE, "serving_input_path": _REQUEST, **form}
    example = inputs.example()
    return environment_files(modules) | {
        layout.MLMODEL: to_yaml(model).encode(),
        _EXAMPLE: json.dumps(example).encode(),
        _REQUEST: json.dumps({"dataframe_split" if inputs.columns else "inputs": example}).encode(),
    }
