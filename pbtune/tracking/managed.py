"""What managed MLflow services want of an experiment's name."""

import os
import re

from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request

from pbtune.errors import InputError
from pbtune.tracking.address import scheme_of

_FOLDER_VARIABLE = "PBTUNE_DATABRICKS_FOLDER"


def experiment_name(uri: str, study: str) -> str:
    """The name under which the service at `uri` accepts a study."""
    if scheme_of(uri) == "databricks":
        return f"{_databricks_folder(uri).rstrip('/')}/{study}"
    if scheme_of(uri) == "azureml":
        return re.sub(r"[^A-Za-z0-9_-]", "_", study)
    return study


def _databricks_folder(uri: str) -> str:
    """By default the user's home folder, since /Shared would show the study to the whole workspace."""
    if folder := os.environ.get(_FOLDER_VARIABLE):
        if not folder.startswith("/"):
            raise InputError(f"{_FOLDER_VARIABLE} must be an absolute path in the workspace, such as /Shared/studies")
        return folder
    answer = http_request(get_databricks_host_creds(uri), "/api/2.0/preview/scim/v2/Me", "GET")
    if answer.status_code != 200:
        raise InputError(
            f"Databricks does not say who you are (status {answer.status_code}); check your credentials, or set "
            f"{_FOLDER_VARIABLE} to a folder of the workspace"
        )
    return f"/Users/{answer.json()['userName']}"
