"""`pbtune register`: finds any kind of certificate folder, and the MLflow that it should go to."""

import os
from contextlib import suppress
from pathlib import Path

from pbtune.certificate.api import open_folder
from pbtune.certificate.current import current_of_folder
from pbtune.errors import InputError, PbtuneError
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import checked_uri, embedded_uri, mlflow_environment, mlflow_is_installed, sqlite_file


def register_folder(location: str | Path, name: str, tracking_uri: str | None) -> tuple[str, BaseCertificate]:
    """Register a certificate that meets its requirement. Return the version's address, and what the version states."""
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed; install it with pip")
    folder = open_folder(location)
    certificate = current_of_folder(folder)
    if certificate.networks[certificate.best].weights is None:
        raise InputError(f"{location} holds no model, only its certificate; register the model itself")
    if certificate.networks[certificate.best].assessment.met is False:
        raise PbtuneError(
            f"nothing was registered, because {location} does not certify its requirement. `pbtune verify` shows by "
            "how much it is missed; more rows or a better model may meet it"
        )
    uri, workspace = checked_uri(tracking_uri), Path.cwd()
    study = None
    above, _, last = folder.store.storage.location.rpartition("/")
    with suppress(PbtuneError):
        if last == layout.CERTIFICATE_FOLDER:
            study = StudyStore.open(above)
            workspace = study.storage.local_root().parent
            uri = uri or study.progress().tracking_uri or embedded_uri(workspace)
    if uri is None:
        raise InputError(f"{location} lies in no study, so it has no MLflow of its own; name one with --tracking-uri")
    if uri.startswith("sqlite:///"):
        workspace = sqlite_file(uri).parent
    os.environ.update(mlflow_environment(uri))
    from pbtune.tracking.kept_versions import keep_version
    from pbtune.tracking.model_registry import register

    version = register(folder.path, certificate, name, uri, workspace)
    if study:
        with suppress(PbtuneError):  # the version exists, even if this user may not write to the study
            keep_version(study, version)
    return f"models:/{name}/{version.version}", certificate
