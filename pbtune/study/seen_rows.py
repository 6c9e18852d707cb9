"""Refuses rows that a model's study has read, or that chose a study file's settings.

Where rows cannot be compared there is a doubt. It stops `certify`, unless the user states that the rows are new.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.adapters.given_model import UNNAMED_STUDY
from pbtune.certificate.study_folder import StudyFolder
from pbtune.checks.cell_hashes import decoded
from pbtune.checks.footprints import Finder
from pbtune.common.caveats import Assumption, AssumptionId
from pbtune.common.spelling import counted, listed, quoted
from pbtune.config.chosen_on import ChosenOn
from pbtune.data.dataset import Dataset
from pbtune.data.inventory import Inventory
from pbtune.data.seal import Sides, name_hashes
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.encoding import read_annotations
from pbtune.errors import InputError, PbtuneError
from pbtune.store.given_certificate import Overlap
from pbtune.store.ledger import RowHashes
from pbtune.store.study_store import StudyStore
from pbtune.study.known_rows import hashes_from_data, hashes_of, own_rows, stored_hashes

_REMEDY = "No row is dropped for you: certify on rows that were kept back from the study, its test rows included"


@dataclass(frozen=True)
class Doubt:
    reason: str  # it goes into the certificate, so it names no path and no value of a row
    remedy: str


def refuse_chosen_rows(
    origins: Sequence[ChosenOn], cells: Inventory, groups: Sequence[str], scratch: Path, dataset: Dataset | None = None
) -> list[str]:
    """Refuse the rows that chose some settings, since K counts only the one prior that was kept.

    Return the names of the studies whose rows could not be compared.
    """
    finder, unknown = Finder(cells), []
    for position, origin in enumerate(origins):
        name, hashes = Path(origin.study).name, _hashes_of_origin(origin, scratch / f"chosen-on-{position}")
        footprint = hashes.whole if hashes else origin.read_footprint()
        if footprint is None and dataset and dataset.fingerprint() == origin.sha256:  # all that format 2 left to go by
            raise InputError(_chosen(f"this is the data of the study {name}"))
        if footprint is None:
            unknown.append(name)
        elif finder.overlap(footprint).rows:
            raise InputError(_chosen(f"this data shares rows with the study {name}"))
        if hashes and (shared := _shared_groups(decoded(hashes.groups), groups)):
            renaming = "if only the names are the same, give the new groups other names"
            raise InputError(_chosen(f"groups such as {listed(shared, 3)} ({renaming}) are also in the study {name}"))
    return unknown


def _hashes_of_origin(origin: ChosenOn, scratch: Path) -> RowHashes | None:
    with suppress(PbtuneError, OSError):
        if origin.study and (store := StudyStore.open(origin.study)).manifest.data.sha256 == origin.sha256:
            return hashes_of_study(store, scratch)
    return None


def hashes_of_study(store: StudyStore, scratch: Path) -> RowHashes | None:
    """Return the footprints that a study stored; or for formats 1 and 2 those of its data, if that is at hand."""
    if hashes := stored_hashes(store):
        return hashes
    hashes, is_exact = hashes_from_data(store, scratch)
    return hashes if is_exact else None


def _chosen(finding: str) -> str:
    return (
        f"chosen_on: {finding}, whose rows chose these settings. A certificate on such rows could be false: give other "
        "data (to `run`, as --set data.source=PATH). On those rows, `pbtune unseal` certifies that study's winner"
    )


@dataclass(frozen=True)
class ModelStudy:
    """The study that a given model came from, and where its data is now if that has moved."""

    folder: StudyFolder[Any]
    moved_to: str | Path | None
    allow_code: bool
    scratch: Path

    def refuse_its_rows(self, rows: SourceRows, cells: Inventory, data: object) -> tuple[Overlap | None, list[Doubt]]:
        """Raise InputError at rows that the study has read, and return what was compared and the doubts that remain.

        `data` is what the rows were read from, which may be the study's own file under another name.
        """
        doubts, name, spec = list[Doubt](), quoted(self.folder.record.name), self.folder.spec
        if refuse_chosen_rows(spec.chosen_on, cells, (), self.scratch):
            reason = f"these rows cannot be told apart from those that chose the settings of the study {name}"
            doubts.append(Doubt(reason, "To have them compared, keep the study under `chosen_on` where it was"))
        hashes = stored_hashes(self.folder.study) if self.folder.study else None
        if hashes is None:
            if isinstance(sides := self.read(), Doubt):
                if isinstance(data, str | Path) and self._is_its_source(data):
                    raise InputError(f"{data} holds the very rows that the study {name} read. {_REMEDY}")
                return None, [*doubts, sides]
            hashes = hashes_of(sides, spec.standing.salt)
        training = hashes.whole if spec.standing.opening else hashes.open or hashes.whole
        finder, read = Finder(cells), [each for each in (training, hashes.test) if each]
        holds_all = finder.overlap(hashes.whole).in_order
        if count := training.rows if holds_all else sum(finder.overlap(each).rows for each in read):
            found = f"about {min(count, len(rows)):,} of these {counted(len(rows), 'row')} are rows of the study {name}"
            raise InputError(f"{found}, which is more than chance explains, so the model has seen them. {_REMEDY}")
        doubts += self._doubts_on_groups(rows, hashes)
        return Overlap(study=self.folder.record.name, study_rows=sum(each.rows for each in read)), doubts

    def _is_its_source(self, data: str | Path) -> bool:
        with suppress(InputError):
            return not isinstance(replace(self, moved_to=data, scratch=self.scratch / "itself").read(), Doubt)
        return False

    def read(self) -> Sides | Doubt:
        """Read the very rows that the study read."""
        name = quoted(self.folder.record.name)
        try:
            found = self.folder.find_source(self.moved_to, self.allow_code, self.scratch)
        except InputError as error:
            found = f"its data cannot be read ({error})"
        if isinstance(found, str):
            found = found.replace("--data", "--study-data")
            if self.moved_to is not None:
                raise InputError(f"--study-data {self.moved_to}: {found}")
            return Doubt(
                f"the data of the study {name} is not at hand", f"The rows can be compared once it is: {found}"
            )
        remedy = "To have the rows compared, name a copy of the data as it was with --study-data"
        changed = Doubt(f"the data of the study {name} has changed since it ran", remedy)
        return own_rows(found, self.folder.record.data) or changed

    def _doubts_on_groups(self, rows: SourceRows, hashes: RowHashes) -> Iterator[Doubt]:
        name, own = quoted(self.folder.record.name), self.folder.spec.data
        for column in dict.fromkeys(filter(None, (own.group, rows.settings.group))):
            seen = decoded(hashes.groups) if column == own.group else self._groups_by(column)
            if seen is None:
                yield Doubt(
                    f"the rows of the study {name} do not name their groups ({column})", "Certify on other rows"
                )
            elif rows.grid.find([column]) == [None]:
                reason = f"these rows do not name the groups ({column}) that the study {name} has"
                yield Doubt(reason, f"To have the groups compared, add the column {quoted(column)}")
            else:
                fresh = read_annotations(rows.grid, {column: "group"}, rows.settings)[column]
                fresh = fresh.part(own.group_pattern) if column == own.group else fresh
                if shared := _shared_groups(seen, fresh.names):
                    raise InputError(
                        f"the study {name} has rows of {counted(len(shared), 'group')} ({column}) of this data, such "
                        f"as {listed(shared, 3)}, so those are not new to the model. {_REMEDY}. If only the names are "
                        "the same, give the new groups other names"
                    )

    def _groups_by(self, column: str) -> np.ndarray | None:
        """Hash the groups that the study's rows have by a column which the study itself did not group them by."""
        if isinstance(own := self.read(), Doubt):
            return None
        spec, regrouped = self.folder.spec, copy(self.folder)
        roles = {key: tuple(set(getattr(spec.data, key)) - {column}) for key in ("categorical", "numeric")}
        data = replace(spec.data, group=column, group_pattern=None, **roles)  # type: ignore[arg-type]
        regrouped.spec = replace(spec, data=data, standing=replace(spec.standing, salt=None))
        with suppress(InputError):
            if not isinstance(found := regrouped.find_source(self.moved_to, self.allow_code, self.scratch / "by"), str):
                return replace(found.source, limit=len(own.source)).group_hashes(~own.is_sealed | own.is_opening)
        return None


