"""All that pbtune uses of Ray's private parts. A new version of Ray is checked against this file."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]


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
