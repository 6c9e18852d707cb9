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

    `root` is the folder that it is imported from, or None for an installed package. `home` is the file that defines it,
    which a module may only re-export. With `is_copy`, `base` is a study's copy, which holds nothing but its code.
    """

    def __init__(self, reference: str, base: Path, *, is_copy: bool = False) -> None:
        where, name = reference.rsplit(":", 1)
        path = (base / where).resolve()
        if where.endswith(".py") and not path.is_file():
            raise InputError(f"there is no file {path}")
        self._modules_in_folders = "*/**/*.py" if is_copy else "*/*.py"  # the user's folder may hold a data set
        self.root = path.parent if where.endswith(".py") else self._root_of(where, base.resolve())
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
        self.home = Path(home) if home else None
        if self.root is None and self.home:
            self.files.append(self.home)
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
        names = _importable_names(self.root, self._modules_in_folders)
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

    def _root_of(self, name: str, base: Path) -> Path | None:
        if name.partition(".")[0] in _importable_names(base, self._modules_in_folders):
            return base
        found = find_own_module(name)
        return found.root if found and found.root / found.place == found.path else None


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
    return UserCallable(f"{Path(where).name}:{name}", base / frozen_code(reference), is_copy=True)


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


class OwnModule(NamedTuple):
    """A module that no installer has copied: its file, and the place at which its name would have that lie."""

    path: Path
    place: Path

    @property
    def root(self) -> Path:
        return self.path.parents[len(self.place.parts) - 1]


def find_own_module(name: str, *roots: Path) -> OwnModule | None:
    """Find a module, or the outermost package that it is in, in these `roots` or where Python would.

    Return None if there is none, or if it is installed. An editable install is the user's own code.
    """
    top, *below = name.split(".")
    if top in ("pbtune", "__main__") or top in sys.stdlib_module_names:
        return None
    found = next((each for each in _candidates(top, below, roots) if each.path.is_file()), None)
    return None if found is None or _is_installed(found) else found


def _candidates(top: str, below: list[str], roots: Sequence[Path]) -> Iterator[OwnModule]:
    """Yield where a module or its package may lie. A folder without `__init__.py` comes after a real package."""
    for root, place in product(roots, (Path(top, "__init__.py"), Path(f"{top}.py"))):
        yield OwnModule(root / place, place)
    spec = None
    with suppress(ImportError, ValueError):  # a module that was put in `sys.modules` by hand
        spec = PathFinder.find_spec(top) or importlib.util.find_spec(top)  # the second asks an editable install's hook
    folders = [Path(each).absolute() for each in (spec and spec.submodule_search_locations) or ()]
    if spec and spec.origin:
        origin = Path(spec.origin).absolute()
        yield OwnModule(origin, Path(top, origin.name) if folders else Path(origin.name))
    for depth, folder in product(range(1, len(below) + 1), [*(root / top for root in roots), *folders]):
        for file in (Path(*below[:depth], "__init__.py"), Path(*below[:depth]).with_suffix(".py")):
            yield OwnModule(folder / file, top / file)


def _is_installed(module: OwnModule) -> bool:
    """Tell whether a module's file was put there by an installer, as `pip install --target` does too."""
    is_in_site = bool({"site-packages", "dist-packages"} & set(module.path.parts))
    return is_in_site or module.path in _installed_in(module.root)


@cache
def _installed_in(folder: Path) -> set[Path]:
    installed = (each for each in importlib.metadata.distributions(path=[str(folder)]) if each.read_text("RECORD"))
    return {folder / file for each in installed for file in each.files or ()}


def _importable_names(folder: Path, modules_in_folders: str) -> set[str]:
    """Return the top-level names under which the folder holds code. A bare folder yields to a real package."""
    names = {path.stem for path in folder.glob("*.py")} | {path.parent.name for path in folder.glob("*/__init__.py")}
    for name in {path.relative_to(folder).parts[0] for path in folder.glob(modules_in_folders)} - names:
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
