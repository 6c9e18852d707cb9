"""What `certify` says against a second certificate on the same rows, which voids the guarantee of the one picked."""

from contextlib import suppress
from pathlib import Path

from pbtune.certificate.source_paths import find_source_paths
from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.common.spelling import listed
from pbtune.errors import PbtuneError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.given_certificate import GivenCertificate, GivenData
from pbtune.store.locations import open_storage


def notices_on_second_tries(
    certificate: GivenCertificate, folder: Path, study: StudyCertificateFolder | None
) -> list[str]:
    """Return the notices against a second certificate on the same rows.

    They are no part of the certificate, since they depend on where it was written.
    """
    notices = []
    if study and study.spec.claims and not certificate.declared_claims:
        notices.append(
            "The study's own claims are not certified here, since --claims was not given. To certify them anew, "
            "take other rows: these have now been used."
        )
    others = (each.parent for each in sorted(folder.parent.glob(f"*/{layout.CERTIFICATE}")) if each.parent != folder)
    source = find_source_paths(folder, certificate).data
    if earlier := [each.name for each in others if _is_on(certificate.data, source, each)]:
        notices.append(
            f"These rows were certified on before, in {listed(earlier)}. If you pick among the certificates, or chose "
            "this model or its claims after seeing one, the stated confidence does not hold."
        )
    return notices


def _is_on(rows: GivenData, source: str | None, folder: Path) -> bool:
    """Tell whether the certificate in `folder` is on these rows.

    The hash covers what the model takes, so another model's certificate is known only by the file.
    """
    with suppress(PbtuneError, OSError):
        if other := ArtifactStore(open_storage(folder)).read(GivenCertificate, layout.CERTIFICATE):
            is_same_file = source is not None and find_source_paths(folder, other).data == source
            return (is_same_file and other.data.rows == rows.rows) or other.data.sha256 == rows.sha256
    return False
