"""Puts certificates in MLflow's model registry, and their bounds on the versions that users register themselves."""

import os
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from pbtune.errors import InputError, PbtuneError
from pbtune.store import layout
from pbtune.store.certificates import BaseCertificate
from pbtune.tracking.address import ARTIFACTS, LONGEST_TAG, embedded_uri, is_database, longest_tag, scheme_of
from pbtune.tracking.artifacts import upload
from pbtune.tracking.descriptions import NOTE_TAG, fitted, shortened
from pbtune.tracking.experiment import TRAINING_TAGS, experiment_name, open_client
from pbtune.tracking.kept_versions import NO_REGISTRY
from pbtune.tracking.problems import passing_over, problem_text
from pbtune.tracking.relocation import relocate, workspace_folder
from pbtune.tracking.runs import BOUND_TAGS, CERTIFICATE_TAG, STATEMENT_TAGS, certificate_description, statement_tags

_EXPERIMENT = "pbtune registered models"
_LONGEST_IN_UNITY_CATALOG = 1000  # characters of a tag


def register(folder: Path, certificate: BaseCertificate, name: str, uri: str, workspace: Path) -> ModelVersion:
    """Register the folder as a version of the model `name`.

    The files go to a run of their own, since the folder may belong to no study. A database keeps them in `workspace`.
    """
    description = shortened("\n\n".join(certificate_description(certificate)), LONGEST_TAG)
    tags = fitted(statement_tags(certificate), longest_tag(uri))
    run_tags = tags | {NOTE_TAG: shortened(description, longest_tag(uri))}
    if _has_unity_catalog(uri):
        _require_three_parts(name)
        tags = {key.replace(".", "_"): value for key, value in fitted(tags, _LONGEST_IN_UNITY_CATALOG).items()}
    try:
        client = open_client(uri)
        with passing_over("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            client.create_registered_model(name)
        run = client.create_run(_experiment(client, uri, workspace), tags=run_tags, run_name=name)
        for file in (*certificate.files, layout.CERTIFICATE):
            list(upload(client, run.info.run_id, folder / file, f"{layout.CERTIFICATE_FOLDER}/{file}"))
        client.set_terminated(run.info.run_id)
        source = f"{run.info.artifact_uri}/{layout.CERTIFICATE_FOLDER}"
        version = client.create_model_version(name, source, run.info.run_id, tags, description=description)
    except PbtuneError:
        raise
    except Exception as error:
        is_bad_input = getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE"
        problem = f"MLflow did not register the model: {problem_text(error, uri)}"
        raise (InputError if is_bad_input else PbtuneError)(problem) from None
    return version


def describe_versions(client: MlflowClient, run: str | None = None) -> int:
    """Copy the statement of a certificate's run to the versions that users have registered from it, or from any run.

    MLflow's own button gives a version neither tags nor a description. Return how many versions have changed.
    """
    with passing_over(*NO_REGISTRY):
        versions = client.search_model_versions(f"run_id = '{run}'" if run else None)
        return sum(_describe_version(client, version) for version in versions)
    return 0


def _describe_version(client: MlflowClient, version: ModelVersion) -> bool:
    if not version.run_id or not version.source.rstrip("/").endswith(f"/{layout.CERTIFICATE_FOLDER}"):
        return False
    stated: dict[str, str] = {}
    with passing_over("RESOURCE_DOES_NOT_EXIST"):
        stated = client.get_run(version.run_id).data.tags
    if CERTIFICATE_TAG not in stated:
        return False
    changed = {key: stated[key] for key in STATEMENT_TAGS if key in stated and version.tags.get(key) != stated[key]}
    is_new = any(key in changed for key in BOUND_TAGS)
    if is_new and not version.description:
        client.update_model_version(version.name, version.version, stated.get(NOTE_TAG, ""))
    for key, value in reversed(changed.items()):  # the bound comes last, so never without its warnings
        client.set_model_version_tag(version.name, version.version, key, value)
    return bool(changed)


def _has_unity_catalog(uri: str) -> bool:
    """Tell whether models go to Unity Catalog. On Databricks they do, unless the user names another registry."""
    if registry := os.environ.get("MLFLOW_REGISTRY_URI"):
        return scheme_of(registry) in ("databricks-uc", "uc")
    return scheme_of(uri) == "databricks"


def _require_three_parts(name: str) -> None:
    parts = name.split(".")
    if len(parts) != 3 or not all(parts):
        raise InputError(
            f"{name}: this registry is Unity Catalog, which names a model CATALOG.SCHEMA.NAME; give all three parts. "
            "For Databricks' older registry, set MLFLOW_REGISTRY_URI=databricks"
        )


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
