"""Tunes the processes that are pbtune's own. A program that imports pbtune is left as it is."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_garbage_rarely() -> None:
    """Importing torch, Ray or MLflow makes millions of objects that the collector would scan again and again."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """glibc would hand a step's activations back to the system, and fault every page in again on the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
