"""Which encoding turns a user's bytes into text: UTF-8, or the one that the user names. None is guessed."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, SettingError, causes

Rows = TypeVar("Rows")

# All that formats 1 and 2 could choose by themselves, for a file that has no byte-order mark.
_ONCE_GUESSED = (
    *("cp1252", "latin-1", "utf-16-le", "utf-16-be"),
    *("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "big5"),
)


class EncodingError(SettingError):
    """A file is not in the encoding that it was read in."""


def wrong_encoding(place: str, encoding: str) -> EncodingError:
    where = "in this key (or with the --encoding of certify, predict, init and tail)"
    remedy = f"name its encoding, such as cp1252 or utf-16, {where}"
    return EncodingError("data.encoding", None, f"{place} is not valid {encoding}; {remedy}, or save it as UTF-8")


def codec_name(declared: str) -> str:
    """Return Python's name for an encoding that the user names."""
    try:
        b"\0\0\0\0".decode(declared)
        return codecs.lookup(declared).name
    except (LookupError, ValueError):
        raise SettingError("data.encoding", declared, "is no text encoding; try utf-8, cp1252 or utf-16") from None


def read_as_stored(
    read: Callable[[DataSettings], Rows],
    settings: DataSettings,
    has_stored_hash: Callable[[Rows], bool],
    recorded: str | None,
) -> Rows:
    """Read the rows of a stored study or certificate again, in the encoding that they were first read in.

    Formats 1 and 2 guessed an encoding that the settings did not name, and the stored hash tells which it was. Rows
    that have changed since are read in the `recorded` encoding, where there is one.
    """
    try:
        return read(settings)
    except InputError as error:
        if not any(isinstance(each, EncodingError) for each in causes(error)):
            raise
        for encoding in dict.fromkeys(filter(None, (recorded, *_ONCE_GUESSED))):
            with suppress(InputError):
                if has_stored_hash(rows := read(replace(settings, stored_encoding=encoding))):
                    return rows
        if recorded is None:
            raise
    return read(replace(settings, stored_encoding=recorded))
