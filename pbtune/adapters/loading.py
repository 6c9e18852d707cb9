"""Finds out what kind of model a user names, and opens it. Nothing is run or unpickled without `allow_code`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.adapters import mlflow_model
from pbtune.adapters.boosters import load_booster_file
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import Options
from pbtune.adapters.python_model import from_memory, from_object, is_torch_module
from pbtune.common.credentials import public_form
from pbtune.common.hashing import digest, file_digest
from pbtune.common.usercode import UserCallable, is_reference
from pbtune.errors import CodeNotAllowedError, InputError, PbtuneError
from pbtune.store import layout
from pbtune.store.given_certificate import ModelKind, ModelOrigin

_TORCH_FILES = (".pt", ".pth", ".ts", ".torchscript", ".jit")
_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".skops", ".gz", ".z", ".bz2", ".xz", *_TORCH_FILES)
_PICKLE_MARK = b"\x80"


def require_allowed(allow_code: bool, what: str) -> None:
    if not allow_code:
        raise CodeNotAllowedError(what)


def local_copy(model: Any, scratch: Path) -> Any:
    """Return a local copy of a model that MLflow holds, and any other model as it is.

    Fetching runs none of its code.
    """
    return mlflow_model.download_model(model, scratch) if mlflow_model.is_address(model) else model


def load_model(model: Any, options: Options, *, weights: str | Path | None, allow_code: bool) -> GivenModel:
    """Load a model that is given as an object, a local path, or `file.py:factory`."""
    is_named = isinstance(model, str | Path)
    is_factory = is_named and is_reference(str(model))
    if weights is not None and not is_factory:
        raise InputError("--weights is for a model that is given as file.py:factory")
    if not is_named:
        return from_memory(model, options)
    if is_factory:
        require_allowed(allow_code, f"{model} is code, and would be run")
        return _from_factory(str(model), None if weights is None else Path(weights).expanduser().resolve(), options)
    path = Path(model).expanduser().resolve()
    if not path.exists():
        raise InputError(f"there is no model at {public_form(str(model))}")
    if path.suffix.lower() == ".onnx":
        from pbtune.adapters.onnx_model import from_onnx

        return from_onnx(path, options)
    if (path / "MLmodel").is_file():
        require_allowed(allow_code, f"{model} is an MLflow model, and loading it runs its code")
        return _from_mlflow(path, options)
    if (path / layout.MANIFEST).is_file():
        raise InputError(f"the study {model} has no certificate yet; finish it with `pbtune resume`")
    if path.suffix.lower() in (".ckpt", ".safetensors"):
        raise InputError(f"{model} holds weights, and no model; give --model file.py:factory --weights {model}")
    if path.is_file():
        with _loading(path):
            booster = load_booster_file(path)
        if booster is not None:
            return _from_file(booster, "booster", path, options)
    if path.is_dir() or not (path.suffix.lower() in _PICKLES or _starts_as_pickle(path)):
        raise InputError(
            f"{model} is no kind of model that is known; give a study, an MLflow model, file.py:factory, a file that "
            f"LightGBM or XGBoost saved, or one that ends in .onnx, {', '.join(_PICKLES)}"
        )
    require_allowed(allow_code, f"{model} is a pickle or TorchScript, and loading it can run any code")
    return _from_pickle(path, options)


@contextmanager
def _loading(name: object) -> Iterator[None]:
    try:
        yield
    except PbtuneError:
        raise
    except Exception as error:
        problem = f"loading {name} raised {type(error).__name__}: {str(error).partition('Stack trace:')[0].strip()}"
        if isinstance(error, ImportError | AttributeError):
            problem += ". Install what the model needs; for code of your own, load it in a file.py:factory"
        raise InputError(problem) from error


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == _PICKLE_MARK


def _from_file(thing: Any, kind: ModelKind, path: Path, options: Options) -> GivenModel:
    origin = ModelOrigin(kind=kind, name=path.name, hashed="files", source=str(path))
    return from_object(thing, origin, file_digest(path), options)


def _from_pickle(path: Path, options: Options) -> GivenModel:
    with _loading(path):
        if path.suffix.lower() == ".skops":
            import skops.io

            thing = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
        elif zipfile.is_zipfile(path):
            from pbtune.adapters.torch_model import load_torch_file

            thing = load_torch_file(path)
        else:
            import joblib

            thing = joblib.load(path)
    return _from_file(thing, "torch" if is_torch_module(thing) else "pickle", path, options)


def _from_factory(reference: str, weights: Path | None, options: Options) -> GivenModel:
    factory, (where, _, name) = UserCallable(reference, Path.cwd()), reference.rpartition(":")
    with _loading(f"{reference}, which is called with no argument,"):
        thing = factory()
    parts = [file_digest(file) for file in factory.files]
    if is_torch_module(thing):
        from pbtune.adapters.torch_model import load_weights, state_digest

        if weights is not None:
            load_weights(thing, weights)
        elif state_digest(thing) != state_digest(factory()):
            raise InputError(f"{reference} builds a module with random weights; give the trained ones with --weights")
        parts.append(state_digest(thing))
    elif weights is not None:
        raise InputError(f"--weights is for a torch module, and {reference} returns a {type(thing).__name__}")
    origin = ModelOrigin(
        kind="factory",
        name=f"{Path(where).name}:{name}",
        hashed="files",
        source=f"{Path(where).resolve()}:{name}" if where.endswith(".py") else reference,
        weights=None if weights is None else str(weights),
    )
    return from_object(thing, origin, digest(name, parts), options)


def _from_mlflow(folder: Path, options: Options) -> GivenModel:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    # The registry adds a note of its own to each copy that it hands out.
    hashes = {file.relative_to(folder).as_posix(): file_digest(file) for file in files}
    hashes.pop("registered_model_meta", None)
    origin = ModelOrigin(kind="mlflow", name=folder.name, hashed="files", source=str(folder))
    with _loading(folder):
        onnx = None if options.is_feeding_1 else mlflow_model.onnx_inside(folder)
        served = None if onnx else mlflow_model.load_served(folder)
    if onnx is None:
        return from_object(served, origin, digest(hashes), options)
    from pbtune.adapters.onnx_model import from_onnx

    file, signature = onnx
    model = from_onnx(file, options, tuple(signature.columns))
    return replace(model, origin=origin, sha256=digest(hashes), files={}, weights=None)
