"""A process that imports a worker's libraries once, and forks a copy of itself for each worker of an embedded Ray.

Importing torch and the rest would cost each worker several seconds. The server does nothing else with them, so a copy
is like a new process that has just imported them. It runs as a script, so that it finds the driver's own pbtune.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_REAP_EVERY = 0.25  # seconds


@contextmanager
def serving_forks(address: Path, modules: list[str], environment: Mapping[str, str]) -> Iterator[None]:
    """Runs a server that imports `modules`. Each copy runs the script that its client stands for.

    Only its owner may be able to enter the folder of `address`. Clients can connect at once, and wait for the imports.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        arguments = [str(listener.fileno()), json.dumps(modules), json.dumps(list(map(str, sys.path)))]
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, *arguments],
            env=environment,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,  # its end tells the server that the driver is gone
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # a worker that starts without the server meets the same error, and reports it
        )
    with server:
        try:
            yield
        finally:
            server.terminate()


def _import(modules: list[str], path: list[str]) -> None:
    own, sys.path[:] = sys.path[:], path
    gc.disable()
    for name in modules:
        with suppress(ModuleNotFoundError):  # a copy that needs it meets the error itself
            import_module(name)
    gc.freeze()  # or each copy's collector would write to the memory that they share
    gc.set_threshold(100_000, 20, 20)  # a copy has more to import
    gc.enable()
    sys.path[:] = own


def _serve(listener: socket.socket) -> socket.socket:
    """Returns only in a copy, with the connection to its client. A copy and its client end together."""
    clients: dict[int, socket.socket] = {}
    server = os.getpid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while True:
            poll = select.poll()
            for each in (sys.stdin, listener, *clients.values()):
                poll.register(each, select.POLLIN if each is listener else select.POLLHUP)
            ready = {descriptor for descriptor, _ in poll.poll(_REAP_EVERY * 1000)}
            if sys.stdin.fileno() in ready:
                sys.exit()
            for pid, client in list(clients.items()):
                if client.fileno() in ready:
                    os.kill(pid, signal.SIGKILL)
                if os.waitpid(pid, os.WNOHANG)[0]:
                    clients.pop(pid).close()
            if listener.fileno() in ready:
                client = listener.accept()[0]
                if not (pid := os.fork()):
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)
                    for other in (listener, *clients.values()):
                        other.close()
                    return client
                clients[pid] = client
    finally:
        for pid in clients if os.getpid() == server else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _take_place_of(client: socket.socket) -> None:
    """Gives this copy what Ray gave the client: its streams, arguments, variables, folder and process group."""
    with client, client.makefile("rb") as lines:
        streams = socket.recv_fds(client, 1, 3)[1]
        request: dict[str, Any] = json.loads(lines.readline())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        sys.argv, wanted, process = request["command"], request["environment"], Path(f"/proc/{request['pid']}")
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - os.environ.items())
        os.chdir(process / "cwd")
        os.setpgid(0, os.getpgid(request["pid"]))
        with suppress(OSError):  # short of memory, the system should kill a worker before the driver
            Path("/proc/self/oom_score_adj").write_text((process / "oom_score_adj").read_text())
        client.sendall(b"!")


def _main(listener: str, modules: str, path: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # as in Ray's own processes: Ctrl-C is the driver's
    _import(json.loads(modules), json.loads(path))
    if threading.active_count() == 1:  # a lock that another thread holds would stay locked in a copy
        _take_place_of(_serve(socket.socket(fileno=int(listener))))
        sys.path.insert(0, str(Path(sys.argv[0]).parent))  # as for any script
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main(*sys.argv[1:])
