"""An ONNX file as a given model, which ONNX Runtime runs on the CPU."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbtune.adapters import feeding_1
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.model_inputs import NUMBER, TEXT, ColumnType, positions_for, table_for
from pbtune.adapters.options import Options
from pbtune.common.spelling import listed
from pbtune.common.telemetry import onnx_runtime
from pbtune.data.conform import annotation_texts
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError
from pbtune.store.given_certificate import ModelOrigin

_COPY_IN_FOLDER = "model.onnx"

_PASSING_ON = ("Identity", "Cast", "Reshape")
_TEXT = "tensor(string)"
_FLOATS = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(float16)": "float16"}


def from_onnx(path: Path, options: Options, columns: tuple[str, ...] = ()) -> GivenModel:
    """Open an ONNX file as a given model. `columns` are those of its one input, in order, if they are known.

    It decides by its label output, if it has one and no requirement needs its scores.
    """
    content, graph, session = _open(path)
    outputs = session.get_outputs()
    scores = [each for each in outputs if each.type in _FLOATS or each.type.startswith("seq(map(")]
    labels = [each for each in outputs if each not in scores][:1]
    classes = tuple(map(str, own)) if isinstance(own := _exported(session, "classes"), list) else None
    if labels and classes is None and not options.is_feeding_1:
        classes = _declared_classes(graph, labels[0].name)
        if classes and options.regression:
            raise InputError("the model is a classifier; remove --task regression")
    has_one_for_each_class = bool(labels) and all(each.shape[1:] in ([], [1]) for each in scores)
    if not has_one_for_each_class or options.is_feeding_1:
        scores = scores[:1]
    gives_labels = bool(labels) and not (scores and (options.needs_scores or options.regression))
    study = name if isinstance(name := _exported(session, "study"), str) else None
    gap = _missing_text(graph) if study is None else ""
    run = partial(_run, session, classes or options.classes)
    return GivenModel(
        origin=ModelOrigin(kind="onnx", name=path.name, hashed="files"),
        sha256=hashlib.sha256(content).hexdigest(),
        take=partial(_take, session.get_inputs(), columns, gap, options),
        call=partial(run, labels if gives_labels else scores),
        gives="labels" if gives_labels else None,
        own_labels=partial(run, labels) if labels and not gives_labels else None,
        classes=classes,
        exported_from=study,
        files={_COPY_IN_FOLDER: content},
        weights=_COPY_IN_FOLDER,
    )


def _take(inputs: list[Any], columns: tuple[str, ...], gap: str, options: Options, rows: SourceRows) -> Any:
    """Return a column for each of the model's inputs, or else one array. `gap` stands for a missing text."""
    types = {each.name: TEXT if each.type == _TEXT else NUMBER for each in inputs}
    if rows.array is not None:
        if len(inputs) > 1:
            raise InputError(f"the ONNX model takes {listed(list(types))}; give a table with those columns")
        return rows.array
    if len(inputs) > 1 or (inputs[0].shape[1:] in ([], [1]) and _has_column(rows, inputs[0].name)):
        if options.is_feeding_1:
            return feeding_1.onnx_columns(rows, types)
        return _filled(table_for(rows, list(types), _with_whole_numbers(types, inputs).items()), types, gap)
    rows = replace(rows, order=columns or rows.order)
    if inputs[0].type != _TEXT:
        return rows.as_numbers()
    if options.is_feeding_1:
        return np.asarray(rows.as_given())
    texts = {rows.grid.names[position]: TEXT for position in positions_for(rows, None)}
    return np.asarray(_filled(table_for(rows, list(texts), texts.items()), texts, gap))


def _with_whole_numbers(types: dict[str, ColumnType], inputs: list[Any]) -> dict[str, ColumnType]:
    """Keep integer inputs out of floats, in which a long code would lose its last digits."""
    return types | {each.name: ColumnType(np.dtype(np.int64)) for each in inputs if each.type == "tensor(int64)"}


