"""Real servers on loopback, which the tests start and stop."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from pbtune.execution.ray_environment import ALWAYS
from pbtune.tracking.address import mlflow_environment

BIN = Path(sys.executable).parent


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def kill_tree(process):
    with suppress(psutil.Error):
        for each in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()
    process.wait()


class RayCluster:
    """Nodes as processes, each on its own loopback address, with Ray's token on."""

    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home, self.nodes = home, []
        self.address, self.dashboard_port = f"127.0.0.2:{free_port()}", free_port()
        self.access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}

    def start_node(self, *options, prefix=()):
        number = len(self.nodes)
        role = ["--address", self.address]
        if number == 0:
            role = ["--head", "--port", self.address.partition(":")[2], "--temp-dir", str(self.home)]
            role += ["--dashboard-host", "127.0.0.1", "--dashboard-port", str(self.dashboard_port)]
        own = ["--node-ip-address", f"127.0.0.{2 + number}", "--object-store-memory", str(100 * 2**20)]
        own += ["--dashboard-agent-listen-port", str(free_port())]
        own += ["--min-worker-port", str(21000 + 500 * number), "--max-worker-port", str(21499 + 500 * number)]
        log = self.home / f"node-{number}.log"
        environment = {"HOME": str(self.home), "STEP_LOG": str(self.steps_log(number)), "PYTHONUNBUFFERED": "1"}
        environment |= {"PATH": f"{BIN}:{os.environ['PATH']}", "RAY_health_check_period_ms": "1000"}
        node = subprocess.Popen(
            [*prefix, BIN / "ray", "start", "--block", *role, *own, *options],
            env=os.environ | ALWAYS | self.access | environment,
            stdout=log.open("w"),
            stderr=subprocess.STDOUT,
        )
        self.nodes.append(node)
        wait_for(lambda: "will now block" in log.read_text() or node.poll() is not None, f"node {number}")
        assert node.poll() is None, log.read_text()
        return node

    def steps_log(self, number):
        return self.home / f"steps-{number}"

    def steps(self, number):
        return self.steps_log(number).stat().st_size if self.steps_log(number).exists() else 0


@contextmanager
def ray_cluster():
    # Not under tmp_path, which is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = RayCluster(Path(home))
        try:
            yield cluster
        finally:
            for node in cluster.nodes:
                kill_tree(node)


@contextmanager
def postgresql():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [*filter(None, [shutil.which("initdb")])]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(found[-1]).parent, free_port()
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as home:
        account = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if account:
            shutil.chown(home, "postgres")

        def call(program, *arguments):
            subprocess.run([programs / program, *arguments], check=True, cwd=home, stdout=subprocess.DEVNULL, **account)

        call("initdb", "-D", "data", "-U", "mlflow", "--auth", "trust", "--no-sync", "-E", "UTF8")
        call("pg_ctl", "-D", "data", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home}", "start")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "-D", "data", "-m", "immediate", "stop")


class MlflowServer:
    def __init__(self, database, artifacts):
        self.port, self.process = free_port(), None
        self.uri = f"http://127.0.0.1:{self.port}"
        self._options = ["--backend-store-uri", database, "--artifacts-destination", str(artifacts)]

    def start(self):
        self.process = subprocess.Popen(
            [
                BIN / "mlflow",
                "server",
                "--host",
                "127.0.0.1",
                "--port",
                str(self.port),
                "--workers",
                "1",
                *self._options,
            ],
            env=mlflow_environment(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: answers(f"{self.uri}/health"), "MLflow's server")

    def stop(self):
        kill_tree(self.process)
