"""Writes `data/preprocessing.py` as ONNX nodes, which turn raw columns or pixels into what the network takes.

An ONNX graph can only match text against RE2 patterns. Those here follow `common/spelling.py` and
`data/tables/cells.py`, and owe nothing to how any row was spelt.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from pbtune.common.spelling import BOOLEAN_DIGITS, canonical, folded, is_plain_number, tidy
from pbtune.data.categories import MISSING_CATEGORY, CategoryStep
from pbtune.data.conform import DTYPES
from pbtune.data.dataset import Schema
from pbtune.data.pooling import LARGEST
from pbtune.data.preprocessing import FARTHEST, ArrayStep, NumberStep, Preprocessing
from pbtune.data.settings import DataSettings
from pbtune.data.tables.cells import USUAL_MISSING
from pbtune.export.graph_builder import GraphBuilder

_PADDING = r"[\x00\t-\r \x{85}\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}\x{feff}]*"
_ALIKE = {" ": r"[ \x{a0}\x{2007}\x{2009}\x{202f}]", "\n": r"(?:\r\n?|\n)"}
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d:\d\d)(?:\.(\d+))?([+-]\d{4})?)?")


def category_pattern(text: str) -> str:
    """Return a pattern that matches the spellings of a `canonical` text."""
    if is_plain_number(text):
        return _padded(_number(text))
    if text in ("true", "false"):
        return _padded([f"(?i:{text})"])
    if moment := _MOMENT.fullmatch(text):
        return _padded([_moment(*moment.groups(""))])
    return _padded(map(_literal, dict.fromkeys([text, unicodedata.normalize("NFD", text)])))


def folded_pattern(text: str) -> str:
    """Return a pattern that matches the spellings of all texts that are `folded` as this `canonical` one is."""
    plain = folded(text)
    if booleans := [word for word, digit in BOOLEAN_DIGITS.items() if digit == plain]:
        return "|".join(map(category_pattern, [plain, *booleans]))
    if is_plain_number(text) or _MOMENT.fullmatch(text):
        return category_pattern(text)
    # RE2 folds one letter at a time, so it does not know that a sharp s is ss.
    spellings = dict.fromkeys([text, plain, plain.replace("ss", "\u00df")])
    return f"(?i:{'|'.join(map(category_pattern, spellings))})"


def gap_pattern(declared: tuple[str, ...] | None) -> str:
    """Return a pattern that matches what is read as missing, given `data.missing`."""
    if declared is None:
        return _padded(["", *(f"(?i:{_literal(each)})" for each in USUAL_MISSING)])
    spellings, numbers = [tidy(each) for each in declared], []
    for whole, _, fraction in (canonical(each).partition(".") for each in spellings if is_plain_number(each)):
        numbers.append(f"{whole}[.,]{fraction}0*" if fraction else rf"{whole}(?:[.,]0{{1,2}}|\.0+)?")
    return _padded(["", *map(_literal, spellings), *numbers])


def _number(text: str) -> list[str]:
    if text == "0":
        return [r"[+-]?(?:0+(?:\.0*)?|\.0+)"]
    sign, (whole, _, fraction) = "-" if text.startswith("-") else r"\+?", text.lstrip("-").partition(".")
    digits = f"{sign}0*{whole.lstrip('0')}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0*)?")
    printed = repr(float(text))  # such as 1e-05
    return [digits, *([_literal(printed)] if canonical(printed) == text else [])]


def _moment(day: str, time: str, fraction: str, zone: str) -> str:
    if not time:
        return rf"{_literal(day)}(?:[T ]00:00:00(?:\.0+)?)?"
    utc = "|Z" if zone == "+0000" else ""
    zones = f"(?:{_literal(zone[:3])}:?{zone[3:]}{utc})" if zone else ""
    return f"{_literal(day)}[T ]{time}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?") + zones


def _literal(text: str) -> str:
    return "".join(_ALIKE.get(each, each if each.isalnum() else rf"\x{{{ord(each):x}}}") for each in text)


def _padded(patterns: Iterable[str]) -> str:
    return f"{_PADDING}(?:{'|'.join(patterns)}){_PADDING}"


_ARRAY_NAMES = {"images": "pixels", "array": "values", "tokens": "tokens"}

Places = list[tuple[int, int]]  # of each input in a block: its column's position, and its rank among that column's


def input_names(schema: Schema) -> list[str]:
    return [column.name for column in schema.columns] or [_ARRAY_NAMES[schema.kind]]


def add_inputs(
    graph: GraphBuilder, preprocessing: Preprocessing, settings: DataSettings, categories: Mapping[float, str]
) -> str:
    """Declare the graph's inputs, and return the network's. `categories` has the text of each category's code."""
    schema = preprocessing.schema
    if schema.kind == "table":
        return _table(graph, preprocessing, settings, categories)
    rows = graph.input(_ARRAY_NAMES[schema.kind], DTYPES[schema.kind], schema.shape)
    if schema.kind == "images":
        return graph.op("Div", graph.cast(rows, np.float32), graph.constant(schema.white, np.float32))
    for step in preprocessing.steps:
        assert isinstance(step, ArrayStep)
        rows = graph.cast(_scaled(graph, graph.cast(rows, np.float64), step.center, step.scale), np.float32)
    return rows


