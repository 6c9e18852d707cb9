"""The lines of a text file, whatever its compression and encoding."""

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

import charset_normalizer

from pbtune.data import limits
from pbtune.errors import InputError, SettingError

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
_LEGACY_ENCODINGS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "big5"]
_CONTROL_CHARACTERS = re.compile(r"[\x01-\x08\x0e-\x19]")


def detect_encoding(path: Path, declared: str | None, *, is_hint: bool) -> tuple[str, bool]:
    """The file's encoding, and whether that is a guess. Refuses a file that is too large."""
    if declared is not None:
        try:
            b"\0\0\0\0".decode(declared)
            declared = codecs.lookup(declared).name
        except (LookupError, ValueError):
            raise SettingError("data.encoding", declared, "is no text encoding; try utf-8 or cp1252") from None
    start, not_utf8 = _survey(path)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    if marked is not None:
        return marked, False
    if declared is not None and not is_hint:
        return declared, False
    odd, even = start[1:4096:2].count(0), start[0:4096:2].count(0)
    if max(odd, even) > max(len(start[:4096]) // 4, 4 * min(odd, even)):
        return "utf-16-le" if odd > even else "utf-16-be", False
    if not_utf8 is None:
        return "utf-8", False
    if declared is not None and not declared.startswith("utf"):
        return declared, False
    return _guess_encoding(not_utf8), True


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
            problem = f"{path}, row {max(number, 1)} is not valid {encoding}; name the file's encoding"
            raise SettingError("data.encoding", None, f"{problem}, or save it again as UTF-8") from None


def _survey(path: Path) -> tuple[bytes, bytes | None]:
    """The file's first block, and the first block that is not UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    start, not_utf8, size, lines = b"", None, 0, 0
    with _open_unpacked(path) as stream:
        limits.check_unpacked_size(path, path.stat().st_size)
        while block := stream.read(_BLOCK):
            start, size, lines = start or block, size + len(block), lines + block.count(b"\n")
            limits.check_unpacked_size(path, size)
            limits.check_rows(path, lines - 1)
            try:
                if not_utf8 is None:
                    decoder.decode(block, final=len(block) < _BLOCK)
            except UnicodeDecodeError:
                not_utf8 = block
    return start, not_utf8


def _guess_encoding(block: bytes) -> str:
    as_utf8 = block.decode(errors="replace")
    invalid = as_utf8.count("\ufffd")
    if len(re.findall(r"[^\x00-\x7f]", as_utf8)) > 3 * invalid:
        return "utf-8"  # with a few damaged characters, which the reader will point out
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", block)]
    # Detectors do badly on a few accents among ASCII, which is nearly always the Western code page.
    if 3 * sum(run for run in runs if run > 2) > sum(runs):
        cells = [cell for cell in re.split(rb"[,;\t\r\n]", block[: block.rfind(b"\n")]) if not cell.isascii()]
        best = charset_normalizer.from_bytes(b" ".join(cells[:2000]), cp_isolation=_LEGACY_ENCODINGS).best()
        if best is not None:
            return best.encoding
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", block) else "cp1252"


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