def _has_column(rows: SourceRows, name: str) -> bool:
    with suppress(InputError):
        return bool(positions_for(rows, [name]))
    return name in rows.grid.names


def _filled(table: pd.DataFrame, types: dict[str, ColumnType], gap: str) -> pd.DataFrame:
    for name in (name for name, each in types.items() if each == TEXT):
        table[name] = table[name].astype(object).where(table[name].notna(), gap)
    return table


def _run(session: Any, classes: tuple[str, ...] | None, outputs: list[Any], batch: Any) -> np.ndarray:
    """Run the model, and return these outputs side by side."""
    inputs = session.get_inputs()

    def run(rows: Any) -> np.ndarray:
        feed = {each.name: _fed(rows[each.name] if hasattr(rows, "columns") else rows, each) for each in inputs}
        first, *others = session.run([each.name for each in outputs], feed)
        if isinstance(first, list):
            return _by_class(first, classes)
        return np.column_stack([first, *others]) if others else first

    # A graph that was traced on one batch takes only that many rows.
    size = next((each.shape[0] for each in inputs if each.shape and isinstance(each.shape[0], int)), None)
    if not size:
        return run(batch)
    padded = np.minimum(np.arange(-(-len(batch) // size) * size), len(batch) - 1).reshape(-1, size)
    return np.concatenate([run(batch.take(each, axis=0)).reshape(size, -1) for each in padded])[: len(batch)]


def cpu_session(model: bytes) -> Any:
    """Load a model into ONNX Runtime on the CPU, with its default settings."""
    runtime = onnx_runtime()
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4  # a failure is raised, and need not be logged too
    return runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _open(path: Path) -> tuple[bytes, Any, Any]:
    """Return the model as one file, with any weights that lay beside it; its graph; and a session of those bytes."""
    try:
        onnx_runtime()
        import onnx
    except ImportError as error:
        raise InputError("an ONNX model needs ONNX Runtime: install pbtune's `onnx` extra") from error
    try:
        content, whole = path.read_bytes(), onnx.load(path)
        if whole != onnx.load_from_string(content):
            content = whole.SerializeToString()
        return content, whole.graph, cpu_session(content)
    except Exception as error:
        raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error


def _declared_classes(graph: Any, label_output: str) -> tuple[str, ...] | None:
    """Return the list from which a label output is picked, which is in the order of the scores, if there is one."""
    from onnx import helper, numpy_helper

    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(label_output)
    while node is not None and node.op_type in _PASSING_ON:
        node = makers.get(node.input[0])
    if node is None:
        return None
    lists = [helper.get_attribute_value(each) for each in node.attribute if each.name.startswith("classlabels_")]
    if node.op_type == "ArrayFeatureExtractor":
        lists = [numpy_helper.to_array(each) for each in graph.initializer if each.name == node.input[0]]
    return next((tuple(annotation_texts(np.array(each))) for each in lists if len(each) > 1), None)


def _missing_text(graph: Any) -> str:
    """Return the text that stands for a gap in a column of texts. It is empty, unless the graph knows `nan` alone.

    ONNX Runtime turns pandas' NaN into `nan`, which an encoder then knows if its training rows had gaps.
    """
    known = {text for node in graph.node for each in node.attribute for text in each.strings}
    return "nan" if b"nan" in known and b"" not in known else ""


def _exported(session: Any, key: str) -> Any:
    """Return an entry of the metadata that `pbtune export` writes, or None for any other file."""
    with suppress(LookupError, ValueError):
        return json.loads(session.get_modelmeta().custom_metadata_map[f"pbtune.{key}"])
    return None


def _fed(values: Any, wanted: Any) -> np.ndarray:
    array = np.asarray(values)
    array = array[:, np.newaxis] if array.ndim == 1 and len(wanted.shape) == 2 else array
    array = array[:, 0] if array.shape[1:] == (1,) and len(wanted.shape) == 1 else array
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
