"""What kind each column is, and its cells as numbers."""

import numpy as np
import pyarrow as pa

from pbtune.common.spelling import all_spelt_alike, canonical, counted, folded, listed, quoted
from pbtune.data.categories import KINDS, MISSING_CATEGORY
from pbtune.data.dataset import category_code
from pbtune.data.dialect import Notation
from pbtune.data.tables.cells import Cells, matches
from pbtune.data.tables.notation import MARK_NAMES, Numbers
from pbtune.errors import InputError

_DIGITS = "[+\\-\u2212]?[.,]?\\d[\\d.,' ]*"
_AMOUNT = rf"-?\p{{Sc}} ?{_DIGITS}|{_DIGITS}(\p{{Sc}}|%|-)|\(\p{{Sc}}?{_DIGITS}\)"
_MEASURE = rf"{_DIGITS}[\p{{L}}°][\p{{L}}/²³]{{0,5}}"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?(?i:[ap]m)? ?(Z|UTC|[+-]\d\d:?\d\d)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\p{L}*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-[01]\d|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    rf"|\d\d?\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} (\d\d?,? )?\d{{4}}"
)
_MOMENT = f"({_DAY})(,?[T ]{_CLOCK})?|{_CLOCK}"
_COUNT = r"\d+\+?|[<>]=? ?\d+"  # 0, 1, 2 and 3+ are the answers on a form
_COMPARED_CATEGORIES = 10_000
_TEXTS_AT_ONCE = 1 << 16
_MOST_SIZES = 20  # "4 GB" and "8 GB" are fine categories; hundreds of weights in kg are not


