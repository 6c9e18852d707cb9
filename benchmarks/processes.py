"""Runs a command and measures its whole tree of processes, Ray's included."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

_POLL = 0.2


@dataclass(frozen=True)
class Cost:
    status: int
    wall_seconds: float
    core_seconds: float


def measure(command: Sequence[str], *, quiet: bool = True, cwd: str | None = None) -> Cost:
    """Run a command, and measure its cost.

    It polls, because Ray does not wait for its workers, which hides their time from getrusage.

    A process's last fifth of a second may be missed.
    """
    output = subprocess.DEVNULL if quiet else None
    start, root = time.monotonic(), psutil.Popen(command, stdout=output, stderr=output, cwd=cwd)
    used: dict[psutil.Process, float] = {}
    while root.poll() is None:
        with suppress(psutil.Error):
            for process in (psutil.Process(root.pid), *root.children(recursive=True)):
                with suppress(psutil.Error):
                    used[process] = sum(process.cpu_times()[:2])
        time.sleep(_POLL)
    return Cost(root.returncode, time.monotonic() - start, sum(used.values()))


if __name__ == "__main__":
    cost = measure(sys.argv[1:], quiet=False)
    print(f"{cost.wall_seconds:.0f} s, {cost.core_seconds:.0f} core-seconds")
    sys.exit(cost.status)
