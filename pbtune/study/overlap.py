"""Refuses rows that the study behind a model may have seen: its training rows, its test rows and its groups."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.checks.seen_rows import compare_rows
from pbtune.common.spelling import canonical, counted, listed, quoted
from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Dataset, Schema, with_text_codes
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.encoding import read_annotations
from pbtune.data.texts import Texts
from pbtune.errors import InputError
from pbtune.store.given_certificate import Overlap
from pbtune.study.chosen_rows import check_chosen_on, is_recognised
from pbtune.study.rows_are_new import Doubt

_REMEDY = "No row is dropped for you: certify on rows that were kept back from the study, its test rows included"
_OTHER_ROWS = "Certify on other rows"


@dataclass(frozen=True)
class StudySource:
    """Reads a study's data, from where it was or from where it has moved to."""

    study: StudyCertificateFolder
    moved_to: str | Path | None
    allow_code: bool
    scratch: Path

    @property
    def name(self) -> str:
        return quoted(self.study.certificate.name)

    def read(self) -> Dataset | str:
        """Return the study's data as it is now, or the reason why there is none."""
        try:
            found = self.study.find_data(self.moved_to, self.allow_code, self.scratch)
        except InputError as error:
            return f"its data cannot be read ({error})"
        return found.replace("--data", "--study-data") if isinstance(found, str) else found

    def own_rows(self, found: Dataset | str) -> Dataset | None:
        """Return the very rows that the study read, if they were found, with or without others appended."""
        if isinstance(found, str):
            return None
        stated = self.study.certificate.data
        appended = len(found.targets) - stated.training_rows - stated.test_rows
        if 0 < appended < found.given_training_rows:
            found = _without_last_rows(found, appended)
        return found if found.fingerprint() == stated.sha256 else None

    def groups_by(self, column: str) -> Annotation | None:
        """Return the groups that the rows have by a column which the study itself did not group them by."""
        settings = self.study.spec.data
        roles = {
            key: tuple(each for each in getattr(settings, key) if each != column) for key in ("categorical", "numeric")
        }
        regrouped = copy(self.study)
        regrouped.spec = replace(self.study.spec, data=replace(settings, group=column, group_pattern=None, **roles))  # type: ignore[arg-type]
        found = replace(self, study=regrouped, scratch=self.scratch / "groups").read()
        if isinstance(found, str) or found.groups is None:
            return None
        stated = self.study.certificate.data
        appended = max(0, len(found.targets) - stated.training_rows - stated.test_rows)
        return _without_last_rows(found, appended).groups


def check_overlap(source: StudySource, rows: SourceRows, data: object) -> tuple[Overlap | None, list[Doubt]]:
    """Raise InputError at rows that are surely the study's, and return the doubts that remain.

    `data` is what the rows were read from, which may be the study's own file under another name.
    """
    doubts = list(_doubts_on_chosen_rows(source, rows))
    found = source.read()
    seen = source.own_rows(found)
    if seen is None and source.moved_to is not None and isinstance(found, str):
        raise InputError(f"--study-data {source.moved_to}: {found}")
    if seen is None and isinstance(data, str | Path):
        itself = replace(source, moved_to=data, scratch=source.scratch / "itself")
        if itself.own_rows(itself.read()) is not None:
            raise InputError(f"{data} holds the very rows that the study {source.name} read. {_REMEDY}")
    if seen is None:
        return None, [*doubts, _doubt_without_rows(source, rows, found)]
    equal = compare_rows(seen, _inputs(rows, seen.schema))
    finding = f"{equal.rows:,} of these {counted(len(rows), 'row')} equal a row of the study {source.name}"
    if equal.beyond_chance:
        raise InputError(f"{finding}, which is more than chance explains, so the model has seen them. {_REMEDY}")
    if equal.suspect:
        doubts.append(Doubt(f"{finding}, which chance seldom gives", _OTHER_ROWS))
    doubts += _doubts_on_groups(source, rows, seen)
    return Overlap(study=source.study.certificate.name, study_rows=len(seen.targets), equal_rows=equal.rows), doubts


