"""Tunes the processes that are pbtune's own. A program that imports pbtune is left as it is."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Importing torch, Ray or MLflow makes millions of objects that the collector would scan again and again."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
