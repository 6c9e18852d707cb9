"""What MLflow must be told of the model that a given model's certificate folder carries."""

import numpy as np

from pbtune.certificate.environment import modules_of
from pbtune.certificate.mlmodel import ServedInputs
from pbtune.certificate.read import Bundle
from pbtune.data.dataset import Column
from pbtune.given.given_model import GivenModel
from pbtune.given.source_rows import SourceRows


def served_model(model: GivenModel, rows: SourceRows, study: Bundle | None) -> tuple[ServedInputs | None, set[str]]:
    """Its inputs, which are None unless the folder carries it, and the modules that it needs."""
    if model.weights is None:
        return None, set()
    if study and model.schema and model.origin.network:
        return ServedInputs.of(model.schema), modules_of([study.settings(model.origin.network)], model.files)
    taken, modules = model.take(rows), {"onnx", "onnxruntime"}
    if rows.array is not None:
        return ServedInputs(
            dtype=taken.dtype.name if _holds_numbers(taken) else "object", shape=taken.shape[1:]
        ), modules
    if isinstance(taken, np.ndarray):
        columns = {rows.grid.names[position]: taken for position in rows.inputs}
    else:
        columns = {name: values.to_numpy() for name, values in taken.items()}
    kinds = [Column(name, "number" if _holds_numbers(values) else "category") for name, values in columns.items()]
    return ServedInputs(kinds), modules


def _holds_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"