def _doubt_without_rows(source: StudySource, rows: SourceRows, found: Dataset | str) -> Doubt:
    """Return the doubt that remains without the study's rows.

    Its sample of their hashes may still prove an overlap, which raises InputError.
    """
    home = source.study.study
    if home and (sketch := home.manifest.data.sketch) and is_recognised(sketch, _as_dataset(source.study, rows)):
        raise InputError(f"this data shares rows with the study {source.name}, by their stored hashes. {_REMEDY}")
    if isinstance(found, str):
        reason = f"the data of the study {source.name} is not at hand"
        return Doubt(reason, f"The rows can be compared once it is: {found}")
    reason = f"the data of the study {source.name} has changed since it ran"
    if found.inputs.shape[1:] == (inputs := _as_dataset(source.study, rows).inputs).shape[1:]:
        equal = compare_rows(found, inputs)
        reason += f", and now holds {equal.rows:,} of these {counted(len(rows), 'row')}"
    return Doubt(reason, "To have the rows compared, name a copy of the data as it was with --study-data")


def _doubts_on_groups(source: StudySource, rows: SourceRows, seen: Dataset) -> Iterator[Doubt]:
    own_column = source.study.spec.data.group
    for column in dict.fromkeys(filter(None, (own_column, rows.settings.group))):
        groups = seen.groups if column == own_column else source.groups_by(column)
        if groups is None:
            yield Doubt(f"the rows of the study {source.name} do not name their groups ({column})", _OTHER_ROWS)
        elif rows.grid.find([column]) == [None]:
            reason = f"these rows do not name the groups ({column}) that the study {source.name} has"
            yield Doubt(reason, f"To have the groups compared, add the column {quoted(column)}")
        else:
            fresh = read_annotations(rows.grid, {column: "group"}, rows.settings)[column]
            if column == own_column:
                fresh = fresh.part(source.study.spec.data.group_pattern)
            _refuse_shared_groups(source, column, groups.names, fresh.names)


def _refuse_shared_groups(source: StudySource, column: str, seen: Sequence[str], fresh: Sequence[str]) -> None:
    known = set(map(canonical, seen))
    if shared := [each for each in fresh if canonical(each) in known]:
        raise InputError(
            f"the study {source.name} has rows of {counted(len(shared), 'group')} ({column}) of this data, such as "
            f"{listed(shared, 3)}, so those are not new to the model. {_REMEDY}. If only the names are the same, "
            "give the new groups other names"
        )


def _doubts_on_chosen_rows(source: StudySource, rows: SourceRows) -> Iterator[Doubt]:
    """Yield a doubt if these may be the rows that chose the study's settings. The model owes something to those too."""
    origins = source.study.spec.chosen_on
    if origins and check_chosen_on(origins, _as_dataset(source.study, rows), source.scratch):
        reason = f"these rows cannot be told apart from those that chose the settings of the study {source.name}"
        yield Doubt(reason, "To have them compared, keep the study under `chosen_on` and its data where they were")


def _inputs(rows: SourceRows, schema: Schema) -> np.ndarray:
    return with_text_codes(rows.by_schema(schema), schema)


def _as_dataset(study: StudyCertificateFolder, rows: SourceRows) -> Dataset:
    """Return the rows' inputs as the study would read them, without their targets."""
    schema = study.input_schema(study.certificate.best)
    return Dataset(inputs=_inputs(rows, schema), targets=np.zeros(len(rows), int), schema=schema)


def _without_last_rows(dataset: Dataset, count: int) -> Dataset:
    """Drop the last rows of the source, and keep any test set that follows them."""
    end = dataset.given_training_rows
    kept = np.r_[: end - count, end : len(dataset.targets)]
    groups = dataset.groups and Annotation.of(dataset.groups.names, dataset.groups.codes[kept])
    return replace(
        dataset,
        inputs=dataset.inputs[kept],
        targets=dataset.targets[kept],
        texts=dataset.texts and Texts.of(dataset.texts.at(kept)),
        groups=groups,
        subgroups={name: replace(each, codes=each.codes[kept]) for name, each in dataset.subgroups.items()},
    )
