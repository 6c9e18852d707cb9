"""Imports what users name as `module:name` or `file.py:name`.

Code that is not installed is run afresh for each import, and apart from modules of the same name that the
process has loaded. So what runs is what is on the disk, and nothing that one training leaves in a module's
globals reaches the next.
"""

import importlib
import importlib.metadata
import importlib.util
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache
from importlib.machinery import PathFinder
from itertools import product
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from pbtune.common.hashing import digest
from pbtune.errors import InputError, causes

_REFERENCE = re.compile(r"(?P<where>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_][\w.]*)")
_FILE_MODULE = "pbtune_user_file"

_user_places: set[Path] = set()  # the roots and the files of all references so far, to know their lines by


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def name_in(reference: str) -> str:
    return reference.rpartition(":")[2]


class UserCallable:
    """The callable that a reference names. Files and modules are looked for in `base` first.

    `root` is the folder that it is imported from, or None for an installed package.
    """

    def __init__(self, reference: str, base: Path) -> None:
        where, name = reference.rsplit(":", 1)
        path = (base / where).resolve()
        if where.endswith(".py") and not path.is_file():
            raise InputError(f"there is no file {path}")
        self.root = path.parent if where.endswith(".py") else _root_of(where, base.resolve())
        self._modules: dict[str, ModuleType] = {}
        if self.root:
            _user_places.add(self.root)
        try:
            with self.importable():
                found: Any = _run_file(path) if where.endswith(".py") else importlib.import_module(where)
        except (Exception, SystemExit) as error:  # a script's own exit would end the command without a word
            raise InputError(f"importing {where} raised {type(error).__name__}: {error}") from error
        files = (vars(module).get("__file__") for module in (found, *self._modules.values()))
        self.files = list(dict.fromkeys(Path(file) for file in files if file))
        for file in self.files if self.root else ():  # a copy may be gone by the time that an error quotes its line
            linecache.checkcache(str(file))
            linecache.getlines(str(file))
        for part in name.split("."):
            if not hasattr(found, part):
                raise InputError(f"{where} defines no {name!r}")
            found = getattr(found, part)
        if not callable(found):
            raise InputError(f"{reference} is not a function or a class")
        home = getattr(sys.modules.get(getattr(found, "__module__", "")), "__file__", None)
        if self.root is None and home:  # a package may only re-export it
            self.files.append(Path(home))
        _user_places.update(self.files)
        self.__wrapped__ = found  # which inspect.signature follows

    def __call__(self, *positional: Any, **named: Any) -> Any:
        with self.importable():
            return self.__wrapped__(*positional, **named)

    def call_in_a_loop(self, *positional: Any, **named: Any) -> Any:
        """Call it without making its neighbours importable, which takes as long as a step, unless it needs them."""
        try:
            return self.__wrapped__(*positional, **named)
        except ImportError:
            return self(*positional, **named)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Make its neighbours importable, in the place of any modules of the same names that the process has."""
        if self.root is None:
            yield
            return
        names = _importable_names(self.root)
        others = _take_modules(names)
        sys.modules.update(self._modules)
        sys.path.insert(0, str(self.root))
        sys.path_importer_cache.pop(str(self.root), None)
        # No .pyc beside hashed code: it could outlive an edit, and would litter a certificate.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            sys.dont_write_bytecode = before
            sys.path.remove(str(self.root))
            self._modules = _take_modules(names)
            sys.modules.update(others)


def argument_names(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:
        return set()


def call_with_offered(
    function: Callable[..., Any], positional: Sequence[Any], offered: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Any:
    """Call a function with the user's `arguments`, and with those of the `offered` ones that its signature names."""
    return function(*positional, **arguments_for(function, offered, arguments))


