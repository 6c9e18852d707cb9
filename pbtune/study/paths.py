"""Makes the relative paths of a study file and its overrides absolute, where their starting point would be lost."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pbtune.config.document import Document, overridden
from pbtune.data.builtin import BUILTIN
from pbtune.models.registry import MODELS
from pbtune.theory.objectives import GIBBS, OBJECTIVES
from pbtune.theory.surrogates import SURROGATES

DATA_PATHS = ("data.source", "data.root", "data.test")
_OWN_NAMES = {*BUILTIN, *MODELS, *OBJECTIVES, *SURROGATES, GIBBS}
_PATH_KEYS = (
    ("data", "source"),
    ("data", "root"),
    ("data", "test"),
    ("prior", "weights"),
    ("prior", "model"),
    ("prior", "backbone"),
    ("prior", "surrogate"),
    ("posterior", "surrogate"),
    ("posterior", "objective"),
    ("certificate", "also_log"),
)


def with_absolute_paths(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides with absolute data paths.

    A data path that is given beside the study file starts at the current folder, if it is there.
    """
    return {
        key: str(Path(value).absolute())
        if key in DATA_PATHS and isinstance(value, str | Path) and value not in BUILTIN and os.path.exists(value)  # noqa: PTH110
        else value
        for key, value in overrides.items()
    }


def with_absolute_files(document: Document, base: Path) -> Document:
    """Return a copy of a study file that names the same data, code and weights from any folder."""
    document = overridden(document, {})
    starts = search.get("start_with") if isinstance(search := document.get("search"), dict) else None
    starts = [each for each in starts if isinstance(each, dict)] if isinstance(starts, list) else []
    for section, key in _PATH_KEYS:
        places = [(each.get(section), key) for each in (document, *starts)]
        for holder, name in (*places, *((each, f"{section}.{key}") for each in starts)):
            if isinstance(holder, dict) and name in holder:
                holder[name] = _absolute(holder[name], base)
    if "claims" in document:
        document["claims"] = _absolute_code(document["claims"], base)
    return document


def _absolute(value: Any, base: Path) -> Any:
    if isinstance(value, list):
        return [_absolute(each, base) for each in value]
    if isinstance(value, dict):
        return {key: _absolute(each, base) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("hf/") and (base / value.removeprefix("hf/")).is_dir():
        return f"hf/{base / value.removeprefix('hf/')}"
    is_path = isinstance(value, str) and (".py:" in value or ((base / value).exists() and value not in _OWN_NAMES))
    return str(base / value) if is_path else value


def _absolute_code(claims: Any, base: Path) -> Any:
    """Make the paths of a user's metrics in the claims absolute.

    A metric is a path too, but a column's name is none.
    """
    if isinstance(claims, list):
        return [_absolute_code(each, base) for each in claims]
    if isinstance(claims, dict):
        return claims | {key: _absolute_code(claims[key], base) for key in claims.keys() & {"metric"}}
    return str(base / claims) if isinstance(claims, str) and ".py:" in claims else claims
