"""One study's records, which are the truth about it. Reading them needs neither torch nor the data."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pbtune.common.atomic import PARTIAL
from pbtune.errors import InputError, LockedError, StorageError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate, Round
from pbtune.store.codec import R
from pbtune.store.disk import is_locked
from pbtune.store.estimates import Estimate
from pbtune.store.forwarding import ForwardingStorage, Guard
from pbtune.store.lease import Lease, is_held
from pbtune.store.locations import is_bucket, open_storage
from pbtune.store.records import Document, Manifest, StudyProgress, StudyState, TrialRecord
from pbtune.store.storage import Storage

KEPT_OUTPUT = 200_000  # characters
_LONGEST_RENEWAL = 2.0  # seconds


class StudyStore(ArtifactStore):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self.location = storage.location
        self.folder_name = self.location.rpartition("/")[2]  # not the manifest's name, once it is copied
        self._held = ExitStack()
        self._unguarded = storage
        self._guard: Guard | None = None

    @classmethod
    def open(cls, location: str | Path) -> "StudyStore":
        store = cls(open_storage(location))
        if not store.storage.exists(layout.MANIFEST):
            location = store.location if is_bucket(location) else location
            raise InputError(f"{location} is not a study folder: it has no {layout.MANIFEST}. `pbtune run` makes one.")
        return store

    @cached_property
    def manifest(self) -> Manifest:
        """Return what `run` froze. Only `resume` insists on its checksum, after naming what differs."""
        return self.required(Manifest, layout.MANIFEST, checked=False)

    def settings(self) -> Document:
        """Return the frozen settings, with the paths and resources that a resume has changed."""
        settings = dict(self.manifest.settings)
        for key, value in self.progress().moved.items():
            section, name = key.split(".")
            settings[section] = settings[section] | {name: value}
        return settings

    def progress(self) -> StudyProgress:
        return self.required(StudyProgress, layout.PROGRESS)

    def update_progress(self, **changes: Any) -> None:
        known = self.progress()
        if (changed := StudyProgress.model_validate(dict(known) | changes)) != known:
            self.write(layout.PROGRESS, changed)

    def data_bases(self) -> list[Path]:
        """Return where the study file's relative paths may start: as they did, or beside a folder that moved."""
        here = self.storage.local_root(layout.GIVEN)
        return [(here / base).resolve() for base in self.progress().bases]

    def state(self) -> StudyState:
        recorded = self.progress().state
        if recorded is StudyState.RUNNING and not (is_held(self.storage) or self._has_format_1_driver()):
            return StudyState.INTERRUPTED
        return recorded

    def trial(self, number: int) -> TrialRecord | None:
        remedy = "restore it from a copy, or delete it to have that one trial run again"
        return self.read_or_advise(TrialRecord, layout.trial_file(number), remedy)

    def trial_numbers(self) -> list[int]:
        return sorted(int(name) for name in self.storage.children(layout.TRIALS) if name.isdecimal())

    def trials(self) -> Iterator[TrialRecord]:
        return (record for record in map(self.trial, self.trial_numbers()) if record is not None)

    def add_trial(self, record: TrialRecord) -> None:
        """Record a new trial, first removing any files that an earlier trial left under its number."""
        self.storage.remove(layout.trial_folder(record.number))
        self.save_trial(record)

    def save_trial(self, record: TrialRecord) -> None:
        self.write(layout.trial_file(record.number), record)

    def output(self, number: int) -> str:
        """Return the end of what a trial has printed, over all its attempts."""
        return (self.storage.read(layout.output_file(number)) or b"").decode(errors="replace")

    def add_output(self, number: int, text: str) -> None:
        kept = (self.output(number) + text)[-KEPT_OUTPUT:]
        self.storage.write(layout.output_file(number), kept.encode(errors="backslashreplace"))

    def has_read_bound_rows(self) -> bool:
        """Tell whether a trial may have measured anything on them."""
        return self.progress().bound_rows_read or bool(self.rounds()) or any(each.curve for each in self.trials())

    def replace_manifest(self, manifest: Manifest) -> None:
        self.write(layout.MANIFEST, manifest, durable=True)
        self.manifest = manifest

    def rounds(self) -> list[Round]:
        rounds: list[Round] = []
        while stored := self.read(Round, layout.round_file(len(rounds) + 1), manifest=self.manifest):
            rounds.append(stored)
        return rounds

    def save_round(self, record: Round) -> None:
        # A round that a power cut or a second writer could undo would be drawn again from another winner.
        name = layout.round_file(record.round)
        if record.results is not None:
            self.write(name, record, durable=True)
        elif not self.create(name, record, durable=True):
            raise StorageError(f"{self.describe(name)} was written meanwhile, and stands")

    def certificate(self) -> Certificate | None:
        """Return the certificate as it is stored. What is shown to users comes from `certificate/current.py`."""
        return self.read(Certificate, f"{layout.CERTIFICATE_FOLDER}/{layout.CERTIFICATE}")

    def estimate(self) -> Estimate | None:
        return self.read(Estimate, f"{layout.NETWORK_FOLDER}/{layout.ESTIMATE}")

    @property
    def result_folder(self) -> str:
        """Return the name of the folder that holds the study's networks."""
        return layout.CERTIFICATE_FOLDER if self.manifest.is_certified else layout.NETWORK_FOLDER

    def result(self) -> Certificate | Estimate | None:
        """Return what the study has ended with, as it is stored."""
        return self.certificate() if self.manifest.is_certified else self.estimate()

    @property
    def workspace(self) -> Storage:
        return open_storage(self.location.rpartition("/")[0] or "/")

    @contextmanager
    def driving(self, notify: Callable[[str], None] = lambda text: None) -> Iterator[None]:
        """Make this process the study's only writer. Afterwards this store refuses all, so no late thread writes."""
        plain = self._unguarded
        with self._held:
            try:
                if self._has_format_1_driver():
                    raise LockedError("an earlier release")
                lease = self._held.enter_context(Lease(plain, notify))
            except LockedError as holder:
                remedy = "wait for it, or stop it first"
                raise InputError(f"another pbtune is running {self.location} ({holder}); {remedy}") from None
            self._guard = Guard(plain, lease, notify)
            self.storage = ForwardingStorage(self._guard, self.location)
            yield

    @property
    def in_outage(self) -> bool:
        """Tell whether the driver is waiting for its bucket to answer."""
        return self._guard is not None and self._guard.in_outage

    def release(self) -> None:
        """End `driving` early."""
        self._held.close()

    def clean_up(self) -> None:
        """Remove what only a running study needs, and what killed writers left."""
        root = self.storage.local_root()
        self.storage.remove(layout.CACHE)
        shutil.rmtree(root / layout.CACHE, ignore_errors=True)
        for record in self.trials():
            if record.finished:
                self.storage.remove(layout.checkpoint_file(record.number))
        for leftover in root.rglob(f".*{PARTIAL}"):
            with suppress(FileNotFoundError):
                is_lease = leftover.relative_to(root).parts[0] == layout.LOCKS  # which is being renewed meanwhile
                if not is_lease or time.time() - leftover.stat().st_mtime > _LONGEST_RENEWAL:
                    leftover.unlink()

    def _has_format_1_driver(self) -> bool:
        return is_locked(self.storage.local_root() / layout.LOCKS / "driver")

    def required(self, kind: type[R], name: str, *, checked: bool = True) -> R:
        if (stored := self.read(kind, name, checked=checked)) is None:
            raise StorageError(f"{self.describe(name)} is missing; restore it from a copy of the study")
        return stored


def studies_in(workspace: Storage) -> list[StudyStore]:
    """Return a workspace's studies, by name."""
    folders = (workspace.below(name) for name in workspace.children("") if not name.startswith("."))
    return [StudyStore(each) for each in folders if each.exists(layout.MANIFEST)]


def bases_for(base: Path, study: Path) -> list[str]:
    """Return how a study at `study` remembers `base`: as it is, and relative to itself in case both move."""
    relative = os.path.relpath(base, study)
    return [relative] if base.is_relative_to(study) else [str(base), relative]
