"""Writes a notebook's data and model to files, so that a study can resume and a certificate folder holds no pickle."""

import ast
import dis
import inspect
import linecache
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from pbtune.common.atomic import replacing
from pbtune.common.spelling import counted, tidy
from pbtune.config.document import overridden
from pbtune.data.conform import annotation_texts, as_array, as_frame
from pbtune.data.limits import MAX_COLUMNS
from pbtune.data.settings import DataSettings
from pbtune.data.sources import STORED_ARRAYS, STORED_FRAME
from pbtune.errors import InputError
from pbtune.store.disk import write_bytes
from pbtune.store.records import Params
from pbtune.study.paths import with_absolute_files
from pbtune.study.plan import StudyFile

_LONGEST_CONSTANT = 1000  # characters; more is data, which could carry bound rows into a prior
_GROUPS = "groups"


def with_inline_objects(file: StudyFile, folder: Path, data: Any, model: Any) -> StudyFile:
    changes: Params = {}
    if data is not None:
        changes |= _store_data(folder, data, file)
    if model is not None:
        changes["prior.model"] = model if isinstance(model, str) else _store_model(folder, model)
    stored = {key: name for key, name in changes.items() if str(name).startswith("given/") and name is not model}
    document = overridden(file.document, changes)
    if not stored:
        return replace(file, document=document)
    # Relative paths now start at the study's folder, so the user's own must become absolute.
    document = overridden(with_absolute_files(document, file.base), stored)
    return replace(file, base=folder, document=document, origin=None)


def _store_data(folder: Path, data: Any, file: StudyFile) -> Params:
    """Write the data to a file in `folder`, and return the settings that describe it."""
    if hasattr(data, "columns"):
        return _store_frame(folder, as_frame(data))
    if not (isinstance(data, tuple | list) and len(data) in (2, 3)):
        kinds = "a DataFrame, (inputs, targets) or (inputs, targets, groups)"
        raise InputError(f"data must be {kinds}, not a {type(data).__name__}")
    if hasattr(data[0], "columns"):
        frame = as_frame(data[0])
        settings = replace(file, document=overridden(file.document, {"data.source": STORED_FRAME})).spec().data
        holds_tokens = not settings.standardize and all(kind.kind in "iu" for kind in frame.dtypes)
        needs_an_array = holds_tokens or frame.shape[1] + 2 > MAX_COLUMNS or str(settings.test).lower().endswith(".npz")
        if settings.rules.heeds_types and not needs_an_array:
            return _store_labelled_frame(folder, frame, data[1:], settings)
    inputs, targets, *groups = (np.asarray(part.detach().cpu() if hasattr(part, "detach") else part) for part in data)
    if inputs.dtype == object:
        raise InputError("the inputs are not all numbers; pass one DataFrame, and name its data.target")
    if targets.dtype == object and not all(isinstance(label, str) for label in targets.flat):
        raise InputError("the targets must be all numbers or all text, with none missing")
    with replacing(folder / STORED_ARRAYS) as partial, partial.open("wb") as stream:
        arrays: dict[str, Any] = {_GROUPS: annotation_texts(groups[0])} if groups else {}
        np.savez(stream, x=inputs, y=targets.astype(str) if targets.dtype == object else targets, **arrays)
    return {"data.source": STORED_ARRAYS} | ({"data.group": _GROUPS} if groups else {})


def _store_frame(folder: Path, frame: Any) -> Params:
    from pbtune.data.tables.frames import write_frame

    with replacing(folder / STORED_FRAME) as partial:
        write_frame(frame, partial)
    return {"data.source": STORED_FRAME}


