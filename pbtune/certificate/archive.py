"""The zip that holds a certificate folder and its report, so that one file can be handed on."""

import atexit
import shutil
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path, PurePosixPath

from pbtune.common.atomic import writing
from pbtune.common.spelling import quoted
from pbtune.errors import InputError
from pbtune.store import layout
from pbtune.store.disk import scratch_folder

ARCHIVE = "certificate.zip"
REPORT = "report.html"

_ALWAYS_UNPACKED = 2**28  # bytes
_MOST_EXPANSION = 100  # weights hardly compress
_MOST_FILES = 10_000
_unpacked = ExitStack()  # a loaded network reads its folder for as long as the process lives
atexit.register(_unpacked.close)


def write_archive(path: Path, folder: Path, files: Iterable[str], report: Path | None) -> None:
    """Pack certificate.json and its `files`. The same content gives the same bytes."""
    members = {f"{layout.CERTIFICATE_FOLDER}/{name}": folder / name for name in sorted({*files, layout.CERTIFICATE})}
    with writing(path), zipfile.ZipFile(path, "w") as archive:
        for name, file in (members | ({REPORT: report} if report else {})).items():
            entry = zipfile.ZipInfo(name)
            entry.file_size, entry.external_attr = file.stat().st_size, 0o100644 << 16
            with file.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def is_archive(location: str | Path) -> bool:
    path = Path(location).expanduser()
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(location: str | Path) -> Path:
    """Unpack a private copy of the certificate folder in a zip, whoever packed it. Nothing else in the zip is read."""
    path = Path(location).expanduser().resolve()
    facts = path.stat()
    return _unpack(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@cache
def _unpack(path: Path, *version: int) -> Path:
    folder = _unpacked.enter_context(scratch_folder()) / path.name / layout.CERTIFICATE_FOLDER
    try:
        with zipfile.ZipFile(path) as archive:
            for name, entry in _members(archive, path).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, (folder / name).open("xb") as target:  # so never a link
                    shutil.copyfileobj(source, target)
    except InputError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(f"{path} cannot be unpacked ({error}); if it is damaged, fetch it again") from error
    return folder


def _members(archive: zipfile.ZipFile, path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Return the files of the outermost certificate folder, by their names in it."""
    entries: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        written = entry.filename.replace("\\", "/")  # as some Windows programs write it
        if (name := PurePosixPath(written)).is_absolute() or ".." in name.parts:
            raise InputError(f"{path} is no certificate's zip: {quoted(written)} would be unpacked outside its folder")
        if name in entries:
            raise InputError(f"{path} is no certificate's zip: it holds {quoted(written)} twice")
        if not written.endswith("/"):
            entries[name] = entry
    found = sorted((name.parent for name in entries if name.name == layout.CERTIFICATE), key=lambda each: each.parts)
    if not found and min((entry.header_offset for entry in entries.values()), default=0):
        raise zipfile.BadZipFile("its end is missing")  # what was read is the end of the wheel inside it
    if not found:
        raise InputError(f"{path} holds no {layout.CERTIFICATE}; give the {ARCHIVE} of a study's certificate run")
    if not all(each.is_relative_to(found[0]) for each in found):
        raise InputError(f"{path} holds several certificates; unpack it, and give the folder of one")
    members = {name.relative_to(found[0]): entry for name, entry in entries.items() if found[0] in name.parents}
    size = sum(entry.file_size for entry in members.values())  # zipfile reads no more than an entry declares
    if size > max(_ALWAYS_UNPACKED, _MOST_EXPANSION * path.stat().st_size) or len(members) > _MOST_FILES:
        raise InputError(
            f"{path} would unpack to {size / 1e6:,.0f} MB in {len(members):,} files, far more than a certificate "
            "of its size; if you trust it, unpack it yourself"
        )
    return members
