"""Tells from a column's name and values whether it is a time, numbers the rows, or names their subjects."""

import re

import numpy as np

from pbtune.checks.survey import FEWEST_ROWS, without_gaps
from pbtune.data.dataset import Clue

_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_SUBJECT_WORDS = {
    *("animal", "author", "client", "customer", "device", "household", "participant", "patient", "person"),
    *("session", "speaker", "subject", "user", "writer"),
}
_NUMBER_WORDS = {"no", "nr", "num", "number", "name"}
_DATE_WORDS = {"date", "datetime", "timestamp"}
_TIME_WORDS = {"time", "ts", "at", "epoch", "year", "month", "week", "day"}


def is_called_identifier(name: str) -> bool:
    """Tell whether a name is like `store_id`, `patient` or `subject no`."""
    words = _words(name)
    rest = words - _NUMBER_WORDS
    return bool(words & _IDENTIFIER_WORDS) or (len(rest) == 1 and rest <= _SUBJECT_WORDS)


def is_called_row_name(name: str) -> bool:
    """Tell whether a name is like `id`, `visit_no` or `order number`."""
    return is_called_identifier(name) or bool(_words(name) & (_NUMBER_WORDS - {"name"} | {"key", "index"}))


def is_time(clue: Clue) -> bool:
    """Tell whether a column holds dates, or numbers that its name and their order or size show to be times."""
    words = _words(clue.column.name)
    if clue.column.kind != "number" or not words & (_DATE_WORDS | _TIME_WORDS):
        return clue.is_date
    present = without_gaps(clue.values)
    if len(present) < FEWEST_ROWS or present.min() == present.max():
        return False
    is_unix_time = any(5e8 * unit < present.min() and present.max() < 3e9 * unit for unit in (1, 1e3))
    return bool(words & _DATE_WORDS) or is_unix_time or _is_sorted(present)


def numbers_the_rows(clue: Clue) -> bool:
    """Tell whether nearly every row has a value of its own, and those are no measurements."""
    column, start = clue.column, without_gaps(clue.values[:1000])
    if column.kind == "text" or count_whole_values(start) <= 0.5 * len(start):  # which rules most columns out quickly
        return False
    present = without_gaps(clue.values)
    distinct = count_whole_values(present)
    if len(present) < FEWEST_ROWS or distinct <= 0.9 * len(present):
        return False
    if column.kind == "category" or _words(column.name) & _IDENTIFIER_WORDS:
        return True
    is_dense = present.max() < present.min() + 1.5 * distinct
    is_index = column.name.startswith("Unnamed: ") or column.name in ("index", "level_0")  # as pandas saves one
    return distinct == len(present) and bool(is_dense or is_index or _is_sorted(present))


def is_shared_identifier(clue: Clue) -> bool:
    """Tell whether a column is called an identifier, and has many values that each stand in several rows."""
    if not is_called_identifier(clue.column.name):
        return False
    present = without_gaps(clue.values)
    return 8 <= count_whole_values(present) <= 0.9 * len(present)


def count_whole_values(values: np.ndarray) -> int:
    """Count the different values if all are whole numbers or the codes of texts. Return 0 for any others."""
    present = without_gaps(values)
    return 0 if (np.floor(present) < present).any() else len(np.unique(present))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())
