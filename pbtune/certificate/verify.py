"""The steps by which any certificate folder is verified, and what they find."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pbtune.certificate.current import current_of_folder
from pbtune.certificate.folder import CertificateFolder
from pbtune.certificate.metric_code import own_metrics
from pbtune.certificate.wording import bound_paragraphs, headline_text
from pbtune.certification.assessment import Budget
from pbtune.certification.checks import check_arithmetic, check_measurements, check_recall, expect
from pbtune.certification.claims import Claim
from pbtune.certification.decisions import Repredicted
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import NetworkKind
from pbtune.common.spelling import one_line
from pbtune.errors import DamagedFileError, StorageError, VerificationError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import BaseCertificate, NetworkResult
from pbtune.store.codec import content_of, unpack
from pbtune.store.disk import scratch_folder

F = TypeVar("F", bound=CertificateFolder[Any])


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
        """Return the record as certificate.json would hold it."""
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


@dataclass(frozen=True, kw_only=True)
class Sources:
    """What the user gives `verify` with which to measure the risks again. They are the arguments of `pbtune.verify`."""

    data: Any
    model: Any
    weights: str | Path | None
    baseline: Any
    allow_code: bool
    device: str


class NotMeasurableError(Exception):
    """The risks cannot be measured again. The message gives the reason, and follows "because"."""


class Verifier(ABC, Generic[F]):
    """Checks a folder against itself and, where they are at hand, against the data and the model.

    Attributes:
        checked: Each check that has passed so far, in words.
        found: The certificate with whatever has been learnt since it was written.
    """

    found: BaseCertificate

    def __init__(self, folder: F, sources: Sources) -> None:
        self.folder = folder
        self.sources = sources
        self.checked = ["every file matches its hash"]

    @abstractmethod
    def check_arithmetic(self) -> None:
        """Check all that needs no data."""

    @abstractmethod
    def measure_risks(self, scratch: Path) -> None:
        """Run the model on the certified rows, and compare. Raise NotMeasurableError if either is not at hand."""

    def against_data(self) -> Verification:
        """Measure the risks again if that is possible, and return the verdict."""
        self.found = current_of_folder(self.folder)
        try:
            with scratch_folder() as scratch:
                self.measure_risks(scratch)
        except NotMeasurableError as reason:
            return Verification(self.found, self.checked, False, str(reason))
        return Verification(self.found, self.checked, True)

    def require_assumptions(self, needed: Iterable[str]) -> None:
        if missing := set(needed) - set(self.folder.certificate.assumption_ids):
            raise VerificationError(f"the certificate leaves out an assumption: {', '.join(sorted(missing))}")

    def check_bounds(self, kind: NetworkKind, budget: Budget) -> None:
        """Check that a network's bounds follow from its budget, and that its entries repeat them and its hash."""
        certificate = self.folder.certificate
        network = certificate.networks[kind]
        for key, value in NetworkResult.entries_of(network.assessment).items():
            expect(f"{kind}.{key}", getattr(network, key), value)
        if network.weights is not None:
            expect(f"{kind}.sha256", network.sha256, certificate.files[network.weights])
        check_arithmetic(kind, network.assessment, self.folder.claims, budget)

    def require_metric_code(self, claims: Sequence[Claim]) -> None:
        if own_metrics(claims) and not self.sources.allow_code:
            raise NotMeasurableError("a metric is the user's code; pass --allow-code")

    def check_data_hash(self, sha256: str) -> None:
        if sha256 != self.folder.certificate.data.sha256:
            raise VerificationError(
                "the data is not the data that was certified: its hash differs. Give it as it was with --data"
            )
        self.checked.append("the data matches its hash")

    def check_statements(self, kind: NetworkKind, again: Repredicted, sample: Sample, budget: Budget) -> None:
        """Check a network's statements and measured recall against predictions that were made again."""
        network, claims = self.folder.certificate.networks[kind], self.folder.claims
        check_measurements(kind, network.assessment, again, sample, claims, budget)
        if network.measured_recall is not None:
            decisions = [each.decisions for each in again.answers(claims.rule, network.threshold)]
            check_recall(kind, network.measured_recall, decisions, sample, claims)


@contextmanager
def as_verification_error(store: ArtifactStore) -> Iterator[None]:
    """Make a VerificationError of whatever is wrong. The checksum comes last, since it cannot say what changed."""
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
