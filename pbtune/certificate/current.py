"""A certificate as it now stands: undamaged, and with the warnings and limits found since it was written.

Whatever shows a bound takes its certificate from here.
"""

import shlex
from contextlib import suppress

from pbtune.certificate.earlier_faults import has_earlier_model_code, misreadings_of, noise_in_prior
from pbtune.certificate.folder import C, CertificateFolder, check_files
from pbtune.certificate.result_warnings import without_refuted_bound
from pbtune.certificate.siblings import current_siblings
from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.common.caveats import Caveat, WarningId, new_kinds
from pbtune.errors import DamagedFileError, PbtuneError, VerificationError
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.records import StudyState
from pbtune.store.study_store import StudyStore


def intact_certificate(store: StudyStore) -> Certificate | None:
    """Return a study's certificate, or None if it has none yet. Raise DamagedFileError if a file of it is damaged."""
    remedy = f"`pbtune resume {shlex.quote(store.location)}` writes it again from the study's rounds"
    is_due = store.progress().state is StudyState.COMPLETE
    try:
        certificate = store.certificate()
    except DamagedFileError as error:
        raise DamagedFileError(error.path, error.reason, remedy) from error
    if certificate is None:
        if is_due:
            raise DamagedFileError(
                store.describe(layout.CERTIFICATE_FOLDER), f"{layout.CERTIFICATE} is missing", remedy
            )
        return None
    try:
        check_files(store.storage.local_root(layout.CERTIFICATE_FOLDER) / layout.CERTIFICATE_FOLDER, certificate.files)
    except VerificationError as error:
        if store.certificate() != certificate:  # a running study has replaced the folder meanwhile
            return intact_certificate(store)
        raise DamagedFileError(store.describe(layout.CERTIFICATE_FOLDER), str(error), remedy) from error
    return certificate


def study_warnings(store: StudyStore) -> list[Caveat]:
    """Return the warnings that all of a study's trials share, as they now stand."""
    manifest = store.manifest
    known = [*manifest.warnings, *store.progress().later_warnings, *current_siblings(store)]
    return known + new_kinds(misreadings_of(manifest.data.row_schema, manifest.settings), known)


def current_certificate(store: StudyStore) -> tuple[Certificate | None, list[Caveat]]:
    """Return a study's certificate, if there is one yet, and its warnings, both as they now stand."""
    if (certificate := intact_certificate(store)) is None:
        return None, study_warnings(store)
    certificate = _updated_from(store, certificate)
    if has_earlier_model_code(certificate):
        folder = StudyCertificateFolder(store.storage.local_root(layout.CERTIFICATE_FOLDER) / layout.CERTIFICATE_FOLDER)
        certificate = certificate.also_warning(noise_in_prior(folder))
    return certificate, certificate.caveats


def current_of_folder(folder: CertificateFolder[C]) -> C:
    """Return a folder's certificate as it now stands. Only one that lies in its study can learn much."""
    if not isinstance(folder, StudyCertificateFolder):
        return folder.certificate
    certificate = folder.certificate.also_warning(noise_in_prior(folder))
    with suppress(PbtuneError):
        if folder.study:
            return _updated_from(folder.study, certificate)
    return _updated(certificate, misreadings_of(folder.preprocessing(certificate.best).schema, folder.spec.written()))


def narrowed(certificate: Certificate, population: str | None) -> Certificate:
    """Return a copy that speaks only for those new rows which are also of `population`. No limit is ever dropped."""
    stated = certificate.population
    if population is None or (stated and population in stated):
        return certificate
    if stated and stated not in population:
        population = f"{stated}, and {population}"
    return certificate.model_copy(update={"population": population})


def _updated_from(store: StudyStore, certificate: Certificate) -> Certificate:
    return narrowed(_updated(certificate, study_warnings(store)), store.progress().later_population)


def _updated(certificate: Certificate, warnings: list[Caveat]) -> Certificate:
    siblings = [each for each in warnings if each.id is WarningId.SIBLING_STUDIES]  # there may be more of them by now
    certificate = without_refuted_bound(certificate).also_warning(siblings)
    return certificate.also_warning(new_kinds(warnings, certificate.caveats))
