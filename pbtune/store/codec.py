"""A record as JSON, with its format and its checksum."""

import json
from typing import TypeVar

from pydantic import ValidationError

from pbtune.common.hashing import digest
from pbtune.common.json_limits import parse_json
from pbtune.errors import DamagedFileError, InputError
from pbtune.store.migrations import FORMAT, Content, migrated
from pbtune.store.records import Manifest, Record

R = TypeVar("R", bound=Record)

_MOST_LISTED_ERRORS = 10_000  # pydantic gives the first one only in a list of all, at a kilobyte each


def content_of(record: Record) -> Content:
    """Return the record in JSON's own types."""
    # Not pydantic's own JSON, which refuses the lone surrogates that file names can hold.
    return dict(json.loads(json.dumps(record.model_dump(), allow_nan=False)))


def encode(record: Record) -> bytes:
    content = content_of(record)
    return json.dumps({"format": FORMAT, **content, "checksum": digest(content)}, indent=1).encode()


def unpack(stored: bytes, origin: str, *, checked: bool = True) -> tuple[Content, int]:
    """Return a file's content and its format. With `checked`, the content must match its checksum."""
    content = parse_json(stored, origin)
    format = known_format(content.pop("format", None) if isinstance(content, dict) else None, origin)
    checksum = content.pop("checksum", None)
    if checked and checksum != digest(content):
        raise DamagedFileError(origin, "it does not match its checksum")
    return content, format


def known_format(format: object, origin: str) -> int:
    if type(format) is not int or format < 1:
        raise DamagedFileError(origin, "it has no format version")
    if format > FORMAT:
        raise InputError(f"{origin} has format {format}, and this pbtune reads up to format {FORMAT}; upgrade pbtune")
    return format


def decode(kind: type[R], content: Content, format: int, origin: str, manifest: Manifest | None = None) -> R:
    """Decode content of any known format as today's record."""
    try:
        return kind.model_validate(migrated(kind, content, format, manifest))
    except ValidationError as error:
        if error.error_count() > _MOST_LISTED_ERRORS:
            raise DamagedFileError(origin, f"{error.error_count():,} of its entries are wrong") from None
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise DamagedFileError(origin, f"{where}: {first['msg']}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFileError(origin, f"it is not what format {format} holds: {error!r}") from error
