"""Two views of one folder, each of which remembers what it did not find, as two machines do on NFS."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from pbtune.errors import LockedError
from pbtune.store.folder import FolderStorage
from pbtune.store.lease import Lease, Timing
from pbtune.training.prior_trainer import PriorTrainer
from tests.support import pictures, resume, run, tiny


@pytest.fixture
def views(tmp_path):
    if not shutil.which("bindfs") or os.geteuid() != 0:
        pytest.skip("this needs bindfs, and root")
    disk, *mounts = (tmp_path / name for name in ("disk", "first", "second"))
    with ExitStack() as mounted:
        for folder in (disk, *mounts):
            folder.mkdir()
        for mount in mounts:
            if subprocess.run(["bindfs", "-o", "negative_timeout=300", disk, mount]).returncode:
                pytest.skip("FUSE is not allowed here")
            mounted.callback(subprocess.run, ["umount", "--lazy", mount], check=True)
        yield mounts


def test_a_file_that_a_machine_cannot_see_yet_is_still_not_replaced(views):
    first, second = map(FolderStorage, views)
    assert second.read("epoch") is None
    assert first.create("epoch", b"first")
    assert second.read("epoch") is None, "this disk does not cache as NFS does"
    assert (second.create("epoch", b"second"), first.read("epoch")) == (False, b"first")


def test_a_driver_that_was_displaced_from_another_machine_finds_out(views):
    first, second = map(FolderStorage, views)
    sleeper, successor = Lease(first, timing=Timing(1000, 0, 1000)), Lease(second, timing=Timing(0.01, 0, 0.05))
    with sleeper, successor, pytest.raises(LockedError):
        sleeper.confirm()


def test_an_image_study_resumes_from_another_machine_and_decodes_nothing_again(views, tmp_path, monkeypatch):
    for number, (image, label) in enumerate(zip(*pictures(), strict=True)):
        (folder := tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.squeeze(image)).save(folder / f"{number}.png")
    study = tiny(data__source=str(tmp_path / "images"))
    expected = run(study, tmp_path / "local").certificate["bound"]
    with patch.object(PriorTrainer, "train_epoch", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run(study, views[0])
    monkeypatch.setattr(Image, "open", None)
    assert resume(views[1] / "study").certificate["bound"] == expected
