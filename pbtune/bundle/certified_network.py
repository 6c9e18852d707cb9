"""A certified network, loaded from its certificate folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbtune.bundle.read import Bundle
from pbtune.certification.statements import NetworkKind
from pbtune.data.dataset import NO_PREDICTION
from pbtune.data.rows import evaluation_batch_size
from pbtune.data.sources import read_inputs
from pbtune.errors import InputError
from pbtune.learning.device import exact_float32, pick_device
from pbtune.learning.measure import outputs_of
from pbtune.learning.model_sources import ModelSources, code_references
from pbtune.learning.network import Network, exported_network
from pbtune.store.codec import content_of

_CHUNK_ROWS = 2048


class CertifiedNetwork:
    """Takes raw input, as the study's data had it, and gives predictions that the certificate covers.

    Attributes:
        name: `drawn` or `holdout`.
        bound: The certified bound on its error, or on a regression's clipped loss.
        certificate: The content of certificate.json.
    """

    def __init__(self, bundle: Bundle, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> None:
        if network not in ("best", *bundle.certificate.networks):
            raise InputError(f"the network must be best, {' or '.join(bundle.certificate.networks)}, not {network!r}")
        kind = bundle.certificate.best if network == "best" else NetworkKind(network)
        self.certificate = content_of(bundle.certificate)
        self.name, self.bound = kind.value, bundle.certificate.networks[kind].bound
        self._data = bundle.spec.data
        self._network = build_certified(bundle, kind, allow_code=allow_code, device=device)

    @property
    def module(self) -> nn.Module:
        """The torch module alone. It takes rows after preprocessing and any fixed feature map."""
        return self._network.module

    def predict(self, inputs: Any) -> np.ndarray:
        """Predicts as the network was certified.

        Args:
            inputs: Raw rows: a path, a DataFrame or an array.

        Returns:
            For each row, a label as text or a number. Where the network's output is not finite, a label is None
            and a number is not finite.

        Example:
            >>> pbtune.load("runs/churn").predict("new_customers.csv")
        """
        return self.predict_columns(inputs)["prediction"]

    def predict_columns(self, inputs: Any) -> dict[str, np.ndarray]:
        """The columns that `pbtune predict` writes: `prediction`, and `file` for a folder of images."""
        network, schema = self._network, self._network.preprocessing.schema
        rows, files = read_inputs(inputs, schema, self._data)
        parts = [network.predictions(part).cpu().numpy() for part in raw_outputs(network, rows, np.arange(len(rows)))]
        predictions = np.concatenate(parts) if parts else np.zeros(0, dtype=np.int64)
        if schema.classes is None:
            column = predictions.astype(np.float64)
        else:
            column = np.array(schema.classes, dtype=object)[predictions]
            column[predictions == NO_PREDICTION] = None
        return {"prediction": column} | ({"file": np.array(files, dtype=object)} if files else {})


def build_certified(bundle: Bundle, kind: NetworkKind, *, allow_code: bool, device: str) -> Network:
    settings = bundle.settings(kind)
    if (references := code_references(settings)) and not allow_code:
        raise InputError(
            f"this network is defined by {' and '.join(references)}, and loading it runs that code; "
            "if you trust it, pass --allow-code (in Python, allow_code=True)"
        )
    return exported_network(
        settings,
        bundle.preprocessing(kind),
        ModelSources(bundle.path),
        bundle.tensors(kind),
        bundle.tensors(kind, "features") if settings.fixed_map else {},
        seed=bundle.spec.seed,
        device=pick_device(device),
    )


def raw_outputs(network: Network, rows: np.ndarray, positions: np.ndarray) -> Iterator[Tensor]:
    """The outputs for raw rows, batch by batch."""
    for start in range(0, len(positions), _CHUNK_ROWS):
        encoded = torch.tensor(network.encode(rows[positions[start : start + _CHUNK_ROWS]]))
        for batch in encoded.split(evaluation_batch_size(tuple(encoded.shape[1:]))):
            with exact_float32(network.device):
                outputs = outputs_of(network, {}, batch.to(network.device))
            yield outputs


def load(path: str | Path, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> CertifiedNetwork:
    """Loads a certified network, to predict with it.

    Args:
        path: A certificate folder, or its study's.
        network: `drawn`, `holdout`, or the `best` of the two.
        allow_code: Whether to run the folder's copy of a user's model. Built-in models need none.
        device: A torch device, such as `cuda`.

    Returns:
        The network, with its preprocessing.

    Example:
        >>> network = pbtune.load("runs/churn")
        >>> network.bound, network.predict(table)
    """
    return CertifiedNetwork(Bundle(path), network, allow_code=allow_code, device=device)
