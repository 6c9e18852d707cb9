"""The errors that users see as a message and an exit status, with no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class PbtuneError(Exception):
    """The work could not be done. The command line exits with status 1."""


class InputError(PbtuneError, ValueError):
    """A file, setting or argument is wrong. The command line exits with status 2."""


class SettingError(InputError):
    """An input error that one key of the study file causes or can mend."""

    def __init__(self, key: str, value: object, problem: str) -> None:
        super().__init__(key, value, problem)
        self.key, self.value, self.problem = key, value, problem

    def __str__(self) -> str:
        shown = repr(self.value)
        if len(shown) > 120:
            shown = shown[:117] + "..."
        return f"{self.key}{'' if self.value is None else ' = ' + shown}: {self.problem}"


class CodeNotAllowedError(InputError):
    """Going on would run code, which the user has not allowed. `how` says how they can, where they are."""

    def __init__(self, what: str, how: str = "pass --allow-code (in Python, allow_code=True)") -> None:
        super().__init__(what, how)
        self.what, self.how = what, how

    def __str__(self) -> str:
        return f"{self.what}; if you trust it, {self.how}"


class StorageError(PbtuneError):
    """The study folder could not be written, or a file in it is damaged."""


class LockedError(StorageError):
    """Another process holds the study's lease."""


class OutageError(StorageError):
    """The bucket does not answer, and may again."""


class RefusedAccessError(StorageError, InputError):
    """There is no such bucket, or these credentials may not use it."""


class InterruptedWorkError(PbtuneError):
    """Work failed for a reason that may pass, such as a dead worker. The study can be resumed."""


class NodeError(InterruptedWorkError):
    """This machine cannot run the study, though another may."""


class DeviceError(NodeError):
    """The GPU that was asked for cannot be used on this machine."""


class VerificationError(PbtuneError):
    """A certificate does not agree with its own files, or with the data."""


class DamagedFileError(StorageError):
    """A stored file is not what was written."""

    def __init__(self, path: object, reason: str, remedy: str = "restore it from a copy") -> None:
        super().__init__(path, reason, remedy)
        self.path, self.reason, self.remedy = path, reason, remedy

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.reason}); {self.remedy}"


class Dismissed(BaseException):
    """Ends a worker that is no longer wanted. It is no Exception, so that it is never taken for a trial's error."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then each that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:  # `raise error from error` makes a circle
        seen.add(id(error))
        yield error
        error = error.__cause__


def lacks_memory(error: BaseException) -> bool:
    """Tell whether the error is a failed allocation or mapping, which says nothing about the file that was read."""
    return any(
        isinstance(each, MemoryError)
        or (isinstance(each, OSError) and each.errno == errno.ENOMEM)
        or (isinstance(each, RuntimeError) and any(words in str(each) for words in ("allocate memory", "bad_alloc")))
        for each in causes(error)
    )


@contextmanager
def as_setting_error(key: str, value: object) -> Iterator[None]:
    """Name the key behind an input error that names none."""
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(key, value, str(error)) from error


@contextmanager
def with_error_prefix(prefix: str) -> Iterator[None]:
    """Start an input error's message with the file or the step that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from error
