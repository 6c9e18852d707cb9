"""Adds a certificate folder to MLflow's model registry, with its bound and its warnings on the version."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pbtune.bundle.wording import headline_text
from pbtune.errors import InputError, PbtuneError
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate
from pbtune.tracking.address import ARTIFACTS, embedded_uri, is_database, scrubbed
from pbtune.tracking.descriptions import NOTE_TAG, shortened
from pbtune.tracking.experiment import TRAINING_TAGS, open_client
from pbtune.tracking.managed import experiment_name
from pbtune.tracking.relocation import relocate, workspace_folder
from pbtune.tracking.runs import certificate_description
from pbtune.tracking.transfers import upload

_EXPERIMENT = "pbtune registered models"


def register(folder: Path, certificate: BaseCertificate, name: str, uri: str, workspace: Path) -> str:
    """Returns the version's address. A database keeps the files below `workspace`.

    They go to a run of their own: those of the study's run are replaced when it is extended, and the version would then
    state the bound of another network.
    """
    description, tags = shortened("\n\n".join(certificate_description(certificate))), _tags(certificate)
    try:
        client = open_client(uri)
        _ensure_model(client, name)
        run = client.create_run(_experiment(client, uri, workspace), tags=tags | {NOTE_TAG: description}, run_name=name)
        for file in (*certificate.files, layout.CERTIFICATE):
            list(upload(client, run.info.run_id, folder / file, f"{layout.BUNDLE}/{file}"))
        client.set_terminated(run.info.run_id)
        source = f"{run.info.artifact_uri}/{layout.BUNDLE}"
        version = client.create_model_version(name, source, run.info.run_id, tags, description=description)
    except PbtuneError:
        raise
    except Exception as error:
        is_bad_input = getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE"
        problem = scrubbed(f"MLflow did not register the model: {error}", uri)
        raise (InputError if is_bad_input else PbtuneError)(problem) from None
    return f"models:/{name}/{version.version}"


def _tags(certificate: BaseCertificate) -> dict[str, str]:
    met = certificate.networks[certificate.best].assessment.met
    tags = {
        "pbtune.bound" if certificate.clip is None else "pbtune.clipped_bound": repr(certificate.bound),
        "pbtune.statement": headline_text(certificate),
        "pbtune.warning": "\n\n".join(certificate.warnings),
        "pbtune.requirement": {None: "", True: "met", False: "not met"}[met],
        "pbtune.study": certificate.name,
    }
    return {key: shortened(value) for key, value in tags.items() if value}


def _ensure_model(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            raise


def _experiment(client: MlflowClient, uri: str, workspace: Path) -> str:
    name, own_folder = experiment_name(uri, _EXPERIMENT), workspace / ARTIFACTS / "registered"
    if (found := client.get_experiment_by_name(name)) is None:
        place = own_folder.as_uri() if is_database(uri) else None
        return str(client.create_experiment(name, place, TRAINING_TAGS))
    if found.lifecycle_stage != "active":
        client.restore_experiment(found.experiment_id)
    before = workspace_folder(found.artifact_location) if is_database(uri) else None
    if before and before != own_folder and (uri == embedded_uri(workspace) or not before.exists()):
        relocate(uri, found.artifact_location, own_folder)  # the workspace has moved, or is a copy
    return str(found.experiment_id)
