"""Tells an error that may pass from one that a setting causes, and finds the user's line in either."""

import errno
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from pbtune.errors import PbtuneError
from pbtune.trial.events import Failure

# cuBLAS and cuDNN raise plain RuntimeErrors, also when they only lack memory.
_TRANSIENT_WORDS = re.compile(
    r"CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|CUDA (driver )?error|CUSOLVER_STATUS|CUFFT_|NCCL|out of memory|"
    r"can't allocate memory|Unable to find a valid cuDNN algorithm|unable to find an engine",
    re.IGNORECASE,
)
_TRANSIENT_ERRNOS = (errno.EIO, errno.ENOMEM, errno.ESTALE, errno.ENOSPC, errno.EMFILE, errno.EAGAIN)
_TRANSIENT_TYPES = (
    torch.OutOfMemoryError,
    torch.AcceleratorError,
    MemoryError,
    ConnectionError,
    TimeoutError,
)


def is_transient(error: BaseException) -> bool:
    """Whether another try, or another node, may not meet it. One node may lack a package that the driver has."""
    return is_transient_here(error) or any(isinstance(each, ImportError) for each in _causes(error))


def is_transient_here(error: BaseException) -> bool:
    return any(
        isinstance(each, _TRANSIENT_TYPES)
        or (isinstance(each, RuntimeError) and _TRANSIENT_WORDS.search(str(each)))
        or (isinstance(each, OSError) and each.errno in _TRANSIENT_ERRNOS)
        for each in _causes(error)
    )


def failure_of(error: BaseException, code: Path) -> Failure:
    """The error's own message, with the last line that ran of the user's code, whose copies lie below `code`."""
    reason = str(error) if isinstance(error, PbtuneError) else f"{type(error).__name__}: {error}"
    frames = [frame for each in _causes(error) for frame in traceback.extract_tb(each.__traceback__)]
    if own := [frame for frame in frames if Path(frame.filename).is_relative_to(code)]:
        place = Path(*Path(own[-1].filename).relative_to(code).parts[1:])
        reason += f" (at {place}:{own[-1].lineno}: {own[-1].line})"
    is_explained = isinstance(error, PbtuneError) and error.__cause__ is None
    return Failure(reason, "" if is_explained else "".join(traceback.format_exception(error)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
