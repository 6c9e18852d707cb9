"""Passes over the failures of MLflow's that are expected, and puts the others in words with no SQL and no secret."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pbtune.common.credentials import scrubbed

_FULL_DISK = re.compile(r"disk is full|No space left|quota exceeded|DiskFull|table '[^']*' is full", re.IGNORECASE)
# SQLAlchemy ends a message with the statement, its values and a link, and a server passes all that on as text.
_STATEMENT = re.compile(r"\s*(\[SQL: |\(Background on this error).*", re.DOTALL)
_LONGEST = 300


@contextmanager
def passing_over(*codes: str) -> Iterator[None]:
    """Suppress MLflow's errors with these codes. Its class is not named, since importing MLflow is slow."""
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in codes:
            raise


def problem_text(error: Exception, uri: str | None) -> str:
    """Describe an error of the MLflow at `uri` in one line."""
    text = _STATEMENT.sub("", str(error))
    if _FULL_DISK.search(text):
        return "its disk is full; free some space there"
    if "disk I/O error" in text:  # SQLite's words too when there is no room for its journal
        return "its database cannot be written; check that its disk has space"
    return " ".join(scrubbed(f"{type(error).__name__}: {text}", uri or "").split())[:_LONGEST]
