"""Declares a study-file key once, for validation, the JSON Schema and the manual alike."""

from collections.abc import Collection
from dataclasses import field
from typing import Any


def setting(default: Any, doc: str, *, choices: Collection[str] = (), or_code: bool = False, **limits: float) -> Any:
    """Declare a dataclass field.

    With `or_code`, it also takes `file.py:name`. `limits` are `gt`, `ge`, `lt` and `le`.
    """
    metadata = {"doc": doc, "choices": choices, "or_code": or_code, "limits": limits}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)
