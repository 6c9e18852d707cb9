"""Starts MLflow with less work, in the process that only copies a study to it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

_OPTIONAL = ("pandas", "pyarrow", "scipy.sparse")  # MLflow imports them for data sets and signatures, if it finds them


def import_mlflow_for_logging() -> None:
    """Imports it as if those were not installed. An MLflow that needs them is left to be imported as usual."""
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in _OPTIONAL if name not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        import_module("mlflow")
    except Exception:
        hidden += [name for name in modules if name.partition(".")[0] == "mlflow"]
    finally:
        for name in hidden:
            del modules[name]


@contextmanager
def without_journal() -> Iterator[None]:
    """For migrating a new SQLite store that a crash may lose. Each of hundreds of steps would wait for the disk."""
    from sqlalchemy import Engine, event

    def configure(connection: Any, record: Any) -> None:
        connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")

    event.listen(Engine, "connect", configure)
    try:
        yield
    finally:
        event.remove(Engine, "connect", configure)
