"""Opens a certificate folder, and checks its files against their hashes. Nothing is unpickled."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from pbtune.certificate.archive import is_archive, unpacked
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.statements import NetworkKind
from pbtune.common.hashing import file_digest
from pbtune.common.json_limits import check_json_size
from pbtune.data.dataset import LabelType
from pbtune.errors import DamagedFileError, InputError, VerificationError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate
from pbtune.store.codec import decode, unpack
from pbtune.store.estimates import Estimate
from pbtune.store.given_certificate import GivenCertificate, OutputReading
from pbtune.store.locations import is_bucket, open_storage
from pbtune.store.storage import Storage

R = TypeVar("R", bound=Certificate | GivenCertificate | Estimate)
C = TypeVar("C", Certificate, GivenCertificate)


class Runner(Protocol):
    """A certified model that is ready to be run on new rows."""

    @property
    def module(self) -> Any:
        """Return the torch module, if the model is a study's own network."""

    def read(self, inputs: Any) -> Iterator[tuple[Any, list[str] | None]]:
        """Yield raw inputs in pieces, read as the certified rows were. Image files come with their names."""

    def outputs(self, rows: Any) -> Iterator[np.ndarray]:
        """Yield the model's outputs for rows from `read`, batch by batch."""


class ModelFolder(ABC, Generic[R]):
    """A folder of a study or of `certify` whose files match their hashes.

    Subclasses say only where the claims and the model are found. `api.open_folder` picks the right one.

    Attributes:
        record: The content of certificate.json, or of estimate.json, as today's record.
        file: The name of that file.
        format: The format that it was written in.
        path: The folder, or a local copy of one that lies in a bucket or a zip.
    """

    def __init__(self, store: ArtifactStore, kind: type[R], *, checked: bool) -> None:
        """Open a folder. Without `checked`, the record's checksum is left for the caller to compare."""
        self.file = layout.ESTIMATE if kind is Estimate else layout.CERTIFICATE
        origin = store.describe(self.file)
        content, self.format = unpack(store.storage.read(self.file) or b"", origin, checked=checked)
        self.record: R = decode(kind, content, self.format, origin)
        self.store = store
        self.path = store.storage.local_root("")
        check_files(self.path, self.record.files)

    def kind_of(self, network: str) -> NetworkKind:
        """Return the network that a user names."""
        if network == "best":
            return self.record.best
        if network not in self.record.networks:
            names = ["best", *self.record.networks]
            raise InputError(f"the network must be {', '.join(names[:-1])} or {names[-1]}, not {network!r}")
        return NetworkKind(network)

    def threshold_of(self, kind: NetworkKind) -> float | None:
        """Return the threshold that a requirement chose for a network, or None if no claim sets one."""
        threshold = self.record.networks[kind].threshold
        if (threshold is None) == self.claims.has_threshold:
            raise VerificationError(f"{kind}.threshold does not fit the claims in {self.path}")
        return threshold

    @property
    @abstractmethod
    def claims(self) -> ClaimSet:
        """Return the certified claims. A user's metric is run only if something is measured with them."""

    @property
    @abstractmethod
    def reading(self) -> OutputReading:
        """Return how the model's outputs become decisions."""

    @property
    @abstractmethod
    def label_type(self) -> LabelType | None:
        """Return the type that the target had. Formats 1 and 2 kept none, and answer with texts."""

    @abstractmethod
    def runner(self, kind: NetworkKind, *, allow_code: bool, device: str, encoding: str | None) -> Runner:
        """Load a network from the folder's files. `encoding` is that of the text files that it will read."""


class CertificateFolder(ModelFolder[C]):
    """A folder with a certificate, whether a study or `certify` wrote it."""

    @property
    def certificate(self) -> C:
        return self.record


def check_files(folder: Path, files: Mapping[str, str]) -> None:
    """Check each file against its hash, and that no other code lies beside the certified code."""
    for name, expected in files.items():
        file = folder / name
        if not file.resolve().is_relative_to(folder) or not file.is_file() or file_digest(file) != expected:
            raise VerificationError(f"{file} is damaged, missing or was changed: its hash is not the certificate's")
        if file.suffix == ".json" and not name.startswith(f"{layout.CODE}/"):  # only the user's code reads those
            check_json_size(file, file)
    for file in (folder / layout.CODE).rglob("*"):
        if file.is_file() and file.relative_to(folder).as_posix() not in files:
            raise VerificationError(f"{file} is not part of the certificate, and could stand in for its code")


def holds_given_model(store: ArtifactStore) -> bool:
    """Tell whether `certify` wrote the folder. Of a damaged file, the reader that follows says what is wrong."""
    try:
        content, _ = unpack(store.storage.read(layout.CERTIFICATE) or b"", layout.CERTIFICATE, checked=False)
    except DamagedFileError:
        return False
    return NetworkKind.GIVEN in content


def _store_with(storage: Storage, record: str) -> ArtifactStore:
    """Return the store of a folder, once its record is known to be small enough to read."""
    store = ArtifactStore(storage)
    check_json_size(storage.local_root(record) / record, store.describe(record))
    return store


def find_estimate(location: str | Path) -> ArtifactStore | None:
    """Find the folder of networks that a study without a certificate has, or that study."""
    for place in (Path(location), Path(location) / layout.NETWORK_FOLDER):
        if (storage := open_storage(place)).exists(layout.ESTIMATE):
            return _store_with(storage, layout.ESTIMATE)
    return None


def find_folder(location: str | Path) -> ArtifactStore:
    """Find a certificate folder, of which users may name the folder itself, its zip, its study, or certificate.json."""
    given = unpacked(location) if is_archive(location) else Path(location)
    folder = given.parent if given.name == layout.CERTIFICATE else given
    for place in (folder, given / layout.CERTIFICATE_FOLDER):
        if (storage := open_storage(place)).exists(layout.CERTIFICATE):
            return _store_with(storage, layout.CERTIFICATE)
    if estimate := find_estimate(location):
        study = shlex.quote(estimate.storage.location.rpartition("/")[0])
        raise InputError(
            f"{location} has an estimate, and no certificate, because its rows had been read before. Its network "
            f"predicts. To certify it: `pbtune unseal {study}` if rows are still sealed, or `pbtune certify` on fresh "
            "rows"
        )
    named = open_storage(given).location if is_bucket(given) else given
    raise InputError(f"{named} holds no certificate.json; give a finished study's `certificate` folder, or its zip")
