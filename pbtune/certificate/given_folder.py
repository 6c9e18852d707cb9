"""The certificate folder that `certify` writes, which holds the model only if that is a study's or an ONNX file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import SCALES, Options
from pbtune.adapters.output_reading import with_own_labels
from pbtune.certificate.any_model import open_model
from pbtune.certificate.folder import CertificateFolder, Runner, find_folder
from pbtune.certificate.source_paths import SourcePaths, find_source_paths
from pbtune.certificate.wording import model_text
from pbtune.certificate.write_given import claim_set
from pbtune.certification.claim_set import ClaimSet, Vocabulary
from pbtune.certification.statements import NetworkKind
from pbtune.config.sections import read_claims
from pbtune.data.dataset import LabelType
from pbtune.data.given_rows import read_unlabelled
from pbtune.data.settings import DataSettings
from pbtune.data.sources import input_pieces
from pbtune.errors import InputError, VerificationError
from pbtune.store.given_certificate import GivenCertificate, OutputReading
from pbtune.theory.accounting import ACCOUNTINGS
from pbtune.theory.losses import Loss


class GivenCertificateFolder(CertificateFolder[GivenCertificate]):
    """The folder that `certify` wrote."""

    def __init__(self, location: str | Path, *, checked: bool = True) -> None:
        super().__init__(find_folder(location), GivenCertificate, checked=checked)

    @cached_property
    def source_paths(self) -> SourcePaths:
        return find_source_paths(self.path, self.certificate)

    @cached_property
    def options(self) -> Options:
        """Return the options that the model was certified with."""
        stated, reading = self.certificate, self.certificate.outputs
        loss = Loss(stated.loss, stated.clip or 1.0, stated.huber_delta or 1.0)
        return Options(
            settings=replace(
                stated.data.settings, root=self.source_paths.root, reader=stated.versions.get("reader", 1)
            ),
            dialect_is_hint=stated.data.dialect_is_hint,
            loss=loss,
            claims=read_claims(stated.declared_claims, stated.certified_task),
            classes=reading.stated_classes,
            scale=reading.kind if reading.kind in SCALES else None,
            feeding=stated.versions.get("feeding", 1),
        )

    @cached_property
    def claims(self) -> ClaimSet:
        stated = self.certificate
        names = Vocabulary(
            classes=stated.classes, positive=stated.positive, group=stated.group, subgroups=stated.subgroups
        )
        return claim_set(self.options, names, stated.outputs, self.path, ACCOUNTINGS[stated.versions["accounting"]])

    @property
    def reading(self) -> OutputReading:
        return self.certificate.outputs

    @property
    def label_type(self) -> LabelType | None:
        return self.certificate.label_type

    def runner(self, kind: NetworkKind, *, allow_code: bool, device: str, encoding: str | None) -> Runner:
        model = self.stored_model(self.options, allow_code=allow_code, device=device)
        if model is None:
            raise InputError(
                f"{self.path} holds no model, only the certificate of {model_text(self.certificate)}; predict with "
                "that model itself, and decide as `pbtune verify` says"
            )
        settings = self.options.settings
        return _StoredModel(model, self.certificate, replace(settings, encoding=encoding or settings.encoding))

    def stored_model(self, options: Options, *, allow_code: bool, device: str) -> GivenModel | None:
        """Load the model from the folder. Return None if the folder does not hold it."""
        stated, weights = self.certificate, self.certificate.given.weights
        if weights is None:
            return None
        if stated.files.get(weights) != stated.given.sha256:
            raise VerificationError(f"given.sha256 is not the hash of {weights}")
        place = (self.path / weights).parent if stated.model.kind == "study" else self.path / weights
        network = stated.model.network or "best"
        model = open_model(place, options, network=network, weights=None, allow_code=allow_code, device=device)
        if model.sha256 != stated.given.sha256:
            raise VerificationError(f"model.network is not the network in {weights}")
        return model


@dataclass(frozen=True)
class _StoredModel:
    """A model from the folder, with what it takes to read new rows as the certified ones were read."""

    model: GivenModel
    certificate: GivenCertificate
    settings: DataSettings
    module: None = None

    def read(self, inputs: Any) -> Iterator[tuple[Any, list[str] | None]]:
        data = self.certificate.data
        if (schema := self.model.reading_schema) is not None:
            return input_pieces(inputs, replace(schema, dialect=data.dialect or schema.dialect), self.settings)
        return iter([(self.model.take(read_unlabelled(inputs, self.settings, data.inputs, data.dialect)), None)])

    def outputs(self, rows: Any) -> Iterator[np.ndarray]:
        if not len(rows):
            return
        outputs = self.model.outputs(rows)
        if self.certificate.outputs.own_labels:
            outputs = with_own_labels(outputs, self.model.as_it_answers().outputs(rows), self.certificate.classes or ())
        yield outputs
