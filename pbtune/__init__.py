"""Hyperparameter studies that end in a network with a risk certificate.

Names load on first use, so that importing this package loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbtune.errors import InputError, PbtuneError, VerificationError

if TYPE_CHECKING:
    from pbtune.bundle.certified_network import load
    from pbtune.bundle.verify import verify
    from pbtune.study.check import check
    from pbtune.study.launch import resume, run
    from pbtune.study.results import Study, write_report
    from pbtune.theory.bounds import bound

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "PbtuneError",
    "Study",
    "VerificationError",
    "bound",
    "check",
    "load",
    "resume",
    "run",
    "verify",
    "write_report",
]

_HOMES = {
    "Study": "study.results",
    "bound": "theory.bounds",
    "check": "study.check",
    "load": "bundle.certified_network",
    "resume": "study.launch",
    "run": "study.launch",
    "verify": "bundle.verify",
    "write_report": "study.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pbtune' has no attribute {name!r}")
    return getattr(import_module(f"pbtune.{_HOMES[name]}"), name)


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Any:
    """MLflow's entry point, which every stored bundle names."""
    return import_module("pbtune.tracking.pyfunc").CertifiedModel(path, model_config or {})
