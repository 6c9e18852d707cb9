"""Explains a bucket's failures: those that may pass are outages, and each other has its own remedy.

The libraries' own words are never shown, since they can hold a key's id or a signed address.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from boto3.exceptions import S3UploadFailedError
from botocore.exceptions import ClientError

from pbtune.errors import OutageError, RefusedAccessError, StorageError

# Patterns in a failure's `_marks`; the first that is found decides. Classes go by name, as an older boto3 lacks some.
_KINDS: dict[str, tuple[type[StorageError], str]] = {
    "NoSuchBucket": (RefusedAccessError, "there is no such bucket; make it first, or check AWS_ENDPOINT_URL"),
    "NoCredentialsError|PartialCredentialsError": (
        RefusedAccessError,
        "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    ),
    "ExpiredToken|TokenRefreshRequired|credentials are still expired": (
        RefusedAccessError,
        "the credentials have expired; get new ones, or use a role or a profile that renews them",
    ),
    "SSOError|TokenRetrievalError|LoginError": (
        RefusedAccessError,
        "the login to AWS has expired; log in again, as with `aws sso login`",
    ),
    "RequestTimeTooSkewed": (RefusedAccessError, "this machine's clock is too far from the bucket's; set it right"),
    "CERTIFICATE_VERIFY_FAILED": (
        RefusedAccessError,
        "the server's TLS certificate is not trusted; check AWS_ENDPOINT_URL, or name the certificate of its "
        "authority in AWS_CA_BUNDLE",
    ),
    "SSLError.*(No such file|NO_CERTIFICATE)": (
        RefusedAccessError,
        "the trusted TLS certificates cannot be read; check AWS_CA_BUNDLE",
    ),
    "BotoCoreError.*WRONG_VERSION_NUMBER": (
        RefusedAccessError,
        "the server speaks no TLS; check the scheme of AWS_ENDPOINT_URL",
    ),
    "ParamValidationError": (RefusedAccessError, "it is no valid name in a bucket"),
    "Throttl|SlowDown|RequestLimitExceeded|status 429": (OutageError, "the bucket asks for fewer requests ({name})"),
    "InvalidToken|status 40[13]": (
        RefusedAccessError,
        "the bucket answers {name}; check the credentials and their rights",
    ),
    "S3DownloadFailedError|NoSuchUpload|ConditionalRequestConflict": (OutageError, "it was changed meanwhile"),
    "RequestTimeout|status 50[0234]": (OutageError, "the bucket answers {name}"),
    "ClientError status": (StorageError, "the bucket answers {name}"),
    "CredentialRetrievalError": (OutageError, "the source of the credentials gives none just now"),
    "SSLError": (OutageError, "the TLS connection to the bucket broke off"),
    "BotoCoreError|RetriesExceededError": (OutageError, "the bucket does not answer ({name})"),
}


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Turn a failure of the bucket into a StorageError whose message starts with `what`. Other errors pass."""
    try:
        yield
    except Exception as error:
        cause = (error.__context__ or error) if isinstance(error, S3UploadFailedError) else error
        for pattern, (kind, problem) in _KINDS.items():
            if re.search(pattern, _marks(cause)):
                raise kind(f"{what}: {problem.format(name=_name(cause))}") from None
        raise


def status_of(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500))


def _name(error: BaseException) -> str:
    if isinstance(error, ClientError):
        return str(error.response.get("Error", {}).get("Code", "an error"))
    return type(error).__name__


def _marks(error: BaseException) -> str:
    """Return what tells a failure apart: its status and its code, or else its classes.

    Only their text tells TLS errors apart, and the bare RuntimeError of credentials that cannot be renewed.
    """
    if isinstance(error, ClientError):
        return f"ClientError status {status_of(error)} {_name(error)}"
    classes = [each.__name__ for each in type(error).__mro__]
    return " ".join([*classes, str(error)] if classes[0] in ("SSLError", "RuntimeError") else classes)
