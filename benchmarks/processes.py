"""Runs a command and measures its whole tree of processes, Ray's included."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL = 0.05


@dataclass(frozen=True)
class Cost:
    status: int
    wall_seconds: float
    core_seconds: float
    memory: int  # the peak of the bytes that the processes hold together, with the libraries' and mapped files' pages
    own_memory: int  # the same without any pages of files
    disk: int  # the peak of the bytes in the watched folder


def measure(command: Sequence[str], *, quiet: bool = True, cwd: str | None = None, watched: Path | None = None) -> Cost:
    """Run a command, and measure its cost.

    It polls, because Ray does not wait for its workers, which hides their time from getrusage.

    A process's last twentieth of a second may be missed, and so may a peak that is shorter.
    """
    output = subprocess.DEVNULL if quiet else None
    start, root = time.monotonic(), psutil.Popen(command, stdout=output, stderr=output, cwd=cwd)
    used: dict[psutil.Process, float] = {}
    memory = own_memory = disk = 0
    processes, listed = [psutil.Process(root.pid)], start
    while root.poll() is None:
        if time.monotonic() > listed + 0.25:
            listed = time.monotonic()
            with suppress(psutil.Error, OSError):
                processes[1:] = root.children(recursive=True)
                disk = max(disk, bytes_in(watched) if watched else 0)
        held = []
        for process in processes:
            with suppress(psutil.Error):
                used[process] = sum(process.cpu_times()[:2])
                held.append(process.memory_info())
        memory = max(memory, sum(each.rss for each in held))
        own_memory = max(own_memory, sum(each.rss - getattr(each, "shared", 0) for each in held))
        time.sleep(_POLL)
    return Cost(root.returncode, time.monotonic() - start, sum(used.values()), memory, own_memory, disk)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    cost = measure(sys.argv[1:], quiet=False)
    print(f"{cost.wall_seconds:.0f} s, {cost.core_seconds:.0f} core-seconds")
    sys.exit(cost.status)
