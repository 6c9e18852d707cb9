"""An ONNX file as a given model, which ONNX Runtime runs on the CPU."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import Options
from pbtune.common.spelling import listed
from pbtune.common.telemetry import onnx_runtime
from pbtune.data.conform import annotation_texts
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.cells import read_cells
from pbtune.data.tables.typed_columns import numbers_of, texts_of
from pbtune.errors import InputError
from pbtune.store.given_certificate import ModelOrigin

_COPY_IN_FOLDER = "model.onnx"

_TEXT = "tensor(string)"
_FLOATS = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(float16)": "float16"}


def from_onnx(path: Path, options: Options) -> GivenModel:
    """Open an ONNX file as a given model.

    It decides by its label output, if it has one and no requirement needs its scores.
    """
    content, session = _open(path)
    inputs, outputs = session.get_inputs(), session.get_outputs()
    scores = [each for each in outputs if each.type in _FLOATS or each.type.startswith("seq(map(")]
    labels = [each for each in outputs if each not in scores]
    wanted = scores + labels if options.needs_scores or options.regression else labels + scores
    # A graph that was traced on one batch takes only that many rows.
    size = next((each.shape[0] for each in inputs if each.shape and isinstance(each.shape[0], int)), None)

    def take(rows: SourceRows) -> Any:
        names = [each.name for each in inputs]
        if rows.array is None and (
            len(inputs) > 1 or (inputs[0].shape[1:] in ([], [1]) and names[0] in rows.grid.names)
        ):
            return _named_columns(rows, inputs)
        if len(inputs) > 1:
            raise InputError(f"the ONNX model takes {listed(names)}; give a table with those columns")
        return np.asarray(rows.as_given()) if inputs[0].type == _TEXT else rows.as_numbers()

    def run(batch: Any) -> np.ndarray:
        feed = {each.name: _fed(batch[each.name] if hasattr(batch, "columns") else batch, each) for each in inputs}
        [found] = session.run([wanted[0].name], feed)
        return _by_class(found, options.classes) if isinstance(found, list) else found

    def call(batch: Any) -> np.ndarray:
        if not size:
            return run(batch)
        padded = np.minimum(np.arange(-(-len(batch) // size) * size), len(batch) - 1).reshape(-1, size)
        return np.concatenate([run(batch.take(each, axis=0)).reshape(size, -1) for each in padded])[: len(batch)]

    return GivenModel(
        origin=ModelOrigin(kind="onnx", name=path.name, hashed="files"),
        sha256=hashlib.sha256(content).hexdigest(),
        take=take,
        call=call,
        gives="labels" if wanted[0] in labels else None,
        classes=tuple(map(str, classes)) if isinstance(classes := _exported(session, "classes"), list) else None,
        exported_from=name if isinstance(name := _exported(session, "study"), str) else None,
        files={_COPY_IN_FOLDER: content},
        weights=_COPY_IN_FOLDER,
    )


def _open(path: Path) -> tuple[bytes, Any]:
    """Return the model as one file, with any weights that lay beside it, and a session that runs just those bytes."""
    try:
        runtime = onnx_runtime()
        import onnx
    except ImportError as error:
        raise InputError("an ONNX model needs ONNX Runtime: install pbtune's `onnx` extra") from error
    try:
        content, whole = path.read_bytes(), onnx.load(path)
        if whole != onnx.load_from_string(content):
            content = whole.SerializeToString()
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4  # a failure is raised, and need not be logged too
        return content, runtime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error


def _exported(session: Any, key: str) -> Any:
    """Return an entry of the metadata that `pbtune export` writes, or None for any other file."""
    with suppress(LookupError, ValueError):
        return json.loads(session.get_modelmeta().custom_metadata_map[f"pbtune.{key}"])
    return None


def _named_columns(rows: SourceRows, inputs: list[Any]) -> pd.DataFrame:
    """Read a column for each input. A missing text is empty, and a missing number is NaN."""
    positions = zip(inputs, rows.positions([each.name for each in inputs]), strict=True)
    cells = {each.name: read_cells(rows.grid, position, rows.settings.missing) for each, position in positions}
    numeric = [each.name for each in inputs if each.type != _TEXT]
    remedy = "the ONNX model takes numbers there: correct or empty the cell"
    numbers = numbers_of([cells[name] for name in numeric], rows.settings.decimal, remedy, is_hint=True)
    texts = {name: [text or "" for text in texts_of(each)] for name, each in cells.items() if name not in numeric}
    return pd.DataFrame(texts | dict(zip(numeric, numbers, strict=True)))


def _fed(values: Any, wanted: Any) -> np.ndarray:
    array = np.asarray(values)
    array = array[:, np.newaxis] if array.ndim == 1 and len(wanted.shape) == 2 else array
    if wanted.type == _TEXT:
        return array.astype(object)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(_FLOATS.get(wanted.type) or wanted.type.removeprefix("tensor(").removesuffix(")"))
    if wanted.type not in _FLOATS and (converted != array).any():
        raise InputError(f"the ONNX input {wanted.name!r} is a {wanted.type}, which cannot hold some of the values")
    return converted


def _by_class(rows: list[dict[Any, float]], classes: tuple[str, ...] | None) -> np.ndarray:
    """Turn scores that come as a mapping for each row into columns in the order of `classes`."""
    keys = dict(zip(annotation_texts(np.array(list(rows[0]))), rows[0], strict=True))
    if classes is None or set(classes) != set(keys):
        raise InputError(f"the ONNX model scores the classes {listed(list(keys), 20)}; state those with --classes")
    return np.array([[row[keys[name]] for name in classes] for row in rows])
