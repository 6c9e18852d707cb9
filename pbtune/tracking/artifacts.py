"""Uploads a run's artifacts, with signs of life for as long as their size justifies.

MLflow reports no progress within a file, and the driver gives up on a copy that is silent for a minute.
"""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient

_SLOWEST_LINK = 100e3  # bytes a second
_SLOWEST_STORING = 2e6  # bytes a second; a server passes a file on to its own storage before it answers
_BEAT = 0.5  # seconds
_TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"

Result = TypeVar("Result")


def missing_artifacts(client: MlflowClient, run: str, files: dict[str, Path]) -> dict[str, Path]:
    """Select the files that the run does not have, or has in another size because an upload was cut short."""
    sizes: dict[str, int | None] = {}
    for folder in {name.rpartition("/")[0] for name in files}:
        sizes |= {each.path: each.file_size for each in client.list_artifacts(run, folder or None) if not each.is_dir}
    return {
        name: path
        for name, path in files.items()
        if name not in sizes or sizes[name] not in (None, path.stat().st_size)
    }


def upload(client: MlflowClient, run: str, file: Path, name: str) -> Iterator[None]:
    """Log a file as the artifact `name`, which ends in the file's own name."""
    size, folder = file.stat().st_size, name.rpartition("/")[0]
    with _longer_timeout(size / _SLOWEST_STORING):
        yield from patiently(partial(client.log_artifact, run, str(file), folder or None), size / _SLOWEST_LINK)
    yield


def patiently(call: Callable[[], Result], seconds: float) -> Generator[None, None, Result]:
    """Make the call, and yield now and then during its first `seconds`. After them it waits in silence."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    deadline = time.monotonic() + seconds
    threading.Thread(target=work, daemon=True).start()
    while not wait([outcome], _BEAT).done and time.monotonic() < deadline:
        yield
    return outcome.result()


@contextmanager
def _longer_timeout(seconds: float) -> Iterator[None]:
    """Lengthen the timeout of requests. MLflow reads the variable at each, and takes no timeout as an argument."""
    usual = os.environ.get(_TIMEOUT_VARIABLE, "120")
    os.environ[_TIMEOUT_VARIABLE] = str(int(usual) + int(seconds))
    try:
        yield
    finally:
        os.environ[_TIMEOUT_VARIABLE] = usual
