"""One writer for a study, without a lock between machines."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import pbtune
from pbtune.errors import LockedError, OutageError, StorageError
from pbtune.store import lease
from pbtune.store.disk import locked, staging
from pbtune.store.folder import FolderStorage
from pbtune.store.lease import Lease, Timing, is_held
from pbtune.store.processes import ProcessId
from tests.support import blobs, create, resume, run, tiny

ASLEEP = Timing(renewal=1000, trust=0, expiry=1000)  # a holder that renews only when it is about to write
IMPATIENT = Timing(renewal=0.01, trust=0, expiry=0.05)


@pytest.fixture
def storage(tmp_path):
    return FolderStorage(tmp_path)


def refuse(number):
    def call(*arguments):
        raise OSError(number, os.strerror(number))

    return call


def test_a_living_holder_is_not_displaced_and_a_released_lease_is_free_at_once(storage):
    with Lease(storage, timing=Timing(renewal=0.02)) as first:
        assert is_held(storage)
        with pytest.raises(LockedError, match=f"process {os.getpid()}"), Lease(storage, timing=Timing(0.02, 0, 1000)):
            pass
        first.confirm()
    assert not is_held(storage)
    with Lease(storage, timing=ASLEEP):
        assert len(storage.children("locks/lease")) == 1
    with pytest.raises(LockedError):
        first.confirm()


def test_a_holder_that_died_on_this_machine_is_not_waited_for(storage):
    program = (
        "import os, pathlib, sys; from pbtune.store.folder import FolderStorage; from pbtune.store.lease import Lease;"
        "Lease(FolderStorage(pathlib.Path(sys.argv[1]))).__enter__(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, storage.location], check=True)
    assert storage.children("locks/lease")
    assert not is_held(storage)
    with Lease(storage, timing=ASLEEP):
        assert is_held(storage)


@pytest.mark.parametrize("renewals", [0, 1, 5])
@pytest.mark.parametrize("hard_links", [True, False])
def test_a_silent_holder_is_displaced_and_knows_it_when_it_wakes(storage, monkeypatch, renewals, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", refuse(errno.EPERM))
    notices = []
    with Lease(storage, timing=ASLEEP) as sleeper, Lease(storage, notices.append, IMPATIENT) as successor:
        for _ in range(renewals):
            successor.confirm()
        with pytest.raises(LockedError, match="taken over"):
            sleeper.confirm()
        successor.confirm()


def test_a_renewal_whose_answer_was_lost_earns_no_trust_until_others_can_see_a_new_one(storage, monkeypatch):
    def lose_the_answer(name, content):
        create(name, content)
        raise OutageError("no answer")

    create = storage.create
    with Lease(storage, timing=ASLEEP) as holder:
        with monkeypatch.context() as patch, pytest.raises(OutageError):
            patch.setattr(storage, "create", lose_the_answer)
            holder.confirm()
        watched = storage.children("locks/lease")[-1]
        holder.confirm()
        assert storage.children("locks/lease") == [f"{int(watched) + 1:012d}"]


def test_a_dead_process_of_another_machine_is_not_taken_for_one_of_this(storage, monkeypatch):
    monkeypatch.setattr(ProcessId, "own", lambda: ProcessId("elsewhere", 2**22 + 1))
    with Lease(storage, timing=ASLEEP):
        assert is_held(storage)
        monkeypatch.setattr(lease, "_USUAL", Timing(expiry=0))
        assert not is_held(storage)


def test_of_many_that_try_together_never_two_hold_it(storage):
    holders, most, barrier = [], [], threading.Barrier(6)

    def contend():
        for _ in range(8):
            barrier.wait()
            with suppress(LockedError), Lease(storage, timing=Timing(0.01, 0, 1000)) as held:
                holders.append(held)
                with suppress(LockedError):
                    held.confirm()
                most.append(len(holders))
                holders.remove(held)

    threads = [threading.Thread(target=contend) for _ in range(barrier.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(most) == {1}


def test_a_store_that_ignores_conditional_writes_is_refused(storage, monkeypatch):
    monkeypatch.setattr(storage, "create", lambda name, content: storage.write(name, content) or True)
    with pytest.raises(StorageError, match="ignores conditional writes"), Lease(storage):
        pass


def test_a_driver_that_lost_its_lease_writes_nothing(tmp_path, monkeypatch):
    store = create(tiny(), tmp_path, blobs()).store
    monkeypatch.setattr("pbtune.store.study_store.Lease", lambda storage, notify: Lease(storage, notify, ASLEEP))
    with store.driving(), Lease(FolderStorage(tmp_path / "study"), timing=IMPATIENT):
        with pytest.raises(LockedError, match="taken over"):
            store.storage.write("late", b"")
        assert not (tmp_path / "study" / "late").exists()


def test_a_running_driver_of_format_1_is_respected(tmp_path):
    study = create(tiny(), tmp_path, blobs())
    with locked(study.path / "locks" / "driver"):
        assert study.status()["state"] == "running"
        with pytest.raises(pbtune.InputError, match="another pbtune is running"):
            resume(study.path)
    assert resume(study.path).certificate


def test_half_a_renewal_of_a_killed_driver_is_cleaned_up(tmp_path):
    study = create(tiny(), tmp_path, blobs())
    (half := study.path / "locks/lease/.0123.partial").parent.mkdir(parents=True)
    half.touch()
    os.utime(half, (0, 0))
    assert (bool(resume(study.path).certificate), half.exists()) == (True, False)


def test_a_study_needs_no_file_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refuse(errno.ENOSYS))
    assert run(tiny(prior__features="fourier"), tmp_path, blobs()).certificate


def test_of_two_studies_of_one_name_that_start_together_the_second_is_not_published(storage, tmp_path):
    with staging(tmp_path) as first, staging(tmp_path) as second:
        (first / "whose").write_text("first")
        (second / "whose").write_text("second")
        assert [storage.publish_new(each, "study") for each in (first, second)] == [True, False]
    assert (storage.children(""), storage.read("study/whose")) == (["study"], b"first")
