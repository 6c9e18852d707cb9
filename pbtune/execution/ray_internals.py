"""All that pbtune uses of Ray's private parts. A new version of Ray is checked against this file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ray import _raylet
from ray._private import ray_constants
from ray._private.parameter import RayParams
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

WORKER_SCRIPT = Path(ray_constants.__file__).parent / "workers" / "default_worker.py"


def cpus_that_ray_counts() -> int:
    return int(get_num_cpus())


@contextmanager
def rereading_environment() -> Iterator[None]:
    """Makes Ray stay on loopback and take a new token. It read both variables when it was first imported or used."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()
        ray_constants.ENABLE_RAY_CLUSTER = before


def private_init_options(temporary_folder: str) -> dict[str, str]:
    return {"_temp_dir": temporary_folder}


@contextmanager
def without_unused_services(*, verbose: bool) -> Iterator[None]:
    """For starting an embedded Ray. Each of these is a Python process of its own, which `ray.init` cannot leave out."""
    with ExitStack() as stack:
        stack.enter_context(_replaced("ray._private.node:Node", "start_monitor", _returning(None)))  # the autoscaler
        # With no dashboard, it serves only usage statistics. Ray goes on like this where it fails to start.
        stack.enter_context(_replaced("ray._private.services", "start_api_server", _returning(("", None))))
        # The node's agent then gathers no figures for it, as where ray[default] is not installed.
        if hasattr(_raylet, "persist_port"):  # or an older Ray waits for them, and prints an error
            missing = _returning(ImportError())
            stack.enter_context(_replaced("ray._private.utils", "get_dashboard_dependency_error", missing))
        if not verbose:  # it brings workers' output to the driver
            stack.enter_context(_replaced("ray._private.node:Node", "start_log_monitor", _returning(None)))
        yield


def can_replace_worker_script() -> bool:
    return WORKER_SCRIPT.is_file() and "worker_path" in signature(RayParams).parameters


def with_worker_script(script: str) -> AbstractContextManager[None]:
    """For starting an embedded Ray that runs `script` wherever it would run `WORKER_SCRIPT`."""
    return _replaced("ray._private.parameter", "RayParams", partial(RayParams, worker_path=script))


def without_worker_variables() -> AbstractContextManager[None]:
    """For an embedded Ray, whose workers inherit them. To set one, Ray starts Python twice for each worker."""
    return _replaced("ray.tune.execution.class_cache", "DEFAULT_ENV_VARS", {})


def without_counting_callbacks() -> AbstractContextManager[None]:
    """For its usage statistics, even if they are off, Tune would import MLflow, Weights & Biases, Comet and Aim."""
    return _replaced("ray.air._internal.usage", "tag_callbacks", _returning(False))


def _returning(value: object) -> Callable[..., Any]:
    return lambda *arguments, **options: value


@contextmanager
def _replaced(owner: str, name: str, value: object) -> Iterator[None]:
    """Each replacement only saves time, so a Ray that lacks the name is left as it is."""
    with ExitStack() as restoring:
        with suppress(ImportError, AttributeError):
            found = resolve_name(owner)
            restoring.callback(setattr, found, name, getattr(found, name))
            setattr(found, name, value)
        yield
