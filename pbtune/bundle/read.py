"""Opens a certificate folder, and checks its files against their hashes. Nothing is unpickled."""

from functools import cached_property
from pathlib import Path

from pbtune.certification.claim_set import Vocabulary, positive_class
from pbtune.certification.statements import NetworkKind
from pbtune.certification.terms import Terms
from pbtune.config.document import read_document
from pbtune.config.spec import read_spec
from pbtune.data.preprocessing import Preprocessing
from pbtune.errors import DamagedFileError, InputError, VerificationError
from pbtune.hashing import file_digest
from pbtune.learning.hyperparameters import PriorSettings
from pbtune.learning.model_sources import ModelSources
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate, GaussianLayout, NetworkDescription
from pbtune.store.codec import decode, unpack
from pbtune.store.migrations import migrated_settings
from pbtune.store.storage import open_storage
from pbtune.store.tensors import Tensors, read_noted_tensors, read_tensors


class Bundle:
    """A certificate folder whose files match their hashes. `format` is the one that it was written in."""

    def __init__(self, location: str | Path, *, checked: bool = True) -> None:
        self.store = _find(Path(location))
        origin = self.store.describe(layout.CERTIFICATE)
        content, self.format = unpack(self.store.storage.read(layout.CERTIFICATE) or b"", origin, checked=checked)
        self.certificate = decode(Certificate, content, self.format, origin)
        self.path = self.store.storage.local_root("")
        self._check_files()
        self.spec = read_spec(migrated_settings(read_document(self.path / self._listed(layout.SETTINGS))))

    @cached_property
    def terms(self) -> Terms:
        """The study's terms. A user's metric is run only if something is measured with them."""
        stated, classes = self.certificate, self.preprocessing(self.certificate.best).schema.classes
        positive = positive_class(self.spec.data.positive, classes, self.spec.claims)
        vocabulary = Vocabulary(
            classes=classes, positive=positive, group=self.spec.data.group, subgroups=stated.subgroups
        )
        return self.spec.terms(vocabulary, ModelSources(self.path))

    def settings(self, kind: NetworkKind) -> PriorSettings:
        return self.spec.settings_at(self.certificate.networks[kind].params)[0]

    def preprocessing(self, kind: NetworkKind) -> Preprocessing:
        description = self.store.read(NetworkDescription, self._listed(layout.description_file(kind)))
        assert description is not None
        return description.preprocessing

    def tensors(self, kind: NetworkKind, part: str = "") -> Tensors:
        return read_tensors(self.store, self._listed(layout.tensor_file(kind, part))) or {}

    def gaussian(self) -> tuple[Tensors, GaussianLayout]:
        name = self._listed(layout.tensor_file(NetworkKind.DRAWN, "gaussian"))
        if (stored := read_noted_tensors(self.store, name, GaussianLayout)) is None:
            raise DamagedFileError(self.store.describe(name), "it is missing")
        return stored

    def _check_files(self) -> None:
        files = self.certificate.files
        for name, expected in files.items():
            file = self.path / name
            if not file.resolve().is_relative_to(self.path) or not file.is_file() or file_digest(file) != expected:
                raise VerificationError(f"{file} is missing or was changed: its hash is not the certificate's")
        for file in (self.path / layout.CODE).rglob("*"):
            if file.is_file() and file.relative_to(self.path).as_posix() not in files:
                raise VerificationError(f"{file} is not part of the certificate, and could stand in for its code")

    def _listed(self, name: str) -> str:
        if name not in self.certificate.files:
            raise VerificationError(f"the certificate has no hash for {name}")
        return name


def _find(given: Path) -> ArtifactStore:
    """Users may name the folder, its study, or certificate.json."""
    for place in (given, given / layout.BUNDLE, *([given.parent] if given.name == layout.CERTIFICATE else [])):
        if (storage := open_storage(place)).exists(layout.CERTIFICATE):
            return ArtifactStore(storage)
    raise InputError(f"{given} holds no certificate.json; give a finished study's `certificate` folder")
