"""`pbtune register`: finds any kind of certificate folder, and the MLflow that it should go to."""

import os
from contextlib import suppress
from pathlib import Path

from pbtune.certificate.current import shown_of_folder
from pbtune.certificate.folder import Bundle, find_folder, holds_given_model
from pbtune.certificate.given_folder import GivenFolder
from pbtune.errors import InputError, PbtuneError
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import checked_uri, embedded_uri, mlflow_environment, mlflow_is_installed, sqlite_file


def register_folder(location: str | Path, name: str, tracking_uri: str | None) -> tuple[str, BaseCertificate]:
    """Register a certificate that meets its requirement. Return the version's address, and what the version states."""
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed; install it with pip")
    certificate: BaseCertificate
    if holds_given_model(store := find_folder(location)):
        given = GivenFolder(store)
        folder, certificate = given.path, given.certificate
        if given.certificate.given.weights is None:
            raise InputError(f"{location} holds no model, only its certificate; register the model itself")
    else:
        bundle = Bundle(location)
        folder, certificate = bundle.path, shown_of_folder(bundle)
    if certificate.networks[certificate.best].assessment.met is False:
        raise PbtuneError(
            f"nothing was registered, because {location} does not certify its requirement. `pbtune verify` shows by "
            "how much it is missed; more rows or a better model may meet it"
        )
    uri, workspace = checked_uri(tracking_uri), Path.cwd()
    above, _, last = store.storage.location.rpartition("/")
    with suppress(PbtuneError):
        if last == layout.BUNDLE:
            study = StudyStore.open(above)
            workspace = study.storage.local_root().parent
            uri = uri or study.progress().tracking_uri or embedded_uri(workspace)
    if uri is None:
        raise InputError(f"{location} lies in no study, so it has no MLflow of its own; name one with --tracking-uri")
    if uri.startswith("sqlite:///"):
        workspace = sqlite_file(uri).parent
    os.environ.update(mlflow_environment(uri))
    from pbtune.tracking.model_registry import register

    return register(folder, certificate, name, uri, workspace), certificate
