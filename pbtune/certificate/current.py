"""A study's certificate as it may be shown: undamaged, and with the warnings that have arisen since it was written."""

import shlex
from contextlib import suppress

from pbtune.certificate.earlier_faults import has_earlier_model_code, misreadings_of, noise_in_prior
from pbtune.certificate.folder import Bundle, check_files
from pbtune.certificate.result_warnings import without_refuted_bound
from pbtune.certificate.siblings import current_siblings
from pbtune.common.caveats import Caveat, WarningId, new_kinds
from pbtune.errors import DamagedFileError, PbtuneError, VerificationError
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.records import StudyState
from pbtune.store.study_store import StudyStore


def intact_certificate(store: StudyStore) -> Certificate | None:
    """None if there is none yet. Raises DamagedFileError if any file of its folder is damaged."""
    remedy = f"`pbtune resume {shlex.quote(store.location)}` writes it again from the study's rounds"
    is_due = store.progress().state is StudyState.COMPLETE
    try:
        certificate = store.certificate()
    except DamagedFileError as error:
        raise DamagedFileError(error.path, error.reason, remedy) from error
    if certificate is None:
        if is_due:
            raise DamagedFileError(store.describe(layout.BUNDLE), f"{layout.CERTIFICATE} is missing", remedy)
        return None
    try:
        check_files(store.storage.local_root(layout.BUNDLE) / layout.BUNDLE, certificate.files)
    except VerificationError as error:
        if store.certificate() != certificate:  # a running study has replaced the folder meanwhile
            return intact_certificate(store)
        raise DamagedFileError(store.describe(layout.BUNDLE), str(error), remedy) from error
    return certificate


def study_warnings(store: StudyStore) -> list[Caveat]:
    """Those that all of its trials share, as they now stand."""
    manifest = store.manifest
    known = [*manifest.warnings, *store.progress().later_warnings, *current_siblings(store)]
    return known + new_kinds(misreadings_of(manifest.data.row_schema, manifest.settings), known)


def shown_of_study(store: StudyStore) -> tuple[Certificate | None, list[Caveat]]:
    """The certificate, if there is one yet, and the study's warnings as they now stand."""
    warnings = study_warnings(store)
    if (certificate := intact_certificate(store)) is None:
        return None, warnings
    certificate = _updated(certificate, warnings)
    if has_earlier_model_code(certificate):
        bundle = Bundle(store.storage.local_root(layout.BUNDLE) / layout.BUNDLE)
        certificate = certificate.also_warning(noise_in_prior(bundle))
    return certificate, certificate.caveats


def shown_of_folder(bundle: Bundle) -> Certificate:
    """A folder that has left its study knows only what it was written with."""
    certificate = bundle.certificate.also_warning(noise_in_prior(bundle))
    study, _, name = bundle.store.storage.location.rpartition("/")
    with suppress(PbtuneError):
        if name == layout.BUNDLE and (store := StudyStore.open(study)).manifest.data.sha256 == certificate.data.sha256:
            return _updated(certificate, study_warnings(store))
    return _updated(certificate, misreadings_of(bundle.preprocessing(certificate.best).schema, bundle.spec.written()))


def _updated(certificate: Certificate, warnings: list[Caveat]) -> Certificate:
    siblings = [each for each in warnings if each.id is WarningId.SIBLING_STUDIES]  # there may be more of them by now
    certificate = without_refuted_bound(certificate).also_warning(siblings)
    return certificate.also_warning(new_kinds(warnings, certificate.caveats))
