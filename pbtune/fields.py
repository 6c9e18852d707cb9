"""Declares a study-file key once, for validation, the JSON Schema and the manual alike."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any


def setting(default: Any, doc: str, *, choices: Iterable[str] = (), **limits: float) -> Any:
    """A dataclass field. `limits` are `gt`, `ge`, `lt` and `le`."""
    metadata = {"doc": doc, "choices": tuple(choices), "limits": limits}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)
