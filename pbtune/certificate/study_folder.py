"""The certificate folder of a study, which holds its settings and its two networks.

What needs torch is imported on demand: a certificate of predictions is opened without it.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pbtune.certificate.folder import (
    CertificateFolder,
    ModelFolder,
    Runner,
    find_estimate,
    find_folder,
    holds_given_model,
)
from pbtune.certification.claim_set import ClaimSet, Terms, Vocabulary, positive_class
from pbtune.certification.statements import NetworkKind
from pbtune.common.usercode import is_reference
from pbtune.config.document import read_document
from pbtune.data.builtin import BUILTIN
from pbtune.data.dataset import Dataset, LabelType, Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.seal import Sides
from pbtune.data.sources import is_at_hand
from pbtune.errors import DamagedFileError, InputError, PbtuneError, VerificationError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate, GaussianLayout, NetworkDescription
from pbtune.store.estimates import Estimate
from pbtune.store.given_certificate import OutputReading
from pbtune.store.migrations import migrated_settings
from pbtune.store.study_store import StudyStore

if TYPE_CHECKING:
    from pbtune.store.tensors import Tensors
    from pbtune.training.hyperparameters import PriorSettings


S = TypeVar("S", bound=Certificate | Estimate)


class StudyFolder(ModelFolder[S]):
    """The folder of networks that a study wrote, with a certificate or with an estimate.

    Attributes:
        study: The study that it lies in, if it does.
        spec: The study's settings. They say where the data is only if the folder lies in its study.
    """

    def __init__(self, store: ArtifactStore, kind: type[S], *, checked: bool = True) -> None:
        from pbtune.config.spec import read_spec

        super().__init__(store, kind, checked=checked)
        self.study = self._own_study()
        settings = migrated_settings(read_document(self.path / self._listed(layout.SETTINGS)))
        if self.study:
            own = self.study.settings()
            paths = {key: own["data"][key] for key in ("source", "root", "test") if isinstance(own["data"][key], str)}
            settings |= {"data": settings["data"] | paths, "chosen_on": own.get("chosen_on")}
        self.spec = read_spec(settings)

    @cached_property
    def terms(self) -> Terms:
        """Return the study's terms. A user's metric is run only if something is measured with them."""
        from pbtune.training.model_sources import ModelSources

        stated, classes = self.record, self.preprocessing(self.record.best).schema.classes
        positive = positive_class(self.spec.data.positive, classes, self.spec.claims)
        vocabulary = Vocabulary(
            classes=classes, positive=positive, group=self.spec.data.group, subgroups=stated.subgroups
        )
        return self.spec.terms(vocabulary, ModelSources(self.path))

    @property
    def claims(self) -> ClaimSet:
        return self.terms.claims

    @property
    def reading(self) -> OutputReading:
        return OutputReading(kind="numbers" if self.claims.vocabulary.classes is None else "logit")

    @property
    def label_type(self) -> LabelType | None:
        return self.preprocessing(self.record.best).schema.label_type

    def runner(self, kind: NetworkKind, *, allow_code: bool, device: str, encoding: str | None) -> Runner:
        from pbtune.certificate.study_network import StudyNetwork

        return StudyNetwork(self, kind, allow_code=allow_code, device=device, encoding=encoding)

    def data_base(self) -> Path:
        """Return the folder at which the settings' relative paths start: one that the study knows, or else this one."""
        bases = self.study.data_bases() if self.study else []
        bases.append((self.path / (self.record.data.base or ".")).resolve())
        return next((each for each in bases if is_at_hand(self.spec.data, each)), bases[0])

    def find_data(self, given: str | Path | None, allow_code: bool, scratch: Path) -> Dataset | str:
        """Return the study's rows, or the reason why they are not at hand."""
        sides = self.find_source(given, allow_code, scratch)
        return sides if isinstance(sides, str) else sides.rows

    def find_source(self, given: str | Path | None, allow_code: bool, scratch: Path) -> Sides | str:
        """Return the study's source as the study divided it, or the reason why it is not at hand."""
        settings, base = self.spec.data, self.data_base()
        if not isinstance(given, str | Path | None):
            raise InputError("a study is verified on the file that it read; give that file's path, or no data at all")
        if given is not None:
            place = str(given) if is_reference(str(given)) else str(Path(given).expanduser().resolve())
            settings = replace(settings, root=place) if settings.source in BUILTIN else replace(settings, source=place)
            for folder in (Path(place).parent, Path(place)):  # a split of a DatasetDict lies inside it
                if isinstance(settings.test, str) and (moved := folder / Path(settings.test).name).exists():
                    settings = replace(settings, test=str(moved))
                    break
        if is_reference(settings.source) and not allow_code:
            return "the data comes from the user's code; pass --allow-code"
        if given is None and not is_at_hand(settings, base):
            return f"{settings.source} is not at hand; say where it is with --data"
        sha256, schema = self.record.data.sha256, self.preprocessing(self.record.best).schema
        return replace(self.spec, data=settings).reread(base, scratch, sha256, schema, download=False)

    def settings(self, kind: NetworkKind) -> "PriorSettings":
        return self.spec.settings_at(self.record.networks[kind].params)[0]

    def code_of(self, kind: NetworkKind) -> list[str]:
        """Name the user's code that building a network runs."""
        from pbtune.training.model_sources import code_references

        return code_references(self.settings(kind))

    def description(self, kind: NetworkKind) -> NetworkDescription:
        description = self.store.read(NetworkDescription, self._listed(layout.description_file(kind)))
        assert description is not None
        return description

    def preprocessing(self, kind: NetworkKind) -> Preprocessing:
        return self.description(kind).preprocessing

    def input_schema(self, kind: NetworkKind) -> Schema:
        """Return what new rows must be like. Reader 1 did not store that a torch Dataset made them."""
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
            if name in (layout.CERTIFICATE_FOLDER, layout.NETWORK_FOLDER):
                study = StudyStore.open(above)
                study.progress()  # a damaged study cannot help, and the certificate stands without it
                return study if study.manifest.data.sha256 == self.record.data.sha256 else None
        return None

    def _listed(self, name: str) -> str:
        if name not in self.record.files:
            raise VerificationError(f"the certificate has no hash for {name}")
        return name


class StudyCertificateFolder(StudyFolder[Certificate], CertificateFolder[Certificate]):
    """The certificate folder of a study."""

    def __init__(self, location: str | Path, *, checked: bool = True) -> None:
        store = find_folder(location)
        if holds_given_model(store):
            raise InputError(f"{location} was written by `pbtune certify`; give a study's `certificate` folder")
        super().__init__(store, Certificate, checked=checked)


def open_study_folder(location: str | Path) -> StudyFolder[Any]:
    """Open a study's networks, whether or not they are certified."""
    if store := find_estimate(location):
        return StudyFolder(store, Estimate)
    return StudyCertificateFolder(location)
