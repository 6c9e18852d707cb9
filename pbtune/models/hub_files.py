"""The files of a Hugging Face model, which `hf/FOLDER` or `hf/NAME` names. Only JSON, vocabularies and safetensors."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from pbtune.common.logs import note_once
from pbtune.common.usercode import is_reference
from pbtune.errors import InputError
from pbtune.models.libraries import backbone_library

_HUB = "hf/"
CONFIG = "config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def is_on_hub(backbone: str | None) -> bool:
    """Tell whether a backbone is in Hugging Face's format, by name or in a folder."""
    return backbone is not None and backbone.startswith(_HUB) and not is_reference(backbone)


class HubFiles:
    """The files of one model. All come from one revision: that in the machine's cache, or else the newest."""

    def __init__(self, name: str, base: Path) -> None:
        self._name, self._unreachable = name.removeprefix(_HUB), set[str]()
        self.folder = base / Path(self._name).expanduser()
        self.is_local = bool(self._name) and self.folder.is_dir()
        if self.is_local:
            return
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self._name):
            raise InputError(
                f"there is no folder {self.folder}; write hf/FOLDER, or a name like hf/facebook/dinov2-small"
            )
        if (config := self._from_hub(CONFIG, None, required=True)) is None:
            raise InputError(f"it has no {CONFIG}, so it is no model that transformers can build")
        self.folder = config.parent

    def find(self, file: str, *, required: bool = False) -> Path | None:
        """Return the path of one of the model's files, or None if it is absent.

        Without a network, a file that is neither cached nor `required` counts as absent.
        """
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise InputError(f"it names the file {file!r}, which lies outside its folder")
        if (path := self.folder / file).is_file():
            return path
        return None if self.is_local else self._from_hub(file, self.folder.name, required=required)

    def local_files(self) -> list[Path]:
        """Return the files in a folder of the user's that may define the model."""
        patterns = ("*config.json", "*/config.json", "modules.json", "tokenizer.json", "vocab.*", "model*.safetensors")
        return sorted(path for each in patterns if self.is_local for path in self.folder.glob(each) if path.is_file())

    def json(self, file: str, kind: type = dict) -> Any:
        """Return a file's content, which is empty if there is no such file."""
        if (path := self.find(file)) is None:
            if file in self._unreachable:
                note_once(f"Hugging Face could not be asked whether {self._name} has a {file}, so defaults are used")
            return kind()
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path} cannot be read as JSON: {error}") from error
        if not isinstance(content, kind):
            raise InputError(f"{path} must hold a JSON {'object' if kind is dict else 'list'}")
        return content

    def weights(self) -> dict[str, Tensor]:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        is_whole = not (self.folder / _INDEX).is_file() and self.find(_WEIGHTS, required=True)
        shards = {_WEIGHTS} if is_whole else set(map(str, self.json(_INDEX).get("weight_map", {}).values()))
        paths = [self.find(each, required=True) for each in sorted(shards)]
        if not paths or None in paths:
            raise InputError(f"it has no {_WEIGHTS}, or lacks a part of it; give a file as prior.weights")
        try:
            return {name: tensor for path in paths for name, tensor in load_file(str(path)).items()}
        except (OSError, SafetensorError) as error:
            raise InputError(f"its weights in {self.folder} cannot be read: {error}") from error

    def _from_hub(self, file: str, revision: str | None, *, required: bool) -> Path | None:
        hub = backbone_library("huggingface_hub")
        if (cached := hub.try_to_load_from_cache(self._name, file, revision=revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # or it is known to be absent
        try:
            with suppress(hub.errors.RemoteEntryNotFoundError):
                return Path(hub.hf_hub_download(self._name, file, revision=revision))
        except Exception as error:
            if required:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(
                    f"it is no folder beside the study file, and its {file} could not be fetched from Hugging Face "
                    f"({cause}); check the name, or copy the model to a folder and write hf/FOLDER"
                ) from error
            self._unreachable.add(file)
        return None
