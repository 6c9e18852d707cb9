"""Reads the lines of a text file, which may be compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from pbtune.data import limits
from pbtune.data.settings import DataSettings
from pbtune.data.text_encoding import codec_name, wrong_encoding
from pbtune.errors import InputError

_BLOCK = 1 << 20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_CONTROL_CHARACTERS = re.compile(r"[\x01-\x08\x0e-\x19]")


def encoding_of(path: Path, settings: DataSettings, *, is_later_table: bool) -> str:
    """Return the encoding to read the file in, and refuse a file that is too large.

    It is `data.encoding`, or else UTF-8. The setting describes the training table, so a later table may be in UTF-8
    all the same.
    """
    declared = "utf-8" if settings.encoding is None else codec_name(settings.encoding)
    start, is_utf8 = _survey(path)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    if marked and (marked == "utf-8" or declared.startswith(marked) or settings.stored_encoding):
        return marked
    is_wide = b"\0" in start[:4]  # as UTF-16 is, which a narrow encoding would take for text with gaps
    if is_utf8 and not is_wide and (is_later_table or settings.encoding is None):
        return "utf-8"
    encoding = declared
    if settings.stored_encoding and (is_later_table or settings.encoding is None):
        encoding = settings.stored_encoding
    if marked or (is_wide and not encoding.startswith(("utf-16", "utf-32"))):
        raise wrong_encoding(str(path), encoding)
    return encoding


def read_lines(path: Path, encoding: str) -> Generator[str, None, None]:
    with _open_unpacked(path) as stream:
        # Undecodable bytes become lone surrogates, so that the error can name their row.
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=None)
        number = 0
        try:
            while line := text.readline(limits.MAX_LINE_LENGTH):
                number += 1
                if len(line) >= limits.MAX_LINE_LENGTH:
                    raise InputError(f"{path}, row {number} has over {limits.MAX_LINE_LENGTH:,} characters, the limit")
                if number == 1:
                    line = line.removeprefix("\ufeff")
                if number <= 20 and len(_CONTROL_CHARACTERS.findall(line[:4096])) > 1:
                    raise InputError(f"{path} is not a text file; save the table as CSV, .xlsx or Parquet")
                if not line.isascii():
                    line.encode()
                yield line
        except UnicodeError:
            raise wrong_encoding(f"{path}, row {max(number, 1)}", encoding) from None


def _survey(path: Path) -> tuple[bytes, bool]:
    """Return the file's first block, and whether all of the file is UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    start, is_utf8, size, lines = b"", True, 0, 0
    with _open_unpacked(path) as stream:
        limits.check_unpacked_size(path, path.stat().st_size)
        while block := stream.read(_BLOCK):
            start, size, lines = start or block, size + len(block), lines + block.count(b"\n")
            limits.check_unpacked_size(path, size)
            limits.check_rows(path, lines - 1)
            try:
                if is_utf8:
                    decoder.decode(block, final=len(block) < _BLOCK)
            except UnicodeDecodeError:
                is_utf8 = False
    return start, is_utf8


@contextmanager
def _open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            magic = stream.read(8)
            stream.seek(0)
            for pattern, unpack in _COMPRESSIONS.items():
                if re.match(pattern, magic):
                    stream = stack.enter_context(unpack(stream))
            if magic.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(_only_member(path, archive)))
            yield stream
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not re.search(r"(^|/)(\.[^/.]|__MACOSX/)", member.filename)
    ]
    if "[Content_Types].xml" in archive.namelist():
        raise InputError(f"{path} is an Office file; if it is a workbook, give it the ending .xlsx")
    if len(members) != 1:
        raise InputError(f"{path} holds {len(members)} files; unpack it, and name the table or image folder")
    limits.check_unpacked_size(path, members[0].file_size)
    return members[0]
