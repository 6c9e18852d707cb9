"""Runs pbtune's own Ray: on loopback, behind a token, and away from every outside address.

This is the only file that uses private names of Ray's, so a new version of Ray is checked against it.
"""

import os
import secrets
import site
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import joblib
import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

# A head posts one report even with statistics off, so its address is a closed port on this machine.
NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}

_REAL_HOME = "PBTUNE_REAL_HOME"
# Ray would start a worker for every core at once, and gather figures that only its dashboard shows.
_NO_UNUSED_WORK = {
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@contextmanager
def running(init: Callable[..., object]) -> Iterator[None]:
    """Start a Ray with `init`, which takes the arguments of `ray.init`. In the end, remove its processes and files."""
    with ExitStack() as cleanup:
        # The folder's path is short, because Ray's socket paths lie below it and may have 107 bytes.
        parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
        scratch = tempfile.TemporaryDirectory(prefix="pbtune", dir=parent, ignore_cleanup_errors=True)
        folder = cleanup.enter_context(scratch)
        cleanup.enter_context(environment(_NO_UNUSED_WORK | {"RAY_TMPDIR": folder}))
        cleanup.enter_context(_on_loopback_with_a_token())
        cleanup.callback(_shut_down, folder)
        with _away_from_metadata_services(Path(folder)):
            init(address="local", num_cpus=own_cpus(), include_dashboard=False, object_store_memory=_store_bytes())
        yield


@contextmanager
def _on_loopback_with_a_token() -> Iterator[None]:
    """Set the variables that Ray's processes read, and have the Ray in this process read them again.

    It read them when it was first imported or used, perhaps by a host program, and no public call repeats that.
    """
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    allowed_clusters = ray_constants.ENABLE_RAY_CLUSTER
    with environment(variables):
        ray_constants.ENABLE_RAY_CLUSTER = False
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()
            ray_constants.ENABLE_RAY_CLUSTER = allowed_clusters


@contextmanager
def _away_from_metadata_services(folder: Path) -> Iterator[None]:
    """Make the folder the home of the processes that start meanwhile.

    Ray asks three clouds' metadata services where it runs, even with statistics off, unless it finds
    ray_bootstrap_config.yaml in the home folder. The user's own is not ours to write to.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {"HOME": str(folder), _REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    with environment(variables):
        yield


def restore_home() -> None:
    """Give a worker the user's home folder back, for caches that the user's model may read."""
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[_REAL_HOME]


def own_cpus() -> int:
    """Count the cores that this process may use. Ray's own count ignores that a job may be pinned to a few."""
    return int(joblib.cpu_count())


def _store_bytes() -> int:
    """Size the object store. Only weights on their way to the driver pass through it; data is in mapped files."""
    return max(80 << 20, min(2 << 30, int(psutil.virtual_memory().available) // 10))


def _shut_down(folder: str) -> None:
    """End Ray's processes, which are the children that name its folder. Its agents would outlive it by a minute."""
    own = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(folder in argument for argument in child.cmdline()):
                own += [child, *child.children(recursive=True)]
    try:
        ray.shutdown()
    finally:
        for process in own:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