def _store_labelled_frame(folder: Path, frame: Any, beside: Sequence[Any], settings: DataSettings) -> Params:
    """Store a DataFrame with its targets and groups as columns, so that the inputs keep their names and types."""
    from pbtune.data.tables.cells import USUAL_MISSING

    changes: Params = {}
    for key, usual, values in zip(("target", "group"), ("y", _GROUPS), beside, strict=False):
        array = as_array(values, f"the {key}s")
        array = array.reshape(-1) if array.shape == (len(frame), 1) else array
        if array.shape != (len(frame),):
            raise InputError(
                f"the inputs have {counted(len(frame), 'row')}, but the {key}s have shape {array.shape}; give one "
                "for each row, and of one-hot labels their argmax"
            )
        own = getattr(values, "name", None)
        name = getattr(settings, key) or (tidy(own) if isinstance(own, str) else "") or usual
        while name in map(str, frame.columns):
            name += "_"
        frame, changes[f"data.{key}"] = frame.assign(**{name: array}), name
        if settings.missing is None and any(each.lower() in USUAL_MISSING for each in array if isinstance(each, str)):
            changes["data.missing"] = []  # a label such as "none" is a label
    return _store_frame(folder, frame) | changes


def _store_model(folder: Path, factory: Any) -> str:
    if not (inspect.isfunction(factory) or inspect.isclass(factory)) or factory.__name__ == "<lambda>":
        raise InputError(
            "model must be a named function or a class that builds the module; not a lambda or an instance"
        )
    if _is_importable(factory):
        return f"{factory.__module__}:{factory.__qualname__}"
    parts: dict[str, str] = {}
    _collect(factory.__name__, factory, parts, set())
    write_bytes(folder / "given" / "model.py", "\n\n".join(parts.values()).encode())
    return f"given/model.py:{factory.__name__}"


def _is_importable(thing: Any) -> bool:
    module = getattr(thing, "__module__", None)
    found = getattr(sys.modules.get(module or ""), getattr(thing, "__name__", ""), None)
    return module != "__main__" and found is thing


def _collect(name: str, thing: Any, parts: dict[str, str], begun: set[str]) -> None:
    """Add the source that defines `name` to `parts`, after that of everything it uses."""
    if name in begun:
        return
    begun.add(name)
    if isinstance(thing, ModuleType):
        parts[name] = f"import {thing.__name__} as {name}"
    elif _is_importable(thing):
        parts[name] = f"from {thing.__module__} import {thing.__name__} as {name}"
    elif inspect.isfunction(thing) or inspect.isclass(thing):
        source, scope = _source_and_scope(thing)
        for used in sorted(_free_names(compile(source, name, "exec")) & scope.keys() - {thing.__name__}):
            _collect(used, scope[used], parts, begun)
        parts[name] = source + ("" if name == thing.__name__ else f"\n{name} = {thing.__name__}")
    elif _is_small_constant(thing):
        parts[name] = f"{name} = {thing!r}"
    else:
        raise InputError(
            f"the model uses `{name}`, a {type(thing).__name__} from outside its own code. It could carry the data "
            "into the prior; pass plain values through prior.model_args, and weights through prior.weights"
        )


def _is_small_constant(thing: Any) -> bool:
    try:
        plain = type(thing) in (bool, int, float, str, tuple, list, dict, type(None))
        return plain and len(repr(thing)) <= _LONGEST_CONSTANT and ast.literal_eval(repr(thing)) == thing
    except (ValueError, SyntaxError):
        return False


def _source_and_scope(thing: Any) -> tuple[str, dict[str, Any]]:
    """Return the source of a function or a class, and the names that it can see.

    A notebook's classes have no file, so they are found by way of their methods' cells.
    """
    functions = [
        inspect.unwrap(each)
        for each in ([thing] if inspect.isfunction(thing) else vars(thing).values())
        if inspect.isfunction(each)
    ]
    for function in functions:
        lines = linecache.getlines(function.__code__.co_filename)
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == thing.__name__:
                first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                if first <= function.__code__.co_firstlineno <= (node.end_lineno or first):
                    enclosing = {k: v for each in functions for k, v in inspect.getclosurevars(each).nonlocals.items()}
                    bases = {base.__name__: base for base in getattr(thing, "__bases__", ())}
                    source = textwrap.dedent("".join(lines[first - 1 : node.end_lineno]))
                    return source, bases | function.__globals__ | enclosing
    raise InputError(f"the source of {thing.__name__} cannot be found; put it in a file, and give file.py:factory")


def _free_names(code: CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    nested = (_free_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return own.union(*nested) - {"__name__"}
