"""`Storage` in an S3 bucket. Credentials come from the standard places, and are never stored or shown."""

import base64
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

import boto3
from botocore import exceptions
from botocore.config import Config

from pbtune.common.atomic import replacing, writing
from pbtune.common.hashing import digest
from pbtune.common.heartbeat import beat
from pbtune.common.logs import note_once
from pbtune.errors import InputError, LockedError, OutageError, StorageError
from pbtune.store import layout
from pbtune.store.bucket_errors import explaining, status_of
from pbtune.store.disk import write_bytes
from pbtune.store.lease import Lease

_LOCATION = re.compile(r"s3:/+(?P<bucket>[\w.-]+)(?P<prefix>/.*)?", re.IGNORECASE)
# Few tries: a driver tries again by itself, after making sure that it still holds the lease.
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    request_checksum_calculation="when_required",  # some stores refuse a second checksum beside the MD5
)
# A folder without its one of these holds nothing yet.
_LAST_TO_COME = (layout.MANIFEST, layout.CERTIFICATE, layout.ESTIMATE)
_STREAMED_FROM = 8 << 20  # bytes of a local file
_PART = 64 << 20  # bytes; one request takes at most 5 GiB, and an object 10,000 parts
_VERSIONS = ".versions"


class BucketStorage:
    def __init__(self, client: Any, bucket: str, prefix: str) -> None:
        self._client, self._bucket, self._prefix = client, bucket, prefix
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        self._copies = cache / "pbtune" / "buckets" / f"{bucket}-{digest(client.meta.endpoint_url)[:8]}"

    @classmethod
    def at(cls, location: str) -> Self:
        found = _LOCATION.fullmatch(location)
        parts = [part for part in (found["prefix"] or "").split("/") if part] if found else []
        if found is None or {".", ".."} & set(parts):  # it is not shown, since it may hold a key
            raise InputError("write a bucket as s3://BUCKET/PREFIX; credentials go in the AWS_* variables")
        try:
            client = boto3.session.Session().client("s3", config=_CONFIG)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"the AWS_* variables or ~/.aws cannot be used ({type(error).__name__})") from None
        return cls(client, found["bucket"], "/".join(parts))

    @property
    def location(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def below(self, folder: str) -> "BucketStorage":
        return BucketStorage(self._client, self._bucket, self._key(folder))

    def exists(self, name: str) -> bool:
        return next(self._objects(name), None) is not None

    def children(self, folder: str) -> list[str]:
        # From the objects themselves, since some stores go on listing a folder that was emptied.
        if not folder:  # a workspace may hold millions, so only the first page of each folder is listed
            pages = self._pages(root := self._start_of(""), Delimiter="/")
            entries = (each for page in pages for kind in ("Contents", "CommonPrefixes") for each in page.get(kind, ()))
            names = {(each.get("Key") or each["Prefix"]).removeprefix(root).rstrip("/") for each in entries}
            return sorted(name for name in names - {""} if self.exists(name))
        start = f"{folder.rstrip('/')}/"
        return sorted({name[len(start) :].partition("/")[0] for name, _ in self._objects(folder)} - {""})

    def read(self, name: str) -> bytes | None:
        with self._explaining("read", name), suppress(self._client.exceptions.NoSuchKey):
            return bytes(self._client.get_object(Bucket=self._bucket, Key=self._key(name))["Body"].read())
        return None

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        with self._explaining("write", name):
            self._put(name, content)

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        with self._explaining("write", name):
            try:
                self._put(name, content, IfNoneMatch="*")
            except exceptions.ClientError as error:
                if status_of(error) != 412:
                    raise
                return self.read(name) == content  # an earlier try may have gone through, and its answer been lost
        return True

    def remove(self, name: str) -> None:
        if self._remove_versions(name):
            return
        for stored in dict(self._objects(name)):
            with self._explaining("remove", stored):
                answer = self._client.delete_object(Bucket=self._bucket, Key=self._key(stored))
            if answer.get("DeleteMarker"):
                note_once(
                    f"s3://{self._bucket} keeps what pbtune deletes, rows included, as earlier versions. To have them "
                    "removed, allow s3:ListBucketVersions and s3:DeleteObjectVersion, or add a lifecycle rule"
                )

    def publish(self, staged: Path, folder: str) -> None:
        for name in (*(f"{folder}/{each}" for each in _LAST_TO_COME), folder):
            self.remove(name)
        self._upload_folder(staged, folder)

    def publish_new(self, staged: Path, folder: str) -> bool:
        target = self.below(folder)
        if target.is_taken(""):
            return False
        target.write(layout.UPLOADING, b"")
        with suppress(LockedError), Lease(target):
            if is_new := not target.exists(layout.MANIFEST):
                for name in set(target.children("")) - {layout.UPLOADING, layout.LOCKS}:  # of a start that was killed
                    target.remove(name)
                self._upload_folder(staged, folder)
            target.remove(layout.UPLOADING)
            return is_new
        return False

    def is_taken(self, folder: str) -> bool:
        names = self.children(folder)
        return layout.MANIFEST in names or (bool(names) and layout.UPLOADING not in names)

    def local_root(self, *names: str) -> Path:
        root = self._copies / self._prefix
        for name in names:
            stored = dict(self._objects(name))
            for each, version in stored.items():
                self._download(each, version)
            for path in (root / name).rglob("*"):
                if path.is_file() and path.relative_to(root).as_posix() not in stored:
                    path.unlink(missing_ok=True)
        return root

    def push(self, name: str) -> None:
        self._upload(self.local_root() / name, name)

    def _put(self, name: str, content: bytes, **conditions: str) -> None:
        """Store an object, in parts if it is large. boto3's own transfers take no conditions."""
        place = {"Bucket": self._bucket, "Key": self._key(name)}
        if len(content) <= _PART:
            self._client.put_object(**place, **_checked(content), **conditions)
            return
        upload = place | {"UploadId": self._client.create_multipart_upload(**place)["UploadId"]}
        try:
            parts = []
            for number, start in enumerate(range(0, len(content), _PART), start=1):
                sent = self._client.upload_part(**upload, PartNumber=number, **_checked(content[start : start + _PART]))
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
                beat()
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, **conditions)
        except BaseException:
            with suppress(Exception):  # the first error says more
                self._client.abort_multipart_upload(**upload)
            raise

    def _remove_versions(self, name: str) -> bool:
        """Remove every version and delete marker of a file or a folder. Return False if the bucket shows or gives none.

        In a versioned bucket, a plain delete keeps the bytes, and adds a marker that slows every listing.
        """
        try:
            pages = self._pages(self._key(name), "list_object_versions")
            listed = (each for page in pages for kind in ("Versions", "DeleteMarkers") for each in page.get(kind, ()))
            versions = [each for each in listed if self._lies_in(each["Key"], name)]
            # The latest goes last, so that no earlier version ever takes its place.
            for each in sorted(versions, key=lambda each: each["IsLatest"]):
                with self._explaining("remove", name):
                    self._client.delete_object(Bucket=self._bucket, Key=each["Key"], VersionId=each["VersionId"])
        except OutageError:
            raise
        except StorageError:  # the store knows no versions, or its policy or an object lock protects them
            return False
        return bool(versions)

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".strip("/")

    def _start_of(self, folder: str) -> str:
        return f"{self._key(folder)}/".lstrip("/")

    def _objects(self, name: str) -> Iterator[tuple[str, str]]:
        """Return the name and the version of the file `name`, or of each file in that folder."""
        for page in self._pages(self._key(name) if name else self._start_of("")):
            for each in page.get("Contents", ()):
                relative = each["Key"].removeprefix(self._start_of(""))
                # Anyone who can write to the bucket could name an object so that its copy lands elsewhere.
                if self._lies_in(each["Key"], name) and not {"", ".", ".."} & set(relative.split("/")):
                    yield relative, each["ETag"]

    def _lies_in(self, key: str, name: str) -> bool:
        """Tell whether a key is the file `name` or lies in that folder, and does not just begin alike."""
        return key == self._key(name) or key.startswith(self._start_of(name))

    def _pages(self, start: str, listing: str = "list_objects_v2", **options: str) -> Iterator[Any]:
        with self._explaining("list", start.removeprefix(self._start_of(""))):
            pages = self._client.get_paginator(listing)
            yield from pages.paginate(Bucket=self._bucket, Prefix=start, **options)

    def _upload_folder(self, staged: Path, folder: str) -> None:
        files = {path.relative_to(staged).as_posix(): path for path in staged.rglob("*") if path.is_file()}
        for name in sorted(files, key=lambda name: name in _LAST_TO_COME):
            if PurePosixPath(name).parts[0] != layout.CACHE:
                self._upload(files[name], f"{folder}/{name}")
        # What lay at this place before may be of another study. The cache is kept, so that it is not made again.
        shutil.rmtree(copy := self.local_root() / folder, ignore_errors=True)
        if (staged / layout.CACHE).is_dir():
            with writing(copy):
                copy.mkdir(parents=True, exist_ok=True)
                (staged / layout.CACHE).rename(copy / layout.CACHE)

    def _upload(self, path: Path, name: str) -> None:
        if path.stat().st_size < _STREAMED_FROM:
            self.write(name, path.read_bytes())
            return
        with self._explaining("write", name):
            self._client.upload_file(str(path), self._bucket, self._key(name))

    def _download(self, name: str, version: str) -> None:
        path, note = self.local_root() / name, self._copies / _VERSIONS / digest(self._key(name))
        with suppress(OSError):
            if note.read_text() == f"{version} {path.stat().st_ctime_ns}":
                return
        with replacing(path) as partial, self._explaining("read", name):
            self._client.download_file(self._bucket, self._key(name), str(partial))
        write_bytes(note, f"{version} {path.stat().st_ctime_ns}".encode())

    def _explaining(self, action: str, name: str) -> AbstractContextManager[None]:
        return explaining(f"cannot {action} {self.location}/{name}".rstrip("/"))


def _checked(content: bytes) -> dict[str, Any]:
    """Return a request's body with its MD5. Without that, SeaweedFS stores an empty object if the connection is cut."""
    md5 = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": content, "ContentMD5": base64.b64encode(md5).decode()}