def _table(
    graph: GraphBuilder, preprocessing: Preprocessing, settings: DataSettings, categories: Mapping[float, str]
) -> str:
    """Declare a table's columns as inputs, and return them as the network takes them.

    All numbers go through one set of nodes, which a wide table needs. The last node puts the inputs in order.
    """
    blocks: list[tuple[str, Places]] = []
    numbers: dict[int, NumberStep] = {}
    for position, (column, step) in enumerate(zip(preprocessing.schema.columns, preprocessing.steps, strict=True)):
        graph.input(column.name, np.float32 if column.kind == "number" else object, [1])
        if isinstance(step, CategoryStep):
            block = _one_hot(graph, column.name, step, categories, settings.missing)
            blocks.append((block, [(position, each) for each in range(step.width)]))
        else:
            assert isinstance(step, NumberStep)
            numbers[position] = step
    if numbers:
        blocks += _numbers(graph, preprocessing.schema, numbers, settings.missing)
    places = [place for _, own in blocks for place in own]
    joined = graph.op("Concat", *(graph.cast(block, np.float32) for block, _ in blocks), axis=1)
    return graph.columns(joined, sorted(range(len(places)), key=places.__getitem__))


def _one_hot(
    graph: GraphBuilder, name: str, step: CategoryStep, categories: Mapping[float, str], missing: tuple[str, ...] | None
) -> str:
    is_gap = graph.op("RegexFullMatch", name, pattern=gap_pattern(missing))
    in_any_spelling, matches = set(step.by_folded.values()), []
    for code in step.codes:
        if code == MISSING_CATEGORY:
            matches.append(is_gap)
        else:
            pattern_of = folded_pattern if code in in_any_spelling else category_pattern
            matches.append(graph.op("RegexFullMatch", name, pattern=pattern_of(categories[code])))
    stands_for_gap = graph.constant([code == MISSING_CATEGORY for code in step.codes], bool)
    return graph.op("And", graph.op("Concat", *matches, axis=1), graph.op("Equal", is_gap, stands_for_gap))


def _numbers(
    graph: GraphBuilder, schema: Schema, steps: Mapping[int, NumberStep], missing: tuple[str, ...] | None
) -> list[tuple[str, Places]]:
    positions, fitted = list(steps), list(steps.values())
    given = graph.op("Concat", *(schema.columns[each].name for each in positions), axis=1)
    is_gap = graph.op("IsNaN", given)
    for value in _numbers_among(missing or ()):
        is_gap = graph.op("Or", is_gap, graph.op("Equal", given, graph.constant(value, np.float32)))
    filled = graph.op("Where", is_gap, graph.constant([each.fill for each in fitted]), _as_decimal(graph, given))
    blocks: list[tuple[str, Places]] = []
    if plain := [at for at, each in enumerate(fitted) if each.center is None]:
        clipped = graph.clip(graph.columns(filled, plain), float(np.finfo(np.float32).max))
        blocks.append((clipped, [(positions[at], 0) for at in plain]))
    if scaled := [at for at, each in enumerate(fitted) if each.center is not None]:
        center, scale = [fitted[at].center for at in scaled], [fitted[at].scale for at in scaled]
        blocks.append(
            (_scaled(graph, graph.columns(filled, scaled), center, scale), [(positions[at], 0) for at in scaled])
        )
    if flagged := [at for at, each in enumerate(fitted) if each.flag]:
        blocks.append((graph.columns(is_gap, flagged), [(positions[at], 1) for at in flagged]))
    bins = [(at, *ends) for at, each in enumerate(fitted) for ends in pairwise(each.edges)]
    if bins:
        columns, lower, upper = map(np.array, zip(*bins, strict=True))
        share = graph.op(
            "Div", graph.op("Sub", graph.columns(filled, columns), graph.constant(lower)), graph.constant(upper - lower)
        )
        places = [(positions[at], 2 + order) for order, at in enumerate(columns)]
        blocks.append((graph.op("Clip", share, graph.constant(0.0), graph.constant(1.0)), places))
    return blocks


def _as_decimal(graph: GraphBuilder, numbers: str) -> str:
    """Return, in float64, the decimal of seven digits that each float32 stands for, if there is one.

    The study read -122.23, and float32 holds -122.230003. In a narrow bin, that is enough to change decisions.
    """
    exact, ten = graph.cast(numbers, np.float64), graph.constant(np.log(10), np.float32)
    exponent = graph.op("Floor", graph.op("Div", graph.op("Log", graph.op("Abs", numbers)), ten))
    places = graph.op("Sub", graph.constant(6.0), graph.cast(exponent, np.float64))
    # Up to 10^22, a power of ten is exact.
    power = graph.op("Pow", graph.constant(10.0), graph.op("Clip", places, graph.constant(0.0), graph.constant(22.0)))
    decimal = graph.op("Div", graph.op("Round", graph.op("Mul", exact, power)), power)
    return graph.op("Where", graph.op("Equal", graph.cast(decimal, np.float32), numbers), decimal, exact)


def _numbers_among(spellings: Sequence[str]) -> list[float]:
    """Return the spellings that are numbers, such as -999, which floats still hold where the study read a gap."""
    values = []
    for text in spellings:
        with suppress(ValueError, FloatingPointError), np.errstate(over="raise"):
            values.append(float(np.float32(text)))
    return values


def _scaled(graph: GraphBuilder, values: str, center: Any, scale: Any) -> str:
    centered = graph.op("Sub", graph.clip(values, LARGEST), graph.constant(center))
    return graph.clip(graph.op("Div", centered, graph.constant(scale)), FARTHEST)
