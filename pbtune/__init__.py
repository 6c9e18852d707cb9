"""Hyperparameter studies that end in a network with a risk certificate.

Names load on first use, so that importing this package loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbtune.errors import InputError, PbtuneError, VerificationError

if TYPE_CHECKING:
    from pbtune.certificate.api import load, verify
    from pbtune.study.certify import certify
    from pbtune.study.check import check
    from pbtune.study.launch import resume, run
    from pbtune.study.opening import unseal
    from pbtune.study.results import Study
    from pbtune.study.seeds import run_seeds
    from pbtune.study.workspace import delete, list_studies, write_report, write_summary
    from pbtune.theory.bounds import bound

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "PbtuneError",
    "Study",
    "VerificationError",
    "bound",
    "certify",
    "check",
    "delete",
    "list_studies",
    "load",
    "resume",
    "run",
    "run_seeds",
    "unseal",
    "verify",
    "write_report",
    "write_summary",
]

_HOMES = {
    "Study": "study.results",
    "bound": "theory.bounds",
    "certify": "study.certify",
    "check": "study.check",
    "delete": "study.workspace",
    "list_studies": "study.workspace",
    "load": "certificate.api",
    "resume": "study.launch",
    "run": "study.launch",
    "run_seeds": "study.seeds",
    "unseal": "study.opening",
    "verify": "certificate.api",
    "write_report": "study.workspace",
    "write_summary": "study.workspace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pbtune' has no attribute {name!r}")
    return getattr(import_module(f"pbtune.{_HOMES[name]}"), name)


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Any:
    """Load a certificate folder for MLflow. This is the entry point that every stored folder names."""
    return import_module("pbtune.tracking.pyfunc").CertifiedModel(path, model_config or {})
