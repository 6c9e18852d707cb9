"""A certified network, loaded from its certificate folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from pbtune.certificate.current import shown_of_folder
from pbtune.certificate.folder import Bundle
from pbtune.certificate.predictor import Predictor
from pbtune.certification.decisions import decide, labels_of, predictions_of
from pbtune.certification.statements import NetworkKind
from pbtune.data.dataset import Dataset
from pbtune.data.new_rows import FittedSchema, fitted_schema
from pbtune.data.sources import read_inputs
from pbtune.data.text_encoding import EncodingError
from pbtune.errors import CodeNotAllowedError, InputError, VerificationError
from pbtune.store.disk import scratch_folder
from pbtune.training.device import pick_device
from pbtune.training.measure import outputs_of
from pbtune.training.model_sources import ModelSources, carried_files
from pbtune.training.network import Network, exported_network
from pbtune.training.text_encoder import texts_in

_CHUNK_ROWS = 2048


class CertifiedNetwork(Predictor):
    """One of a study's networks. Its threshold is a log-odds, and its probabilities are its outputs' softmax."""

    def __init__(
        self,
        bundle: Bundle,
        network: str = "best",
        *,
        allow_code: bool = False,
        device: str = "cpu",
        encoding: str | None = None,
    ) -> None:
        kind = bundle.kind_of(network)
        super().__init__(shown_of_folder(bundle), kind, bundle.preprocessing(kind).schema.classes, bundle.path)
        self._bundle, self._rule = bundle, bundle.terms.claims.rule
        self._data = replace(bundle.spec.data, encoding=encoding or bundle.spec.data.encoding)
        if (self.threshold is None) != (self._rule is None):
            raise VerificationError(f"{kind}.threshold does not fit the claims in {bundle.path}")
        self._network = build_certified(bundle, kind, allow_code=allow_code, device=device)
        self._schema = reading_schema(bundle, kind)

    @property
    def module(self) -> nn.Module:
        """The torch module alone. It takes rows after preprocessing and any fixed map, and knows no threshold."""
        return self._network.module

    def predict_columns(self, inputs: Any, *, probabilities: bool = False) -> dict[str, np.ndarray]:
        if probabilities and self.classes is None:
            raise InputError("this network predicts a number, so it has no probabilities")
        rows, files = self._read(inputs)
        if encoder := self._network.text_encoder:
            encoder.note_long_texts(texts_in(rows, self._schema))
        decisions, chances = [], []
        for outputs in raw_outputs(self._network, rows, np.arange(len(rows))):
            decisions.append(decide(predictions_of(outputs, self._rule), self._rule, self.threshold))
            chances += [_probabilities(outputs)] if probabilities else []
        columns = {"prediction": labels_of(np.concatenate(decisions or [np.zeros(0, int)]), self.classes)}
        for position, label in enumerate(self.classes or () if probabilities else ()):
            columns[f"probability_{label}"] = np.concatenate([part[:, position] for part in chances] or [np.zeros(0)])
        return columns | ({"file": np.array(files, dtype=object)} if files else {})

    def _read(self, inputs: Any) -> tuple[np.ndarray, list[str] | None]:
        """Read raw rows. Where a study guessed its table's encoding and kept no record, its data tells it."""
        from pbtune.certificate.verify import find_data

        try:
            return read_inputs(inputs, self._schema, self._data)
        except EncodingError:
            if self._schema.dialect or self._data.encoding:
                raise
            with scratch_folder() as scratch:
                found = find_data(self._bundle, None, False, scratch)
            if isinstance(found, str) or found.stored_encoding is None:
                raise
        self._data = replace(self._data, encoding=found.stored_encoding)
        return read_inputs(inputs, self._schema, self._data)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    finite = np.isfinite(logits).all(1, keepdims=True)
    return np.where(finite, softmax(np.where(finite, logits, 0).astype(np.float64), axis=1), np.nan)


def build_certified(bundle: Bundle, kind: NetworkKind, *, allow_code: bool, device: str) -> Network:
    settings = bundle.settings(kind)
    if (references := bundle.code_of(kind)) and not allow_code:
        raise CodeNotAllowedError(
            f"this network is defined by {' and '.join(references)}, and loading it runs that code"
        )
    for name in set(carried_files(settings, for_text=bool(bundle.spec.data.text))) - bundle.certificate.files.keys():
        raise VerificationError(f"the certificate has no hash for {name}")
    return exported_network(
        settings,
        bundle.preprocessing(kind),
        ModelSources(bundle.path),
        bundle.tensors(kind),
        bundle.tensors(kind, "features") if settings.fixed_map and not bundle.spec.data.text else {},
        seed=bundle.spec.seed,
        device=pick_device(device),
        reader=bundle.spec.versions.reader,
    )


def reading_schema(bundle: Bundle, kind: NetworkKind) -> FittedSchema:
    """Return the schema by which a network reads new rows."""
    data = bundle.certificate.data
    prior_units = (data.training_groups or data.training_rows) - bundle.certificate.networks[kind].m
    return fitted_schema(bundle.input_schema(kind), bundle.preprocessing(kind).steps, prior_units)


def raw_outputs(network: Network, rows: np.ndarray | Dataset, positions: np.ndarray) -> Iterator[np.ndarray]:
    """The logits, or a regression's values, for raw rows, batch by batch."""
    read = network.preprocessing.row_reader(rows) if isinstance(rows, Dataset) else rows.__getitem__
    for start in range(0, len(positions), _CHUNK_ROWS):
        encoded = torch.tensor(network.encode(read(positions[start : start + _CHUNK_ROWS])))
        for batch in encoded.split(network.batch_size(tuple(encoded.shape[1:]))):
            yield network.readings(outputs_of(network, {}, batch.to(network.device))).to("cpu", copy=True).numpy()


def load(
    path: str | Path,
    network: str = "best",
    *,
    allow_code: bool = False,
    device: str = "cpu",
    encoding: str | None = None,
) -> CertifiedNetwork:
    """One of a study's networks, from its certificate folder or the study's own."""
    return CertifiedNetwork(Bundle(path), network, allow_code=allow_code, device=device, encoding=encoding)