def _shared_groups(seen: np.ndarray, names: Sequence[str]) -> list[str]:
    is_shared = np.isin(name_hashes(names), seen)
    return [name for name, shared in zip(names, is_shared, strict=True) if shared]


def doubts_on_origin(origin: str | None, compared: str | None) -> list[Doubt]:
    """Doubt a model that says it is from another study than the one whose rows were compared. Both go by name."""
    if origin is None or origin == compared or (origin == UNNAMED_STUDY and compared):
        return []
    if origin == UNNAMED_STUDY:
        reason = "the model is one of pbtune's, and no study's rows were compared"
    else:
        reason = f"the model comes from the study {quoted(origin)}, whose rows were not compared"
    return [Doubt(reason, "To have them compared, name the model's study with --study")]


def settled(doubts: Sequence[Doubt], *, rows_are_new: bool) -> list[Assumption]:
    """Return the user's statement as an assumption, if one is needed. Raise InputError if she has not made it."""
    if not doubts:
        return []
    reasons = "; and ".join(each.reason for each in doubts)
    if not rows_are_new:
        remedies = ". ".join(dict.fromkeys(each.remedy for each in doubts))
        raise InputError(
            f"the model may have seen these rows, which would make its certificate false: {reasons}.\n{remedies}.\n"
            "Or, if you know that none of these rows and none of their groups went into the model, state that with "
            "--rows-are-new (in Python, rows_are_new=True). The certificate then says that it rests on your word"
        )
    text = (
        "As the user states, none of these rows and none of their groups went into the model's study. pbtune could "
        f"not rule that out: {reasons}."
    )
    return [Assumption(AssumptionId.ROWS_ARE_NEW, text)]
