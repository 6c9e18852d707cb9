"""Runs all the checks on a data set, and says what follows from them: a stop, a narrower statement, or a warning.

A warning alone is right only where the statement beside it is true. Wherever the rows cast doubt on it, the work stops
or the statement is narrowed to the new rows that it does hold for.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from pbtune.checks.columns import count_whole_values, is_shared_identifier, is_time, numbers_the_rows
from pbtune.checks.copies import copied_test_rows, copy_units, repeated_share
from pbtune.checks.dependence import Dependence, dependence_of, likeliest
from pbtune.checks.leaks import Leak, find_leaks
from pbtune.checks.survey import Survey
from pbtune.checks.units import Unit, UnitKind, column_units, stretch_units
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import is_plain_number, listed, quoted, spelt_alike
from pbtune.data.dataset import Clue, Dataset
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError

_MANY_COPIES = 0.04  # of the rows have an equal one
_MOST_NUMBERED_CLASSES = 200
_LIST_OF_TEXTS = re.compile(r"""\[(['"]).*\1,? ?\1.*\1\]""")  # as pandas and JSON write one into a cell
_DRAWN_ALIKE = "drawn as these were"
_REPEATING = "that repeat the known rows as often as those do each other"
_KEYS_OF_A_STUDY = ("data.group", "data.copies: drop", "data.independent: true")
_OPTIONS_OF_CERTIFY = ("--group", "--set data.copies=drop", "--set data.independent=true")


@dataclass
class Findings:
    """What the checks found.

    Attributes:
        warnings: What a reader of the certificate should know, the reader's own warnings included.
        limits: Phrases that follow "new rows", and say which of them a certificate can speak for.
        objection: Why nothing should be certified until the user has said what a new row is.
    """

    warnings: list[Caveat]
    limits: list[str] = field(default_factory=list)
    objection: str | None = None

    @property
    def population(self) -> str | None:
        """Say which new rows a certificate is about. Return None if they are any from the same source."""
        return ", and ".join(dict.fromkeys(self.limits)) or None

    def warn(self, id: WarningId, text: str, limit: str | None = None) -> None:
        self.warnings.append(Caveat(id, text))
        if limit:
            self.limits.append(limit)

    def refuse_dependent_rows(self) -> None:
        if self.objection:
            raise InputError(self.objection)


def examine(
    dataset: Dataset, settings: DataSettings, errors: np.ndarray | None = None, *, inputs_are_known: bool = True
) -> Findings:
    """Check the training rows.

    `errors` are those of a model that exists already, row by row. Where only its outputs are known, any column may or
    may not have been an input, and none is warned of as one.
    """
    findings = Findings([*dataset.warnings, *_label_warnings(dataset.schema.classes), *_category_warnings(dataset)])
    if dataset.population:  # a built-in set says itself what its rows stand for
        return replace(findings, limits=[dataset.population])
    survey = Survey.of(dataset, errors)
    identifiers = [clue for clue in survey.clues if clue.is_input and numbers_the_rows(clue)]
    survey = replace(survey, identifiers=frozenset(clue.column.name for clue in identifiers if not is_time(clue)))

    found, copied_share = [], 0.0
    for unit in chain(column_units(survey), stretch_units(survey), copy_units(survey)):
        found.append(dependence_of(survey, unit))
        if unit.kind is UnitKind.COPY:
            copied_share = float(unit.mates(survey.groups).any(axis=1).mean())
    dependence = likeliest([each for each in found if each])

    if settings.independent:
        findings.limits.append(_DRAWN_ALIKE)
    else:
        findings.objection = _objection(dependence, survey, settings) if dependence else _split_group(dataset, settings)
    if dependence:
        findings.limits.append(_covered_rows(dependence.unit, survey))
    elif copied_share >= _MANY_COPIES:  # they give little away, and may be chance after all
        findings.limits.append(_REPEATING)
    if settings.copies == "drop":
        findings.limits.append("with any copies among them counted once")
    if not inputs_are_known:
        clues = tuple(replace(clue, is_input=False) for clue in survey.clues)
        survey = replace(survey, columns=(), clues=clues, identifiers=frozenset())
    _warn_of_columns(findings, survey, dependence.unit if dependence else None)
    if shared := copied_test_rows(survey, dataset):
        text = f"{shared:,} of {dataset.given_test_rows:,} test rows are copies of training rows, so the test risk"
        findings.warn(WarningId.DUPLICATE_TEST_ROWS, f"{text} will look too good. Remove them from the test set.")
    return findings


def _label_warnings(classes: tuple[str, ...] | None) -> list[Caveat]:
    """Warn of classes that may be one class, several labels for a row, or a quantity."""
    if classes is None:
        return []
    warnings = []
    if alike := spelt_alike(classes):
        text = f"The labels {listed(alike)} count as different classes. If they are one class, spell them alike."
        warnings.append(Caveat(WarningId.SIMILAR_LABELS, text))
    if joined := _joined_labels(classes):
        text = (
            f"Labels such as {listed(joined, 3)} look like several labels for a row. A row can have only one, so each "
            "combination counts as a class. To predict them apart, make a yes-or-no column and a study for each."
        )
        warnings.append(Caveat(WarningId.SEVERAL_LABELS, text))
    if len(classes) > _MOST_NUMBERED_CLASSES and all(map(is_plain_number, classes)):
        numbered = float(classes[-1]) - float(classes[0]) < 2 * len(classes)
        if not numbered:
            text = (
                f"The target's {len(classes):,} different numbers each count as a class. "
                "To predict a quantity, set task: regression."
            )
            warnings.append(Caveat(WarningId.NUMBERS_AS_CLASSES, text))
    return warnings


def _joined_labels(classes: tuple[str, ...]) -> list[str]:
    """Return the labels that are lists of texts, or that join other labels as `a|b` joins `a` and `b`."""
    known = {name.strip("[]") for name in classes}
    joined = []
    for name in classes:
        parts = {part.strip() for part in re.split("[,;|]", name.strip("[]"))}
        is_decimal = re.fullmatch(r"\d+,\d+", name) is not None
        if _LIST_OF_TEXTS.fullmatch(name) or (len(parts) > 1 and parts <= known and not is_decimal):
            joined.append(name)
    return joined


def _category_warnings(dataset: Dataset) -> list[Caveat]:
    """Warn of one category under two spellings. Warnings are stored, so they name rows, and no values."""
    warnings = []
    for position, sets in dataset.similar_categories.items():
        rows = np.array([np.argmax(dataset.inputs[:, position] == code) for code in sets[0][:2]])
        first, second = np.sort(dataset.in_source(rows)) + 1
        text = (
            f"Column {quoted(dataset.schema.columns[position].name)} has categories that differ only in their "
            f"spelling, as in data rows {first:,} and {second:,}, and count as different ones. `pbtune check` lists "
            "them. If they are one, spell them alike."
        )
        warnings.append(Caveat(WarningId.SIMILAR_CATEGORIES, text))
    return warnings


def _objection(found: Dependence, survey: Survey, settings: DataSettings) -> str:
    """Say which rows give each other away, with the two losses and the three ways on."""
    unit, is_study = found.unit, survey.errors is None
    group_key, copies_key, independent_key = _KEYS_OF_A_STUDY if is_study else _OPTIONS_OF_CERTIFY
    group, copies = "names the column that says which rows belong together", "if equal rows are artefacts"
    if unit.kind is UnitKind.STRETCH:
        mates = f"its neighbours in the order of {quoted(unit.clue.column.name) if unit.clue else 'the rows'}"
        cause = "That looks like a series, which cannot be certified for its future; or like runs of one person's rows."
    elif unit.clue:
        mates = f"the rows that share its {_unit_name(unit)}"
        cause = "That looks like a person, a device or the like, and a bound would be far too low for a new one."
        group = f"{_group_setting(unit)} certifies for new ones"
        if is_study:
            group_key += ":"
        elif unit.pattern:
            group_key = "data.group, set with --set to"
        if settings.group:
            group += f", in place of {quoted(settings.group)}"
    else:
        mates = "its copies" if unit.kind is UnitKind.COPY else "its near-copies"
        cause = "A bound would count one observation as several, and be far too low for a row that is really new."
        if survey.identifiers:
            copies += f", with {listed(sorted(survey.identifiers))} under data.ignore"
        if found.part and is_study:
            copies += "; for a rare class, prior.class_weights replaces oversampling"
    among = f", on the rows{found.part}" if found.part else ""
    lines = [
        f"the rows give each other away. Predicting a row's {found.predicted} from the other rows has a loss of "
        f"{found.loss_with:.3f} with {mates}, and {found.loss_without:.3f} without them{among}.",
        f"{cause} Say what a new row is:",
        f"- {group_key} {group}.",
        f"- {copies_key} keeps one of each, {copies}.",
        f"- {independent_key} certifies only for new rows {_covered_rows(unit, survey)}.",
    ]
    return "\n".join(lines)


def _unit_name(unit: Unit) -> str:
    assert unit.clue is not None
    name = quoted(unit.clue.column.name)
    if unit.pattern is None:
        return name
    return f"beginning of {name}" if unit.pattern.startswith("^(") else f"part of {name}"


def _group_setting(unit: Unit) -> str:
    """Write the unit as the YAML value of `data.group`."""
    assert unit.clue is not None
    column, pattern = ("'" + text.replace("'", "''") + "'" for text in (unit.clue.column.name, unit.pattern or ""))
    return column if unit.pattern is None else f"{{column: {column}, pattern: {pattern}}}"


def _covered_rows(unit: Unit, survey: Survey) -> str:
    """Say which new rows a bound does hold for. It is stored, so it names no value.

    Equal rows share every value and often lie together, so they may be what the unit's effect really comes from.
    """
    if unit.kind is UnitKind.STRETCH:
        covered = "from within the same stretch of the series, not from after it"
    elif unit.clue is None:
        return "that repeat or nearly repeat the known rows as often as those do each other"
    elif unit.pattern is None:
        covered = _same_values(unit.clue)
    else:
        covered = f"whose {_unit_name(unit)} is one that occurs here"
    return f"{covered}, and {_REPEATING}" if repeated_share(survey) >= _MANY_COPIES else covered


def _same_values(clue: Clue) -> str:
    return f"with these same {count_whole_values(clue.values):,} values of {quoted(clue.column.name)}"


def _split_group(dataset: Dataset, settings: DataSettings) -> str | None:
    """Object to one group under two spellings, which would be split like two."""
    if dataset.groups is None or not (alike := spelt_alike(dataset.groups.names)):
        return None
    return (
        f"the groups {listed(alike, 3)} of {quoted(settings.group or '')} differ only in their spelling. If they are "
        "one, spell them alike. If they are two, set data.independent: true"
    )


def _warn_of_columns(findings: Findings, survey: Survey, unit: Unit | None) -> None:
    """Give each column at most one warning, and narrow the statement wherever it could otherwise be false."""
    own_unit = unit.clue.column.name if unit and unit.clue else None
    leaks = find_leaks(_one_of_each_unit(survey, unit))
    _warn_of_leaks(findings, leaks, survey)
    for clue in survey.clues:
        name = clue.column.name
        if name in leaks:
            continue
        if is_time(clue):
            _warn_of_time(findings, clue)
        elif name == own_unit:
            continue
        elif name in survey.identifiers and not clue.is_free_text:
            text = f"Column {quoted(name)} looks like an identifier, which says nothing about new rows."
            limit = f"whose {quoted(name)} is in the same range" if clue.column.kind == "number" else None
            findings.warn(WarningId.IDENTIFIER_COLUMN, f"{text} Add it to data.ignore.", limit)
        elif survey.groups is None and is_shared_identifier(clue):
            text = (
                f"Column {quoted(name)} looks like an identifier that rows share. To certify for a new person or "
                "device, name it as data.group."
            )
            findings.warn(WarningId.SHARED_IDENTIFIER, text, _same_values(clue))
        if clue.is_free_text:
            text = (
                f"Column {quoted(name)} looks like free text, but is read as a category, so the network cannot use "
                f"what it says. To have a pretrained encoder read it, write `text: [{quoted(name)}]` under `data`. If "
                "it holds names or addresses, add it to data.ignore, or name it as data.group if rows share them."
            )
            findings.warn(WarningId.FREE_TEXT, text)


def _warn_of_time(findings: Findings, clue: Clue) -> None:
    """Narrow the statement to a time column's period, and warn if the column is an input.

    Ignoring a time does not cover the future, so only the advice depends on whether it is an input.
    """
    findings.limits.append(f"from the same period ({quoted(clue.column.name)})")
    if clue.is_input:
        text = (
            f"Column {quoted(clue.column.name)} looks like a time. The network has seen none of its later values, and "
            "nothing can be certified for a future that differs. If it is not needed, add it to data.ignore."
        )
        findings.warn(WarningId.TIME_COLUMN, text)


def _one_of_each_unit(survey: Survey, unit: Unit | None) -> Survey:
    """Keep one row of each unit or group.

    What is the same for all the rows of a person has only one chance to match their target.
    """
    if unit and unit.clue and unit.kind is not UnitKind.STRETCH:
        return survey.one_of_each(unit.clue.values, survey.targets)
    return survey if survey.groups is None else survey.one_of_each(survey.groups, survey.targets)


def _warn_of_leaks(findings: Findings, leaks: dict[str, Leak], survey: Survey) -> None:
    """Warn of the columns that give the target away.

    Columns that give the same away in the same way share one warning.
    """
    for leak in dict.fromkeys(leaks.values()):
        names = [name for name, each in leaks.items() if each == leak]
        columns = f"Column {listed(names)} gives" if len(names) == 1 else f"The columns {listed(names, 3)} give"
        what = "the target"
        if survey.classes and leak.classes and len(survey.classes) > 2:
            marked = listed([survey.classes[each] for each in leak.classes], 3)
            what = f"{len(leak.classes)} of the {len(survey.classes)} classes ({marked})"
        text = (
            f"{columns} {what} away {leak.kind.value}. If that is not known before the target is, add "
            f"{'it' if len(names) == 1 else 'them'} to data.ignore."
        )
        findings.warn(WarningId.TARGET_COPY, text, f"in which {listed(names, 3)} would tell as much as here")
