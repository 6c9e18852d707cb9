"""One study's records, which are the truth about it. Reading them needs neither torch nor the data."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pbtune.errors import DamagedFileError, InputError, LockedError, StorageError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate, Round
from pbtune.store.codec import R
from pbtune.store.records import Document, Manifest, StudyProgress, StudyState, TrialRecord
from pbtune.store.storage import Storage, open_storage

_DRIVER_LOCK = "driver"


class StudyStore(ArtifactStore):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self.location = storage.location
        self.folder_name = self.location.rpartition("/")[2]  # not the manifest's name, once it is copied
        self._held = ExitStack()

    @classmethod
    def open(cls, location: str | Path) -> "StudyStore":
        store = cls(open_storage(location))
        if not store.storage.exists(layout.MANIFEST):
            raise InputError(f"{location} is not a study folder: it has no {layout.MANIFEST}. `pbtune run` makes one.")
        return store

    @cached_property
    def manifest(self) -> Manifest:
        """What `run` froze. Only `resume` insists on its checksum, after naming what differs."""
        return self._required(Manifest, layout.MANIFEST, checked=False)

    def settings(self) -> Document:
        """The frozen settings, with the paths and resources that a resume has changed."""
        settings = dict(self.manifest.settings)
        for key, value in self.progress().moved.items():
            section, name = key.split(".")
            settings[section] = settings[section] | {name: value}
        return settings

    def progress(self) -> StudyProgress:
        return self._required(StudyProgress, layout.PROGRESS)

    def update_progress(self, **changes: Any) -> None:
        known = self.progress()
        if (changed := StudyProgress.model_validate(dict(known) | changes)) != known:
            self.write(layout.PROGRESS, changed)

    def data_bases(self) -> list[Path]:
        """Where the study file's relative paths may start: as they did, or beside a folder that moved."""
        here = self.storage.local_root(layout.GIVEN)
        return [(here / base).resolve() for base in self.progress().bases]

    def state(self) -> StudyState:
        recorded = self.progress().state
        return StudyState.INTERRUPTED if recorded is StudyState.RUNNING and not self._has_driver() else recorded

    def trial(self, number: int) -> TrialRecord | None:
        try:
            return self.read(TrialRecord, layout.trial_file(number))
        except DamagedFileError as error:
            remedy = "restore it from a copy, or delete it to have that one trial run again"
            raise DamagedFileError(error.path, error.reason, remedy) from error

    def trial_numbers(self) -> list[int]:
        return sorted(int(name) for name in self.storage.children(layout.TRIALS) if name.isdecimal())

    def trials(self) -> Iterator[TrialRecord]:
        return (record for record in map(self.trial, self.trial_numbers()) if record is not None)

    def add_trial(self, record: TrialRecord) -> None:
        """Records a new trial, first removing any files that an earlier trial left under its number."""
        self.storage.remove(layout.trial_folder(record.number))
        self.save_trial(record)

    def save_trial(self, record: TrialRecord) -> None:
        self.write(layout.trial_file(record.number), record)

    def rounds(self) -> list[Round]:
        rounds: list[Round] = []
        while stored := self.read(Round, layout.round_file(len(rounds) + 1), manifest=self.manifest):
            rounds.append(stored)
        return rounds

    def save_round(self, record: Round) -> None:
        # A round that a power cut could undo would be drawn again from another winner.
        self.write(layout.round_file(record.round), record, durable=True)

    def certificate(self) -> Certificate | None:
        return self.read(Certificate, f"{layout.BUNDLE}/{layout.CERTIFICATE}", checked=False)

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Makes this process the study's only driver."""
        with self._held:
            try:
                self._held.enter_context(self.storage.lock(_DRIVER_LOCK, timeout=1))
            except LockedError:
                raise InputError(f"another pbtune is running {self.location}; wait for it, or stop it first") from None
            yield

    def release(self) -> None:
        """Ends `driving` early."""
        self._held.close()

    def clean_up(self) -> None:
        """Removes what only a running study needs, and what killed writers left."""
        shutil.rmtree(self.storage.local_root() / layout.CACHE, ignore_errors=True)
        for record in self.trials():
            if record.finished:
                self.storage.remove(layout.checkpoint_file(record.number))
        self.storage.clean_up()

    def _has_driver(self) -> bool:
        try:
            with self.storage.lock(_DRIVER_LOCK, timeout=0):
                return False
        except StorageError as error:
            return isinstance(error, LockedError)

    def _required(self, kind: type[R], name: str, *, checked: bool = True) -> R:
        if (stored := self.read(kind, name, checked=checked)) is None:
            raise StorageError(f"{self.describe(name)} is missing; restore it from a copy of the study")
        return stored


def bases_for(base: Path, study: Path) -> list[str]:
    """How a study at `study` remembers `base`: as it is, and relative to itself in case both move."""
    relative = os.path.relpath(base, study)
    return [relative] if base.is_relative_to(study) else [str(base), relative]
