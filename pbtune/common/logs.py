"""Notes for the user, and keeping a library quiet for a while. The host program's logging stays as it was."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache
def note_once(text: str) -> None:
    """Show a note, once for each text. It goes to standard error, unless the host program handles logging."""
    logging.getLogger("pbtune").warning("note: %s", text)


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@contextmanager
def restoring_logger(name: str) -> Iterator[None]:
    """Undo what a library does to the logger's level, and to the formats of its handlers."""
    logger = logging.getLogger(name)
    level, formatters = logger.level, {handler: handler.formatter for handler in logger.handlers}
    try:
        yield
    finally:
        logger.setLevel(level)
        for handler, formatter in formatters.items():
            handler.setFormatter(formatter)