def holds_numbers(numbers: Numbers) -> bool:
    """Tell whether the column is one of numbers. Where that is in doubt, the user must say."""
    cells = numbers.cells
    if not numbers.is_text.any():
        return True
    if len(cells.texts) <= _MOST_SIZES and (cells.matching(_COUNT) | cells.is_missing).all():
        return False
    present = cells.rows(~cells.is_missing)
    remedy = "or list the column under data.categorical or data.ignore"
    # A word such as "unknown" may fill most of a column of measurements.
    has_few_words = numbers.is_number.sum() > 10 * numbers.is_text.sum()
    if has_few_words or 2 * cells.rows(numbers.is_number) > present:
        raise InputError(
            f"{cells.first(numbers.is_text)} is not a number, but {cells.rows(numbers.is_number):,} of the "
            f"column's {present:,} values are; correct it, list it under data.missing, {remedy}"
        )
    decorated = cells.matching(_AMOUNT)
    if (measures := cells.matching(_MEASURE)).sum() > min(_MOST_SIZES, max(3, present // 2)):
        decorated |= measures
    decorated &= numbers.is_text
    if 2 * cells.rows(decorated | numbers.is_number) > present:
        raise InputError(
            f"{cells.first(decorated)} is a number with a unit or a symbol, and would be read as a category; "
            f"write the column as plain numbers, {remedy}"
        )
    return False


def require_numbers(numbers: Numbers, remedy: str) -> None:
    if numbers.is_text.any():
        raise InputError(f"{numbers.cells.first(numbers.is_text)} is not a number; {remedy}")


def require_targets(cells: Cells) -> None:
    if cells.is_missing.any():
        count = counted(cells.rows(cells.is_missing), "row")
        raise InputError(
            f"{cells.first(cells.is_missing)} is a missing target ({count} in all); fill it in or remove "
            "the row. If the text is a real value, set data.missing to a list without it"
        )


def refuse_stray_cells(cells: Cells) -> None:
    """Refuse a column of stray cells.

    A few values under no name are a remark in the margin, or rows shifted by a stray separator.
    """
    if cells.name.startswith("Unnamed: ") and 0 < 2 * cells.rows(~cells.is_missing) < len(cells.which):
        raise InputError(
            f"{cells.first(~cells.is_missing)} stands in a column that has no name; clear the cell, name the "
            f"column, or add {quoted(cells.name)} to data.ignore"
        )


def holds_dates(cells: Cells) -> bool:
    return 2 * cells.rows(cells.matching(_MOMENT)) > cells.rows(~cells.is_missing)


def distinct_codes(cells: Cells) -> np.ndarray:
    """Return the code of each of `cells.texts`."""
    return np.where(cells.is_missing, np.nan, spellings_of(cells)[:, 0])


def spellings_of(cells: Cells) -> np.ndarray:
    """Return the row of each of `cells.texts` in the table of spellings that `data/categories.py` describes."""
    spellings = np.zeros((len(cells.texts), 3))
    for start in range(0, len(spellings), _TEXTS_AT_ONCE):
        texts = [canonical(text) for text in cells.texts[start : start + _TEXTS_AT_ONCE].to_pylist()]
        part, column = spellings[start : start + len(texts)], pa.array(texts, pa.large_string())
        part[:, 0] = part[:, 1] = [category_code(text) for text in texts]
        for position, text in enumerate(texts):
            if (plain := folded(text)) != text:
                part[position, 1] = category_code(plain)
        for kind, pattern in (("numbers", _DIGITS), ("dates or times", _MOMENT), ("true or false", "true|false")):
            part[matches(column, pattern), 2] = KINDS.index(kind)
    spellings[cells.is_missing] = MISSING_CATEGORY, MISSING_CATEGORY, 0
    return spellings


def similar_categories(cells: Cells) -> list[list[str]]:
    """Return each set of the column's commoner categories that differ only as `own` and `OWN` do."""
    present = np.flatnonzero(~cells.is_missing)
    commonest = present[np.argsort(-cells.counts[present], kind="stable")[:_COMPARED_CATEGORIES]]
    return all_spelt_alike(dict.fromkeys(map(canonical, cells.texts.take(commonest).to_pylist())))


def describe_numbers(cells: Cells, notation: Notation) -> str:
    parts = ["number" + (" with a decimal comma" if notation.decimal == "," else "")]
    if notation.thousands:
        parts.append(f"{MARK_NAMES[notation.thousands]}s between thousands")
    if (~cells.holding(".") & ~cells.is_typed).any() and cells.matching(r"0\d+").any():
        parts.append("some with leading zeros (list it under data.categorical if they are codes)")
    return ", ".join([*parts, describe_missing(cells)])


def describe_categories(cells: Cells) -> str:
    present = ~cells.is_missing
    distinct = len(set(map(canonical, cells.texts.filter(present).to_pylist())))
    examples = list(dict.fromkeys(cells.texts.take(np.flatnonzero(present)[:3]).to_pylist()))
    parts = [f"category, {counted(distinct, 'value')}" + (f" such as {listed(examples)}" if examples else "")]
    if distinct < present.sum() and (respelt := len(cells.texts.filter(present).unique()) - distinct):
        parts.append(f"{counted(respelt, 'other spelling')} (as 7.0 is of 7) read as the same value")
    if similar := similar_categories(cells):
        sets = [" / ".join(map(quoted, texts[:4])) for texts in similar[:3]]
        rest = f", and {len(similar) - 3:,} more" if len(similar) > 3 else ""
        parts.append(f"some differing only in their spelling ({', '.join(sets)}{rest})")
    return ", ".join([*parts, describe_missing(cells)])


def describe_missing(cells: Cells) -> str:
    if not cells.is_missing.any():
        return "none missing"
    spellings = sorted(set(cells.texts.filter(cells.is_missing).to_pylist()))
    count = "all" if cells.is_missing.all() else f"{cells.rows(cells.is_missing):,}"
    return f"{count} missing ({'empty' if spellings == [''] else listed(spellings)})"


def holds_texts(labels: Cells) -> bool:
    """Tell whether a source that has types, as a DataFrame or Parquet does, gives these labels as texts."""
    is_boolean = set(map(canonical, labels.texts.to_pylist())) <= {"true", "false"}
    return labels.grid.separator is None and not (labels.is_typed.all() or is_boolean)
