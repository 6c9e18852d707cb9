"""Where MLflow is, and how to speak of that without giving away a password."""

import importlib.util
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from pbtune.errors import InputError

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
VIEW = "pbtune"

_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks")
_PUBLIC_OPTIONS = ("host", "port", "sslmode", "sslrootcert", "driver")
_CREDENTIALS = re.compile(r"(?<=://)(.*)@")


def mlflow_is_installed() -> bool:
    try:
        return importlib.util.find_spec("mlflow") is not None
    except ImportError:
        return False


def embedded_uri(workspace: Path) -> str:
    return f"sqlite:///{quote(str(workspace / DATABASE))}"


def checked_uri(uri: str | None) -> str | None:
    """The argument, or else MLFLOW_TRACKING_URI."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri and re.split(r"[:+]", uri)[0] not in _SCHEMES:
        raise InputError(f"the tracking URI must start with one of {', '.join(_SCHEMES)}, as in http://host:5000")
    if uri and "@" in uri.partition("?")[2]:
        raise InputError("the tracking URI has an @ after a ?, so its secrets cannot be told apart; write %40 or %3F")
    return uri


def public_form(uri: str) -> str:
    """Without the user, the password and whatever in the query may be secret."""
    address, _, query = _CREDENTIALS.sub("", uri).partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _PUBLIC_OPTIONS)
    return f"{address}?{kept}" if kept else address


def has_secrets(uri: str) -> bool:
    return public_form(uri) != uri


def scrubbed(text: str, uri: str) -> str:
    """`text` without anything secret from `uri`, however a library has quoted it."""
    user = match.group(1) if (match := _CREDENTIALS.search(uri)) else ""
    query = _CREDENTIALS.sub("", uri).partition("?")[2]
    secrets = [user, *user.split(":", 1), query, *(pair.partition("=")[2] for pair in query.split("&"))]
    for secret in sorted(
        {form for each in secrets if each for form in (each, unquote(each), quote(each))},
        key=len,
        reverse=True,
    ):
        text = text.replace(secret, "***")
    return text


def mlflow_environment() -> dict[str, str]:
    """For a process that imports MLflow: no calls home, and no long waits for a server that is down."""
    return os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", "15"),
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "OMP_NUM_THREADS": "1",
    }
