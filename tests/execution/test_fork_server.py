"""A client of the fork server gets a worker that is what its own process would have been, and ends with it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from pbtune.execution import fork_client
from pbtune.execution.fork_server import serving_forks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")

WORKER = """
import json, os, sys

if __name__ == "__main__":
    facts = [sys.argv[1:], os.getcwd(), os.getpgrp(), os.environ.get("OF_CLIENT"), os.environ.get("OF_SERVER")]
    print(json.dumps([os.getpid(), facts]), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def home(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        Path(folder, "toy_worker.py").write_text(WORKER)
        Path(folder, "threaded.py").write_text(
            "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
        )
        Path(folder, "broken.py").write_text("raise RuntimeError")
        monkeypatch.syspath_prepend(folder)
        yield Path(folder).resolve()


def server(home, *modules):
    return serving_forks(home / "forks", list(modules), os.environ | {"OF_SERVER": "1"})


def start(home):
    """A client, and the process that does its work."""
    variables = {fork_client.SOCKET: str(home / "forks"), fork_client.SCRIPT: str(home / "toy_worker.py")}
    client = subprocess.Popen(
        [sys.executable, fork_client.__file__, "--flag", "a b"],
        env=os.environ | variables | {"OF_CLIENT": "é"},
        cwd=home,
        process_group=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    pid, facts = json.loads(client.stdout.readline())
    assert facts == [["--flag", "a b"], str(home), client.pid, "é", None]
    return client, psutil.Process(pid)


def test_a_client_and_its_worker_end_together_and_all_end_with_the_server(home):
    with server(home, "a_module_that_is_missing"):
        pairs = [start(home) for _ in range(4)]
        (leaving, left), (killed, orphan), (bereft, crashed), (last, remaining) = pairs
        assert len({worker.ppid() for _, worker in pairs} - {os.getpid()}) == 1
        leaving.stdin.close()
        killed.kill()
        crashed.kill()
        assert psutil.wait_procs([left, orphan, crashed], timeout=60)[1] == []
        leaving.wait(60), bereft.wait(60)
        assert (last.poll(), remaining.is_running()) == (None, True)
    for client, _ in pairs:
        with client:
            client.wait(60)
            assert client.stdout.read() == b""  # which waits for the worker too


@pytest.mark.parametrize("module", ["broken", "threaded"])
def test_a_client_becomes_the_worker_if_the_server_cannot_fork(home, module):
    with server(home, module):
        client, worker = start(home)
        with client:
            assert worker.pid == client.pid
