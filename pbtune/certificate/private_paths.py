"""Takes the user's folders out of what is handed on. The study alone knows where her files lie."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from pbtune.common.usercode import frozen_code, is_reference
from pbtune.data.builtin import BUILTIN
from pbtune.store import layout
from pbtune.store.records import Document

_HUB_NAME = re.compile(r"hf/\w[\w.-]*(/\w[\w.-]*)?")
# The folders of a path that starts at the root, at home or above. Their names may have single spaces within them.
_FOLDERS = re.compile(r"""(?<![\w./])(?:~|\.\.)?/(?:[^\s/'":,;]+(?: [^\s/'":,;]+)*/)+""")


class ShortNames:
    """Gives the code and the weights that settings name by a path a name without folders.

    Two files of one name stay apart, as `net.py:build` and `2/net.py:build`, so the settings allow as many priors.
    """

    def __init__(self, *documents: Any) -> None:
        named = dict(_named_files(list(documents)))
        self._names: dict[str, str] = {}
        for path, prefix in named.items():
            name = PurePath(path).name
            if path == name or path.startswith(f"{layout.GIVEN}/"):
                continue
            short, number = f"{prefix}{name}", 1
            while short in named or short in self._names.values():
                number += 1
                short = f"{prefix}{number}/{name}"
            self._names[path] = short

    def applied_to(self, content: Any) -> Any:
        """Return a copy of settings, or of a record's content, with the short names."""
        if isinstance(content, Mapping):
            return {key: each if _is_argument(key) else self.applied_to(each) for key, each in content.items()}
        if isinstance(content, list | tuple):
            return [self.applied_to(each) for each in content]
        return self._names.get(content, content) if isinstance(content, str) else content

    def place_of(self, copy: str) -> str:
        """Return where a study's copy of code or weights is looked for under its short name."""
        for path, short in self._names.items():
            from pbtune.training.model_sources import frozen_card, frozen_weights  # which loads torch

            for place in (frozen_code, frozen_weights, frozen_card):
                if copy.startswith(place(path)):
                    return place(short) + copy.removeprefix(place(path))
        return copy


def without_private_paths(settings: Document, names: ShortNames | None = None) -> Document:
    """Return a study's settings as they are handed on: without folders, and without the hashes of single rows."""
    data = settings["data"] | {"source": _data_name(settings["data"]["source"]), "root": None}
    if isinstance(data["test"], str):
        data["test"] = _data_name(data["test"])
    public = (names or ShortNames(settings)).applied_to(settings) | {"data": data}
    if files := settings.get("files"):
        public["files"] = [PurePath(each).name if each.startswith(("/", "~", "..")) else each for each in files]
    if origins := settings.get("chosen_on"):
        public["chosen_on"] = [
            _without_sketch(each) | {"study": PurePath(each["study"]).name, "footprint": None} for each in origins
        ]
    return dict(public)


def _without_sketch(origin: Document) -> Document:
    return {key: value for key, value in origin.items() if key != "sketch"}  # the hashes of format 2


def without_folders(message: str) -> str:
    """Return an error's message with only the last part of each path."""
    return _FOLDERS.sub("", message)


def _data_name(source: str) -> str:
    if source in BUILTIN or source.startswith(f"{layout.GIVEN}/"):
        return source
    name = PurePath(source).name
    return f"./{name}" if name in BUILTIN or not name else name


def _named_files(content: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Find each setting that names code or weights, with what its short name must begin with."""
    if isinstance(content, Mapping):
        for name, each in content.items():
            if name != "data" and not _is_argument(name):
                yield from _named_files(each, name.rpartition(".")[2])
    elif isinstance(content, list | tuple):
        for each in content:
            yield from _named_files(each, key)
    elif isinstance(content, str):
        if is_reference(content) or key == "weights":
            yield content, ""
        elif key == "backbone" and content.startswith("hf/") and not _HUB_NAME.fullmatch(content):
            yield content, "hf/./"  # which is never taken for a published model's name


def _is_argument(key: str) -> bool:
    """Tell whether a key holds arguments for the user's own code, which gets them as she wrote them."""
    return any(part.endswith("_args") for part in key.split("."))
