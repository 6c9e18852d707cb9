"""A certificate as it now stands: undamaged, and with the warnings and limits found since it was written.

Whatever shows a bound takes its certificate from here.
"""

import shlex
from contextlib import suppress

from pbtune.certificate.folder import C, CertificateFolder, check_files
from pbtune.certificate.result_warnings import without_refuted_bound
from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.common.caveats import AssumptionId, Caveat, WarningId, new_kinds
from pbtune.data import reader_1
from pbtune.data.dataset import Schema
from pbtune.data.images.class_folders import split_warnings
from pbtune.errors import DamagedFileError, PbtuneError, VerificationError
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.estimates import Estimate
from pbtune.store.records import Document, StudyState
from pbtune.store.study_store import StudyStore


def intact_result(store: StudyStore) -> Certificate | Estimate | None:
    """Return what a study has ended with, or None if it has not. Raise DamagedFileError if a file of it is damaged."""
    remedy = f"`pbtune resume {shlex.quote(store.location)}` writes it again from the study's rounds"
    is_due, folder = store.progress().state is StudyState.COMPLETE, store.result_folder
    try:
        result = store.result()
    except DamagedFileError as error:
        raise DamagedFileError(error.path, error.reason, remedy) from error
    if result is None:
        if is_due:
            file = layout.CERTIFICATE if store.manifest.is_certified else layout.ESTIMATE
            raise DamagedFileError(store.describe(folder), f"{file} is missing", remedy)
        return None
    try:
        check_files(store.storage.local_root(folder) / folder, result.files)
    except VerificationError as error:
        if store.result() != result:  # a running study has replaced the folder meanwhile
            return intact_result(store)
        raise DamagedFileError(store.describe(folder), str(error), remedy) from error
    return result


def intact_certificate(store: StudyStore) -> Certificate | None:
    return result if isinstance(result := intact_result(store), Certificate) else None


def intact_estimate(store: StudyStore) -> Estimate | None:
    result = None if store.manifest.is_certified else intact_result(store)
    return result if isinstance(result, Estimate) else None


def study_warnings(store: StudyStore) -> list[Caveat]:
    """Return the warnings that all of a study's trials share, as they now stand."""
    manifest = store.manifest
    known = [*manifest.warnings, *store.progress().later_warnings]
    return known + new_kinds(_misreadings_of(manifest.data.row_schema, manifest.settings), known)


def current_certificate(store: StudyStore) -> tuple[Certificate | None, list[Caveat]]:
    """Return a study's certificate, if there is one yet, and its warnings, both as they now stand."""
    if (certificate := intact_certificate(store)) is None:
        return None, study_warnings(store)
    certificate = _updated_from(store, certificate)
    if _has_earlier_model_code(certificate):
        folder = StudyCertificateFolder(store.storage.local_root(layout.CERTIFICATE_FOLDER) / layout.CERTIFICATE_FOLDER)
        certificate = certificate.also_warning(_noise_in_prior(folder))
    return certificate, certificate.caveats


def current_of_folder(folder: CertificateFolder[C]) -> C:
    """Return a folder's certificate as it now stands. Only one that lies in its study can learn much."""
    if not isinstance(folder, StudyCertificateFolder):
        return folder.certificate
    certificate = folder.certificate.also_warning(_noise_in_prior(folder))
    with suppress(PbtuneError):
        if folder.study:
            return _updated_from(folder.study, certificate)
    return _updated(certificate, _misreadings_of(folder.preprocessing(certificate.best).schema, folder.spec.written()))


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
    certificate = without_refuted_bound(certificate)
    return certificate.also_warning(new_kinds(warnings, certificate.caveats))


def _misreadings_of(schema: Schema, settings: Document) -> list[Caveat]:
    """Warn of the faults of reader 1 that show in the schema. `verify` and `resume` find the others in the data."""
    if settings["versions"]["reader"] != reader_1.VERSION:
        return []
    if schema.kind == "images" and not settings["data"]["source"].endswith(".npz"):
        return split_warnings({name: set() for name in schema.classes or ()})
    return reader_1.header_warnings(schema)


def _has_earlier_model_code(certificate: Certificate) -> bool:
    return (
        certificate.versions.get("reader") == reader_1.VERSION and AssumptionId.MODEL_CODE in certificate.assumption_ids
    )


def _noise_in_prior(folder: StudyCertificateFolder) -> list[Caveat]:
    """Warn if an earlier pbtune may have left noise in a layer that has two names.

    Without running the model's code, a layer's second name cannot be told from a tied weight, which did no harm.
    """
    if not _has_earlier_model_code(folder.certificate):
        return []
    if not any(
        each.prior_epoch and folder.settings(kind).train_noise for kind, each in folder.certificate.networks.items()
    ):
        return []
    if not (names := next((each for each in folder.gaussian()[1].parameters if len(each) > 1), None)):
        return []
    text = (
        f"{names[0]!r} is also called {names[1]!r}. If one layer has both names, the pbtune that began this study left "
        "noise in that layer's weights and did not train them. The bounds are true, but the networks may be much "
        "worse than a new study's."
    )
    return [Caveat(WarningId.NOISE_IN_PRIOR, text)]
