"""The study folder's own files. Reading them needs neither torch nor the data."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import Timeout

from pbtune.config.document import Document, overridden
from pbtune.errors import DamagedFileError, InputError, StorageError
from pbtune.store.files import PARTIAL, flush, locked, read_json, write_json, writing
from pbtune.store.records import TrialRecord
from pbtune.trial.events import trial_folder

MANIFEST = "study.json"
SETTINGS = "study.yaml"
ENDED = ("complete", "failed")


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.cache = self.path / "cache"
        self.bundle = self.path / "certificate"
        self.figures = self.path / "figures"
        self._held = ExitStack()

    @classmethod
    def open(cls, path: str | Path) -> "StudyFolder":
        folder = cls(Path(path))
        if not (folder.path / MANIFEST).is_file():
            raise InputError(f"{path} is not a study folder: it has no {MANIFEST}. `pbtune run` makes one.")
        return folder

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """What `run` froze. Only `resume` insists on its checksum, after naming what differs."""
        return self._required(MANIFEST, sealed=False)

    def settings(self) -> Document:
        """The frozen settings, with the paths and resources that a resume has changed."""
        return overridden(self.manifest["settings"], self.progress().get("moved", {}))

    def progress(self) -> dict[str, Any]:
        """The budget, the last known state, and where the data and MLflow were last."""
        return self._required("progress.json")

    def update_progress(self, **changes: Any) -> None:
        known = read_json(self.path / "progress.json") or {}
        if known | changes != known:
            write_json(self.path / "progress.json", known | changes)

    def data_bases(self) -> list[Path]:
        """Where the study file's relative paths may start: as they did, or beside a folder that moved."""
        return [(self.path / base).resolve() for base in self.progress()["bases"]]

    def remember_base(self, base: Path, final_path: Path | None = None) -> None:
        here = final_path or self.path
        relative = os.path.relpath(base, here)
        self.update_progress(bases=[relative] if base.is_relative_to(here) else [str(base), relative])

    def state(self) -> str:
        recorded = self.progress()["state"]
        return recorded if recorded in ENDED or self._has_driver() else "interrupted"

    def trial(self, number: int) -> TrialRecord | None:
        try:
            stored = read_json(self.path / trial_folder(number) / "trial.json")
        except DamagedFileError as error:
            remedy = "restore it from a copy, or delete it to have that one trial run again"
            raise DamagedFileError(error.path, error.reason, remedy) from error
        return None if stored is None else TrialRecord(**stored)

    def trial_numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.path.glob("trials/*") if path.name.isdecimal())

    def trials(self) -> Iterator[TrialRecord]:
        return (record for record in map(self.trial, self.trial_numbers()) if record is not None)

    def add_trial(self, record: TrialRecord) -> None:
        """Whatever lies under this number belonged to other settings."""
        shutil.rmtree(self.path / trial_folder(record.number), ignore_errors=True)
        self.save_trial(record)

    def save_trial(self, record: TrialRecord) -> None:
        write_json(self.path / trial_folder(record.number) / "trial.json", asdict(record))

    def rounds(self) -> list[dict[str, Any]]:
        rounds: list[dict[str, Any]] = []
        while stored := read_json(self.round_folder(len(rounds) + 1) / "round.json"):
            rounds.append(stored)
        return rounds

    def round_folder(self, number: int) -> Path:
        return self.path / "rounds" / f"{number:03d}"

    def save_round(self, record: dict[str, Any]) -> None:
        folder = self.round_folder(record["round"])
        write_json(folder / "round.json", record)
        with writing(folder):
            # A round that a power cut could undo would be drawn again from another winner.
            for each in (folder, folder.parent, self.path):
                flush(each)

    def certificate(self) -> dict[str, Any] | None:
        return read_json(self.bundle / "certificate.json", sealed=False)

    @contextmanager
    def driving(self) -> Iterator[None]:
        with self._held:
            try:
                self._held.enter_context(locked(self.path / "locks" / "driver", timeout=1))
            except Timeout:
                raise InputError(f"another pbtune is running {self.path}; wait for it, or stop it first") from None
            yield

    def release(self) -> None:
        """Ends `driving` early."""
        self._held.close()

    def tidy(self) -> None:
        """Removes what only a running study needs, and what killed writers left."""
        shutil.rmtree(self.cache, ignore_errors=True)
        for leftover in (*self.path.rglob(f".*{PARTIAL}"), *self.path.glob("trials/*/checkpoint.*")):
            leftover.unlink(missing_ok=True)

    def _has_driver(self) -> bool:
        try:
            with locked(self.path / "locks" / "driver", timeout=0):
                return False
        except Timeout:
            return True
        except StorageError:
            return False

    def _required(self, name: str, *, sealed: bool = True) -> dict[str, Any]:
        stored = read_json(self.path / name, sealed=sealed)
        if stored is None:
            raise StorageError(f"{self.path / name} is missing; restore it from a copy of the study")
        return stored
