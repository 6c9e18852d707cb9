"""What an embedded Ray starts in the place of a worker: it has the fork server make one, and lasts as long as that.

It runs as a script, on the standard library alone. If there is no server, it becomes the worker itself.
"""

import json
import os
import socket
import sys
from contextlib import suppress

SOCKET, SCRIPT = "PBTUNE_FORK_SOCKET", "PBTUNE_FORK_SCRIPT"


def main() -> None:
    command = [os.environ[SCRIPT], *sys.argv[1:]]
    request = {"command": command, "environment": dict(os.environ), "pid": os.getpid()}
    forked = False
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[SOCKET])
        socket.send_fds(server, [b"?"], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        forked = bool(server.recv(1))
        server.recv(1)  # until the worker has ended
    if not forked:
        os.execv(sys.executable, [*sys.orig_argv[: -len(sys.argv)], *command])


if __name__ == "__main__":
    main()
