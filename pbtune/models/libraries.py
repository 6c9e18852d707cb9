"""The optional libraries behind pretrained backbones. They take seconds to import, so they are imported on demand."""

from importlib import import_module
from typing import Any

from pbtune.errors import InputError


def backbone_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f"this backbone needs {name}: install pbtune's `backbones` extra ({error})") from error
