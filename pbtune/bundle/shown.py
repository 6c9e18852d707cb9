"""A study's certificate as it may be shown: undamaged, and with the warnings that have arisen since it was written."""

import shlex
from contextlib import suppress

from pbtune.bundle.read import Bundle, check_files
from pbtune.bundle.result_warnings import without_refuted_bound
from pbtune.bundle.siblings import current_siblings
from pbtune.caveats import ANOTHER_STUDY, AssumptionId, Caveat, WarningId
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


def shown_of_study(store: StudyStore) -> tuple[Certificate | None, list[Caveat]]:
    """The certificate, if there is one yet, and the study's warnings as they now stand."""
    siblings = current_siblings(store)
    if (certificate := intact_certificate(store)) is None:
        return None, [*store.manifest.warnings, *siblings]
    certificate = without_refuted_bound(certificate).also_warning(siblings)
    if _has_earlier_model_code(certificate):
        bundle = Bundle(store.storage.local_root(layout.BUNDLE) / layout.BUNDLE)
        certificate = certificate.also_warning(_noise_in_prior(bundle))
    return certificate, certificate.caveats


def shown_of_folder(bundle: Bundle) -> Certificate:
    """A folder that has left its study knows only the siblings that it was written with."""
    certificate = without_refuted_bound(bundle.certificate).also_warning(_noise_in_prior(bundle))
    study, _, name = bundle.store.storage.location.rpartition("/")
    with suppress(PbtuneError):
        if name == layout.BUNDLE and (store := StudyStore.open(study)).manifest.data.sha256 == certificate.data.sha256:
            return certificate.also_warning(current_siblings(store))
    return certificate


def _has_earlier_model_code(certificate: Certificate) -> bool:
    return certificate.versions.get("reader") == 1 and AssumptionId.MODEL_CODE in certificate.assumption_ids


def _noise_in_prior(bundle: Bundle) -> list[Caveat]:
    """Without running the model's code, a layer's second name cannot be told from a tied weight, which did no harm."""
    if not _has_earlier_model_code(bundle.certificate):
        return []
    if not any(
        each.prior_epoch and bundle.settings(kind).train_noise for kind, each in bundle.certificate.networks.items()
    ):
        return []
    if not (names := next((each for each in bundle.gaussian()[1].parameters if len(each) > 1), None)):
        return []
    text = (
        f"{names[0]!r} is also called {names[1]!r}. If one layer has both names, the pbtune that began this study left "
        "noise in that layer's weights and did not train them. The bounds are true, but the networks may be much "
        f"worse than a new study's. {ANOTHER_STUDY}"
    )
    return [Caveat(WarningId.NOISE_IN_PRIOR, text)]
