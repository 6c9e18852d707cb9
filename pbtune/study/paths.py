"""Makes the relative paths of a study file and its overrides absolute, where their starting point would be lost."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pbtune.config.document import Document
from pbtune.data.builtin import BUILTIN
from pbtune.models.registry import MODELS

DATA_PATHS = ("data.source", "data.root", "data.test")
_OWN_NAMES = {*BUILTIN, *MODELS}
_PATH_KEYS = (*DATA_PATHS, "files", "prior.weights", "prior.model", "prior.backbone")


def with_absolute_paths(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides with absolute data paths.

    A data path that is given beside the study file starts at the current folder, if it is there.
    """
    found = dict(overrides)
    for key in DATA_PATHS:
        if isinstance(value := found.get(key), str | Path) and value not in BUILTIN and os.path.exists(value):  # noqa: PTH110
            found[key] = str(Path(value).absolute())
    return found


def with_absolute_files(document: Document, base: Path) -> Document:
    """Return a copy of a study file that names the same data, code and weights from any folder."""
    return _with_absolute(document, "", base)


def _with_absolute(value: Any, key: str, base: Path) -> Any:
    """Go through the settings under a dotted key. A branch and an entry of `start_with` have the usual keys."""
    if key in _PATH_KEYS:
        return _absolute(value, base)
    if isinstance(value, list):
        return [_with_absolute(each, "" if key == "search.start_with" else key, base) for each in value]
    if isinstance(value, dict) and not key.endswith("_args"):
        lead = key.removesuffix(".one_of")
        return {name: _with_absolute(each, f"{lead}.{name}".lstrip("."), base) for name, each in value.items()}
    is_code = isinstance(value, str) and ".py:" in value and not key.startswith(("data.", "name", "claims.by"))
    return str(base / value) if is_code and "_args" not in key else value


def _absolute(value: Any, base: Path) -> Any:
    if isinstance(value, list):
        return [_absolute(each, base) for each in value]
    if isinstance(value, dict):
        return {key: _absolute(each, base) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("hf/") and (base / value.removeprefix("hf/")).is_dir():
        return f"hf/{base / value.removeprefix('hf/')}"
    is_path = isinstance(value, str) and (".py:" in value or ((base / value).exists() and value not in _OWN_NAMES))
    return str(base / value) if is_path else value
