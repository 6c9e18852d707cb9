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

from pbtune.execution.embedded_ray import NO_STATISTICS
from pbtune.tracking.address import mlflow_environment
from tests.support import closed_port

BIN = Path(sys.executable).parent
_HEAD = "127.0.0.2"
_reservations = []


def wait_for(condition, what, seconds=180, process=None):
    """The deadline only turns a hang into a failure. So does the end of `process`."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, f"status {process.returncode} came before {what}"
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def reserved_port(host="127.0.0.1"):
    """A port that Linux gives to no other socket, and that a server can still ask for with SO_REUSEADDR."""
    _reservations.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    return holder.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_tree(process):
    if process.poll() is not None:  # its id may be another's by now
        return
    with suppress(psutil.Error):
        for each in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()
    process.wait()


class RayCluster:
    """Nodes as processes, each on its own loopback address and with its own probe, with Ray's token on."""

    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home, self.nodes = home, []
        self.address, self.dashboard_port = f"{_HEAD}:{reserved_port(_HEAD)}", reserved_port()
        self.access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}

    def start_node(self, *options, probe=None, prefix=(), tries=3):
        number = len(self.nodes)
        host, role = f"127.0.0.{2 + number}", ["--address", self.address]
        environment = {"HOME": str(self.home), "PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        environment |= {"RAY_health_check_period_ms": "1000", "RAY_USAGE_STATS_REPORT_URL": f"http://{closed_port()}/"}
        if number == 0:
            role = ["--head", "--port", self.address.partition(":")[2], "--temp-dir", str(self.home)]
            role += ["--dashboard-host", "127.0.0.1", "--dashboard-port", str(self.dashboard_port)]
            role += ["--ray-client-server-port", str(reserved_port(host))]
            environment |= {f"{name}_METRIC_PORT": str(reserved_port(host)) for name in ("AUTOSCALER", "DASHBOARD")}
        own = ["--node-ip-address", host, "--object-store-memory", str(100 * 2**20)]
        own += ["--dashboard-agent-listen-port", "0", "--min-worker-port", "0", "--max-worker-port", "0"]
        log = self.home / f"node-{number}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*prefix, BIN / "ray", "start", "--block", *role, *own, *options],
                env=os.environ | NO_STATISTICS | self.access | environment | (probe.environment if probe else {}),
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.nodes.append(node)
        wait_for(lambda: "will now block" in log.read_text() or node.poll() is not None, f"node {number}")
        if node.poll() is not None and tries > 1 and "timed out during startup" in log.read_text():
            self.nodes.pop()  # Ray gives a node 30 seconds to register, which a busy machine can miss
            return self.start_node(*options, probe=probe, prefix=prefix, tries=tries - 1)
        assert node.poll() is None, log.read_text()
        return node

    def node_of(self, pid):
        with suppress(psutil.Error):
            ancestors = {each.pid for each in psutil.Process(pid).parents()}
            return next((node for node in self.nodes if node.pid in ancestors), None)
        return None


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
    programs, port = Path(found[-1]).parent, reserved_port()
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
        self.port, self.process = reserved_port(), None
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
        wait_for(lambda: answers(f"{self.uri}/health"), "MLflow's server", process=self.process)

    def stop(self):
        kill_tree(self.process)
