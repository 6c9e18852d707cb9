"""The public data sets that a study file can name.

torchvision downloads them. They are read here: its CIFAR-10 is a pickle, and its IDX reader takes no compressed file.
"""

import gzip
import os
import socket
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pbtune.data.dataset import Dataset, Schema
from pbtune.data.labels import label_type_of
from pbtune.errors import InputError

_SILENT_SECONDS = 60
_DIGITS = tuple("0123456789")
_DIGITS_FILE = "datasets/data/digits.csv.gz"
_CLOTHES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
_OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_FIRST_LABELS = {(5, 0, 4, 1, 9, 2, 1, 3): _DIGITS, (9, 0, 0, 3, 0, 2, 7, 2): _CLOTHES}
_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_IDX_PATTERNS = tuple(f"{name.replace('-idx', '[-.]idx')}-ubyte*" for name in _IDX_FILES)
_CIFAR_FOLDER = "cifar-10-batches-bin"
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")


def default_root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PBTUNE_DATA") or cache / "pbtune").expanduser()


@dataclass(frozen=True)
class PublicSet:
    """A folder holds the set if it has all of one of `layouts`. `files` pairs each download with its MD5."""

    read: Callable[[Path], Dataset]
    population: str  # the new images that it stands for
    layouts: tuple[tuple[str, ...], ...] = ((),)
    address: str = ""
    files: tuple[tuple[str, str], ...] = ()

    def find(self, name: str, root: Path) -> Path | None:
        torchvision = {"mnist": "MNIST/raw", "fashion-mnist": "FashionMNIST/raw"}.get(name, _CIFAR_FOLDER)
        for folder in (root / name, root / torchvision, root / name / torchvision, root):
            if any(all(any(folder.glob(pattern)) for pattern in layout) for layout in self.layouts):
                return folder
        return None

    def load(self, name: str, root: Path, *, download: bool) -> Dataset:
        folder = self.find(name, root) or self._fetch(name, root, download)
        notes = [f"read from {folder}"] if self.files else []
        try:
            return replace(self.read(folder), notes=notes, population=self.population)
        except InputError:
            raise
        except (OSError, EOFError, ValueError, KeyError, zlib.error, tarfile.TarError) as error:
            raise InputError(f"its files in {folder} are damaged ({error}): delete them, or mend them") from error

    def _fetch(self, name: str, root: Path, download: bool) -> Path:
        remedy = f"put {', '.join(file for file, _ in self.files)} in {root / name}, or set data.root"
        if not download:
            raise InputError(f"it is not in {root}: {remedy}")
        try:
            for file, md5 in self.files:
                _download(self.address + file, root / name / file, md5)
        except OSError as error:
            raise InputError(f"it is not in {root} and the download failed ({error}): {remedy}") from error
        return root / name


def _download(address: str, path: Path, md5: str) -> None:
    """Fetch a file, which gets its name only once it is whole and has its checksum."""
    from torchvision.datasets.utils import check_integrity, download_url  # slow to import

    if check_integrity(path, md5):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENT_SECONDS)  # torchvision sets none, and would wait for ever
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            download_url(address, scratch, path.name, md5)
            (Path(scratch) / path.name).replace(path)
    except (RecursionError, HTTPException) as error:
        raise OSError(f"{address}: {error}") from error
    except RuntimeError as error:
        raise OSError(f"{address} does not have its published checksum") from error
    finally:
        socket.setdefaulttimeout(usual)


def _read_digits(folder: Path) -> Dataset:
    pixels, labels = _digits_table()
    schema = Schema(kind="images", shape=(1, 8, 8), classes=_DIGITS, white=16, label_type="long")
    images = np.ascontiguousarray(pixels.reshape(-1, 1, 8, 8), dtype=np.uint8)
    return Dataset(inputs=images, targets=labels.astype(np.int64), schema=schema)


def _digits_table() -> tuple[np.ndarray, np.ndarray]:
    """Read the digits from scikit-learn's own file if that is in its usual place, since the import takes a second."""
    package = find_spec("sklearn")
    if package and package.origin and (file := Path(package.origin).parent / _DIGITS_FILE).is_file():
        table = np.loadtxt(file, delimiter=",")
        return table[:, :-1], table[:, -1]
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def _read_idx_set(folder: Path, classes: tuple[str, ...]) -> Dataset:
    arrays = [_read_idx(min(folder.glob(pattern))) for pattern in _IDX_PATTERNS]
    images, labels = np.concatenate(arrays[0::2])[:, None], np.concatenate(arrays[1::2])
    # Both sets' files have the same names.
    if _FIRST_LABELS.get(tuple(labels[:8]), classes) != classes:
        raise InputError(f"{folder} holds the other of MNIST and Fashion-MNIST; give each a folder of its own")
    return _labelled_images(images, labels, classes, len(arrays[3]))


def _read_idx(path: Path) -> np.ndarray:
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if len(content) < 8 or content[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is no IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _read_cifar10(folder: Path) -> Dataset:
    if all((folder / name).exists() for name in _CIFAR_FILES):
        parts = {name: (folder / name).read_bytes() for name in _CIFAR_FILES}
    else:
        with tarfile.open(folder / _CIFAR_ARCHIVE) as archive:
            members = ((member.name, archive.extractfile(member)) for member in archive)
            parts = {Path(name).name: file.read() for name, file in members if file is not None}
    records = [np.frombuffer(parts[name], np.uint8).reshape(-1, 3073) for name in _CIFAR_FILES]
    joined = np.concatenate(records)
    return _labelled_images(joined[:, 1:].reshape(-1, 3, 32, 32), joined[:, 0], _OBJECTS, len(records[-1]))


def _labelled_images(images: np.ndarray, labels: np.ndarray, classes: tuple[str, ...], test: int) -> Dataset:
    if len(images) != len(labels) or labels.max() >= len(classes):
        raise ValueError("the labels do not belong to the images")
    schema = Schema(
        kind="images", shape=images.shape[1:], classes=classes, label_type=label_type_of(classes, is_text=False)
    )
    inputs = np.ascontiguousarray(images)
    return Dataset(inputs=inputs, targets=labels.astype(np.int64), schema=schema, given_test_rows=test)


def _idx_set(classes: tuple[str, ...], population: str, address: str, *md5s: str) -> PublicSet:
    files = tuple((f"{name}-ubyte.gz", md5) for name, md5 in zip(_IDX_FILES, md5s, strict=True))
    return PublicSet(lambda folder: _read_idx_set(folder, classes), population, (_IDX_PATTERNS,), address, files)


BUILTIN = {
    "digits": PublicSet(_read_digits, "by the same 13 writers"),
    "mnist": _idx_set(
        _DIGITS,
        "by the writers of MNIST's training set",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": _idx_set(
        _CLOTHES,
        "from the same shop's catalogue",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "cifar10": PublicSet(
        _read_cifar10,
        "from the same collection, near-duplicates included",
        (_CIFAR_FILES, (_CIFAR_ARCHIVE,)),
        "https://www.cs.toronto.edu/~kriz/",
        ((_CIFAR_ARCHIVE, "c32a1d4ab5d03f1284b67883e8d87530"),),
    ),
}
