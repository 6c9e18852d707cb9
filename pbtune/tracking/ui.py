"""`pbtune ui`: starts MLflow's own server for a workspace, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pbtune.common.spelling import one_line
from pbtune.errors import InputError, PbtuneError
from pbtune.store.locations import open_storage
from pbtune.store.storage import Storage
from pbtune.tracking.address import ARTIFACTS, DATABASE, embedded_uri, mlflow_environment
from pbtune.tracking.problems import problem_text
from pbtune.tracking.runs import STUDY_TAG
from pbtune.tracking.saved_view import VIEW_TAG, view_route

if TYPE_CHECKING:
    from mlflow import MlflowClient

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_START_SECONDS = 120
_VERSION_SECONDS = 2  # between looks for versions that the user has registered
_NOTE_SECONDS = 60  # between savings of the user's notes, which read every run


def serve(workspace: Path, port: int | None, *, browser: bool) -> None:
    """Serve the workspace until an exception ends it: KeyboardInterrupt, or the server's death."""
    storage = open_storage(workspace)
    workspace = storage.local_root()
    if not (workspace / DATABASE).is_file():
        raise InputError(
            f"{workspace} has no {DATABASE}. Give the right --workspace; or `pbtune sync` a study's folder to make it"
        )
    port = _free_port(port)
    os.environ.update(mlflow_environment(), MLFLOW_ENABLE_AI_GATEWAY="false")  # before MLflow is imported
    from pbtune.tracking.experiment import open_client
    from pbtune.tracking.relocation import follow_workspace
    from pbtune.tracking.workspace_care import complete_overview

    try:
        client = open_client(embedded_uri(workspace))
        follow_workspace(client, workspace)
        overview = complete_overview(client, storage)
    except PbtuneError:
        raise
    except Exception as error:
        raise PbtuneError(f"MLflow cannot open {workspace / DATABASE}: {problem_text(error, None)}") from None
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(_command(workspace, port), stdout=log, stderr=log, start_new_session=True)
        try:
            if _comes_up(server, port):
                address = _print_addresses(client, port, overview)
                if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
                    webbrowser.open(address)
                _watch(server, client, storage)
            log.seek(0)
            raise PbtuneError(f"MLflow's server stopped. Its log ends with:\n{log.read()[-2000:]}")
        finally:
            _stop(server)


def _command(workspace: Path, port: int) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "mlflow", "server"),
        *("--backend-store-uri", embedded_uri(workspace), "--registry-store-uri", embedded_uri(workspace)),
        *("--default-artifact-root", (workspace / ARTIFACTS).as_uri(), "--no-serve-artifacts"),
        *("--host", _HOST, "--port", str(port), "--workers", "1"),
    ]


def _free_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (_USUAL_PORT, 0):
        with suppress(OSError), socket.create_server((_HOST, port)) as listener:
            return int(listener.getsockname()[1])
    raise InputError(f"--port {wanted}: it is in use, or not allowed; give another, or none")


def _comes_up(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return True
        time.sleep(0.1)
    return False


def _print_addresses(client: "MlflowClient", port: int, overview: str | None) -> str:
    """Print the address of the table of all studies, and of each study's sorted trials. Return the one to open."""
    root = f"http://{_HOST}:{port}/"
    experiments = client.search_experiments(order_by=["creation_time DESC"])
    studies = [each for each in experiments if VIEW_TAG in each.tags and STUDY_TAG in each.tags]
    addresses = {each.name: root + view_route(each.experiment_id) for each in studies}
    table = root + view_route(overview) if overview else root
    first = next(iter(addresses.values())) if len(addresses) == 1 else table
    print(f"MLflow is at {first}")
    if len(addresses) > 1:
        print("That is the table of all studies. Each study's trials, best first:")
        for name, address in addresses.items():
            print(f"  {one_line(name)}: {address}")
    elif overview:
        print(f"The table of all studies is at {table}")
    print("Ctrl-C stops it.", flush=True)
    return first


def _watch(server: subprocess.Popen[bytes], client: "MlflowClient", workspace: Storage) -> None:
    """While the server lives, put bounds on new model versions, and save the user's notes in their studies."""
    from mlflow.exceptions import MlflowException

    from pbtune.tracking.model_registry import describe_versions
    from pbtune.tracking.workspace_care import keep_workspace_notes

    saved = time.monotonic()
    try:
        while server.poll() is None:
            with suppress(MlflowException):  # the user may just have deleted what was being read
                describe_versions(client)
                if time.monotonic() > saved + _NOTE_SECONDS:
                    keep_workspace_notes(client, workspace)
                    saved = time.monotonic()
            time.sleep(_VERSION_SECONDS)
    finally:
        keep_workspace_notes(client, workspace)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """End the server's whole process group, since it has children."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(5)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()
