"""Names a process so that another can tell whether it has died, which only one on the same machine can."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import psutil

from pbtune.common.hashing import digest


@cache
def this_machine() -> str:
    """Return a name that is equal for processes that share their process ids.

    Containers may share a host's name, and not those.
    """
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return digest(parts)[:12]


@dataclass(frozen=True)
class ProcessId:
    machine: str
    pid: int

    @classmethod
    def own(cls) -> Self:
        return cls(this_machine(), os.getpid())

    def is_known_dead(self) -> bool:
        if self.machine != this_machine():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return not psutil.pid_exists(self.pid)  # /proc may hide another user's process
        except psutil.Error:
            return False
