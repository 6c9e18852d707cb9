"""From a grid to a data set: the training table sets the schema, and other tables follow it."""

import re
from dataclasses import dataclass

import numpy as np

from pbtune.data.annotations import Annotation, Named
from pbtune.data.dataset import Column, Schema
from pbtune.data.labels import class_positions, ordered_classes
from pbtune.data.settings import DataSettings
from pbtune.data.spelling import counted, listed, quoted
from pbtune.data.tables import columns as kinds
from pbtune.data.tables.cells import Cells, read_cells
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.notation import Numbers, decimal_marks
from pbtune.errors import InputError, SettingError

_NOT_A_NUMBER = "correct it, or list it under data.missing"
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average|mean", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Encoded:
    schema: Schema
    inputs: np.ndarray
    targets: np.ndarray  # empty where they were not asked for
    notes: list[str]  # a line for each of the schema's columns, then one for the target
    dates: list[str]
    decimal: str | None


def encode_training(grid: Grid, settings: DataSettings, *, regression: bool) -> Encoded:
    target, roles = _declared_roles(grid, settings, regression)
    features: list[Cells | Numbers] = []
    for position in range(len(grid.names)):
        role = roles.get(position)
        if position == target or role in ("ignore", "group"):
            continue
        cells = read_cells(grid, position, settings.missing)
        if position > 0:
            _refuse_stray_cells(cells)
        numbers = None if role == "categorical" else Numbers(cells)
        if numbers is not None and role == "numeric":
            kinds.require_numbers(numbers, _NOT_A_NUMBER)
        features.append(numbers if numbers is not None and kinds.holds_numbers(numbers) else cells)
    if not features:
        raise InputError(f"{grid.origin} has no column besides the target; check data.ignore and data.separator")
    refuse_summary_row(grid)
    labels = read_cells(grid, target, settings.missing)
    kinds.require_targets(labels)
    origin = f"{grid.origin}, column {quoted(labels.name)}"
    schema = Schema(
        kind="table",
        shape=(len(features),),
        classes=None if regression else ordered_classes(labels.texts.to_pylist(), origin),
        columns=tuple(
            Column(feature.cells.name, "number") if isinstance(feature, Numbers) else Column(feature.name, "category")
            for feature in features
        ),
        target=labels.name,
    )
    encoded = _encode(schema, features, labels, settings.decimal, is_hint=False)
    encoded.notes.extend(f"{grid.names[position]}: ignored" for position in roles if roles[position] == "ignore")
    return encoded


def encode_by_schema(grid: Grid, schema: Schema, settings: DataSettings, *, with_target: bool) -> Encoded:
    names = [column.name for column in schema.columns] + [schema.target or ""]
    found = dict(zip(names, grid.find(names), strict=True))
    needed = names if with_target else names[:-1]
    if absent := [name for name in needed if found[name] is None]:
        raise InputError(
            f"{grid.origin} lacks {listed(absent)}, which the training table has. {grid.suggest(absent[0])}"
        )
    positions = [position for name in needed if (position := found[name]) is not None]
    if len(set(positions)) < len(positions):
        raise InputError(f"{grid.origin} must name its columns exactly as in training: {listed(needed, 20)}")
    cells = [read_cells(grid, position, settings.missing) for position in positions]
    features: list[Cells | Numbers] = []
    for column, column_cells in zip(schema.columns, cells, strict=False):
        features.append(Numbers(column_cells) if column.kind == "number" else column_cells)
        if isinstance(features[-1], Numbers):
            kinds.require_numbers(features[-1], "the training table has numbers there: correct or empty the cell")
    if with_target:
        refuse_summary_row(grid)
        kinds.require_targets(cells[-1])
    return _encode(schema, features, cells[-1] if with_target else None, settings.decimal, is_hint=True)


def read_annotations(grid: Grid, named: Named, settings: DataSettings) -> dict[str, Annotation]:
    annotations = {}
    for name, key in named.items():
        cells = read_cells(grid, grid.require(key, [name])[0], settings.missing)
        if key == "data.group" and cells.is_missing.any():
            count = counted(cells.rows(cells.is_missing), "row")
            raise SettingError(
                key, name, f"{cells.first(cells.is_missing)} is a missing group ({count} in all); fill it in"
            )
        texts = [
            "" if missing else text for text, missing in zip(cells.texts.to_pylist(), cells.is_missing, strict=True)
        ]
        annotations[name] = Annotation.of(texts, cells.which)
    return annotations