def arguments_for(
    function: Callable[..., Any], offered: Mapping[str, Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `offered` arguments that a function names, and a copy of the user's own, which it may change."""
    wanted = argument_names(function)
    return {name: each for name, each in offered.items() if name in wanted} | deepcopy(dict(arguments))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn whatever the user's code raises into an input error."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"calling it raised {type(error).__name__}: {error}") from error


def frozen_code(reference: str) -> str:
    """Return the folder, in a study or a certificate, that holds the copy of what a reference names."""
    return f"code/{digest(reference)[:12]}"


def frozen_callable(reference: str, base: Path) -> UserCallable:
    """Load what a reference names, from its copy in the study or the certificate at `base`."""
    where, name = reference.rsplit(":", 1)
    return UserCallable(f"{Path(where).name}:{name}", base / frozen_code(reference))


def where_in_user_code(error: BaseException) -> str:
    """Name the last line of the user's code that ran before an error, to end its message. It is empty if none ran."""
    steps = [step for each in causes(error) for step in traceback.walk_tb(each.__traceback__)]
    for frame, number in reversed(steps):
        if name := _user_file(frame):
            return f" (at {name}:{number}: {linecache.getline(frame.f_code.co_filename, number).strip()})"
    return ""


def _user_file(frame: FrameType) -> Path | None:
    """Return a frame's file, from the folder that it is imported from, if it is the user's."""
    path, module = Path(frame.f_code.co_filename), str(frame.f_globals.get("__name__", "")).split(".")
    depth = len(module) + (path.stem == "__init__" and module != [_FILE_MODULE])
    is_users = path in _user_places or Path(*path.parts[:-depth]) in _user_places
    return Path(*path.parts[-depth:]) if is_users and module[0] != "pbtune" else None


def _root_of(name: str, base: Path) -> Path | None:
    if name.partition(".")[0] in _importable_names(base):
        return base
    found = find_own_module(name)
    return found.root if found else None


class OwnModule(NamedTuple):
    """A module that no installer has copied: the folder that it is imported from, and its file below that."""

    root: Path
    file: Path


def find_own_module(name: str, *roots: Path) -> OwnModule | None:
    """Find a module, or the outermost package that it is in, in these `roots` or where Python would.

    Return None if there is none, or if it is installed. An editable install is the user's own code.
    """
    parts = name.split(".")
    if parts[0] in ("pbtune", "__main__") or parts[0] in sys.stdlib_module_names:
        return None
    places = [*roots, *_places_of(parts[0])]
    for depth in range(1, len(parts) + 1):  # a folder without __init__.py yields to a real package
        stem = Path(*parts[:depth])
        for root, file in product(places, (stem / "__init__.py", stem.with_suffix(".py"))):
            if (root / file).is_file():
                return None if _is_installed(root, file) else OwnModule(root, file)
    return None


def _places_of(top: str) -> list[Path]:
    """Return the folders from which Python would import a top-level name, through an editable install's hook too."""
    with suppress(ImportError, ValueError):  # a module that was put in `sys.modules` by hand
        if spec := PathFinder.find_spec(top) or importlib.util.find_spec(top):
            places = spec.submodule_search_locations or ([spec.origin] if spec.origin else [])
            return [Path(each).resolve().parent for each in places]
    return []


def _is_installed(root: Path, file: Path) -> bool:
    """Tell whether a module's file was put there by an installer, as `pip install --target` does too."""
    return bool({"site-packages", "dist-packages"} & set(root.parts)) or root / file in _installed_in(root)


@cache
def _installed_in(folder: Path) -> set[Path]:
    installed = (each for each in importlib.metadata.distributions(path=[str(folder)]) if each.read_text("RECORD"))
    return {folder / file for each in installed for file in each.files or ()}


def _importable_names(folder: Path) -> set[str]:
    """Return the top-level names under which the folder holds code. A bare folder yields to a real package."""
    names = {path.stem for path in folder.glob("*.py")} | {path.parent.name for path in folder.glob("*/__init__.py")}
    for name in {path.parent.name for path in folder.glob("*/*.py")} - names:
        found = PathFinder.find_spec(name) if name.isidentifier() else None
        if found is None or found.origin is None:
            names.add(name)
    return names - {"pbtune", "__main__"} - sys.stdlib_module_names


def _take_modules(names: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def _run_file(path: Path) -> ModuleType:
    module = sys.modules[_FILE_MODULE] = ModuleType(_FILE_MODULE)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
