"""Opens a certificate folder, and checks its files against their hashes. Nothing is unpickled.

What needs torch is imported on demand: a certificate of predictions is opened without it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.certificate.archive import is_archive, unpacked
from pbtune.certificate.wording import bound_paragraphs, headline_text
from pbtune.certification.claim_set import Vocabulary, positive_class
from pbtune.certification.statements import NetworkKind
from pbtune.certification.terms import Terms
from pbtune.common.hashing import file_digest
from pbtune.common.spelling import one_line
from pbtune.common.usercode import is_reference
from pbtune.config.document import read_document
from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.sources import is_at_hand
from pbtune.errors import DamagedFileError, InputError, PbtuneError, StorageError, VerificationError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import BaseCertificate, Certificate, GaussianLayout, NetworkDescription
from pbtune.store.codec import content_of, decode, unpack
from pbtune.store.locations import is_bucket, open_storage
from pbtune.store.migrations import migrated_settings
from pbtune.store.study_store import StudyStore

if TYPE_CHECKING:
    from pbtune.store.tensors import Tensors
    from pbtune.training.hyperparameters import PriorSettings


@dataclass(frozen=True)
class Verification:
    """What `verify` found to be right. It prints as the bound in words, its warnings, and the verdict.

    Attributes:
        record: The certificate, as a typed record, with any warning that has arisen since it was written.
        checked: Each check that passed, in words.
        risks_measured: Whether the risks were measured again on the data.
        why_not_measured: The reason, if they were not.
    """

    record: BaseCertificate
    checked: list[str]
    risks_measured: bool
    why_not_measured: str | None = None

    @property
    def certificate(self) -> dict[str, Any]:
        """The record as certificate.json would hold it."""
        return content_of(self.record)

    @property
    def warnings(self) -> list[str]:
        return list(self.record.warnings)

    @property
    def verdict(self) -> str:
        if self.risks_measured:
            return "Verified: the files, the arithmetic and the risks."
        return (
            "Only PARTLY verified: the files and the arithmetic agree, but the risks that the bounds rest on were NOT "
            f"measured, because {self.why_not_measured}."
        )

    def __str__(self) -> str:
        return "\n".join([*bound_paragraphs(headline_text(self.record), self.warnings), one_line(self.verdict)])


class Bundle:
    """A study's certificate folder, whose files match their hashes. `format` is the one that it was written in.

    `study` is the study that it lies in, if it does. Only then does `spec` say where the data is.
    """

    def __init__(self, location: str | Path, *, checked: bool = True) -> None:
        from pbtune.config.spec import read_spec

        self.store = find_folder(location)
        if holds_given_model(self.store):
            raise InputError(f"{location} was written by `pbtune certify`; give a study's `certificate` folder")
        origin = self.store.describe(layout.CERTIFICATE)
        content, self.format = unpack(self.store.storage.read(layout.CERTIFICATE) or b"", origin, checked=checked)
        self.certificate = decode(Certificate, content, self.format, origin)
        self.path = self.store.storage.local_root("")
        check_files(self.path, self.certificate.files)
        self.study = self._own_study()
        settings = migrated_settings(read_document(self.path / self._listed(layout.SETTINGS)))
        if self.study:
            own = self.study.settings()
            paths = {key: own["data"][key] for key in ("source", "root", "test") if isinstance(own["data"][key], str)}
            settings |= {"data": settings["data"] | paths, "chosen_on": own.get("chosen_on")}
        self.spec = read_spec(settings)

    @cached_property
    def terms(self) -> Terms:
        """The study's terms. A user's metric is run only if something is measured with them."""
        from pbtune.training.model_sources import ModelSources

        stated, classes = self.certificate, self.preprocessing(self.certificate.best).schema.classes
        positive = positive_class(self.spec.data.positive, classes, self.spec.claims)
        vocabulary = Vocabulary(
            classes=classes, positive=positive, group=self.spec.data.group, subgroups=stated.subgroups
        )
        return self.spec.terms(vocabulary, ModelSources(self.path))

    def data_base(self) -> Path:
        """Where the settings' relative paths start: where the study knows them to, or else in this folder."""
        bases = self.study.data_bases() if self.study else []
        bases.append((self.path / (self.certificate.data.base or ".")).resolve())
        return next((each for each in bases if is_at_hand(self.spec.data, each)), bases[0])

    def kind_of(self, network: str) -> NetworkKind:
        """The network that a user names."""
        if network not in ("best", *self.certificate.networks):
            raise InputError(f"the network must be best, {' or '.join(self.certificate.networks)}, not {network!r}")
        return self.certificate.best if network == "best" else NetworkKind(network)

    def settings(self, kind: NetworkKind) -> "PriorSettings":
        return self.spec.settings_at(self.certificate.networks[kind].params)[0]

    def code_of(self, kind: NetworkKind) -> list[str]:
        """The user's code that building a network runs."""
        from pbtune.training.model_sources import code_references

        return code_references(self.settings(kind))

    def preprocessing(self, kind: NetworkKind) -> Preprocessing:
        description = self.store.read(NetworkDescription, self._listed(layout.description_file(kind)))
        assert description is not None
        return description.preprocessing

    def input_schema(self, kind: NetworkKind) -> Schema:
        """What new rows must be. Reader 1 did not store that a torch Dataset made them."""
        schema = self.preprocessing(kind).schema
        return replace(schema, transforms=schema.transforms or ()) if is_reference(self.spec.data.source) else schema

    def tensors(self, kind: NetworkKind, part: str = "") -> "Tensors":
        from pbtune.store.tensors import read_tensors

        return read_tensors(self.store, self._listed(layout.tensor_file(kind, part))) or {}

    def gaussian(self) -> tuple["Tensors", GaussianLayout]:
        from pbtune.store.tensors import read_noted_tensors

        name = self._listed(layout.tensor_file(NetworkKind.DRAWN, "gaussian"))
        if (stored := read_noted_tensors(self.store, name, GaussianLayout)) is None:
            raise DamagedFileError(self.store.describe(name), "it is missing")
        return stored

    def _own_study(self) -> StudyStore | None:
        above, _, name = self.store.storage.location.rpartition("/")
        with suppress(PbtuneError):
            if name == layout.BUNDLE:
                study = StudyStore.open(above)
                study.progress()  # a damaged study cannot help, and the certificate stands without it
                return study if study.manifest.data.sha256 == self.certificate.data.sha256 else None
        return None

    def _listed(self, name: str) -> str:
        if name not in self.certificate.files:
            raise VerificationError(f"the certificate has no hash for {name}")
        return name