def _declared_roles(grid: Grid, settings: DataSettings, regression: bool) -> tuple[int, dict[int, str]]:
    if settings.target is None:
        problem = f"name the column to predict. {grid.origin} has {listed(grid.names, 20)}"
        raise SettingError("data.target", None, problem)
    [target] = grid.require("data.target", [settings.target])
    roles: dict[int, str] = {}
    for role in ("ignore", "categorical", "numeric"):
        for position in grid.require(f"data.{role}", getattr(settings, role)):
            name = grid.names[position]
            if position == target and role != ("numeric" if regression else "categorical"):
                raise SettingError(f"data.{role}", name, "is the target, whose kind `task` decides; remove it here")
            if roles.setdefault(position, role) != role:
                raise SettingError(f"data.{role}", name, f"is also under data.{roles[position]}; keep one")
    for position in grid.require("data.group", [settings.group] if settings.group else []):
        if position == target or roles.get(position) in ("categorical", "numeric"):
            problem = (
                "is also the target" if position == target else f"is no input; remove it from data.{roles[position]}"
            )
            raise SettingError("data.group", settings.group, problem)
        roles[position] = "group"
    return target, roles


def _refuse_stray_cells(cells: Cells) -> None:
    """A few values under no name are a remark in the margin, or rows shifted by a stray separator."""
    if cells.name.startswith("Unnamed: ") and 0 < 2 * cells.rows(~cells.is_missing) < len(cells.which):
        raise InputError(
            f"{cells.first(~cells.is_missing)} stands in a column that has no name; clear the cell, name the "
            f"column, or add {quoted(cells.name)} to data.ignore"
        )


def refuse_summary_row(grid: Grid) -> None:
    try:
        cells = read_cells(grid, 0, ())
    except InputError:  # an ignored column may hold anything
        return
    last = int(cells.which[-1])
    if cells.counts[last] == 1 and _SUMMARY.fullmatch(text := cells.texts[last].as_py()):
        raise InputError(
            f"{cells.locate(-1)}: {quoted(text)} looks like a summary of the rows above it; remove the row, "
            "or move it up if it is an observation"
        )


def _encode(
    schema: Schema,
    features: list[Cells | Numbers],
    labels: Cells | None,
    decimal: str | None,
    *,
    is_hint: bool,
) -> Encoded:
    numeric = [feature for feature in features if isinstance(feature, Numbers)]
    if labels is not None and schema.classes is None:
        numeric.append(Numbers(labels))
        kinds.require_numbers(numeric[-1], "a regression's target must be: correct it, or set task: classification")
    marks = dict(zip(numeric, decimal_marks(numeric, decimal, is_hint=is_hint), strict=True))

    first = features[0].cells if isinstance(features[0], Numbers) else features[0]
    inputs = np.empty((len(first.which), len(features)))
    notes, dates = [], []
    for position, feature in enumerate(features):
        if isinstance(feature, Numbers):
            inputs[:, position] = feature.values(marks[feature] or ".")
            notes.append(f"{feature.cells.name}: {kinds.describe_numbers(feature.cells, marks[feature])}")
        else:
            codes = kinds.distinct_codes(feature)
            inputs[:, position] = codes[feature.which]
            notes.append(f"{feature.name}: {kinds.describe_categories(feature, codes)}")
            dates += [feature.name] if kinds.holds_dates(feature) else []

    targets = np.empty(0)
    if labels is not None and schema.classes is None:
        targets = numeric[-1].values(marks[numeric[-1]] or ".")
        notes.append(f"{labels.name}: target, {kinds.describe_numbers(labels, marks[numeric[-1]])}")
    elif labels is not None and schema.classes is not None:
        targets = class_positions(labels.texts.to_pylist(), labels.which, schema.classes, labels.locate)
        notes.append(f"{labels.name}: target, {counted(len(schema.classes), 'label')}: {listed(schema.classes)}")
    used = {mark for mark in marks.values() if mark is not None}
    only_mark = used.pop() if len(used) == 1 else None
    return Encoded(schema=schema, inputs=inputs, targets=targets, notes=notes, dates=dates, decimal=only_mark)
