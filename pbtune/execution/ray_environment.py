"""The environment that keeps Ray quiet, on loopback, and away from every outside address."""

import os
import secrets
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_REAL_HOME = "PBTUNE_REAL_HOME"

ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune's snapshots are never read, and each costs time in proportion to the trials so far.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


def embedded(home: Path) -> dict[str, str]:
    """For starting an embedded Ray, with `home` as its processes' home folder.

    Ray asks three clouds' metadata services where it runs, even with statistics off, unless it finds
    ray_bootstrap_config.yaml in the home folder. The user's own is not ours to write to.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        _REAL_HOME: os.environ.get("HOME", str(Path.home())),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PL_DISABLE_FORK": "1",  # Tune gives it to every worker, for Lightning
        # Ray would start a worker for every core at once, and gather figures that only its dashboard shows.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
    }


def restore_home() -> None:
    """Gives a worker the user's home folder back, for caches that the user's model may read."""
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[_REAL_HOME]


@contextmanager
def environment(changes: Mapping[str, str]) -> Iterator[None]:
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
