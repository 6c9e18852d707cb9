"""Finds all the code, installed packages aside, that a user's model can import, so that it travels along."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pbtune.usercode import UserCallable, is_installed


def source_files(factory: UserCallable, root: Path) -> dict[Path, Path]:
    """Each file by the place at which a frozen copy of it is importable."""
    found = {path.relative_to(root): path for path in factory.files}
    unread = list(found.values())
    while unread:
        for name in _imported_names(unread.pop()):
            new = {place: path for place, path in _files_of(name, root).items() if place not in found}
            found |= new
            unread += new.values()
    return found


def _imported_names(path: Path) -> Iterator[str]:
    """Imports inside functions count too. Relative ones stay within a package, which is copied whole."""
    with suppress(SyntaxError, ValueError):  # a file that cannot be parsed cannot be imported either
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _files_of(name: str, root: Path) -> dict[Path, Path]:
    top = name.partition(".")[0]
    if top in ("pbtune", "__main__") or top in sys.stdlib_module_names:
        return {}
    places = [root / top / "__init__.py", root / f"{top}.py"]
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
        places += [Path(spec.origin)] if spec and spec.origin else []
    origin = next((place for place in places if place.is_file()), None)
    if origin is None:  # it may lie in a folder that has no __init__.py
        loose = Path(*name.split(".")).with_suffix(".py")
        return {loose: root / loose} if (root / loose).is_file() else {}
    if is_installed(origin):
        return {}
    if origin.name != "__init__.py":
        return {Path(origin.name): origin}
    return {Path(top) / path.relative_to(origin.parent): path for path in origin.parent.rglob("*.py")}
