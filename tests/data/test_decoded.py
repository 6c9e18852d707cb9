"""Images are decoded in threads, and once."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pbtune.data.builtin import BUILTIN
from pbtune.data.images import decoding, image_sets
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError
from pbtune.store.disk import scratch_folder
from tests.support import ROOT


def paint(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), shade).save(path)


@pytest.fixture
def root(tmp_path):
    for number in range(40):
        paint(tmp_path / "images" / "ab"[number // 20] / f"{number:02d}.bmp", number)
    return tmp_path / "images"


@pytest.fixture
def decoders(monkeypatch):
    """The thread of each decoding."""
    threads, to_pixels = [], decoding.to_pixels
    monkeypatch.setattr(decoding, "to_pixels", lambda *args: threads.append(threading.get_ident()) or to_pixels(*args))
    return threads


def load(root, scratch="scratch", **settings):
    return image_sets.load_images(root, DataSettings(**settings), root.parent / scratch)


def edit_unseen(root):
    before = (root / "a/03.bmp").stat()
    paint(root / "a/03.bmp", 200)
    os.utime(root / "a/03.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("cores", [1, 3])
def test_threads_follow_the_affinity_and_keep_the_order_of_rows_and_errors(root, decoders, monkeypatch, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)))
    monkeypatch.setattr(decoding, "_CHUNK_IMAGES", 2)
    assert load(root).inputs[:, 0, 0, 0].tolist() == [*range(40)]
    assert len(set(decoders)) <= cores
    assert (threading.get_ident() in decoders) == (cores == 1)
    for name in ("a/07.bmp", "a/08.bmp"):
        (root / name).write_bytes((root / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="07.bmp is damaged"):
        load(root)
    assert not [each for each in threading.enumerate() if each.name.startswith("pbtune-decode")]


def test_linked_files_are_reused_and_never_written_in_place(root, decoders, tmp_path):
    first = load(root)
    shutil.copytree(tmp_path / "scratch", tmp_path / "linked", copy_function=os.link)
    again = load(root / ".." / "images", "linked")
    assert (len(decoders), again.fingerprint(), again.notes) == (40, first.fingerprint(), first.notes)
    before = {path: path.read_bytes() for path in (tmp_path / "scratch").iterdir()}
    edit_unseen(root)
    assert load(root, "linked").inputs[3].max() == 200
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    "change",
    [
        edit_unseen,
        lambda root: paint(root / "b/new.bmp", 9),
        lambda root: (root / "a/00.bmp").unlink(),
        lambda root: [(root / old).rename(root / new) for old, new in ("ac", "ba", "cb")],
    ],
)
def test_a_changed_folder_is_decoded_again(root, change):
    before = load(root).fingerprint()
    change(root)
    assert before != load(root).fingerprint() == load(root, "unused").fingerprint()


def test_other_settings_are_decoded_again(root):
    assert [load(root, image_size=side).inputs.shape[2] for side in (None, 8)] == [4, 8]


def test_an_edit_shows_in_an_old_files_ctime_or_else_in_its_content(root, monkeypatch):
    paths, stat = [str(root / "a/03.bmp")], (root / "a/03.bmp").stat()
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "os", SimpleNamespace(stat=lambda path: stat))  # a clock that has not ticked
        before = decoding.state_of_files(paths)
        edit_unseen(root)
        assert decoding.state_of_files(paths) != before
    monkeypatch.setattr(decoding, "_COARSEST_CLOCK", -1)  # no file is read
    before, changed = decoding.state_of_files(paths), (root / "a/03.bmp").stat().st_ctime_ns
    while (root / "a/03.bmp").stat().st_ctime_ns == changed:
        edit_unseen(root)
    assert decoding.state_of_files(paths) != before


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("decoded.npy", lambda content: content[:-1] + b"\xff"),
        ("decoded.json", lambda content: content.replace(b"grey", b"blue")),
        ("decoded.json", lambda content: content[:20]),
        ("decoded.json", lambda content: b"[]"),
    ],
)
def test_a_damaged_cache_is_decoded_again(root, tmp_path, name, damage):
    first = load(root)
    rows, path = np.array(first.inputs), tmp_path / "scratch" / name
    path.write_bytes(damage(path.read_bytes()))
    again = load(root)
    assert (np.array_equal(again.inputs, rows), again.notes) == (True, first.notes)


def test_a_scratch_folder_that_cannot_be_removed_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def not_empty(*args, **kwargs):
        raise OSError(39, "Directory not empty")

    with scratch_folder() as folder:
        monkeypatch.setattr(os, "rmdir", not_empty)
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)


@pytest.mark.slow
def test_a_silent_server_ends_a_download_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("pbtune.data.builtin._SILENT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        local = replace(BUILTIN["mnist"], address=f"http://127.0.0.1:{server.getsockname()[1]}/")
        with pytest.raises(InputError, match="download failed .*timed out"):
            local.load("mnist", tmp_path, download=True)
    assert (list(tmp_path.glob("mnist/*")), socket.getdefaulttimeout()) == ([], None)


def test_reading_images_does_not_import_torchvision():
    program = (
        "import sys; sys.modules.update(torchvision=None); import pbtune.data.sources, pbtune.data.images.image_sets"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
