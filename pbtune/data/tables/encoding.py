"""From a grid to a data set: the training table sets the schema, and other tables follow it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pbtune.common.spelling import counted, listed, quoted, tidy
from pbtune.data.annotations import Annotation, Named
from pbtune.data.dataset import Column, Schema, with_texts
from pbtune.data.dialect import Notation
from pbtune.data.labels import class_positions, label_type_of, ordered_classes
from pbtune.data.new_rows import FittedSchema
from pbtune.data.preprocessing import NumberStep
from pbtune.data.settings import DataSettings
from pbtune.data.tables import columns as kinds
from pbtune.data.tables.cells import Cells, read_cells, read_stacked, with_boolean_digits
from pbtune.data.tables.frames import FRAME, with_class_names
from pbtune.data.tables.grid import Grid
from pbtune.data.tables.notation import Numbers, decimal_marks, shown_mark, unsettled
from pbtune.data.tables.refusals import CategoryReader, Causes
from pbtune.data.tables.text_columns import describe_texts, read_text_column
from pbtune.errors import InputError, SettingError

NOT_A_TARGET = "a regression's target must be: correct it, or set task: classification"
_NOT_A_NUMBER = "correct it, or list it under data.missing"
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average|mean", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Encoded:
    schema: Schema
    inputs: np.ndarray
    targets: np.ndarray  # empty where they were not asked for
    describers: list[Callable[[np.ndarray | None], str]]  # for each column, a note on these rows or on all
    remarks: list[str]  # the notes that are the same for any rows
    texts: np.ndarray  # strings, for each row and text column
    spellings: np.ndarray  # of all categories, as `data/categories.py` describes
    categories: dict[int, Cells]  # by their positions in the schema
    notations: dict[str, Notation]

    def notes(self, rows: np.ndarray | None = None) -> list[str]:
        """Say how each column was read, from these rows alone or from all."""
        return [describe(rows) for describe in self.describers] + self.remarks

    @property
    def raw_rows(self) -> np.ndarray:
        return with_texts(self.inputs, self.texts, self.schema) if self.schema.text_positions else self.inputs


def encode_training(grid: Grid, settings: DataSettings, *, regression: bool) -> Encoded:
    target, roles = _declared_roles(grid, settings, regression)
    if not regression:
        grid = with_class_names(grid, target)
    causes = Causes()
    features, columns = list[Cells | Numbers](), list[Column]()
    unused = {target} | {each for each, role in roles.items() if role in ("ignore", "group", "id", "index")}
    positions = [each for each in range(len(grid.names)) if each not in unused]
    stacked = read_stacked(grid, positions, settings.missing)
    for position in positions:
        role = roles.get(position)
        with causes.noted(grid.names[position]):
            cells = stacked.get(position) or read_cells(grid, position, settings.missing, as_numbers=role == "numeric")
            if position > 0:
                kinds.refuse_stray_cells(cells)
            numbers = None if role in ("categorical", "text") else Numbers(cells)
            if numbers is not None and role == "numeric":
                kinds.require_numbers(numbers, _NOT_A_NUMBER)
            if numbers is not None and kinds.holds_numbers(numbers):
                features.append(_usable(numbers, settings.decimal))
                columns.append(Column(cells.name, "number"))
            else:
                features.append(cells)
                columns.append(Column(cells.name, "text" if role == "text" else "category"))
    if not features and not causes.errors:
        raise InputError(f"{grid.origin} has no column besides the target; check data.ignore and data.separator")
    with causes.noted(grid.names[0]):
        refuse_summary_row(grid)
    with causes.noted(grid.names[target]):
        labels = _read_targets(grid, target, settings, regression)
        origin = f"{grid.origin}, column {quoted(labels.name)}"
        classes = None if regression else ordered_classes(labels.texts.to_pylist(), origin)
    causes.refuse(grid)
    if classes and (declared := grid.class_names.get(target)):
        classes = tuple(name for name in dict.fromkeys(map(tidy, declared)) if name in classes)
    schema = Schema(
        kind="table",
        shape=(len(features),),
        classes=classes,
        columns=tuple(columns),
        target=labels.name,
        label_type=label_type_of(classes, is_text=kinds.holds_texts(labels)),
    )
    encoded = _encode(schema, features, labels, settings.decimal, is_hint=False)
    words = {"ignore": "ignored", "id": "names the rows", "index": "skipped, as the index that pandas stored"}
    others = [f"{grid.names[each]}: {words[role]}" for each, role in roles.items() if role in words]
    return replace(encoded, remarks=encoded.remarks + others)


def encode_by_schema(grid: Grid, schema: Schema, settings: DataSettings, *, with_target: bool) -> Encoded:
    categories = CategoryReader(schema)
    encoded = _encode_piece(grid, schema, settings, categories, with_target=with_target)
    categories.refuse_strays(grid)
    return encoded


def encode_pieces(grids: Iterable[Grid], schema: Schema, settings: DataSettings) -> Iterator[np.ndarray]:
    """Yield the raw rows of each piece of one table. The last comes only if the whole table is accepted."""
    categories, grids = CategoryReader(schema), iter(grids)
    grid = next(grids, None)
    while grid is not None:
        rows = _encode_piece(grid, schema, settings, categories, with_target=False).raw_rows
        if (following := next(grids, None)) is None:
            categories.refuse_strays(grid)
        grid = following
        yield rows


def _encode_piece(
    grid: Grid, schema: Schema, settings: DataSettings, categories: CategoryReader, *, with_target: bool
) -> Encoded:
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
    features, labels, causes = list[Cells | Numbers](), None, Causes()
    stacked = read_stacked(grid, positions[: len(schema.columns)], settings.missing)
    fitted = schema.numbers if isinstance(schema, FittedSchema) else {}
    for place, (column, position) in enumerate(zip(schema.columns, positions, strict=False)):
        with causes.noted(column.name):
            is_number = column.kind == "number"
            cells = stacked.get(position) or read_cells(grid, position, settings.missing, as_numbers=is_number)
            if place in fitted and fitted[place].is_boolean:
                cells = with_boolean_digits(cells)
            features.append(Numbers(cells) if is_number else cells)
            if isinstance(features[-1], Numbers):
                kinds.require_numbers(features[-1], "the training table has numbers there: correct or empty the cell")
    if with_target:
        with causes.noted(names[-1]):
            refuse_summary_row(grid)
            grid = with_class_names(grid, positions[-1], schema.classes or ())
            labels = _read_targets(grid, positions[-1], settings, schema.classes is None)
    causes.refuse(grid)
    encoded = _encode(schema, features, labels, settings.decimal, is_hint=True)
    if not settings.rules.keeps_dialect and settings.decimal is None and not with_target:
        _refuse_guessed_mark(features, fitted)
    categories.read(encoded.inputs, encoded.spellings, encoded.categories)
    return encoded


def _refuse_guessed_mark(features: list[Cells | Numbers], fitted: dict[int, NumberStep]) -> None:
    """Refuse a guessed decimal mark in a column whose training values may have had thousands.

    Reader 1 takes 2.500 for 2.5.
    """
    numbers = {position: each for position, each in enumerate(features) if isinstance(each, Numbers)}
    small = {position for position, step in fitted.items() if step.stays_below(1000)}
    large = [each for position, each in numbers.items() if position not in small]
    if unsettled(list(numbers.values())) and (doubt := unsettled(large)):
        raise InputError(f"this study kept no record of its decimal mark. {doubt}")


def _usable(numbers: Numbers, decimal: str | None) -> Numbers:
    """Refuse now what is wrong whatever the other columns hold."""
    if decimal is not None:
        decimal_marks([numbers], decimal, is_hint=False)
    if numbers.cells.plain_values is None:
        numbers.values(shown_mark(numbers))
    return numbers


def _read_targets(grid: Grid, position: int, settings: DataSettings, regression: bool) -> Cells:
    labels = read_cells(grid, position, settings.missing, as_numbers=regression)
    kinds.require_targets(labels)
    if regression:
        kinds.require_numbers(Numbers(labels), NOT_A_TARGET)
    return labels


def read_annotations(
    grid: Grid, named: Named, settings: DataSettings, *, is_test: bool = False
) -> dict[str, Annotation]:
    """Read the named columns. A test table needs no ids, since none of its rows is sealed."""
    annotations = {}
    for name, key in named.items():
        if key == "data.id" and is_test:
            annotations[name] = Annotation((), np.full(len(grid.row_numbers), -1))
            continue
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
    for role in ("ignore", "categorical", "numeric", "text"):
        for position in grid.require(f"data.{role}", getattr(settings, role)):
            name = grid.names[position]
            if position == target and role != ("numeric" if regression else "categorical"):
                raise SettingError(f"data.{role}", name, "is the target, whose kind `task` decides; remove it here")
            if roles.setdefault(position, role) != role:
                raise SettingError(f"data.{role}", name, f"is also under data.{roles[position]}; keep one")
    for role, column in (("id", settings.id), ("group", settings.group)):
        for position in grid.require(f"data.{role}", [column] if column else []):
            if position == target:
                raise SettingError(f"data.{role}", column, "is also the target")
            if roles.get(position) in ("categorical", "numeric", "text"):
                raise SettingError(f"data.{role}", column, f"is no input; remove it from data.{roles[position]}")
            roles[position] = role
    declared = grid.declared
    if not settings.rules.heeds_types:  # reader 1 never had a DataFrame's index
        declared = {each: role for each, role in declared.items() if role == "index" and grid.origin == FRAME}
    return target, {each: role for each, role in declared.items() if each != target} | roles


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
    marks = dict(zip(numeric, decimal_marks(numeric, decimal, is_hint=is_hint), strict=True))
    notations = {each.cells.name: each.notation(mark) for each, mark in marks.items()}

    first = features[0].cells if isinstance(features[0], Numbers) else features[0]
    inputs = np.empty((len(first.which), len(features)))
    texts, spellings, categories = [np.empty((len(inputs), 0), object)], [np.empty((0, 3))], {}
    describers: list[Callable[[np.ndarray | None], str]] = []

    def note(cells: Cells, describe: Callable[[Cells], str], role: str = "") -> None:
        describers.append(lambda rows: f"{cells.name}: {role}{describe(cells if rows is None else cells.at(rows))}")

    for position, feature in enumerate(features):
        if isinstance(feature, Numbers):
            inputs[:, position] = feature.values(marks[feature])
            note(feature.cells, partial(kinds.describe_numbers, notation=notations[feature.cells.name]))
        elif schema.columns[position].kind == "text":
            column, inputs[:, position] = read_text_column(feature)
            texts.append(column)
            note(feature, describe_texts)
        else:
            spellings.append(kinds.spellings_of(feature))
            inputs[:, position] = np.where(feature.is_missing, np.nan, spellings[-1][:, 0])[feature.which]
            note(feature, kinds.describe_categories)
            categories[position] = feature
    targets, remarks = np.empty(0), []
    if labels is not None and schema.classes is None:
        targets = numeric[-1].values(marks[numeric[-1]])
        note(labels, partial(kinds.describe_numbers, notation=notations[labels.name]), "target, ")
    elif labels is not None and schema.classes is not None:
        targets = class_positions(labels.texts.to_pylist(), labels.which, schema.classes, labels.locate)
        remarks = [f"{labels.name}: target, {counted(len(schema.classes), 'label')}: {listed(schema.classes)}"]
    return Encoded(
        schema=schema,
        inputs=inputs,
        targets=targets,
        texts=np.column_stack(texts),
        spellings=np.concatenate(spellings),
        categories=categories,
        describers=describers,
        remarks=remarks,
        notations=notations,
    )
