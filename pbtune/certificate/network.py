"""A certified network, loaded from its bundle. Nothing is unpickled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbtune.certificate.bundle import NETWORKS
from pbtune.config.document import read_document
from pbtune.config.spec import Spec, read_spec
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.rows import evaluation_batch_size
from pbtune.data.sources import read_inputs
from pbtune.errors import DamagedFileError, InputError, VerificationError
from pbtune.hashing import file_digest
from pbtune.learning.device import exact_float32, pick_device
from pbtune.learning.materials import Materials, code_references
from pbtune.learning.measure import outputs_of
from pbtune.learning.network import NO_PREDICTION, exported_network
from pbtune.learning.settings import PriorSettings
from pbtune.store.files import read_json
from pbtune.store.folder import SETTINGS
from pbtune.store.shelf import read_tensors

_CHUNK_ROWS = 2048


class Bundle:
    """A certificate folder whose files match their hashes."""

    def __init__(self, path: str | Path, *, sealed: bool = True) -> None:
        path = Path(path).expanduser()
        places = [path, path / "certificate", *([path.parent] if path.name == "certificate.json" else [])]
        found = next((place for place in places if (place / "certificate.json").is_file()), None)
        if found is None:
            raise InputError(f"{path} holds no certificate.json; give a finished study's `certificate` folder")
        self.path = found.resolve()
        self.certificate: dict[str, Any] = read_json(self.path / "certificate.json", sealed=sealed) or {}
        files = self.certificate.get("files")
        if not isinstance(files, dict):
            raise VerificationError(f"{self.path / 'certificate.json'} lists no files")
        for name, expected in files.items():
            file = self.path / name
            if not file.resolve().is_relative_to(self.path) or not file.is_file() or file_digest(file) != expected:
                raise VerificationError(f"{file} is missing or was changed: its hash is not the certificate's")
        for file in (self.path / "code").rglob("*"):
            if file.is_file() and file.relative_to(self.path).as_posix() not in files:
                raise VerificationError(f"{file} is not part of the certificate, and could stand in for its code")
        self.spec: Spec = read_spec(read_document(self._listed(SETTINGS)))

    def settings(self, name: str) -> PriorSettings:
        return self.spec.settings_at(self.certificate[name]["params"])[0]

    def preprocessing(self, name: str) -> Preprocessing:
        return Preprocessing.from_json((read_json(self._listed(f"{name}.json")) or {})["preprocessing"])

    def tensors(self, stem: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        path = self._listed(f"{stem}.safetensors")
        if (stored := read_tensors(path)) is None:
            raise DamagedFileError(path, "it is missing")
        return stored

    def _listed(self, name: str) -> Path:
        if name not in self.certificate["files"]:
            raise VerificationError(f"the certificate has no hash for {name}")
        return self.path / name


class CertifiedNetwork:
    """Takes raw input, as the study's data had it, and gives predictions that the certificate covers."""

    def __init__(self, bundle: Bundle, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> None:
        if network not in ("best", *NETWORKS):
            raise InputError(f"the network must be best, drawn or holdout, not {network!r}")
        self.certificate = bundle.certificate
        self.name: str = self.certificate["best"] if network == "best" else network
        self.bound: float = self.certificate[self.name]["bound"]
        settings, self._data = bundle.settings(self.name), bundle.spec.data
        if (references := code_references(settings)) and not allow_code:
            raise InputError(
                f"this network is defined by {' and '.join(references)}, and loading it runs that code; "
                "if you trust it, pass --allow-code (in Python, allow_code=True)"
            )
        self._network = exported_network(
            settings,
            bundle.preprocessing(self.name),
            Materials(bundle.path),
            bundle.tensors(self.name)[0],
            bundle.tensors(f"{self.name}-features")[0] if settings.fixed_map else {},
            seed=bundle.spec.seed,
            device=pick_device(device),
        )

    @property
    def module(self) -> nn.Module:
        """The torch module alone. It takes rows after preprocessing and any fixed feature map."""
        return self._network.module

    def predict(self, inputs: Any) -> np.ndarray:
        """One prediction for each row of a path, a DataFrame or an array: a label as text, or a number.

        Where the network's output is not finite, a label is None and a number is not finite.
        """
        return self._predict_named(inputs)[0]

    def _predict_named(self, inputs: Any) -> tuple[np.ndarray, list[str] | None]:
        schema = self._network.preprocessing.schema
        rows, names = read_inputs(inputs, schema, self._data)
        parts = [
            self._network.predictions(outputs).cpu().numpy() for outputs in self._outputs(rows, np.arange(len(rows)))
        ]
        predictions = np.concatenate(parts) if parts else np.zeros(0, dtype=np.int64)
        if schema.classes is None:
            return predictions.astype(np.float64), names
        labels = np.array(schema.classes, dtype=object)[predictions]
        labels[predictions == NO_PREDICTION] = None
        return labels, names

    def _outputs(self, rows: np.ndarray, positions: np.ndarray) -> Iterator[Tensor]:
        network = self._network
        for start in range(0, len(positions), _CHUNK_ROWS):
            encoded = torch.tensor(network.encode(rows[positions[start : start + _CHUNK_ROWS]]))
            for batch in encoded.split(evaluation_batch_size(tuple(encoded.shape[1:]))):
                with exact_float32(network.device):
                    outputs = outputs_of(network, {}, batch.to(network.device))
                yield outputs


def load(path: str | Path, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> CertifiedNetwork:
    """Loads `best`, `drawn` or `holdout` from a certificate folder. A user's model needs `allow_code`."""
    return CertifiedNetwork(Bundle(path), network, allow_code=allow_code, device=device)
