"""Finds out where MLflow is, and how to reach it."""

import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path
from urllib.parse import quote

from pbtune.errors import InputError

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
LONGEST_TAG = 5000  # characters that every store of MLflow's own holds

_SERVERS = ("http", "https")
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_BUILT_IN = (*_SERVERS, *_DATABASES, "databricks")
_PLUGINS = {"arn": ("SageMaker", "sagemaker-mlflow"), "azureml": ("Azure Machine Learning", "azureml-mlflow")}


def mlflow_is_installed() -> bool:
    try:
        return importlib.util.find_spec("mlflow") is not None
    except ImportError:
        return False


def embedded_uri(workspace: Path) -> str:
    """Return the address of the workspace's own store. SQLAlchemy undoes percent-encoding only from 2.1 on."""
    path = str(workspace / DATABASE)
    if not importlib.metadata.version("sqlalchemy").startswith("2.0."):
        return f"sqlite:///{quote(path)}"
    if "?" in path:
        raise InputError(f"SQLAlchemy 2.0 cannot open {path}, because of the ? in it; rename the folder")
    return f"sqlite:///{path}"


def sqlite_file(uri: str) -> Path:
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").absolute()


def scheme_of(uri: str) -> str:
    return re.split(r"[:+]", uri)[0]


def is_server(uri: str) -> bool:
    return scheme_of(uri) in _SERVERS


def is_database(uri: str) -> bool:
    return scheme_of(uri) in _DATABASES


def is_managed(uri: str) -> bool:
    """Tell whether the address names Databricks, or a service that MLflow reaches through a plugin."""
    return scheme_of(uri) not in (*_SERVERS, *_DATABASES)


def longest_tag(uri: str) -> int:
    """Return how many characters a tag can hold at this address."""
    return 1000 if scheme_of(uri) == "azureml" else LONGEST_TAG


def require_support(uri: str) -> None:
    """Refuse an address that neither MLflow nor an installed plugin can open."""
    scheme = scheme_of(uri)
    if scheme in _BUILT_IN or scheme in importlib.metadata.entry_points(group="mlflow.tracking_store").names:
        return
    if scheme in _PLUGINS:
        service, package = _PLUGINS[scheme]
        raise InputError(f"MLflow reaches {service} through a plugin that is not installed; pip install {package}")
    raise InputError(
        f"the tracking URI must start with one of {', '.join([*_BUILT_IN, *_PLUGINS])}, or with the scheme of an "
        "installed MLflow plugin, as in http://host:5000"
    )


def checked_uri(uri: str | None) -> str | None:
    """Return the given address, or else MLFLOW_TRACKING_URI, once it is known to be usable."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri:
        require_support(uri)
    if uri and "@" in uri.partition("?")[2]:
        raise InputError("the tracking URI has an @ after a ?, so its secrets cannot be told apart; write %40 or %3F")
    return uri


def mlflow_environment(uri: str | None = None) -> dict[str, str]:
    """Return the environment in which MLflow makes no calls home, and does not wait long for a server that is down."""
    return os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        # A managed service limits the rate of calls, and expects one that it turns away to be repeated.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3" if uri and is_managed(uri) else "0",
        "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "30",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", "15"),
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "OMP_NUM_THREADS": "1",
    }