@contextmanager
def checking(store: ArtifactStore) -> Iterator[None]:
    """Makes a VerificationError of whatever is wrong. The checksum comes last, since it cannot say what changed."""
    stored, origin, found = store.storage.read(layout.CERTIFICATE) or b"", store.describe(layout.CERTIFICATE), []
    try:
        yield
    except (StorageError, VerificationError) as error:
        found.append(str(error))
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError) as error:
        found.append(f"the certificate has a missing or impossible entry: {error}")
    try:
        unpack(stored, origin)
    except DamagedFileError as damage:
        found.insert(0, str(damage))
    if found:
        raise VerificationError(". In detail: ".join(dict.fromkeys(found)))


def check_files(folder: Path, files: Mapping[str, str]) -> None:
    """Checks each file against its hash, and that no other code lies beside the certified code."""
    for name, expected in files.items():
        file = folder / name
        if not file.resolve().is_relative_to(folder) or not file.is_file() or file_digest(file) != expected:
            raise VerificationError(f"{file} is damaged, missing or was changed: its hash is not the certificate's")
    for file in (folder / layout.CODE).rglob("*"):
        if file.is_file() and file.relative_to(folder).as_posix() not in files:
            raise VerificationError(f"{file} is not part of the certificate, and could stand in for its code")


def holds_given_model(store: ArtifactStore) -> bool:
    """Whether `certify` wrote the folder. Of a damaged file, the reader that follows says what is wrong."""
    try:
        content, _ = unpack(store.storage.read(layout.CERTIFICATE) or b"", layout.CERTIFICATE, checked=False)
    except DamagedFileError:
        return False
    return NetworkKind.GIVEN in content


def find_folder(location: str | Path) -> ArtifactStore:
    """Users may name the folder, its zip, its study, or certificate.json."""
    given = unpacked(location) if is_archive(location) else Path(location)
    for place in (given, given / layout.BUNDLE, *([given.parent] if given.name == layout.CERTIFICATE else [])):
        if (storage := open_storage(place)).exists(layout.CERTIFICATE):
            return ArtifactStore(storage)
    shown = open_storage(given).location if is_bucket(given) else given
    raise InputError(f"{shown} holds no certificate.json; give a finished study's `certificate` folder, or its zip")
