"""Finds all the code, installed packages aside, that a user's model can import, so that it travels along."""

import ast
import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pbtune.common.hashing import file_digest
from pbtune.common.usercode import OwnModule, UserCallable, find_own_module, frozen_code
from pbtune.errors import SettingError
from pbtune.store.artifacts import ArtifactStore


@dataclass(frozen=True)
class CodeHashes:
    files: dict[str, str]  # of the copies, by their names in the study
    originals: dict[str, str]  # of the user's own files, by their paths
    installed: dict[str, list[str]]  # of installed modules, by the references to them


def copy_references(
    study: ArtifactStore, references: Iterable[str], base: Path, files: Sequence[Path] = ()
) -> CodeHashes:
    """Copy the code that the references name into a study, with the `files` beside it. Installed code is hashed."""
    hashes = CodeHashes({}, {}, {})
    for reference in sorted(references):
        code = UserCallable(reference, base)
        if code.root is None:
            hashes.installed[reference] = [file_digest(path) for path in code.files]
            continue
        beside = {path.relative_to(code.root): path for path in files if path.is_relative_to(code.root)}
        for place, path in (source_files(code, code.root) | beside).items():
            study.storage.write(name := f"{frozen_code(reference)}/{place.as_posix()}", path.read_bytes())
            hashes.files[name] = hashes.originals[os.path.relpath(path, base)] = file_digest(path)
    return hashes


def listed_files(names: Sequence[str], base: Path) -> list[Path]:
    """Return the files that a study lists under `files`, and those in its folders that are not hidden."""
    found: list[Path] = []
    for name in names:
        if not (path := (base / Path(name).expanduser()).resolve()).exists():
            raise SettingError("files", name, f"there is no file or folder {path}")
        if base.resolve().is_relative_to(path):
            raise SettingError("files", name, "all of this folder would be handed on; list what your code reads")
        inside = [each.relative_to(path) for each in sorted(path.rglob("*")) if each.is_file()]
        visible = (each for each in inside if not any(part.startswith((".", "__pycache__")) for part in each.parts))
        found += [path / each for each in visible] if path.is_dir() else [path]
    return found


def source_files(factory: UserCallable, root: Path) -> dict[Path, Path]:
    """Return each file by the place at which a frozen copy of it is importable."""
    # A folder without __init__.py may share its name with an installed package.
    found = {path.relative_to(root): path for path in factory.files if path.is_relative_to(root)}
    unread, listed = list(found.items()), set[OwnModule]()
    while unread:
        for name in _imported_names(*unread.pop()):
            if (module := find_own_module(name, root)) is None or module in listed:
                continue
            listed.add(module)
            new = {place: path for place, path in _files_of(module).items() if place not in found}
            found |= new
            unread += new.items()
    return found


def _imported_names(place: Path, path: Path) -> Iterator[str]:
    """Yield the full names that a file imports, inside functions too, and its package's."""
    package = place.parent.parts
    if package:
        yield ".".join(package)
    with suppress(SyntaxError, ValueError):  # a file that cannot be parsed cannot be imported either
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(package))
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _files_of(module: OwnModule) -> dict[Path, Path]:
    """Return a module's file, or all those of a package, by their places."""
    if module.path.name != "__init__.py":
        return {module.place: module.path}
    folder = module.path.parent
    return {module.place.parent / each.relative_to(folder): each for each in folder.rglob("*.py")}
