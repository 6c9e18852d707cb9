"""Tells an error that may pass from one that a setting causes, and describes either."""

import errno
import re
import traceback

import torch

from pbtune.common.usercode import where_in_user_code
from pbtune.errors import PbtuneError, causes, lacks_memory
from pbtune.trial.events import Failure

# cuBLAS and cuDNN raise plain RuntimeErrors, also when they only lack memory.
_TRANSIENT_WORDS = re.compile(
    r"CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|CUDA (driver )?error|CUSOLVER_STATUS|CUFFT_|NCCL|out of memory|"
    r"Unable to find a valid cuDNN algorithm|unable to find an engine",
    re.IGNORECASE,
)
_TRANSIENT_ERRNOS = (errno.EIO, errno.ESTALE, errno.ENOSPC, errno.EMFILE, errno.EAGAIN)
_TRANSIENT_TYPES = (
    torch.OutOfMemoryError,
    torch.AcceleratorError,
    ConnectionError,
    TimeoutError,
)


def is_transient(error: BaseException) -> bool:
    """Tell whether another try, or another node, may not meet the error.

    One node may lack a package that the driver has.
    """
    return is_transient_here(error) or any(isinstance(each, ImportError) for each in causes(error))


def is_transient_here(error: BaseException) -> bool:
    return lacks_memory(error) or any(
        isinstance(each, _TRANSIENT_TYPES)
        or (isinstance(each, RuntimeError) and _TRANSIENT_WORDS.search(str(each)))
        or (isinstance(each, OSError) and each.errno in _TRANSIENT_ERRNOS)
        for each in causes(error)
    )


def missing_package(error: BaseException) -> str | None:
    """Name the top-level package that is not installed here, if that is the cause."""
    names = (each.name for each in causes(error) if isinstance(each, ModuleNotFoundError))
    return next((name for name in names if name and "." not in name), None)


def failure_of(error: BaseException) -> Failure:
    """Return a Failure with the error's own message, and the last line that ran of the user's code."""
    is_explained = isinstance(error, PbtuneError) and error.__cause__ is None
    trace = "" if is_explained else "".join(traceback.format_exception(error))
    return Failure(reason_of(error) + where_in_user_code(error), trace)


def reason_of(error: BaseException) -> str:
    """Return an error's message. A GPU's runs to many lines of general advice, which are left to the traceback."""
    if isinstance(error, PbtuneError):
        return str(error)
    message = str(error)
    if isinstance(error, torch.OutOfMemoryError):
        message = f"{message.partition('. GPU ')[0]}; lower the batch size, or raise the trial's share, resources.gpus"
    elif isinstance(error, torch.AcceleratorError):
        message = message.partition("\n")[0]
    return f"{type(error).__name__}: {message}"
