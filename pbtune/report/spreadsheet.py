"""Trials as rows, and CSV files in which text stays text."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pbtune.certificate.current import study_warnings
from pbtune.certification.decisions import WIDEST
from pbtune.common.atomic import replacing
from pbtune.store.study_store import StudyStore

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def trial_rows(store: StudyStore) -> list[dict[str, Any]]:
    settings, shared = store.manifest.settings, study_warnings(store)
    clipping = {"clipped_at": settings["loss"]["clip"]} if settings["loss"] else {}
    return [
        {"study": store.folder_name, "number": record.number, "state": record.state.value, "score": record.score}
        | record.settings(settings)
        | {"prior_epoch": record.prior_epoch, "reason": record.reason}
        | {name: math.inf if value == WIDEST else value for name, value in record.metrics.items()}
        | clipping
        | {"warnings": " ".join(dict.fromkeys(each.id for each in (*shared, *record.warnings)))}
        for record in store.trials()
    ]


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_rows(path, columns, ([row.get(name) for name in columns] for row in rows))


def write_columns(path: Path, pieces: Iterator[dict[str, Any]]) -> int:
    """Write a table that comes in pieces, each of which has an array for each column. Return its number of rows."""
    first, count = next(pieces), 0

    def rows() -> Iterator[Sequence[Any]]:
        nonlocal count
        for piece in chain([first], pieces):
            columns = [column.tolist() for column in piece.values()]
            count += len(columns[0])
            yield from zip(*columns, strict=True)

    write_rows(path, list(first), rows())
    return count


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """Return a value as a CSV cell in which text stays text.

    A spreadsheet would run text like =1+1 as a formula, and an apostrophe stops that. -1 is harmless.
    """
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str) or not value.lstrip(" ").startswith(_FORMULA_STARTS):
        return value
    return value if value[1:].replace(".", "", 1).isdecimal() and value[0] in "+-" else f"'{value}"
