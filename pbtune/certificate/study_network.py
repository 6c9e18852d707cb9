"""Builds one of a study's networks from its certificate folder, to predict with it or to certify it on fresh rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from pbtune.adapters.given_model import GivenModel
from pbtune.certificate.study_folder import StudyFolder
from pbtune.certification.statements import NetworkKind
from pbtune.data.dataset import Dataset
from pbtune.data.new_rows import FittedSchema, fitted_schema
from pbtune.data.source_rows import SourceRows
from pbtune.data.sources import input_pieces, read_inputs
from pbtune.data.text_encoding import EncodingError
from pbtune.errors import CodeNotAllowedError, VerificationError
from pbtune.store import layout
from pbtune.store.disk import scratch_folder
from pbtune.store.given_certificate import FixedThreshold, ModelOrigin
from pbtune.training.device import pick_device
from pbtune.training.measure import outputs_of
from pbtune.training.model_sources import ModelSources, backbone_files_of
from pbtune.training.network import Network, exported_network
from pbtune.training.sample_outputs import are_alike, sample_outputs
from pbtune.training.text_encoder import texts_in

_COPY_OF_STUDY = "model"  # the sub-folder in which a folder of `certify` holds the study's


class StudyNetwork:
    """One of a study's networks, with the schema by which it reads new rows."""

    def __init__(
        self,
        folder: StudyFolder[Any],
        kind: NetworkKind,
        *,
        allow_code: bool,
        device: str,
        encoding: str | None = None,
    ) -> None:
        self._folder = folder
        self._network = build_certified(folder, kind, allow_code=allow_code, device=device)
        self._settings = replace(folder.spec.data, encoding=encoding or folder.spec.data.encoding)
        self.schema = _reading_schema(folder, kind)

    @property
    def module(self) -> nn.Module:
        return self._network.module

    def read(self, inputs: Any) -> Iterator[tuple[np.ndarray, list[str] | None]]:
        pieces = input_pieces(inputs, self.schema, self._settings)
        try:
            first = next(pieces)
        except EncodingError:
            if (encoding := self._unrecorded_encoding()) is None:
                raise
            self._settings = replace(self._settings, encoding=encoding)
            first, pieces = read_inputs(inputs, self.schema, self._settings), iter(())
        for rows, files in chain([first], pieces):
            if encoder := self._network.text_encoder:
                encoder.tokenizer.note_long_texts(texts_in(rows, self.schema))
            yield rows, files

    def outputs(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return raw_outputs(self._network, rows, np.arange(len(rows)))

    def _unrecorded_encoding(self) -> str | None:
        """Return the encoding that a study guessed for its table and kept no record of, if its data is at hand."""
        if self.schema.dialect or self._settings.encoding:
            return None
        with scratch_folder() as scratch:
            found = self._folder.find_data(None, False, scratch)
        return None if isinstance(found, str) else found.stored_encoding


def build_certified(folder: StudyFolder[Any], kind: NetworkKind, *, allow_code: bool, device: str) -> Network:
    """Build a network from the files of its folder alone."""
    settings = folder.settings(kind)
    if (references := folder.code_of(kind)) and not allow_code:
        raise CodeNotAllowedError(
            f"this network is defined by {' and '.join(references)}, and loading it runs that code"
        )
    for name in set(backbone_files_of(settings, for_text=bool(folder.spec.data.text))) - folder.record.files.keys():
        raise VerificationError(f"the certificate has no hash for {name}")
    description = folder.description(kind)
    network = exported_network(
        settings,
        description.preprocessing,
        ModelSources(folder.path),
        folder.tensors(kind),
        folder.tensors(kind, "features") if settings.fixed_map and not folder.spec.data.text else {},
        seed=folder.spec.seed,
        device=pick_device(device),
        reader=folder.spec.versions.reader,
    )
    if description.sample_outputs and not are_alike(description.sample_outputs, sample_outputs(network)):
        raise VerificationError(
            f"{' and '.join(references)} builds another network here than the one that was certified, so the bound "
            "does not hold for it. A package that it imports has changed, or it depends on chance, such as the order "
            "of a set. Restore the package, or mend the code and certify again"
        )
    return network


def _reading_schema(folder: StudyFolder[Any], kind: NetworkKind) -> FittedSchema:
    """Return the schema by which a network reads new rows."""
    data = folder.record.data
    prior_units = (data.training_groups or data.training_rows) - folder.record.networks[kind].m
    return fitted_schema(folder.input_schema(kind), folder.preprocessing(kind).steps, prior_units)


def raw_outputs(network: Network, rows: np.ndarray | Dataset, positions: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the logits, or a regression's values, for raw rows, batch by batch."""
    read = network.preprocessing.row_reader(rows) if isinstance(rows, Dataset) else rows.__getitem__
    for start in range(0, len(positions), size := network.chunk_rows):
        encoded = torch.tensor(network.encode(read(positions[start : start + size])))
        for batch in encoded.split(network.batch_size(tuple(encoded.shape[1:]))):
            yield network.readings(outputs_of(network, {}, batch.to(network.device))).to("cpu", copy=True).numpy()


def from_study(folder: StudyFolder[Any], network: str, *, allow_code: bool, device: str) -> GivenModel:
    """Return a study's network as a model for `certify`, which reads rows and decides as `pbtune predict` does.

    The study's whole certificate folder goes along, since it is checked whole.
    """
    kind = folder.kind_of(network)
    built = StudyNetwork(folder, kind, allow_code=allow_code, device=device)
    schema, rule = folder.input_schema(kind), folder.claims.rule
    threshold, fixed = folder.threshold_of(kind), None
    if threshold is not None and rule is not None and schema.classes is not None:
        fixed = FixedThreshold(
            value=threshold, positive=None if rule.positive is None else schema.classes[rule.positive]
        )

    def take(rows: SourceRows) -> np.ndarray:
        if rows.array is None:
            rows.positions([column.name for column in schema.columns])  # refuses the target as an input
        return rows.by_schema(built.schema)

    names = (*folder.record.files, folder.file)
    return GivenModel(
        origin=ModelOrigin(kind="study", name=folder.record.name, hashed="files", network=kind),
        sha256=folder.record.files[layout.tensor_file(kind)],
        take=take,
        call=lambda rows: np.concatenate(list(built.outputs(rows))),
        gives=folder.reading.kind,
        classes=schema.classes,
        schema=schema,
        reading_schema=built.schema,
        threshold=fixed,
        files={f"{_COPY_OF_STUDY}/{name}": (folder.path / name).read_bytes() for name in names},
        weights=f"{_COPY_OF_STUDY}/{layout.tensor_file(kind)}",
    )
