"""Serves MLflow's UI for a workspace, on loopback."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from pbtune.data.spelling import one_line
from pbtune.errors import InputError, PbtuneError
from pbtune.store.storage import open_storage
from pbtune.tracking.address import DATABASE, mlflow_environment
from pbtune.tracking.saved_view import VIEW_TAG, trials_route

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_START_SECONDS = 120


def serve(workspace: Path, port: int | None, *, browser: bool) -> None:
    """Returns only by an exception: KeyboardInterrupt, or the server's death."""
    storage = open_storage(workspace)
    workspace = storage.local_root()
    if not (workspace / DATABASE).is_file():
        raise InputError(
            f"{workspace} has no {DATABASE}. Give the right --workspace; or `pbtune sync` a study's folder to make it"
        )
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "pbtune.tracking.ui_server", storage.location, _HOST, str(port)]
    environment = mlflow_environment() | {"MLFLOW_ENABLE_AI_GATEWAY": "false"}
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            if _comes_up(server, port):
                routes = _routes(workspace)
                address = f"http://{_HOST}:{port}/{next(iter(routes.values()), '')}"
                each_study = (f"  {one_line(name)}: http://{_HOST}:{port}/{route}" for name, route in routes.items())
                listed = ["Each study's trials, best first:", *each_study] if len(routes) > 1 else []
                print(f"MLflow is at {address}", *listed, "Ctrl-C stops it.", sep="\n", flush=True)
                if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
                    webbrowser.open(address)
                server.wait()
            log.seek(0)
            raise PbtuneError(f"MLflow's server stopped. Its log ends with:\n{log.read()[-2000:]}")
        finally:
            _stop(server)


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


def _routes(workspace: Path) -> dict[str, str]:
    """To the sorted trials of each study, by its experiment's name, the newest first."""
    query = (
        "SELECT name, experiment_id FROM experiments JOIN experiment_tags USING (experiment_id) "
        "WHERE lifecycle_stage = 'active' AND key = ? ORDER BY experiment_id DESC"
    )
    with closing(sqlite3.connect(workspace / DATABASE)) as database:
        return {name: trials_route(experiment) for name, experiment in database.execute(query, [VIEW_TAG])}


def _stop(server: subprocess.Popen[bytes]) -> None:
    """The server has children, so its whole process group goes."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(5)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()
