"""Refuses rows that the study behind a model has seen: its training rows, its test rows and its groups."""

from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from pbtune.bundle.read import Bundle
from pbtune.bundle.verify import find_data
from pbtune.caveats import Caveat, WarningId
from pbtune.data.annotations import Annotation
from pbtune.data.copies import compare_rows
from pbtune.data.dataset import Dataset, with_text_codes
from pbtune.data.spelling import canonical, counted, listed, quoted
from pbtune.data.tables.encoding import read_annotations
from pbtune.errors import InputError
from pbtune.given.source_rows import SourceRows
from pbtune.store.given_certificate import Overlap
from pbtune.study.chosen_rows import check_chosen_on

_REMEDY = "No row is dropped for you: certify on rows that were kept back from the study, its test rows included"


def check_overlap(
    study: Bundle, rows: SourceRows, moved_to: str | Path | None, *, allow_code: bool, scratch: Path
) -> tuple[Overlap | None, list[Caveat]]:
    """Raises InputError at an overlap. What could not be compared, or leaves a doubt, gets a warning."""
    warnings = _check_chosen_on(study, rows, scratch)
    name, dataset = quoted(study.certificate.name), _study_rows(study, moved_to, allow_code, scratch / "study")
    if isinstance(dataset, str):
        if moved_to is not None:
            raise InputError(f"--study-data {moved_to}: {dataset}")
        text = (
            f"It was not checked that these rows are apart from those of the study {name}, because {dataset}. If the "
            "study saw any of them, or any of their groups, the certificate may be false."
        )
        return None, [*warnings, Caveat(WarningId.OVERLAP_NOT_CHECKED, text)]
    equal = compare_rows(dataset, with_text_codes(rows.by_schema(dataset.schema), dataset.schema))
    found = f"{equal.rows:,} of these {counted(len(rows), 'row')} equal a row of the study {name}"
    if equal.beyond_chance:
        raise InputError(f"{found}, which is more than chance explains, so the model has seen them. {_REMEDY}")
    if equal.suspect:
        text = f"{found}. That may be chance; but if they are copies, the certificate may be false."
        warnings.append(Caveat(WarningId.POSSIBLE_OVERLAP, text))
    for column in dict.fromkeys(filter(None, (study.spec.data.group, rows.settings.group))):
        own = column == study.spec.data.group
        seen = dataset.groups if own else _other_groups(study, column, moved_to, allow_code, scratch / "groups")
        if seen is None or rows.grid.find([column]) == [None]:
            text = f"The groups ({column}) were not compared with those of the study {name}: one side lacks them."
            warnings.append(Caveat(WarningId.OVERLAP_NOT_CHECKED, text))
            continue
        known, fresh = set(map(canonical, seen.names)), read_annotations(rows.grid, {column: "group"}, rows.settings)
        if shared := [each for each in fresh[column].names if canonical(each) in known]:
            raise InputError(
                f"the study {name} has rows of {counted(len(shared), 'group')} ({column}) of this data, such as "
                f"{listed(shared, 3)}, so those are not new to the model. {_REMEDY}. If only the names are the same, "
                "give the new groups other names"
            )
    return Overlap(study=study.certificate.name, study_rows=len(dataset.targets), equal_rows=equal.rows), warnings


def _check_chosen_on(study: Bundle, rows: SourceRows, scratch: Path) -> list[Caveat]:
    """The model also owes something to the rows that chose its study's settings."""
    if not study.spec.chosen_on:
        return []
    schema = study.input_schema(study.certificate.best)
    inputs = with_text_codes(rows.by_schema(schema), schema)
    dataset = Dataset(inputs=inputs, targets=np.zeros(len(inputs), int), schema=schema)
    return check_chosen_on(study.spec.chosen_on, dataset, scratch)


def _study_rows(study: Bundle, moved_to: str | Path | None, allow_code: bool, scratch: Path) -> Dataset | str:
    """All the study's rows, or the reason why they are not at hand."""
    try:
        dataset = find_data(study, moved_to, allow_code, scratch)
    except InputError as error:
        return f"its data cannot be read ({error})"
    if isinstance(dataset, str):
        return dataset.replace("--data", "--study-data")
    is_same = dataset.fingerprint() == study.certificate.data.sha256
    return dataset if is_same else "the data is not what the study read: its hash differs"


def _other_groups(
    study: Bundle, column: str, moved_to: str | Path | None, allow_code: bool, scratch: Path
) -> Annotation | None:
    """The groups that the study's rows have by a column which the study itself did not group them by."""
    settings = study.spec.data
    roles = {
        key: tuple(each for each in getattr(settings, key) if each != column) for key in ("categorical", "numeric")
    }
    regrouped = copy(study)
    regrouped.spec = replace(study.spec, data=replace(settings, group=column, **roles))  # type: ignore[arg-type]
    try:
        dataset = find_data(regrouped, moved_to, allow_code, scratch)
    except InputError:
        return None
    return None if isinstance(dataset, str) else dataset.groups
