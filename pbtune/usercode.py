"""Imports what users name as `module:factory` or `file.py:factory`."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pbtune.errors import InputError
from pbtune.hashing import digest, file_digest

_REFERENCE = re.compile(r"(?P<where>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_][\w.]*)")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def import_factory(reference: str, base: Path) -> Callable[..., Any]:
    """The callable that `reference` names. Files and modules are looked for in `base` first."""
    where, name = reference.rsplit(":", 1)
    found: Any = import_module(where, base)
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{where} defines no {name!r}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{reference} is not a function or a class")
    return found


def import_module(where: str, base: Path) -> ModuleType:
    path = (base / where).resolve()
    is_file = where.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"there is no file {path}")
    _put_first_on_path(path.parent if is_file else base.resolve())
    # No .pyc beside hashed code: it could outlive an edit, and would litter a study folder.
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _import_file(path) if is_file else importlib.import_module(where)
    except Exception as error:
        raise InputError(f"importing {where} raised {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = wrote_none


def modules_under(folder: Path) -> dict[str, Path]:
    """The loaded modules that were imported with `folder` as their entry on the import path."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        top = name.partition(".")[0]
        if not isinstance(file, str) or top == "pbtune" or not file.endswith(".py"):
            continue
        if Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top):
            found[name] = Path(file)
    return found


# The folder whose modules are loaded, and their hashes when they were last used.
_loaded: dict[Path, dict[str, str]] = {}


def _put_first_on_path(folder: Path) -> None:
    """One process may use several studies, each with its own `blocks.py`: never serve a stale one."""
    for other in list(_loaded):
        modules = modules_under(other)
        hashes = {name: file_digest(file) for name, file in modules.items() if file.is_file()}
        if other == folder and all(hashes.get(name) == known for name, known in _loaded[other].items()):
            _loaded[other] = hashes
            return
        for name in modules:
            del sys.modules[name]
        for name in [name for name in sys.modules if name.startswith("pbtune_user_")]:
            del sys.modules[name]
        del _loaded[other]
        if str(other) in sys.path:
            sys.path.remove(str(other))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _loaded[folder] = {}


def _import_file(path: Path) -> ModuleType:
    name = f"pbtune_user_{digest(str(path), file_digest(path))[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            # Compiled from the source that was hashed: a cached .pyc could be older.
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
